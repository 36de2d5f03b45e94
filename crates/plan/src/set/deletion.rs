//! Ends a set once its tenants have cleaned up, and leaves a tombstone for those that could not.

use hookherd_api::{DeletionPolicy, Delivery, Reason};

use super::{FleetView, SetAction};
use crate::model::{SetRecord, SetView, TenantSummary, Tombstone};

impl TenantSummary {
    /// Whether it has yet to confirm the deletion of `set`.
    pub(super) fn owes_cleanup(&self, set: &SetView) -> bool {
        match self.entry(&set.name) {
            Some(entry) => entry.reason != Reason::Removed || entry.set_generation != set.generation,
            None => self.is_selected_by(set),
        }
    }

    /// Whether it orphans the set's objects only once an override has ended. The tombstone tells it to do so then.
    fn awaits_override_end(&self, set: &SetView) -> bool {
        let spec = &self.cluster.spec;
        [set.policy, spec.deletion_policy].contains(&DeletionPolicy::Orphan)
            && spec.delivery == Delivery::Direct
            && self.is_overridden(set)
            && self.entry(&set.name).is_some_and(|entry| entry.set_generation == set.generation)
    }
}

/// The next write for a set that is terminating.
pub(super) fn finish(set: &SetView, view: &FleetView<'_>) -> Option<SetAction> {
    let owing: Vec<&TenantSummary> = view.tenants.iter().filter(|tenant| tenant.owes_cleanup(set)).collect();
    if !view.overdue && owing.iter().any(|tenant| tenant.is_managed() && !tenant.awaits_override_end(set)) {
        return None;
    }
    let left: Vec<String> = owing.iter().map(|tenant| tenant.cluster.qualified_name()).collect();
    let wanted = (!left.is_empty()).then(|| SetRecord {
        tombstone: Some(Tombstone { policy: set.policy, left: left.clone() }),
        ..SetRecord::default()
    });
    Some(match wanted {
        _ if !view.can_store && (view.overdue || left.is_empty()) => SetAction::Release { left },
        _ if !view.can_store => return None,
        wanted if wanted.as_ref() == view.record => SetAction::Release { left },
        Some(tombstone) => SetAction::Store(Box::new(tombstone)),
        None => SetAction::DeleteRecord,
    })
}

/// The next write for a record whose set is gone. A record without a tombstone stays, since its set may yet be restored.
pub(super) fn of_tombstone(view: &FleetView<'_>) -> Option<SetAction> {
    // A tenant that the hub does not have may yet be restored too, unless it was seen to go.
    let is_clean = |name: &String| {
        let tenant = view.tenants.iter().find(|tenant| tenant.cluster.qualified_name() == *name);
        tenant.map_or(view.seen.contains(name), TenantSummary::has_connected)
    };
    let is_obeyed = view.record?.tombstone.as_ref()?.left.iter().all(is_clean)
        && view.tenants.iter().all(|tenant| tenant.entry(view.name).is_none());
    (view.can_store && is_obeyed).then_some(SetAction::DeleteRecord)
}
