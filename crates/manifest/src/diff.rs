//! The differences between two states of an object, field by field.

use std::collections::BTreeSet;
use std::fmt;

use hookherd_api::Webhook;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{Content, Labels, hash};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Place {
    Label(String),
    Annotation(String),
    /// A top-level field other than `webhooks`, or a field of `spec` as a dotted path.
    Field(String),
    /// A whole webhook, by name.
    Webhook(String),
    /// A webhook's name, and a dotted path in it.
    WebhookField(String, String),
    WebhookOrder,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Label(key) => write!(f, "labels[{key}]"),
            Self::Annotation(key) => write!(f, "annotations[{key}]"),
            Self::Field(name) => write!(f, "{name}"),
            Self::Webhook(name) => write!(f, "webhooks[{name}]"),
            Self::WebhookField(name, path) => write!(f, "webhooks[{name}].{path}"),
            Self::WebhookOrder => write!(f, "the order of webhooks"),
        }
    }
}

/// One difference. A `Null` in `from` or `to` means that the value is absent.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    pub place: Place,
    pub from: Value,
    pub to: Value,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_bundle = matches!(&self.place, Place::WebhookField(_, path) if path == "clientConfig.caBundle");
        // A bundle is kilobytes of base64 that nobody can read.
        let show = |value: &Value| {
            let mut value = value.clone();
            if let Some(bundle) = value.pointer_mut(if is_bundle { "" } else { "/clientConfig/caBundle" }) {
                *bundle = Value::from(format!("bundle {}", hash(bundle, 8)));
            }
            value
        };
        match (&self.from, &self.to) {
            (Value::Null, to) => write!(f, "+{}: {}", self.place, show(to)),
            (from, Value::Null) => write!(f, "-{}: {}", self.place, show(from)),
            (from, to) => write!(f, "{}: {} -> {}", self.place, show(from), show(to)),
        }
    }
}

/// Lists the differences. The list is empty exactly when the two are equal.
pub fn diff(from: &Content, to: &Content) -> Vec<Change> {
    let mut changes = Changes(Vec::new());
    if from == to {
        return changes.0;
    }
    changes.strings(Place::Label, &from.labels, &to.labels);
    changes.strings(Place::Annotation, &from.annotations, &to.annotations);
    for key in keys(&from.body, &to.body) {
        let old = from.body.get(key);
        let new = to.body.get(key);
        if key == "webhooks" && [old, new].into_iter().flatten().all(Value::is_array) {
            changes.webhooks(from, to);
        } else if let ("spec", Some(Value::Object(old)), Some(Value::Object(new))) = (key.as_str(), old, new) {
            for field in keys(old, new) {
                changes.note(Place::Field(format!("spec.{field}")), old.get(field), new.get(field));
            }
        } else {
            changes.note(Place::Field(key.clone()), old, new);
        }
    }
    changes.0
}

fn keys<'a>(from: &'a Map<String, Value>, to: &'a Map<String, Value>) -> BTreeSet<&'a String> {
    from.keys().chain(to.keys()).collect()
}

struct Changes(Vec<Change>);

impl Changes {
    fn note(&mut self, place: Place, from: Option<&Value>, to: Option<&Value>) {
        if from != to {
            self.0.push(Change { place, from: from.cloned().into(), to: to.cloned().into() });
        }
    }

    fn strings(&mut self, place: fn(String) -> Place, from: &Labels, to: &Labels) {
        for key in from.keys().chain(to.keys()).collect::<BTreeSet<_>>() {
            let [old, new] = [from, to].map(|map| map.get(key).cloned().map(Value::String));
            self.note(place(key.clone()), old.as_ref(), new.as_ref());
        }
    }

    fn webhooks(&mut self, from: &Content, to: &Content) {
        let names: BTreeSet<_> = from.webhooks().iter().chain(to.webhooks()).map(|it| Webhook(it).name()).collect();
        for name in names {
            match (from.webhook(name), to.webhook(name)) {
                (Some(Value::Object(old)), Some(Value::Object(new))) => self.fields(name, "", old, new),
                (old, new) => self.note(Place::Webhook(name.to_owned()), old, new),
            }
        }
        let order = |of: &Content, other: &Content| {
            of.webhooks().iter().map(|it| Webhook(it).name()).filter(|name| other.webhook(name).is_some()).collect()
        };
        self.note(Place::WebhookOrder, Some(&order(from, to)), Some(&order(to, from)));
    }

    /// Descends only as deep as `tenantOwned` can, so that each reported path is one that it accepts.
    fn fields(&mut self, webhook: &str, prefix: &str, from: &Map<String, Value>, to: &Map<String, Value>) {
        for key in keys(from, to) {
            let path = format!("{prefix}{key}");
            match (from.get(key), to.get(key)) {
                (Some(Value::Object(old)), Some(Value::Object(new))) if path.starts_with("clientConfig") => {
                    self.fields(webhook, &format!("{path}."), old, new);
                }
                (old, new) => self.note(Place::WebhookField(webhook.to_owned(), path), old, new),
            }
        }
    }
}
