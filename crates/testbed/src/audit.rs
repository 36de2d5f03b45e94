//! What ServiceAccounts asked of an API server, from its audit log.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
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

/// Many tests share a server and its log, so each line is read only once.
#[derive(Default)]
pub(crate) struct Log {
    read: u64,
    lines_by_user: HashMap<String, Vec<String>>,
}

impl Log {
    pub(crate) fn requests(&mut self, path: &Path, user: &str) -> Result<Vec<Request>> {
        let mut file = BufReader::new(File::open(path)?);
        file.seek(SeekFrom::Start(self.read))?;
        let mut line = Vec::new();
        // The last line may be half written.
        while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            self.read += line.len() as u64;
            let line = String::from_utf8(std::mem::take(&mut line))?;
            let user = line.split(r#""username":""#).nth(1).and_then(|rest| rest.split('"').next());
            self.lines_by_user.entry(user.unwrap_or_default().to_owned()).or_default().push(line);
        }
        self.lines_by_user.get(user).into_iter().flatten().map(|line| request(line)).collect()
    }
}

fn request(line: &str) -> Result<Request> {
    let event = serde_json::from_str::<Value>(line)?;
    let text = |key: &str| event[key].as_str().unwrap_or_default().to_owned();
    Ok(Request {
        verb: text("verb"),
        uri: text("requestURI"),
        code: event["responseStatus"]["code"].as_u64().unwrap_or(0),
        name: event["objectRef"]["name"].as_str().unwrap_or_default().to_owned(),
    })
}
