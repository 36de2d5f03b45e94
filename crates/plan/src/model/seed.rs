//! A tenant's hub namespace on a Gardener seed, as far as ManagedResource delivery needs it.

use std::collections::BTreeMap;
use std::sync::Arc;

use hookherd_api::marks;
use hookherd_manifest::Labels;
use kube::core::{ApiResource, GroupVersionKind, ObjectMeta};
use serde_json::Value;

use super::ManagedResource;

/// The label of a shoot's namespace.
const SHOOT_ROLE: (&str, &str) = ("gardener.cloud/role", "shoot");

/// A Secret's content.
pub type SecretData = BTreeMap<String, k8s_openapi::ByteString>;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Shoot {
    Missing,
    Awake,
    Hibernated,
    Deleting,
    Migrating,
}

impl Shoot {
    /// The kind of the objects that describe shoots to extensions.
    pub fn cluster_resource() -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk("extensions.gardener.cloud", "v1alpha1", "Cluster"))
    }

    /// For a namespace without a Cluster object. `are_served` is whether the hub has that kind at all.
    pub fn without_cluster(labels: &Labels, are_served: bool) -> Self {
        if are_served && Self::is_expected(labels) { Self::Missing } else { Self::Awake }
    }

    /// Whether a namespace with these labels is a shoot's.
    pub fn is_expected(labels: &Labels) -> bool {
        labels.get(SHOOT_ROLE.0).is_some_and(|role| role == SHOOT_ROLE.1)
    }

    /// From the fields of a Cluster object.
    pub fn of(cluster: &Value) -> Self {
        let shoot = &cluster["spec"]["shoot"];
        if shoot.as_object().is_none_or(|fields| fields.is_empty()) {
            Self::Missing
        } else if shoot["status"]["lastOperation"]["type"] == "Migrate" {
            Self::Migrating
        } else if shoot["metadata"]["deletionTimestamp"].is_string() {
            Self::Deleting
        } else if shoot["spec"]["hibernation"]["enabled"] == true && shoot["status"]["isHibernated"] == true {
            Self::Hibernated
        } else {
            Self::Awake
        }
    }
}

/// What is kept of each Secret on the hub. A body is fetched by whoever needs it.
#[derive(Clone, Debug, PartialEq)]
pub struct SecretMeta {
    pub version: String,
    /// The owner and the set, if it is marked as a ManagedResource's payload.
    pub payload_of: Option<Box<(String, String)>>,
    pub terminating: bool,
}

impl SecretMeta {
    pub fn new(metadata: ObjectMeta) -> Self {
        let payload_of = || -> Option<Box<(String, String)>> {
            let labels = metadata.labels.as_ref().filter(|labels| labels.contains_key(marks::PAYLOAD))?;
            Some(Box::new((labels.get(marks::OWNER)?.clone(), metadata.annotations.as_ref()?.get(marks::SET)?.clone())))
        };
        Self {
            payload_of: payload_of(),
            terminating: metadata.deletion_timestamp.is_some(),
            version: metadata.resource_version.unwrap_or_default(),
        }
    }
}

/// One tenant's hub namespace, by name.
#[derive(Clone, Debug, PartialEq)]
pub struct Seed {
    /// A tenant that is no shoot is always awake.
    pub shoot: Shoot,
    /// Whether the hub has the ManagedResource CRD.
    pub is_served: bool,
    pub resources: BTreeMap<String, Arc<ManagedResource>>,
    pub secrets: BTreeMap<String, SecretMeta>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_shoot_sleeps_only_once_it_should_and_does_and_migration_outranks_deletion() {
        let of = |shoot: Value| Shoot::of(&json!({"spec": {"shoot": shoot}}));
        let sleep =
            |wanted, done| json!({"spec": {"hibernation": {"enabled": wanted}}, "status": {"isHibernated": done}});
        assert_eq!([of(Value::Null), of(json!({}))], [Shoot::Missing; 2]);
        assert_eq!([of(sleep(true, false)), of(sleep(false, true))], [Shoot::Awake; 2]);
        assert_eq!(of(sleep(true, true)), Shoot::Hibernated);
        let mut leaving = sleep(true, true);
        leaving["metadata"]["deletionTimestamp"] = json!("2027-01-01T00:00:00Z");
        assert_eq!(of(leaving.clone()), Shoot::Deleting);
        leaving["status"]["lastOperation"]["type"] = json!("Migrate");
        assert_eq!(of(leaving), Shoot::Migrating);
    }
}
