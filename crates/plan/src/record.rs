//! What is remembered about a set across restarts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hookherd_api::{Acknowledge, DeletionPolicy, Endpoint, Probe, TenantOwned, WebhookSetSpec};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ca::{Source, Trust};
use crate::fleet::{Progress, Removals};
use crate::hash;

/// The part of a set's spec that a revision covers. A new field must be skipped while it has its default, so that
/// existing revisions keep their ids.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RevisionSpec {
    pub configurations: Vec<Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tenant_owned: Vec<TenantOwned>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<Source>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub acknowledge: Vec<Acknowledge>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<Probe>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Revision {
    pub id: String,
    pub spec: RevisionSpec,
}

impl Revision {
    pub fn of(set: &WebhookSetSpec) -> Self {
        let spec = RevisionSpec {
            configurations: set.configurations.clone(),
            tenant_owned: set.tenant_owned.clone(),
            endpoint: set.endpoint.clone(),
            ca: set.ca.as_ref().and_then(Source::of),
            acknowledge: set.acknowledge.clone(),
            probe: set.probe.clone(),
        };
        Self { id: hash(&spec, 12), spec }
    }
}

impl PartialEq for Revision {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// Tells this record from an earlier one of the same set. Only a record that began with a rollout has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Oldest first.
    pub revisions: Vec<Arc<Revision>>,
    /// The last revision whose rollout ended well, or without rollouts that some tenant accepted and none refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stable: Option<String>,
    /// The revisions that were rolled back. No tenant stays at one.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub failed: BTreeSet<String>,
    /// The revisions whose rollouts have begun since the stable one. A rollback returns from them all.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unproven: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Progress>,
    #[serde(skip_serializing_if = "Removals::is_empty")]
    pub removals: Removals,
    /// By [`Source::id`], the CAs on the hub that revisions in use name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub cas: BTreeMap<String, Trust>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tombstone: Option<Tombstone>,
}

impl Record {
    pub fn revision(&self, id: &str) -> Option<&Arc<Revision>> {
        self.revisions.iter().find(|revision| revision.id == id)
    }
}

/// Proof that a missing set was really deleted, for the tenants that could not be cleaned up at the time.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Tombstone {
    pub policy: DeletionPolicy,
    /// Those tenants, as `namespace/name`.
    pub left: Vec<String>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `printf '{"configurations":[{"a":1,"b":2}]}' | sha256sum`
    #[test]
    fn a_revision_id_is_a_stored_format_and_ignores_key_order_and_settings() {
        let spec = json!({"tenants": {"namespaceSelector": {}}, "adopt": true, "configurations": [{"b": 2, "a": 1}]});
        assert_eq!(Revision::of(&serde_json::from_value(spec).unwrap()).id, "f9e4c5bb5dc1");
    }
}
