//! Objects in a tenant, and whose they are.

use std::fmt;

use hookherd_api::{Kind, marks};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use kube::core::params::Preconditions;
use kube::core::{DynamicObject, TypeMeta};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{Body, Labels, hash, kinds, normalise, overrides};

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

/// The value of the owner label. It holds no UID, so that a restored hub knows its objects.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Owner(String);

impl Owner {
    const DIGITS: usize = 32;

    pub fn new(instance: &str, namespace: &str, name: &str) -> Self {
        Self(hash(&[instance, namespace, name], Self::DIGITS))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn marked(&self, object: &LiveObject) -> bool {
        object.content.labels.get(marks::OWNER) == Some(&self.0)
    }

    /// Whether the object carries somebody else's well-formed label, as opposed to none or a mangled one.
    pub(crate) fn excluded_from(&self, object: &LiveObject) -> bool {
        object.content.labels.get(marks::OWNER).is_some_and(|label| {
            *label != self.0
                && label.len() == Self::DIGITS
                && label.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
        })
    }
}

/// The parts of an object that hookherd compares and writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Content {
    pub labels: Labels,
    pub annotations: Labels,
    /// Normalised.
    pub body: Body,
}

impl Content {
    pub fn webhooks(&self) -> &[Value] {
        self.body.get("webhooks").and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn webhook(&self, name: &str) -> Option<&Value> {
        self.webhooks().iter().find(|webhook| webhook_name(webhook) == name)
    }

    pub(crate) fn set_bundle(&mut self, bundle: &str) {
        let clients = normalise::items(self.body.get_mut("webhooks"))
            .filter_map(|it| it.get_mut("clientConfig")?.as_object_mut());
        clients.for_each(|client| _ = client.insert("caBundle".to_owned(), bundle.into()));
    }

    /// The object to send. Over a live one it keeps the rest of that one's metadata, whose resourceVersion makes the
    /// write conditional.
    pub(crate) fn into_object(self, key: &ObjectKey, live: Option<&LiveObject>) -> DynamicObject {
        DynamicObject {
            types: Some(TypeMeta { api_version: kinds::resource(key.kind).api_version, kind: key.kind.to_string() }),
            metadata: ObjectMeta {
                name: Some(key.name.clone()),
                labels: Some(self.labels),
                annotations: Some(self.annotations),
                ..live.map(|live| live.metadata.clone()).unwrap_or_default()
            },
            data: self.body.into(),
        }
    }
}

pub(crate) fn webhook_name(webhook: &Value) -> &str {
    webhook["name"].as_str().unwrap_or_default()
}

/// An object as a tenant stores it.
#[derive(Clone, Debug)]
pub struct LiveObject {
    pub key: ObjectKey,
    /// Without overrides.
    pub content: Content,
    /// With them, if it has any.
    pub(crate) overridden: Option<Box<Content>>,
    /// Without labels, annotations and managed fields.
    pub(crate) metadata: ObjectMeta,
    /// The managed fields of everyone but hookherd.
    pub(crate) writers: Vec<ManagedFieldsEntry>,
}

impl LiveObject {
    pub fn new(kind: Kind, object: DynamicObject) -> Self {
        let DynamicObject { mut metadata, data, .. } = object;
        let mut body = if let Value::Object(body) = data { body } else { Map::new() };
        normalise::body(kind, &mut body);
        let mut writers = metadata.managed_fields.take().unwrap_or_default();
        writers.retain(|entry| entry.manager.as_deref() != Some(marks::MANAGER));
        writers.shrink_to_fit();
        let labels = metadata.labels.take().unwrap_or_default();
        let annotations = metadata.annotations.take().unwrap_or_default();
        let mut content = Content { labels, annotations, body: body.into() };
        let overridden = overrides::lift(&content).map(|lifted| Box::new(std::mem::replace(&mut content, lifted)));
        content.body.share();
        Self {
            key: ObjectKey { kind, name: metadata.name.clone().unwrap_or_default() },
            content,
            overridden,
            metadata,
            writers,
        }
    }

    /// From a ManagedResource's payload.
    pub(crate) fn from_json(object: Value) -> Option<Self> {
        Some(Self::new(object["kind"].as_str()?.parse().ok()?, serde_json::from_value(object).ok()?))
    }

    /// For a deletion of this very object, as it is now.
    pub(crate) fn preconditions(&self) -> Preconditions {
        Preconditions { uid: self.metadata.uid.clone(), resource_version: self.metadata.resource_version.clone() }
    }

    /// As the tenant has it, overrides and all.
    pub fn stored(&self) -> &Content {
        self.overridden.as_deref().unwrap_or(&self.content)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `printf '["default","tenant-acme","acme"]' | sha256sum`
    #[test]
    fn the_owner_label_is_a_stored_format() {
        assert_eq!(Owner::new("default", "tenant-acme", "acme").as_str(), "515c72d5219ce6bdaea22f4f765d3216");
    }
}
