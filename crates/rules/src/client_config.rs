//! Validates the address in a webhook's `clientConfig`.

use hookherd_api::names::is_service_path;
use hookherd_api::{ClientConfig, Url};

/// Refuses a rendered `clientConfig` that no API server would call. The error says how to fix it.
pub fn verify(client: ClientConfig<'_>) -> Result<(), String> {
    if let Some(url) = client.url() {
        if !url.starts_with("https://") {
            return Err(
                "needs an https URL: set endpoint.url; `hookherd proxy` adds TLS to a plain-HTTP webhook".to_owned()
            );
        } else if url.contains(['?', '#']) || Url::split(url).origin.contains('@') {
            return Err("has user info, a query or a fragment in its URL: put what they say into the path".to_owned());
        }
    }
    let path = client.service().path();
    if is_service_path(path) {
        return Ok(());
    }
    Err(format!(
        "has the path {path:?}, and a Service's takes only lower-case letters, digits, '-' and '.' after each '/': change \
         the path, or use mode ServiceURL"
    ))
}
