//! One call and its answer, as text with no Secret's data in it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use hookherd_api::json::{list, text};
use hookherd_client::http::CallError;
use http::Response;
use serde_json::Value;

use crate::output::plain;

const REDACTED: &str = "[redacted]";

pub(super) fn exchange(request: &[u8], reply: Result<&Response<Bytes>, &CallError>, verbose: bool) -> String {
    let review: Value = serde_json::from_slice(request).unwrap_or_default();
    let request = &review["request"];
    let is_secret = request["kind"]["kind"] == "Secret";
    // The process may quote the data in its own words.
    let quoted = |words: &str| {
        if is_secret { scrub(words, request) } else { words.to_owned() }
    };

    let place = [&request["namespace"], &request["name"]].map(text).join("/").trim_matches('/').to_owned();
    let dry_run = if request["dryRun"] == true { " (dry run)" } else { "" };
    let operation = text(&request["operation"]);
    let kind = text(&request["kind"]["kind"]);
    let user = text(&request["userInfo"]["username"]);
    let body: Value = reply.ok().and_then(|reply| serde_json::from_slice(reply.body()).ok()).unwrap_or_default();
    let response = &body["response"];
    let verdict = match reply {
        Err(error) => format!("no answer from your process: {error}"),
        Ok(reply) if !reply.status().is_success() => format!("your process answered HTTP {}", reply.status()),
        Ok(_) if !response.is_object() => "the answer is no AdmissionReview".to_owned(),
        Ok(_) if response["uid"] != request["uid"] => {
            "the answer does not repeat the uid, so it counts as a failed call".to_owned()
        }
        Ok(_) if response["allowed"] == true => "allowed".to_owned(),
        Ok(_) => format!("denied: {}", quoted(text(&response["status"]["message"]))),
    };

    let mut lines = vec![format!("{operation} {kind} {place} by {user}{dry_run}: {verdict}")];
    lines.extend(list(&response["warnings"]).iter().map(|warning| format!("  warning: {}", quoted(text(warning)))));
    if let Some(encoded) = response["patch"].as_str() {
        match BASE64_STANDARD.decode(encoded).ok().and_then(|patch| serde_json::from_slice::<Vec<Value>>(&patch).ok()) {
            Some(steps) => lines.extend(steps.iter().map(|step| {
                let value =
                    step.get("value").map(|value| if is_secret { format!(" {REDACTED}") } else { format!(" {value}") });
                format!("  patch: {} {}{}", text(&step["op"]), text(&step["path"]), value.unwrap_or_default())
            })),
            None => lines.push("  patch: not a JSON Patch in base64".to_owned()),
        }
    }
    for field in ["object", "oldObject"].into_iter().filter(|field| verbose && !request[*field].is_null()) {
        lines.push(format!("  {field}: {}", if is_secret { redact(&request[field]) } else { request[field].clone() }));
    }
    lines.iter().map(|line| plain(line) + "\n").collect()
}

/// Returns a Secret without its data, and without its annotations' values, which may hold a copy of the whole Secret.
fn redact(secret: &Value) -> Value {
    let mut secret = secret.clone();
    for pointer in ["/data", "/stringData", "/metadata/annotations"] {
        for (_, value) in secret.pointer_mut(pointer).and_then(Value::as_object_mut).into_iter().flatten() {
            *value = REDACTED.into();
        }
    }
    secret
}

/// Redacts each of a Secret's values in `words`: its base64 form, and each of its lines both plain and escaped.
fn scrub(words: &str, request: &Value) -> String {
    let data = ["object", "oldObject"].into_iter().filter_map(|field| request[field]["data"].as_object());
    let mut forms = Vec::new();
    for encoded in data.flat_map(|data| data.values()).map(text) {
        let plain = String::from_utf8_lossy(&BASE64_STANDARD.decode(encoded).unwrap_or_default()).into_owned();
        forms.extend(plain.lines().map(str::trim).flat_map(|line| [line.to_owned(), line.escape_debug().to_string()]));
        forms.push(encoded.to_owned());
    }
    // A short value may be part of a longer one, which would then no longer be found.
    forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
    forms.iter().filter(|form| !form.is_empty()).fold(words.to_owned(), |words, form| words.replace(form, REDACTED))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_part_of_the_output_has_a_secrets_data() {
        let annotations = json!({"kept.example.com/original": "copied"});
        let object = json!({"metadata": {"annotations": annotations}, "data": {"a": BASE64_STANDARD.encode("hunt"), "k": BASE64_STANDARD.encode("BEGIN\nhunter2\n")}});
        let request = json!({"request": {"uid": "u", "kind": {"kind": "Secret"}, "operation": "UPDATE", "object": object, "oldObject": object}});
        let patch = json!([
            {"op": "add", "path": "/data/new", "value": "added"},
            {"op": "replace", "path": "", "value": {"stringData": {"k": "added"}}},
            {"op": "add", "path": "/metadata/labels", "value": {"copy": "hunter2"}},
        ]);
        let response = json!({"uid": "u", "status": {"message": "hunter2 is weak"}, "patch": BASE64_STANDARD.encode(patch.to_string())});
        let reply = Response::new(Bytes::from(json!({"response": response}).to_string()));
        let shown = exchange(request.to_string().as_bytes(), Ok(&reply), true);
        assert!(
            shown.contains("denied: [redacted] is weak")
                && shown.contains("patch: add /data/new")
                && shown.contains("kept"),
            "{shown}"
        );
        assert!(["er2", "aHVudA", "added", "copied"].iter().all(|secret| !shown.contains(secret)), "{shown}");
    }
}
