//! What is remembered about a set across restarts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hookherd_api::{DeletionPolicy, RollbackStatus};
use hookherd_manifest::{Revision, hash};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{HistoryEntry, Membership, Trust};

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SetRecord {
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
    pub rollout: Option<RolloutState>,
    /// The last `hookherd rollback`, while it holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback: Option<RollbackStatus>,
    /// The number of the last command that was seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<i64>,
    /// Oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<HistoryEntry>,
    #[serde(skip_serializing_if = "Removals::is_empty")]
    pub removals: Removals,
    #[serde(skip_serializing_if = "Membership::is_empty")]
    pub membership: Membership,
    /// By the id of their source, the CAs on the hub that revisions in use name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub cas: BTreeMap<String, Trust>,
    /// The certificates that a checked tenant still trusts, and that a tenant which cannot be checked therefore keeps.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub needed_certificates: BTreeSet<String>,
    /// The certificates that the checked tenants have all dropped since, so that the others need not wait any longer.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub dropped_certificates: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tombstone: Option<Tombstone>,
}

impl SetRecord {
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

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RolloutState {
    /// Tells this rollout from an earlier one of the same revision.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) id: String,
    pub(crate) revision: String,
    /// The set's `attempt` when it last ran.
    pub(crate) attempt: String,
    /// From 0.
    pub(crate) wave: usize,
    /// The tenants of the waves before it, as `namespace/name`.
    pub(crate) earlier: BTreeSet<String>,
    pub(crate) current: BTreeSet<String>,
    pub(crate) stage: Stage,
    /// When the stage began. None while the clock stands.
    pub(crate) since: Option<Timestamp>,
    /// The wave's deadline has passed, so unreachable tenants no longer hold it.
    pub(crate) excused: bool,
    /// The names of the set's overrides when the rollout began.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) overrides: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) paused_by: Option<String>,
    /// It brings the stable revision to the tenants that an edit to the selectors has added, and judges only that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_for_added_tenants: bool,
    /// The newest wave is past the time in which its policies only warn.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_warned: bool,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize, strum::IntoStaticStr)]
pub(crate) enum Stage {
    #[default]
    Delivering,
    Soaking,
    /// The wave is asked for a fresh probe.
    Proving,
    Halted(String),
    /// It has halted while the newest wave only warned. Unlike after any other failure, a person can promote it.
    #[strum(serialize = "Halted")]
    HaltedByWarnings(String),
    RolledBack(String),
}

impl RolloutState {
    /// Whether the tenant is in an open wave.
    pub(crate) fn admits(&self, tenant: &str) -> bool {
        self.current.contains(tenant) || self.earlier.contains(tenant)
    }

    /// What a tenant is to report once it has passed a fresh probe.
    pub(crate) fn proof(&self, tenant: &str) -> Option<String> {
        (self.stage == Stage::Proving && self.current.contains(tenant))
            .then(|| hash(&(&self.revision, self.wave, self.since), 8))
    }

    pub(crate) fn is_running(&self) -> bool {
        !matches!(self.stage, Stage::Halted(_) | Stage::HaltedByWarnings(_) | Stage::RolledBack(_))
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Removals {
    /// By tenant, when it was released. None if a person approved it, which does not count towards the limit.
    pub released: BTreeMap<String, Option<Timestamp>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) held_since: Option<Timestamp>,
}

impl Removals {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
