//! One call and its answer, as text with no Secret's data and no token in it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use hookherd_api::json::{list, text};
use hookherd_client::http::CallError;
use http::Response;
use serde_json::Value;

use crate::output::plain;

const REDACTED: &str = "[redacted]";

/// The kinds that hold credentials, and where.
const SENSITIVE: [(&str, &[&str]); 3] =
    [("Secret", &["/data", "/stringData"]), ("TokenReview", &["/spec/token"]), ("TokenRequest", &["/status/token"])];

pub(super) fn exchange(request: &[u8], reply: Result<&Response<Bytes>, &CallError>, verbose: bool) -> String {
    let review: Value = serde_json::from_slice(request).unwrap_or_default();
    let request = &review["request"];
    let places =
        SENSITIVE.iter().find(|(kind, _)| request["kind"]["kind"] == *kind).map_or(&[][..], |(_, places)| places);
    let is_secret = !places.is_empty();
    // The process may quote the data in its own words.
    let quoted = |words: &str| {
        if is_secret { scrub(words, request, places) } else { words.to_owned() }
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
        lines.push(format!(
            "  {field}: {}",
            if is_secret { redact(&request[field], places) } else { request[field].clone() }
        ));
    }
    lines.iter().map(|line| plain(line) + "\n").collect()
}

/// Returns an object without its credentials, and without its annotations' values, which may hold a copy of the whole object.
fn redact(object: &Value, places: &[&str]) -> Value {
    let mut object = object.clone();
    for pointer in places.iter().chain(&["/metadata/annotations"]) {
        match object.pointer_mut(pointer) {
            Some(Value::Object(entries)) => {
                for value in entries.values_mut() {
                    *value = REDACTED.into();
                }
            }
            Some(value) => *value = REDACTED.into(),
            None => {}
        }
    }
    object
}

/// Redacts each credential in `words`: as it stands and, if it is base64, each of its lines both plain and escaped.
fn scrub(words: &str, request: &Value, places: &[&str]) -> String {
    let found = ["object", "oldObject"]
        .into_iter()
        .flat_map(|field| places.iter().filter_map(move |it| request[field].pointer(it)));
    let values = found.flat_map(|value| value.as_object().map_or(vec![value], |entries| entries.values().collect()));
    let mut forms = Vec::new();
    for encoded in values.map(text) {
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

    #[test]
    fn no_part_of_the_output_has_a_token() {
        for (kind, section) in [("TokenReview", "spec"), ("TokenRequest", "status")] {
            let object = json!({section: {"token": "eyJ.s3cr3t", "audiences": ["kept"]}});
            let request =
                json!({"request": {"uid": "u", "kind": {"kind": kind}, "operation": "CREATE", "object": object}});
            let response =
                json!({"uid": "u", "status": {"message": "eyJ.s3cr3t is old"}, "warnings": ["saw eyJ.s3cr3t"]});
            let reply = Response::new(Bytes::from(json!({"response": response}).to_string()));
            let shown = exchange(request.to_string().as_bytes(), Ok(&reply), true);
            assert!(
                shown.contains("[redacted] is old") && shown.contains("kept") && !shown.contains("s3cr3t"),
                "{shown}"
            );
        }
    }
}
