//! What a ManagedResource says.

use hookherd_api::{Kind, Reason, Verdict, marks};
use hookherd_manifest::Labels;
use kube::ResourceExt;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::Value;

pub(crate) const REFERENCE: &str = "reference.resources.gardener.cloud/secret-";
pub(crate) const OPERATION: &str = "gardener.cloud/operation";

/// A seed has thousands, so only this much is kept of each.
#[derive(Clone, Debug, PartialEq)]
pub struct ManagedResource {
    pub(crate) name: String,
    pub version: Option<String>,
    pub(crate) generation: Option<i64>,
    pub(crate) terminating: bool,
    pub(crate) owner: Option<String>,
    pub(crate) annotations: Labels,
    pub(crate) secrets: Vec<String>,
    pub(crate) has_class: bool,
    pub(crate) keeps_objects: bool,
    /// As `Kind/name`, the first few that it has applied. Those that cannot be ours come first.
    pub(crate) applied: Vec<String>,
    pub(crate) state: ApplyState,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ApplyState {
    Waiting,
    /// The resource manager does not note which generation it failed on.
    MayHaveFailed(Verdict),
    Failed(Verdict),
    /// Applied, and not yet found healthy.
    Applied(Option<Verdict>),
    Done,
}

impl ApplyState {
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
    pub fn resource() -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk("resources.gardener.cloud", "v1alpha1", "ManagedResource"))
    }

    pub fn new(mut object: DynamicObject) -> Self {
        object
            .annotations_mut()
            .retain(|key, _| key.starts_with(marks::PREFIX) || key.starts_with(REFERENCE) || key == OPERATION);
        let spec = &object.data["spec"];
        let status = &object.data["status"];
        let name = |item: &Value| -> String { format!("{}/{}", text(&item["kind"]), text(&item["name"])) };
        let other = items(&status["resources"]).find(|item| Kind::of(item).is_none());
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
            state: ApplyState::of(&object.name_any(), status, object.metadata.generation),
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

    /// Whether the shoot has the payload of its present generation.
    pub fn is_applied(&self) -> bool {
        self.state.is_applied()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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
            ApplyState::of("r", &json!({"observedGeneration": observed, "conditions": conditions}), Some(2))
        };
        assert_eq!(of(2, ["True", "True", "False"], ""), ApplyState::Done);
        assert_eq!(of(1, ["True", "True", "False"], ""), ApplyState::Waiting);
        assert_eq!(of(2, ["Progressing", "True", "False"], ""), ApplyState::Waiting);
        assert_eq!(of(2, ["True", "Progressing", "False"], ""), ApplyState::Applied(None));
        assert_eq!(of(2, ["True", "True", "True"], ""), ApplyState::Applied(None));
        assert!(
            matches!(of(2, ["True", "False", "False"], ""), ApplyState::Applied(Some(it)) if it.reason == Reason::Unhealthy)
        );
        assert_eq!(
            of(1, ["Progressing", "True", "False"], "ApplyFailed"),
            of(1, ["False", "True", "False"], "ApplyFailed")
        );
        assert!(matches!(of(1, ["False", "True", "False"], ""), ApplyState::MayHaveFailed(_)));
        assert!(matches!(of(2, ["True", "True", "False"], "ManagedResourceIgnored"), ApplyState::Failed(_)));
        assert_eq!(ApplyState::of("r", &Value::Null, Some(1)), ApplyState::Waiting);
    }
}
