//! The planner for one set across the fleet: its finalizer, its record and its status.

mod alike;
pub mod ca;
mod commands;
mod deletion;
mod history;
mod index;
mod membership;
pub mod preview;
mod recovery;
mod removals;
mod revisions;
mod rollout;
mod rollout_status;
mod status;
mod unchecked;
mod warnings;
mod waves;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hookherd_api::first_few;
use hookherd_manifest::{Override, hash};
use jiff::{SignedDuration, Timestamp};

use crate::model::{MAX_PROBLEMS, Removals, SetRecord, SetView, Sets, TenantSummary, Trust};

pub use self::index::TenantIndex;
pub use self::removals::{Departures, departures};
pub use self::revisions::{KEPT_REVISIONS, shed_revision};
pub use self::status::status;

/// One write to the hub.
#[derive(Debug, PartialEq)]
pub enum SetAction {
    AddFinalizer,
    Store(Box<SetRecord>),
    DeleteRecord,
    /// Remove the finalizer. `left` are the tenants that did not confirm their clean-up.
    Release {
        left: Vec<String>,
    },
}

/// Everything on the hub that bears on one set name.
#[derive(Clone)]
pub struct FleetView<'a> {
    pub name: &'a str,
    pub set: Option<&'a SetView>,
    pub record: Option<&'a SetRecord>,
    /// At least the tenants that the set selects or that report on it. Without a set, these are all tenants.
    pub tenants: &'a [TenantSummary],
    /// The number of ready tenants that are left out of those, because they are like one that is not.
    pub omitted: usize,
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
    pub is_quiet: bool,
}

/// When the mere passing of time next calls for a write.
pub fn next_timer(view: &FleetView<'_>) -> Option<Timestamp> {
    let set = view.set.filter(|set| !set.suspend && set.invalid.is_none() && !set.terminating)?;
    view.record?.rollout.as_ref()?.next_timer(set.rollout.as_ref()?, view).filter(|at| *at > view.now)
}

fn list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    first_few(&names.into_iter().map(String::as_str).collect::<Vec<&str>>(), MAX_PROBLEMS)
}

fn count(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

/// The next write that the set needs, apart from its status.
pub fn next_action(view: &FleetView<'_>) -> Option<SetAction> {
    match view.set {
        Some(set) if set.terminating => set.has_finalizer.then(|| deletion::finish(set, view)).flatten(),
        Some(set) if !set.has_finalizer => Some(SetAction::AddFinalizer),
        Some(set) => {
            let next = record(set, view);
            (view.can_store && next != view.record.cloned().unwrap_or_default())
                .then(|| SetAction::Store(Box::new(next)))
        }
        None => deletion::of_tombstone(view),
    }
}

/// A set without a record starts from that of another with the very same spec, which it is about to replace under a new
/// name. So what was stable stays so, and what was rolled back is not delivered again.
pub fn record_of_former_name(view: &FleetView<'_>, sets: &Sets) -> Option<SetAction> {
    let set =
        view.set.filter(|set| set.has_finalizer && !set.terminating && view.record.is_none() && view.can_store)?;
    let twins = sets.views.values().filter(|other| other.attempt == set.attempt);
    let record = twins.filter_map(|other| sets.records.get(&other.name)).find(|record| record.stable.is_some())?;
    let record = SetRecord { command: None, removals: Removals::default(), ..SetRecord::clone(record) };
    Some(SetAction::Store(Box::new(record)))
}

/// The next write for a set whose own revision is too large to store. Its CAs go on all the same.
pub fn without_target(view: &FleetView<'_>) -> Option<SetAction> {
    let set = view.set?;
    let stored = view.record?;
    let mut next = SetRecord { cas: view.cas.clone(), ..stored.clone() };
    unchecked::follow_checked_tenants(set, view, &mut next);
    (next != *stored).then(|| SetAction::Store(Box::new(next)))
}

fn record(set: &SetView, view: &FleetView<'_>) -> SetRecord {
    let mut record = SetRecord { tombstone: None, cas: view.cas.clone(), ..view.record.cloned().unwrap_or_default() };
    record.removals.advance(set, &record.membership, view);
    membership::advance(set, view, &mut record);
    recovery::recover(set, view, &mut record);
    record.rollback.take_if(|rollback| rollback.attempt != set.attempt);
    if set.invalid.is_some() || removals::emptying(set, view).is_some() {
        rollout::abandon(set, &mut record);
    } else {
        if record.revisions.is_empty() && set.rollout.is_some() {
            record.id = Some(hash(&(&set.name, view.now), 8));
        }
        revisions::store_target(set, view, &mut record);
        match &set.rollout {
            _ if record.rollback.is_some() => {}
            Some(spec) => rollout::advance(set, spec, view, &mut record),
            None => deliver_at_once(set, view, &mut record),
        }
    }
    commands::carry_out(set, view, &mut record);
    unchecked::follow_checked_tenants(set, view, &mut record);
    history::update(set, view, &mut record);
    if record != view.record.cloned().unwrap_or_default() {
        record.membership.selectors = Some(set.selectors.spec.clone());
    }
    record
}

fn deliver_at_once(set: &SetView, view: &FleetView<'_>, record: &mut SetRecord) {
    record.rollout = None;
    record.unproven.clear();
    record.failed.remove(&set.target.id);
    if record.stable.as_ref() != Some(&set.target.id) && status::is_accepted(set, view.tenants) {
        record.stable = Some(set.target.id.clone());
    }
}
