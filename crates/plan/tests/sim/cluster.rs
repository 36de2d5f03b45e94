//! A tenant's API server: conditional writes, and a log of changes that a watch follows.

use std::collections::BTreeMap;
use std::time::Duration;

use hookherd_api::{OverrideAction, Webhook, marks};
use serde_json::{Value, json};

use crate::history::Manifest;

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
    /// When the controller last wrote one of the objects.
    pub changed_at: Duration,
    /// By name. Each TenantCluster has its own.
    pub check_objects: BTreeMap<String, Value>,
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
}

/// The way in which an override, or a person, has made an object weaker than its manifest.
pub fn override_on(object: &Value) -> Option<OverrideAction> {
    let webhook = Webhook(&object["webhooks"][0]);
    let mut conditions =
        webhook.match_conditions().iter().filter(|it| it["name"] != marks::DISARMED && it["name"] != marks::RESCUED);
    match conditions.next().and_then(|condition| condition["expression"].as_str()) {
        Some("false") => Some(OverrideAction::Disable),
        Some(_) => Some(OverrideAction::Exempt),
        None => (!webhook.fails_closed()).then_some(OverrideAction::FailOpen),
    }
}

pub fn is_disarmed(object: &Value) -> bool {
    Webhook(&object["webhooks"][0]).is_disarmed()
}

pub fn is_rescued(object: &Value) -> bool {
    hookherd_manifest::pause::is_rescued(Webhook(&object["webhooks"][0]))
}
