//! What ServiceAccounts asked of an API server, from its audit log.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

/// A watch is logged when it starts, and everything else when it is done.
pub(crate) fn policy() -> Value {
    let group = json!(["system:serviceaccounts"]);
    json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [
        {"level": "Metadata", "userGroups": group, "verbs": ["watch"], "omitStages": ["ResponseComplete"]},
        {"level": "Metadata", "userGroups": group},
    ]})
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub verb: String,
    pub uri: String,
    pub code: u64,
    /// The name of the object, which the URI of a create does not have.
    pub name: String,
}

impl Request {
    /// Whether it tried to change something, Leases and dry runs aside.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
            && !self.uri.contains("dryRun=All")
            && !self.uri.contains("/leases")
    }

    /// Whether it is about the check object, or is one of the endpoint check's dry runs.
    pub fn is_of_check(&self) -> bool {
        self.name.contains("hookherd-check")
    }
}

pub(crate) fn requests(log: &Path, user: &str) -> Result<Vec<Request>> {
    let text = std::fs::read_to_string(log)?;
    let needle = format!(r#""username":"{user}""#);
    // The last line may be half written.
    let events =
        text.lines().filter(|line| line.contains(&needle)).filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let request = |event: Value| -> Request {
        let text = |key: &str| -> String { event[key].as_str().unwrap_or_default().to_owned() };
        Request {
            verb: text("verb"),
            uri: text("requestURI"),
            code: event["responseStatus"]["code"].as_u64().unwrap_or(0),
            name: event["objectRef"]["name"].as_str().unwrap_or_default().to_owned(),
        }
    };
    Ok(events.map(request).collect())
}
