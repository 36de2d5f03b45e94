//! Notes the tenants that an edit to a set's selectors adds.

use std::collections::BTreeSet;

use hookherd_api::TenantSelectors;
use jiff::{SignedDuration, Timestamp};

use super::FleetView;
use crate::model::{Membership, Selectors, SetRecord, SetView, Stage, TenantSummary};

/// An addition counts as recent for this long, and so does a removal.
const WINDOW: SignedDuration = SignedDuration::from_mins(10);

pub(super) fn is_recent(at: Timestamp, now: Timestamp) -> bool {
    now.duration_since(at) < WINDOW
}

impl Membership {
    pub(super) fn was_just_added(&self, tenant: &str, now: Timestamp) -> bool {
        self.added.get(tenant).is_some_and(|at| is_recent(*at, now))
    }
}

/// The selected tenants that the record's selectors leave out, and that have nothing of the set.
fn added(set: &SetView, view: &FleetView<'_>, before: &TenantSelectors) -> BTreeSet<String> {
    let Ok(before) = Selectors::new(before) else { return BTreeSet::new() };
    let is_added = |tenant: &&TenantSummary| {
        let was_selected =
            tenant.namespace_labels.as_ref().is_some_and(|labels| before.select(&tenant.cluster, labels));
        tenant.is_selected_by(set) && !was_selected && !tenant.holds(set)
    };
    view.tenants.iter().filter(is_added).map(|tenant| tenant.cluster.qualified_name()).collect()
}

pub(super) fn advance(set: &SetView, view: &FleetView<'_>, record: &mut SetRecord) {
    let membership = &mut record.membership;
    if let Some(before) = set.former_selectors(view.record) {
        let added = added(set, view, before);
        // The waves begin anew for those that are still to come.
        if let Some(earlier) = record.rollout.take_if(|rollout| rollout.is_for_added_tenants && !added.is_empty()) {
            membership.joining.retain(|name| !earlier.admits(name) || matches!(earlier.stage, Stage::RolledBack(_)));
        }
        membership.added.retain(|_, at| is_recent(*at, view.now));
        membership.added.extend(added.iter().map(|name| (name.clone(), view.now)));
        membership.joining.extend(added);
        membership.selectors = Some(set.selectors.spec.clone());
    }
    if set.rollout.is_none() {
        membership.joining.clear();
    } else if !membership.joining.is_empty() {
        let selected = view.tenants.iter().filter(|tenant| tenant.is_selected_by(set));
        membership.joining = &membership.joining & &selected.map(|tenant| tenant.cluster.qualified_name()).collect();
    }
}
