//! When a tenant that cannot be checked may drop a certificate. It follows the set's checked tenants, or else a timer.

use std::collections::BTreeSet;

use hookherd_api::{CheckState, SetStatus, Webhook};
use hookherd_manifest::RevisionSpec;
use jiff::Timestamp;

use super::FleetView;
use crate::model::{SetRecord, SetView};

/// Call this once the record has the set's revision, if it is to get it.
pub(super) fn keep_certificates(set: &SetView, view: &FleetView<'_>, record: &mut SetRecord) {
    let is_unchecked = |entry: &&SetStatus| entry.check_state() == Some(CheckState::NotChecked);
    let entries = view.tenants.iter().filter(|_| set.waits_for_backend).filter_map(|tenant| tenant.entry(&set.name));
    let in_unchecked: BTreeSet<_> = entries.filter(is_unchecked).flat_map(|entry| &entry.certificates).collect();
    let observed = view.tenants.iter().filter_map(|tenant| tenant.observed_entry(set));
    let mut checked = observed.filter(|entry| entry.check.is_some() && !is_unchecked(entry)).peekable();

    let is_replacing = replaces_ca(set, view, record);
    let replaced = &mut record.replaced_certificates;
    replaced.retain(|id, since| in_unchecked.contains(id) && end(set, *since).is_none_or(|end| end > view.now));
    if is_replacing {
        replaced.extend(in_unchecked.iter().map(|id| ((*id).clone(), view.now)));
    }
    record.needed_certificates = match checked.peek().filter(|_| !in_unchecked.is_empty()) {
        Some(_) => checked.flat_map(|it| &it.certificates).filter(|id| in_unchecked.contains(id)).cloned().collect(),
        None => replaced.keys().cloned().collect(),
    };
}

/// When the first of the replaced certificates is due to go.
pub(super) fn next_timer(set: &SetView, record: &SetRecord) -> Option<Timestamp> {
    end(set, *record.replaced_certificates.values().min()?)
}

fn end(set: &SetView, since: Timestamp) -> Option<Timestamp> {
    since.checked_add(set.ca.keep_previous).ok()
}

/// Whether the set's revision is new to the record, and may have another CA than the one before it. A change within one
/// source is timed by that source's own history.
fn replaces_ca(set: &SetView, view: &FleetView<'_>, record: &SetRecord) -> bool {
    let new = &set.target;
    let last = view.record.and_then(|stored| stored.full_history().pop());
    let Some(last) = last.filter(|_| record.revision(&new.id).is_some()) else { return false };
    let differs = |old: &RevisionSpec| {
        let may_differ_inline = || old.patches != new.spec.patches || bundles(old) != bundles(&new.spec);
        old.ca != new.spec.ca || (old.ca.is_none() && may_differ_inline())
    };
    last.revision != new.id && record.revision(&last.revision).is_none_or(|old| differs(&old.spec))
}

fn bundles(spec: &RevisionSpec) -> BTreeSet<&str> {
    spec.configurations.iter().flat_map(Webhook::all_in).filter_map(Webhook::ca_bundle).collect()
}
