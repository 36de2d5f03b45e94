//! The CAs that a set's webhooks in this tenant should trust, and those that they do.

use std::collections::BTreeSet;
use std::sync::Arc;

use hookherd_api::{Reason, Verdict, Webhook};
use hookherd_manifest::bundle;
use hookherd_manifest::render::{self, Rendering};
use hookherd_pki::Certificate;
use jiff::Timestamp;

use super::inputs::Inputs;
use super::state::TenantState;
use crate::model::Trust;

/// The CA of the revision in force, once that has been good. If the record lacks that revision, it is the spec's CA, provided
/// that the webhooks are seen to rely on it.
pub(super) fn in_force<'a>(set: &str, state: &TenantState, inputs: &'a Inputs<'_>) -> Option<&'a Trust> {
    let known = state.revision_in_force(set, inputs.view);
    let revision = known.or_else(|| Some(&inputs.view.sets.views.get(set)?.target))?;
    let trust = inputs.trust(set, revision.spec.ca.as_ref()?).filter(|trust| !trust.current.is_empty())?;
    (known.is_some() || is_relied_on(set, trust, state)).then_some(trust)
}

/// Whether some webhook of the set has one of these certificates.
pub(super) fn is_relied_on(set: &str, trust: &Trust, state: &TenantState) -> bool {
    live_bundles(set, state).iter().any(|bundle| bundle.iter().any(|certificate| trust.has(certificate)))
}

/// The set's webhooks that are in force.
fn webhooks<'a>(set: &'a str, state: &'a TenantState) -> impl Iterator<Item = Webhook<'a>> {
    state.live_objects(set).flat_map(|object| object.content.armed_webhooks())
}

/// The hosts that the set's live webhooks call and `trust` has a certificate for. The next certificate must keep them.
pub(super) fn hosts_in_use(set: &str, trust: &Trust, state: &TenantState) -> BTreeSet<String> {
    webhooks(set, state).filter_map(render::host_of).filter(|host| trust.names.contains(host)).collect()
}

/// Each distinct bundle in the set's live webhooks. A bundle that is absent or not PEM is empty.
pub(super) fn live_bundles(set: &str, state: &TenantState) -> Vec<Arc<[Certificate]>> {
    let texts: BTreeSet<_> = webhooks(set, state).map(|webhook| webhook.ca_bundle().unwrap_or_default()).collect();
    texts.into_iter().map(bundle::certificates).collect()
}

/// When the first of the set's webhooks is left with no valid CA.
pub(super) fn first_expiry(set: &str, state: &TenantState) -> Option<Timestamp> {
    live_bundles(set, state).iter().filter_map(|bundle| bundle.iter().map(|it| it.not_after).max()).min()
}

/// What keeps the tenant's own CA from being renewed. A CA on the hub is reported on the set.
pub(super) fn local_problem(set: &str, state: &TenantState, inputs: &Inputs<'_>) -> Option<Verdict> {
    let source = state.revision_in_force(set, inputs.view)?.spec.ca.as_ref().filter(|it| it.in_tenant().is_some())?;
    Some(Verdict::new(Reason::CAUnavailable, inputs.trust(set, source)?.problem.as_ref()?))
}

/// Identifies each certificate in those bundles.
pub(super) fn certificate_ids(set: &str, state: &TenantState) -> Vec<String> {
    let ids: BTreeSet<_> = live_bundles(set, state).iter().flat_map(|it| it.iter().map(bundle::id_of)).collect();
    ids.into_iter().collect()
}

/// The hash of the current CA, if every live webhook of the set is seen to have it. `unproven` is the change that waits for
/// the endpoint check, whose CA counts while no revision is in force.
pub(super) fn confirmed_hash(
    set: &str,
    unproven: Option<&Rendering>,
    state: &TenantState,
    inputs: &Inputs<'_>,
) -> Option<String> {
    let first = || inputs.trust(set, unproven.filter(|_| state.revision(set).is_none())?.ca.as_ref()?);
    let trust = in_force(set, state, inputs).or_else(first)?;
    let has_current =
        |bundle: &Arc<[Certificate]>| trust.current.iter().all(|certificate| bundle.contains(certificate));
    live_bundles(set, state).iter().all(has_current).then(|| trust.hash())
}
