//! Objects in a tenant, and whose they are.

use std::sync::Arc;

use hookherd_api::json::{list, text};
use hookherd_api::{Kind, marks};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use kube::core::params::Preconditions;
use kube::core::{DynamicObject, TypeMeta};
use serde_json::{Map, Value};

use crate::{Content, ObjectKey, hash, normalise, overlay};

/// The value of the owner label. It holds no UID, so that a restored hub knows its objects.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Owner(String);

impl Owner {
    const DIGITS: usize = 32;

    pub fn new(instance: &str, namespace: &str, name: &str) -> Self {
        Self(hash(&[instance, namespace, name], Self::DIGITS))
    }

    /// The owner of a delivered object, whoever that is.
    pub fn of(object: &LiveObject) -> Option<Self> {
        object.content.labels.get(marks::OWNER).filter(|label| Self::is_well_formed(label)).cloned().map(Self)
    }

    fn is_well_formed(label: &str) -> bool {
        label.len() == Self::DIGITS && label.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The first digits, for use in names.
    pub fn short(&self) -> &str {
        &self.0[..12]
    }

    pub fn marked(&self, object: &LiveObject) -> bool {
        object.content.labels.get(marks::OWNER) == Some(&self.0)
    }

    /// Whether the object carries somebody else's well-formed label, as opposed to none or a mangled one.
    pub fn excluded_from(&self, object: &LiveObject) -> bool {
        object.content.labels.get(marks::OWNER).is_some_and(|label| *label != self.0 && Self::is_well_formed(label))
    }
}

/// An object as a tenant stores it.
#[derive(Clone, Debug)]
pub struct LiveObject {
    pub key: ObjectKey,
    /// This is the content with any overrides lifted off.
    pub content: Content,
    /// This is the stored content, if overrides make it differ.
    pub overridden: Option<Box<Content>>,
    /// Labels, annotations and managed fields have been moved out of this.
    pub metadata: ObjectMeta,
    /// These are the managed fields of everyone but hookherd.
    pub writers: Vec<ManagedFieldsEntry>,
    /// The API server counts hookherd among the managers of its webhooks. An orphan keeps that, and a copy by kubectl does not.
    pub was_written_by_hookherd: bool,
    /// The version in its `apiVersion`. The items of a list have none.
    pub version: Option<&'static str>,
    /// What the control plane's type check says of a policy's expressions as they are now.
    pub type_warnings: Vec<String>,
}

fn has_webhooks(entry: &ManagedFieldsEntry) -> bool {
    entry.fields_v1.as_ref().is_some_and(|fields| ["f:webhooks", "f:spec"].iter().any(|it| fields.0.get(it).is_some()))
}

fn type_warnings(object: &DynamicObject) -> Vec<String> {
    let status = &object.data["status"];
    let is_current = status["observedGeneration"].as_i64() == object.metadata.generation;
    let warnings = list(&status["typeChecking"]["expressionWarnings"]).iter().filter(|_| is_current);
    // The further lines quote the expression, and repeat the warning for other kinds.
    let first_line = |warning: &Value| text(warning).lines().next().unwrap_or_default().to_owned();
    warnings.map(|it| format!("{}: {}", text(&it["fieldRef"]), first_line(&it["warning"]))).collect()
}

impl LiveObject {
    pub fn new(kind: Kind, object: DynamicObject) -> Self {
        let type_warnings = type_warnings(&object);
        let DynamicObject { mut metadata, data, types } = object;
        let mut body = if let Value::Object(body) = data { body } else { Map::new() };
        normalise::body(kind, &mut body);
        let mut writers = metadata.managed_fields.take().unwrap_or_default();
        let ours = writers.extract_if(.., |entry| entry.manager.as_deref() == Some(marks::MANAGER));
        let was_written_by_hookherd = ours.filter(has_webhooks).count() > 0;
        writers.shrink_to_fit();
        let labels = metadata.labels.take().unwrap_or_default();
        let annotations = metadata.annotations.take().unwrap_or_default();
        let mut content = Content { labels, annotations, body: body.into() };
        let mut overridden = overlay::lift(&content).map(|lifted| Box::new(std::mem::replace(&mut content, lifted)));
        for content in overridden.as_deref_mut().into_iter().chain([&mut content]) {
            content.body.pack();
            content.body.release();
        }
        Self {
            key: ObjectKey { kind, name: metadata.name.clone().unwrap_or_default() },
            content,
            overridden,
            metadata,
            writers,
            was_written_by_hookherd,
            version: types.and_then(|types| kind.version_in(&types.api_version)),
            type_warnings,
        }
    }

    /// Builds the object to send. An update keeps the rest of the live object's metadata, whose resourceVersion makes
    /// the write conditional.
    pub fn request(key: &ObjectKey, content: Content, live: Option<&Self>) -> DynamicObject {
        DynamicObject {
            types: Some(TypeMeta { api_version: key.kind.api_version(), kind: key.kind.to_string() }),
            metadata: ObjectMeta {
                name: Some(key.name.clone()),
                labels: Some(content.labels),
                annotations: Some(content.annotations),
                ..live.map(|live| live.metadata.clone()).unwrap_or_default()
            },
            data: content.body.into(),
        }
    }

    /// The object to put into a ManagedResource's payload. Nothing there adapts it to the version that the tenant serves.
    pub fn for_payload(key: &ObjectKey, content: Content, version: Option<&str>) -> DynamicObject {
        let api_version = key.kind.api_version_at(version.unwrap_or(key.kind.newest_version()));
        DynamicObject {
            types: Some(TypeMeta { api_version, kind: key.kind.to_string() }),
            ..Self::request(key, content, None)
        }
    }

    /// Reads an object from a ManagedResource's payload.
    pub fn from_json(object: Value) -> Option<Self> {
        Some(Self::new(Kind::of(&object)?, serde_json::from_value(object).ok()?))
    }

    /// Returns preconditions that limit a deletion to this object at this resourceVersion.
    pub fn preconditions(&self) -> Preconditions {
        Preconditions { uid: self.metadata.uid.clone(), resource_version: self.metadata.resource_version.clone() }
    }

    pub fn has_other_webhook_writer(&self) -> bool {
        self.writers.iter().any(has_webhooks)
    }

    /// Whether it is the very object that hookherd has marked, as opposed to a copy, if its marks say.
    pub fn is_original(&self) -> Option<bool> {
        self.content.annotations.get(marks::NAME).map(|name| *name == self.key.name)
    }

    /// Frees the parsed form of its bodies until they are read again.
    pub fn release(self: &mut Arc<Self>) {
        if self.content.body.is_releasable() || self.stored().body.is_releasable() {
            let Self { content, overridden, .. } = Arc::make_mut(self);
            for content in overridden.as_deref_mut().into_iter().chain([content]) {
                content.body.release();
            }
        }
    }

    /// Returns the content as the tenant stores it, including overrides.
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
