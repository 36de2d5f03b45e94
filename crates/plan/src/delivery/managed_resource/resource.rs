//! The writes that make a ManagedResource say what it should.

use hookherd_api::marks;
use hookherd_manifest::{Labels, Owner};
use serde_json::{Map, Value, json};

use super::payload::Payload;
use crate::model::{HubChange, HubKind, HubWrite, ManagedResource, OPERATION, REFERENCE};

impl ManagedResource {
    pub(crate) fn write(&self, set: &str, change: HubChange) -> HubWrite {
        let name = self.name.clone();
        let version = self.version.clone();
        HubWrite { set: set.to_owned(), kind: HubKind::ManagedResource, name, version, change, is_repair: false }
    }

    pub(crate) fn trigger() -> HubChange {
        HubChange::Merge(json!({"metadata": {"annotations": {OPERATION: "reconcile"}}}))
    }

    pub(crate) fn unmark() -> HubChange {
        HubChange::Merge(json!({"metadata": {"labels": {marks::OWNER: null}, "annotations": {marks::SET: null}}}))
    }

    pub(crate) fn keep_objects(keep: bool) -> HubChange {
        HubChange::Merge(json!({"spec": {"keepObjects": keep}}))
    }
}

/// Our part of a ManagedResource.
pub(crate) struct WantedResource<'a> {
    pub(crate) owner: &'a Owner,
    pub(crate) set: &'a str,
    pub(crate) secret: &'a str,
    /// None for one that is somebody else's to delete.
    pub(crate) keep_objects: Option<bool>,
}

impl WantedResource<'_> {
    fn annotations(&self) -> Labels {
        let created = self.keep_objects.map(|_| (marks::CREATED.to_owned(), "true".to_owned()));
        let always =
            [(marks::SET.to_owned(), self.set.to_owned()), (Payload::reference(self.secret), self.secret.to_owned())];
        always.into_iter().chain(created).collect()
    }

    fn fields(&self) -> Value {
        let mut fields = json!({
            "metadata": {"labels": {marks::OWNER: self.owner.as_str()}, "annotations": self.annotations()},
            "spec": {"secretRefs": [{"name": self.secret}]},
        });
        if let Some(keep) = self.keep_objects {
            fields["spec"]["keepObjects"] = json!(keep);
        }
        fields
    }

    pub(crate) fn create(&self, name: &str) -> HubWrite {
        let mut object = self.fields();
        let resource = ManagedResource::resource();
        (object["apiVersion"], object["kind"]) = (json!(resource.api_version), json!(resource.kind));
        object["metadata"]["name"] = json!(name);
        let set = self.set.to_owned();
        let name = name.to_owned();
        let change = HubChange::Create(object);
        HubWrite { set, kind: HubKind::ManagedResource, name, version: None, change, is_repair: false }
    }

    /// None if `live` is as it should be.
    pub(crate) fn update(&self, live: &ManagedResource) -> Option<HubWrite> {
        let annotations = self.annotations();
        let is_right = live.owner.as_deref() == Some(self.owner.as_str())
            && annotations.iter().all(|(key, value)| live.annotations.get(key) == Some(value))
            && live.secrets == [self.secret]
            && self.keep_objects.is_none_or(|keep| keep == live.keeps_objects)
            && !live.has_class;
        if is_right {
            return None;
        }
        let outdated = live.annotations.keys().filter(|key| key.starts_with(REFERENCE));
        let mut merged: Map<String, Value> = outdated.map(|key| (key.clone(), Value::Null)).collect();
        merged.extend(annotations.into_iter().map(|(key, value)| (key, json!(value))));
        let mut patch = self.fields();
        (patch["metadata"]["annotations"], patch["spec"]["class"]) = (Value::Object(merged), Value::Null);
        Some(live.write(self.set, HubChange::Merge(patch)))
    }
}
