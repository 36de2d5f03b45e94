//! A tenant that cannot be checked follows the set's checked tenants in when it drops a certificate.

use std::collections::BTreeSet;

use hookherd_api::CheckState;

use super::FleetView;
use crate::model::{SetRecord, SetView};

/// Notes which certificates of those tenants the checked ones still have, and which they have dropped. A checked tenant that
/// is out of reach counts with what it last reported.
pub(super) fn follow_checked_tenants(set: &SetView, view: &FleetView<'_>, record: &mut SetRecord) {
    let mut in_unchecked = BTreeSet::new();
    let mut in_checked = BTreeSet::new();
    for tenant in view.tenants.iter().filter(|tenant| set.waits_for_backend && tenant.is_managed()) {
        let Some(entry) = tenant.entry(&set.name) else { continue };
        match entry.check_state() {
            Some(CheckState::NotChecked) => in_unchecked.extend(&entry.certificates),
            Some(CheckState::Checked | CheckState::PathUnproven) => in_checked.extend(&entry.certificates),
            None => {}
        }
    }
    let dropped = &mut record.dropped_certificates;
    // If the checked tenants have only left, they have proven nothing.
    dropped.extend(record.needed_certificates.iter().filter(|_| !in_checked.is_empty()).cloned());
    dropped.retain(|id| in_unchecked.contains(id) && !in_checked.contains(id));
    record.needed_certificates = in_unchecked.intersection(&in_checked).map(|id| (*id).clone()).collect();
}
