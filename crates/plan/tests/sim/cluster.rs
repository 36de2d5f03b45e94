//! A tenant's API server: conditional writes, and a log of changes that a watch follows.

use std::collections::{BTreeMap, BTreeSet};

use hookherd_api::OverrideAction;
use serde_json::{Value, json};

use crate::history::Manifest;
use crate::hub::WEBHOOK;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writer {
    Controller,
    ResourceManager,
    Person,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub writer: Writer,
    pub name: String,
    pub version: u64,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

#[derive(Default)]
pub struct Cluster {
    pub objects: BTreeMap<String, Value>,
    pub changes: Vec<Change>,
    pub serving_secret: Option<Value>,
    pub is_disconnected: bool,
    pub blocks_secrets: bool,
}

impl Cluster {
    pub fn accepts(object: &Value) -> bool {
        !Manifest::of(object).is_invalid
    }

    pub fn version_of(&self, name: &str) -> Option<&str> {
        self.objects.get(name)?["metadata"]["resourceVersion"].as_str()
    }

    /// Stores or deletes an object, and returns it as it is now stored.
    pub fn store(&mut self, writer: Writer, name: &str, mut object: Option<Value>) -> Option<Value> {
        let version = self.changes.len() as u64 + 1;
        let before = self.objects.remove(name);
        if let Some(object) = &mut object {
            object["metadata"]["resourceVersion"] = json!(version.to_string());
            object["metadata"]["uid"] =
                before.as_ref().map_or(json!(format!("uid-{version}")), |old| old["metadata"]["uid"].clone());
            self.objects.insert(name.to_owned(), object.clone());
        }
        self.changes.push(Change { writer, name: name.to_owned(), version, before, after: object.clone() });
        object
    }

    /// The API server's words for a request that the webhooks should deny, or None if it is admitted.
    pub fn admission_error(&self, dead_backends: &BTreeSet<u8>) -> Option<String> {
        self.objects.values().find_map(|object| {
            let effect = override_on(object);
            match dead_backends.contains(&Manifest::of(object).backend) {
                _ if effect == Some(OverrideAction::Disable) => None,
                true if effect == Some(OverrideAction::FailOpen) => None,
                true => Some(format!("failed calling webhook \"{WEBHOOK}\": connection refused")),
                false => Some(format!("admission webhook \"{WEBHOOK}\" denied the request")),
            }
        })
    }
}

/// The way in which an object is weaker than its manifest, if it is.
pub fn override_on(object: &Value) -> Option<OverrideAction> {
    let webhook = &object["webhooks"][0];
    match webhook["matchConditions"][0]["expression"].as_str() {
        Some("false") => Some(OverrideAction::Disable),
        Some(_) => Some(OverrideAction::Exempt),
        None => (webhook["failurePolicy"] == "Ignore").then_some(OverrideAction::FailOpen),
    }
}
