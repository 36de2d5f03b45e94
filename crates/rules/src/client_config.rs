//! The address in a webhook's `clientConfig`. It may still hold variables.

use hookherd_api::names::is_service_path;
use serde_json::Value;

/// A URL up to its path, and the rest. A variable's key may have a slash in it.
pub fn split_url(url: &str) -> (&str, &str) {
    let start = url.find("://").map_or(0, |at| at + 3);
    let mut in_variable = false;
    let end = url[start..].find(|c: char| {
        in_variable = c == '{' || (in_variable && c != '}');
        matches!(c, '/' | '?' | '#') && !in_variable
    });
    url.split_at(end.map_or(url.len(), |at| start + at))
}

/// The path that a `clientConfig` calls, or nothing.
pub fn path_of(client: &Value) -> &str {
    client["url"].as_str().map(|url| split_url(url).1).or(client["service"]["path"].as_str()).unwrap_or_default()
}

/// Refuses a rendered `clientConfig` that no API server would call. The error is the fix.
pub fn verify(client: &Value) -> Result<(), String> {
    if let Some(url) = client["url"].as_str() {
        if !url.starts_with("https://") {
            return Err(
                "needs an https URL: set endpoint.url; `hookherd proxy` adds TLS to a plain-HTTP webhook".to_owned()
            );
        } else if url.contains(['?', '#']) || split_url(url).0.contains('@') {
            return Err("has user info, a query or a fragment in its URL: put what they say into the path".to_owned());
        }
    }
    let path = client["service"]["path"].as_str().unwrap_or_default();
    if is_service_path(path) {
        return Ok(());
    }
    Err(format!(
        "has the path {path:?}, and a Service's takes only lower-case letters, digits, '-' and '.' after each '/': change \
         the path, or use mode ServiceURL"
    ))
}
