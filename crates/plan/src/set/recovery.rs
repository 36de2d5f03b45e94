//! Finds the stable revision, and a rollback, again after the record was lost or restored from an earlier time.

use hookherd_api::{Reason, RollbackStatus, SetStatus, State};

use super::FleetView;
use crate::model::{RolloutState, SetRecord, SetView, Stage};

/// Call before the set's own revision is added to the record.
pub(super) fn recover(set: &SetView, view: &FleetView<'_>, record: &mut SetRecord) {
    recover_stable(set, view, record);
    if let Some(rollback) = set.forgotten_rollback(view.record) {
        recover_rollback(rollback.clone(), record);
    }
}

fn recover_rollback(rollback: RollbackStatus, record: &mut SetRecord) {
    record.failed.insert(rollback.from.clone());
    if rollback.to.is_some() {
        record.rollout = None;
        record.rollback = Some(rollback);
        return;
    }
    let RollbackStatus { from: revision, attempt, cause, .. } = rollback;
    let known = record.rollout.take().filter(|rollout| rollout.revision == revision).unwrap_or_default();
    record.rollback = None;
    record.rollout = Some(RolloutState { revision, attempt, stage: Stage::RolledBack(cause), ..known });
}

fn recover_stable(set: &SetView, view: &FleetView<'_>, record: &mut SetRecord) {
    let from_tenants = || {
        let is_lost = record.revisions.is_empty();
        let common = is_lost.then(|| common_revision(set, view)).flatten();
        common.or_else(|| record.stable.is_none().then(|| first_stable(set, view)).flatten())
    };
    if let Some(stable) = set.forgotten_stable(record).or_else(from_tenants) {
        record.failed.remove(stable);
        record.unproven.remove(stable);
        record.stable = Some(stable.clone());
    }
}

/// The revision that every tenant reports, unless it has failed in one of them or has yet to reach one.
fn common_revision<'a>(set: &SetView, view: &FleetView<'a>) -> Option<&'a String> {
    let cannot_report = |entry: &SetStatus| entry.reason.is_of_connection() || entry.reason.is_asleep();
    let mut common = None;
    for tenant in view.tenants.iter().filter(|tenant| tenant.is_selected_by(set)) {
        let entry = tenant.entry(&set.name)?;
        match &entry.revision {
            None if cannot_report(entry) || entry.reason == Reason::Suspended => {}
            Some(revision) if cannot_report(entry) || entry.reason.state() != State::Failed => {
                if *common.get_or_insert(revision) != revision {
                    return None;
                }
            }
            _ => return None,
        }
    }
    common
}

/// The revision that some tenant has seen become stable, and is still at.
fn first_stable<'a>(set: &SetView, view: &FleetView<'a>) -> Option<&'a String> {
    let mut entries = view.tenants.iter().filter_map(|tenant| tenant.entry(&set.name));
    entries.find_map(|entry| entry.first_stable_revision.as_ref().filter(|id| entry.revision.as_ref() == Some(id)))
}
