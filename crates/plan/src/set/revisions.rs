//! Which revisions a set's record keeps.

use std::collections::BTreeSet;

use super::FleetView;
use crate::model::{SetRecord, SetView};

/// This many of the newest revisions are kept for `hookherd rollback`, as far as they fit.
pub const KEPT_REVISIONS: usize = 10;

/// The stable revision, those that tenants are at, and those that they would return to if the rollout failed.
pub(super) fn in_use<'a>(set: &'a SetView, view: &FleetView<'a>) -> BTreeSet<&'a String> {
    let is_in_doubt = |id| view.record.is_some_and(|record| record.unproven.contains(id) || record.failed.contains(id));
    let mut ids: BTreeSet<_> = view.record.iter().flat_map(|record| &record.stable).collect();
    for entry in view.tenants.iter().filter_map(|tenant| tenant.entry(&set.name)) {
        ids.extend(&entry.revision);
        ids.extend(entry.previous_revision.as_ref().filter(|_| entry.revision.as_ref().is_some_and(is_in_doubt)));
    }
    ids
}

fn needed(set: &SetView, view: &FleetView<'_>, record: &SetRecord) -> BTreeSet<String> {
    let own = [&set.target.id].into_iter().chain(&record.stable).chain(&set.reported.stable);
    in_use(set, view).into_iter().chain(own).cloned().collect()
}

/// Old revisions are dropped here, where a write is due anyway.
pub(super) fn store_target(set: &SetView, view: &FleetView<'_>, record: &mut SetRecord) {
    if record.revision(&set.target.id).is_some() {
        return;
    }
    let earlier = record.full_history().into_iter().rev().map(|it| it.revision).filter(|id| *id != set.target.id);
    let mut keep = needed(set, view, record);
    keep.extend(earlier.take(KEPT_REVISIONS - 1).chain(record.previous_good(&set.target.id)));
    record.revisions.push(set.target.clone());
    record.revisions.retain(|revision| keep.contains(&revision.id));
    record.failed.retain(|id| keep.contains(id));
    record.unproven.retain(|id| keep.contains(id));
}

/// Makes room in a record that is too large, and returns whether there was a revision that no tenant needs. The oldest goes
/// first, and the one that `hookherd rollback` would return to last.
pub fn shed_revision(view: &FleetView<'_>, record: &mut SetRecord) -> bool {
    let Some(set) = view.set else { return false };
    let needed = needed(set, view, record);
    let previous = record.previous_good(&set.target.id);
    let ids = record.full_history().into_iter().map(|entry| entry.revision);
    let unused = ids.filter(|id| !needed.contains(id) && record.revision(id).is_some());
    let Some(id) = unused.min_by_key(|id| previous.as_ref() == Some(id)) else { return false };
    record.revisions.retain(|revision| revision.id != id);
    true
}
