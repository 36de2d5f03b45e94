//! What the planner must see of the tenant before it can decide.

use std::collections::BTreeSet;

use hookherd_api::Kind;
use hookherd_manifest::{ObjectKey, warn_copy};

use super::serving_secret::WantedSecret;
use super::state::TenantState;
use super::step::{Flow, Step, Watches, stop_for};
use super::target::{SetTarget, Targets};
use crate::model::{Now, TenantView};

/// Ends the pass if other watches are needed than the connection has.
pub(super) fn update(
    current: &mut Watches,
    sets: &BTreeSet<String>,
    secrets: &[WantedSecret<'_>],
    has_warn_copies: bool,
    of_param_checks: &BTreeSet<Kind>,
    state: &TenantState,
    view: &TenantView,
) -> Flow {
    let secrets = secrets.iter().map(|secret| secret.place.clone()).collect();
    let mut wanted = Watches { kinds: custom_kinds(sets, state, view), secrets };
    wanted.kinds.extend(of_param_checks);
    if has_warn_copies || state.status.sets.iter().any(|set| set.warnings.is_some()) {
        wanted.kinds.extend([warn_copy::POLICY, warn_copy::BINDING]);
    }
    stop_for((state.connection.is_up() && wanted != *current).then(|| {
        current.clone_from(&wanted);
        Step::Watch(wanted)
    }))
}

fn custom_kinds(sets: &BTreeSet<String>, state: &TenantState, view: &TenantView) -> BTreeSet<Kind> {
    let targets = sets.iter().filter_map(|set| view.sets.views.get(set)).map(|set| &set.target);
    let stable = sets.iter().filter_map(|set| view.revision(set, view.record(set)?.stable.as_ref()?));
    let own =
        state.sets.iter().flat_map(|(name, set)| set.revision.iter().chain(&set.previous).map(move |id| (name, id)));
    let stored = stable.chain(own.filter_map(|(set, id)| view.revision(set, id)));
    let manifests = targets.chain(stored).flat_map(|revision| &revision.spec.configurations);
    let wanted = manifests.filter_map(Kind::of);
    wanted.chain(state.inventory.keys().map(|key| key.kind)).filter(|kind| !kind.is_built_in()).collect()
}

/// The objects that matter and that the watch does not show. The cache forgets the names that no longer matter.
pub(super) fn unread_objects(targets: &Targets, state: &mut TenantState, now: Now) -> Vec<ObjectKey> {
    let claimed = targets.values().filter_map(SetTarget::selection).flat_map(|selection| &selection.claims);
    let relevant: BTreeSet<_> = state.inventory.keys().chain(claimed).collect();
    state.objects.retain(|key| relevant.contains(key), |key| state.sets.values().any(|set| set.dropped.contains(key)));
    relevant.into_iter().filter(|key| state.objects.needs_read(key, now.tick)).cloned().collect()
}
