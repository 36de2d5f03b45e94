//! The planner for one set across the fleet: its finalizer, its record and its status.

pub mod ca;
pub mod preview;
mod recovery;
mod removals;
mod rollout;
mod status;
mod waves;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hookherd_api::{Delivery, Reason, SetStatus, State, TenantCluster, first_few, marks};
use hookherd_manifest::{Labels, Override, Revision, hash};
use jiff::{SignedDuration, Timestamp};
use kube::core::FinalizerExt;

use crate::ca::Trust;
use crate::hub::SetView;
use crate::{Record, Tombstone};

pub use self::removals::{Removals, departures};
pub use self::rollout::Progress;
pub(crate) use self::rollout::Stage;
pub(crate) use self::status::MAX_PROBLEMS;
pub use self::status::status;

/// This many of the newest revisions are kept even if no status names them, since status lags behind the tenants.
const RECENT: usize = 3;

/// A TenantCluster, with the labels of its namespace if the controller's own selector covers it.
#[derive(Clone, Debug)]
pub struct Member {
    pub cluster: Arc<TenantCluster>,
    pub namespace_labels: Option<Arc<Labels>>,
}

impl Member {
    /// Whether a tenant loop runs for it.
    pub fn is_managed(&self) -> bool {
        self.namespace_labels.is_some() && (!self.is_terminating() || self.cluster.has_finalizer(marks::FINALIZER))
    }

    /// As it counts while nobody keeps its status: unreachable, whatever that last said.
    #[must_use]
    pub fn out_of_sight(mut self, why: &str) -> Self {
        let cluster = Arc::make_mut(&mut self.cluster);
        let generation = cluster.metadata.generation;
        let status = cluster.status.get_or_insert_default();
        status.conditions =
            status.conditions.next(State::Unknown, Reason::Unreachable, why, generation, Timestamp::UNIX_EPOCH);
        status.observed_generation = generation;
        for entry in status.sets.iter_mut().filter(|entry| entry.reason != Reason::Removed) {
            (entry.reason, entry.message) = (Reason::Unreachable, why.to_owned());
        }
        self
    }

    fn is_terminating(&self) -> bool {
        self.cluster.metadata.deletion_timestamp.is_some()
    }

    pub fn is_selected_by(&self, set: &SetView) -> bool {
        !self.is_terminating()
            && self.namespace_labels.as_ref().is_some_and(|labels| set.selects(&self.cluster, labels))
    }

    fn has_connected(&self) -> bool {
        let is_indirect = self.cluster.spec.delivery != Delivery::Direct;
        self.cluster.status.as_ref().is_some_and(|status| status.kubernetes_version.is_some() || is_indirect)
    }

    pub fn entry(&self, set: &str) -> Option<&SetStatus> {
        self.cluster.status.as_ref()?.set(set)
    }

    fn holds(&self, set: &SetView) -> bool {
        self.entry(&set.name).is_some_and(|entry| !entry.objects.is_empty())
    }

    /// Whether it has yet to confirm the deletion of `set`.
    fn owes_cleanup(&self, set: &SetView) -> bool {
        match self.entry(&set.name) {
            Some(entry) => entry.reason != Reason::Removed || entry.set_generation != set.generation,
            None => self.is_selected_by(set),
        }
    }
}

/// One write to the hub.
#[derive(Debug, PartialEq)]
pub enum Action {
    AddFinalizer,
    Store(Box<Record>),
    DeleteRecord,
    /// Remove the finalizer. `left` are the tenants that did not confirm their clean-up.
    Release {
        left: Vec<String>,
    },
}

/// Everything on the hub that bears on one set name.
pub struct FleetView<'a> {
    pub name: &'a str,
    pub set: Option<&'a SetView>,
    pub record: Option<&'a Record>,
    pub members: &'a [Member],
    /// The overrides of all sets, by their own names.
    pub overrides: &'a BTreeMap<String, Arc<Override>>,
    /// What the record should now say of the set's CAs.
    pub cas: BTreeMap<String, Trust>,
    /// The tenants that the hub has had since the set was gone, as `namespace/name`.
    pub seen: &'a BTreeSet<String>,
    /// The set has been terminating for longer than the clean-up timeout.
    pub overdue: bool,
    /// False while the record cannot be written, which must not keep a deletion from ending.
    pub can_store: bool,
    pub now: Timestamp,
    /// How long this process has had the set.
    pub running_for: SignedDuration,
    /// No tenant has joined the [`departures`] for a while.
    pub is_calm: bool,
}

