//! What is remembered about a set across restarts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hookherd_api::DeletionPolicy;
use hookherd_manifest::Revision;
use serde::{Deserialize, Serialize};

use crate::ca::Trust;
use crate::fleet::{Progress, Removals};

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
    /// By [`CaSource::id`], the CAs on the hub that revisions in use name.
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
