//! Which serving Secrets a tenant's sets call for.

use std::collections::{BTreeMap, BTreeSet};

use hookherd_api::{DeletionPolicy, ObjectRef};
use hookherd_manifest::CaSource;
use hookherd_manifest::render::{self, TenantVariables};

use crate::model::{SetView, Sets, TenantView};
use crate::tenant::assignment::await_removal_release;
use crate::tenant::hand_over::{Heir, heir_of_ca};
use crate::tenant::state::TenantState;

pub(in crate::tenant) struct WantedSecret<'a> {
    pub(super) set: &'a SetView,
    /// The id of its CA source.
    pub(super) source: String,
    pub(in crate::tenant) place: &'a ObjectRef,
    pub(super) action: SecretAction<'a>,
    /// The record does not have the revision in force, so only the webhooks show whether they use this CA.
    pub(super) is_revision_unknown: bool,
    pub(super) sets: &'a Sets,
}

pub(super) enum SecretAction<'a> {
    Keep {
        /// The hosts that its certificate must cover.
        names: BTreeSet<String>,
        /// Whether webhooks in the tenant rely on it now.
        is_in_force: bool,
    },
    /// The set is suspended, or its webhooks have yet to go.
    Leave,
    HandOver(Heir<'a>),
    Delete,
}

/// The serving Secrets that the sets name, in their own revision or in the one in force.
pub(in crate::tenant) fn wanted<'a>(state: &TenantState, view: &'a TenantView) -> Vec<WantedSecret<'a>> {
    let mut secrets = BTreeMap::new();
    for set in view.sets.views.values().filter(|set| set.has_finalizer && state.connection.is_up()) {
        let in_force = state.revision_in_force(&set.name, view);
        let is_concerned = || view.selected_by(set) || state.status.set(&set.name).is_some();
        let target = view.revision(&set.name, &set.target.id).filter(|_| is_concerned());
        for revision in in_force.into_iter().chain(target) {
            let Some((source, place)) = revision.spec.ca.as_ref().and_then(|ca| Some((ca, ca.in_tenant()?))) else {
                continue;
            };
            let is_in_force = in_force.is_some_and(|it| it.spec.ca.as_ref() == Some(source));
            let secret = secrets.entry((&set.name, source.id())).or_insert_with(|| WantedSecret {
                set,
                source: source.id(),
                place,
                action: action(set, source, is_in_force, state, view),
                is_revision_unknown: in_force.is_none(),
                sets: &view.sets,
            });
            if let SecretAction::Keep { names, .. } = &mut secret.action {
                let variables = TenantVariables::new(&view.cluster, &view.namespace_labels);
                names.extend(render::hosts(&revision.spec, Some(&variables)));
            }
        }
    }
    secrets.into_values().collect()
}

fn action<'a>(
    set: &SetView,
    source: &CaSource,
    is_in_force: bool,
    state: &TenantState,
    view: &'a TenantView,
) -> SecretAction<'a> {
    let is_deleted = set.terminating || view.terminating();
    if !is_deleted && (set.suspend || view.cluster.spec.suspend) {
        SecretAction::Leave
    } else if !is_deleted && (view.selected_by(set) || await_removal_release(set, state, view).is_some()) {
        SecretAction::Keep { names: BTreeSet::new(), is_in_force }
    } else if let Some(heir) = heir_of_ca(source, view) {
        SecretAction::HandOver(heir)
    } else if view.policy(set.policy) == DeletionPolicy::Delete
        // Another set takes the CA over, or an adopted object may stay behind with it.
        && (view.terminating() || !view.sets.users_of(source).any(|other| view.selected_by(other)))
        && (is_deleted || !set.adopt)
        && state.inventory.of_set(&set.name).all(|key| state.objects.is_absent(key))
    {
        SecretAction::Delete
    } else {
        SecretAction::Leave
    }
}
