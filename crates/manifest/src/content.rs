//! The name of an object, and the parts of it that hookherd compares and writes.

use std::fmt;

use hookherd_api::json::list;
use hookherd_api::{Kind, Webhook};
use hookherd_rules::Subject;
use serde::Serialize;
use serde_json::Value;

use crate::{Body, Labels, normalise};

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct ObjectKey {
    pub kind: Kind,
    pub name: String,
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// The parts of an object that hookherd compares and writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Content {
    pub labels: Labels,
    pub annotations: Labels,
    /// The body is normalised, so that equal meaning is equal JSON.
    pub body: Body,
}

impl Content {
    pub fn webhooks(&self) -> &[Value] {
        self.body.get("webhooks").map_or(&[], list)
    }

    pub fn webhook(&self, name: &str) -> Option<&Value> {
        self.webhooks().iter().find(|webhook| Webhook(webhook).name() == name)
    }

    /// The `spec` of a policy or a binding. It is null for any other object.
    pub fn spec(&self) -> &Value {
        self.body.get("spec").unwrap_or_default()
    }

    /// Whether it has a webhook, or is a policy or a binding.
    pub fn takes_part_in_admission(&self) -> bool {
        !self.webhooks().is_empty() || self.spec().is_object()
    }

    /// The object as the rules take it.
    pub fn subject<'a>(&'a self, key: &'a ObjectKey) -> Subject<'a> {
        Subject { kind: key.kind, name: &key.name, webhooks: self.webhooks(), spec: self.spec() }
    }

    /// The webhooks that are not disarmed.
    pub fn armed_webhooks(&self) -> impl Iterator<Item = Webhook<'_>> {
        self.webhooks().iter().map(Webhook).filter(|webhook| !webhook.is_disarmed())
    }

    pub fn armed_webhook(&self, name: &str) -> Option<Webhook<'_>> {
        self.webhook(name).map(Webhook).filter(|webhook| !webhook.is_disarmed())
    }

    pub fn set_webhooks(&mut self, webhooks: Vec<Value>) {
        // Changing a body copies it.
        if webhooks != self.webhooks() {
            self.body.insert("webhooks".to_owned(), webhooks.into());
        }
    }

    pub fn set_bundle(&mut self, bundle: &str) {
        let clients = normalise::items(self.body.get_mut("webhooks"))
            .filter_map(|it| it.get_mut("clientConfig")?.as_object_mut());
        for client in clients {
            client.insert("caBundle".to_owned(), bundle.into());
        }
    }
}
