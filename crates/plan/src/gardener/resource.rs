//! A ManagedResource: what it says, and what it should.

use hookherd_api::{Reason, Verdict, marks};
use hookherd_manifest::{Labels, Owner};
use kube::ResourceExt;
use kube::core::DynamicObject;
use serde_json::{Map, Value, json};

use super::{HubChange, HubWrite, Payload, Target};

pub(super) const REFERENCE: &str = "reference.resources.gardener.cloud/secret-";
const OPERATION: &str = "gardener.cloud/operation";

/// A seed has thousands, so only this much is kept of each.
#[derive(Clone, Debug, PartialEq)]
pub struct ManagedResource {
    pub(crate) name: String,
    pub version: Option<String>,
    pub(crate) generation: Option<i64>,
    pub(crate) terminating: bool,
    pub(crate) owner: Option<String>,
    annotations: Labels,
    pub(crate) secrets: Vec<String>,
    pub(crate) has_class: bool,
    pub(crate) keeps_objects: bool,
    /// As `Kind/name`, the first few that it has applied. Those that cannot be ours come first.
    pub(crate) applied: Vec<String>,
    pub(crate) progress: Progress,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Progress {
    Waiting,
    /// The resource manager does not note which generation it failed on.
    MayHaveFailed(Verdict),
    Failed(Verdict),
    /// Applied, and not yet found healthy.
    Applied(Option<Verdict>),
    Done,
}

impl Progress {
    fn of(name: &str, status: &Value, generation: Option<i64>) -> Self {
        let condition = |type_: &str| -> &Value {
            items(&status["conditions"]).find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
        };
        let [applied, healthy, progressing] =
            ["ResourcesApplied", "ResourcesHealthy", "ResourcesProgressing"].map(condition);
        let quote = |reason: Reason, condition: &Value| -> Verdict {
            let [type_, why, words] = ["type", "reason", "message"].map(|key| text(&condition[key]));
            Verdict::new(reason, format!("ManagedResource {name} has {type_} False, {why}: {words}"))
        };
        let is_current = status["observedGeneration"].as_i64() == generation;
        if [applied, healthy, progressing].iter().any(|condition| condition["reason"] == "ManagedResourceIgnored") {
            let message =
                format!("ManagedResource {name} is ignored: remove its annotation resources.gardener.cloud/ignore");
            Self::Failed(Verdict::new(Reason::Suspended, message))
        } else if applied["status"] == "False"
            || applied["reason"] == "ApplyFailed"
            || applied["reason"] == "DeletionFailed"
        {
            // While it tries again, the status is Progressing and the reason stays.
            (if is_current { Self::Failed } else { Self::MayHaveFailed })(quote(Reason::Rejected, applied))
        } else if !is_current || applied["status"] != "True" {
            Self::Waiting
        } else if healthy["status"] == "True" && progressing["status"] == "False" {
            Self::Done
        } else {
            Self::Applied((healthy["status"] == "False").then(|| quote(Reason::Unhealthy, healthy)))
        }
    }

    pub(crate) fn is_applied(&self) -> bool {
        matches!(self, Self::Applied(_) | Self::Done)
    }
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl ManagedResource {
    pub fn new(mut object: DynamicObject) -> Self {
        object
            .annotations_mut()
            .retain(|key, _| key.starts_with(marks::PREFIX) || key.starts_with(REFERENCE) || key == OPERATION);
        let spec = &object.data["spec"];
        let status = &object.data["status"];
        let name = |item: &Value| -> String { format!("{}/{}", text(&item["kind"]), text(&item["name"])) };
        let other = items(&status["resources"]).find(|item| !text(&item["kind"]).ends_with("WebhookConfiguration"));
        Self {
            name: object.name_any(),
            version: object.resource_version(),
            generation: object.metadata.generation,
            terminating: object.metadata.deletion_timestamp.is_some(),
            owner: object.labels().get(marks::OWNER).cloned(),
            annotations: object.annotations().clone(),
            secrets: items(&spec["secretRefs"]).map(|to| text(&to["name"]).to_owned()).collect(),
            has_class: !text(&spec["class"]).is_empty(),
            keeps_objects: spec["keepObjects"] == true,
            applied: other.map_or_else(|| items(&status["resources"]).map(name).collect(), |other| vec![name(other)]),
            progress: Progress::of(&object.name_any(), status, object.metadata.generation),
        }
    }

    pub(crate) fn set(&self) -> Option<&String> {
        self.annotations.get(marks::SET)
    }

    pub(crate) fn is_marked_created(&self) -> bool {
        self.annotations.contains_key(marks::CREATED)
    }

    /// Whether the resource manager has yet to take up a request to run.
    pub(crate) fn is_triggered(&self) -> bool {
        self.annotations.contains_key(OPERATION)
    }

    pub(crate) fn write(&self, set: &str, change: HubChange) -> HubWrite {
        let name = self.name.clone();
        let version = self.version.clone();
        HubWrite { set: set.to_owned(), target: Target::ManagedResource, name, version, change, is_repair: false }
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
pub(crate) struct Wanted<'a> {
    pub(crate) owner: &'a Owner,
    pub(crate) set: &'a str,
    pub(crate) secret: &'a str,
    /// None for one that is somebody else's to delete.
    pub(crate) keep_objects: Option<bool>,
}

impl Wanted<'_> {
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
        self.keep_objects.into_iter().for_each(|keep| fields["spec"]["keepObjects"] = json!(keep));
        fields
    }

    pub(crate) fn create(&self, name: &str) -> HubWrite {
        let mut object = self.fields();
        let resource = super::managed_resources();
        (object["apiVersion"], object["kind"]) = (json!(resource.api_version), json!(resource.kind));
        object["metadata"]["name"] = json!(name);
        let set = self.set.to_owned();
        let name = name.to_owned();
        let change = HubChange::Create(object);
        HubWrite { set, target: Target::ManagedResource, name, version: None, change, is_repair: false }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn done_takes_all_three_conditions_at_the_present_generation() {
        let of = |observed: i64, statuses: [&str; 3], reason: &str| {
            let types = ["ResourcesApplied", "ResourcesHealthy", "ResourcesProgressing"];
            let conditions: Vec<_> = types
                .iter()
                .zip(statuses)
                .map(|(type_, status)| json!({"type": type_, "status": status, "reason": reason}))
                .collect();
            Progress::of("r", &json!({"observedGeneration": observed, "conditions": conditions}), Some(2))
        };
        assert_eq!(of(2, ["True", "True", "False"], ""), Progress::Done);
        assert_eq!(of(1, ["True", "True", "False"], ""), Progress::Waiting);
        assert_eq!(of(2, ["Progressing", "True", "False"], ""), Progress::Waiting);
        assert_eq!(of(2, ["True", "Progressing", "False"], ""), Progress::Applied(None));
        assert_eq!(of(2, ["True", "True", "True"], ""), Progress::Applied(None));
        assert!(
            matches!(of(2, ["True", "False", "False"], ""), Progress::Applied(Some(it)) if it.reason == Reason::Unhealthy)
        );
        assert_eq!(
            of(1, ["Progressing", "True", "False"], "ApplyFailed"),
            of(1, ["False", "True", "False"], "ApplyFailed")
        );
        assert!(matches!(of(1, ["False", "True", "False"], ""), Progress::MayHaveFailed(_)));
        assert!(matches!(of(2, ["True", "True", "False"], "ManagedResourceIgnored"), Progress::Failed(_)));
        assert_eq!(Progress::of("r", &Value::Null, Some(1)), Progress::Waiting);
    }
}
