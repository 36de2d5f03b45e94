//! While a set is at rest, most of its tenants report the same, and its planner needs only their number. One of them then
//! stands for the others, so that a pass costs as much as the tenants that differ, and not as much as the fleet.

use hookherd_api::{AnalysisState, CheckState, Reason};
use hookherd_manifest::hash;

use super::status::reported_verdict;
use crate::model::{SetRecord, SetView, TenantSummary};

/// A hash of all that a set's planner reads of a tenant, apart from its name.
#[derive(Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Likeness(String);

impl Likeness {
    /// This is None for a tenant that the set's status could name.
    pub(super) fn of(tenant: &TenantSummary, set: &str) -> Option<Self> {
        let (cluster, entry) = (&tenant.cluster, tenant.entry(set)?);
        let is_unremarkable = entry.reason == Reason::Synced
            && cluster.status.as_ref()?.observed_generation == cluster.metadata.generation
            && !cluster.spec.suspend
            && !entry.objects.is_empty()
            && entry.overrides.is_empty()
            && entry.type_warnings.is_empty()
            && entry.check_state().is_none_or(|state| state == CheckState::Checked)
            && entry.analysis.as_ref().is_none_or(|analysis| analysis.state == AnalysisState::Passed);
        let revisions = (entry.set_generation, &entry.revision, &entry.previous_revision);
        let trust = (&entry.ca_hash, &entry.certificates, entry.check.is_some());
        let way = (cluster.spec.delivery, cluster.spec.secret_ref.is_some());
        is_unremarkable.then(|| Self(hash(&(revisions, trust, way), 16)))
    }
}

/// Whether nothing is under way that goes by the tenants' names.
pub(super) fn is_at_rest(set: &SetView, record: &SetRecord) -> bool {
    !set.terminating
        && record.stable.as_ref() == Some(&set.target.id)
        && record.revision(&set.target.id).is_some()
        && record.rollout.is_none()
        && record.rollback.is_none()
        && record.membership.joining.is_empty()
        && record.cas.values().all(|trust| !trust.awaits_switch())
        && set.former_selectors(Some(record)).is_none()
        && set.forgotten_stable(record).is_none()
        && set.forgotten_rollback(Some(record)).is_none()
}

/// Whether a tenant has the set's revision and its CA, and so do those that are like it.
pub(super) fn is_up_to_date(tenant: &TenantSummary, set: &SetView, record: &SetRecord) -> bool {
    let has_ca = set.target.spec.ca.as_ref().is_none_or(|source| {
        let confirmed = tenant.entry(&set.name).and_then(|entry| entry.ca_hash.as_ref());
        confirmed.is_some_and(|hash| record.cas.get(&source.id()).is_none_or(|trust| trust.hash() == *hash))
    });
    has_ca && reported_verdict(tenant, set).0 == Reason::Synced
}