impl FleetView<'_> {
    /// Whether the mere passing of time can call for a write.
    pub fn is_timed(&self) -> bool {
        let is_running = |progress: &Progress| progress.is_running();
        self.set.is_some_and(|set| !set.suspend && set.invalid.is_none())
            && self.record.and_then(|record| record.rollout.as_ref()).is_some_and(is_running)
    }
}

fn list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    first_few(&names.into_iter().map(String::as_str).collect::<Vec<&str>>(), MAX_PROBLEMS)
}

fn count(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

/// The next write that the set needs, apart from its status.
pub fn next_action(view: &FleetView<'_>) -> Option<Action> {
    match view.set {
        Some(set) if set.terminating => set.has_finalizer.then(|| finish(set, view)).flatten(),
        Some(set) if !set.has_finalizer => Some(Action::AddFinalizer),
        Some(set) => {
            let next = record(set, view);
            (view.can_store && next != view.record.cloned().unwrap_or_default()).then(|| Action::Store(Box::new(next)))
        }
        // A record without a tombstone stays: its set may yet be restored.
        None => {
            // A tenant that the hub does not have may yet be restored too, unless it was seen to go.
            let is_clean = |tenant: &String| -> bool {
                let member = view.members.iter().find(|member| member.cluster.qualified_name() == *tenant);
                member.map_or(view.seen.contains(tenant), Member::has_connected)
            };
            let is_obeyed = view.record?.tombstone.as_ref()?.left.iter().all(is_clean)
                && view.members.iter().all(|member| member.entry(view.name).is_none());
            (view.can_store && is_obeyed).then_some(Action::DeleteRecord)
        }
    }
}

fn record(set: &SetView, view: &FleetView<'_>) -> Record {
    let mut record = Record { tombstone: None, cas: view.cas.clone(), ..view.record.cloned().unwrap_or_default() };
    record.removals.advance(set, view);
    recovery::recover_stable(set, view, &mut record);
    if set.invalid.is_some() {
        rollout::abandon(set, &mut record);
        return record;
    }
    if record.revision(&set.target.id).is_none() {
        if record.revisions.is_empty() && set.rollout.is_some() {
            record.id = Some(hash(&(&set.name, view.now), 8));
        }
        // Old revisions are dropped here, where a write is due anyway.
        record.revisions.push(set.target.clone());
        let reported = view.members.iter().filter_map(|member| member.entry(&set.name)?.revision.clone());
        let recent = record.revisions.iter().rev().take(RECENT).map(|revision: &Arc<Revision>| revision.id.clone());
        let keep: BTreeSet<String> =
            reported.chain(recent).chain(record.stable.clone()).chain(set.reported_stable().cloned()).collect();
        record.revisions.retain(|revision| keep.contains(&revision.id));
        record.failed.retain(|id| keep.contains(id));
        record.unproven.retain(|id| keep.contains(id));
    }
    match &set.rollout {
        Some(spec) => rollout::advance(set, spec, view, &mut record),
        None => {
            record.rollout = None;
            record.unproven.clear();
            record.failed.remove(&set.target.id);
            if record.stable.as_ref() != Some(&set.target.id) && status::is_accepted(set, view.members) {
                record.stable = Some(set.target.id.clone());
            }
        }
    }
    record
}

fn finish(set: &SetView, view: &FleetView<'_>) -> Option<Action> {
    let owing: Vec<&Member> = view.members.iter().filter(|member| member.owes_cleanup(set)).collect();
    if !view.overdue && owing.iter().any(|member| member.is_managed()) {
        return None;
    }
    let left: Vec<String> = owing.iter().map(|member| member.cluster.qualified_name()).collect();
    let wanted = (!left.is_empty())
        .then(|| Record { tombstone: Some(Tombstone { policy: set.policy, left: left.clone() }), ..Record::default() });
    Some(match wanted {
        _ if !view.can_store && (view.overdue || left.is_empty()) => Action::Release { left },
        _ if !view.can_store => return None,
        wanted if wanted.as_ref() == view.record => Action::Release { left },
        Some(tombstone) => Action::Store(Box::new(tombstone)),
        None => Action::DeleteRecord,
    })
}
