//! Objects change hands in place when a set or a TenantCluster is renamed, so that they are never absent.
//!
//! A tool that renames something creates one object and deletes another, in either order. So a deletion gives the new name a
//! moment to appear.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::marks;
use hookherd_manifest::diff::diff;
use hookherd_manifest::render::{self, TenantVariables};
use hookherd_manifest::{CaSource, Content, LiveObject, ObjectKey, Owner};
use kube::ResourceExt;

use super::apply::{Given, store};
use super::inputs::Inputs;
use super::set_plan::SetPlan;
use super::state::TenantState;
use super::write::{Cause, Write};
use crate::model::{Now, SetView, TenantSummary, TenantView};

/// How long a deletion waits for a successor to appear.
const GRACE: Duration = Duration::from_secs(2);

/// How long it waits for a TenantCluster that may be one, and has not delivered the set yet.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Nothing wakes a tenant for another's status.
const POLL: Duration = Duration::from_millis(250);

/// The objects that a set claims by name alone: those in its spec that another set holds, or has handed to it.
pub(super) fn claims(set: &SetView, state: &TenantState, inputs: &Inputs<'_>) -> BTreeSet<ObjectKey> {
    let is_open = |key: &ObjectKey| state.inventory.get(key).is_some_and(|it| it.set != set.name || it.is_inherited);
    if !state.inventory.keys().any(is_open) || !inputs.view.selected_by(set) {
        return BTreeSet::new();
    }
    render::keys(&set.target.spec, &inputs.variables).filter(is_open).collect()
}

/// Takes over, as they are, the objects that another set has let go of and this one cannot write yet.
pub(super) fn from_other_sets(plan: &mut SetPlan<'_>, given: Given<'_>, state: &mut TenantState) {
    // One write will do both in a moment.
    let is_about_to_write = plan.target.selection().is_some_and(|it| it.awaits_check || it.awaits_revision());
    let Some(set) = given.inputs.view.sets.views.get(plan.set).filter(|_| !is_about_to_write) else { return };
    for key in given.ownership.objects_of(&set.name) {
        let Some(holder) = state.inventory.get(key).map(|entry| &entry.set).filter(|holder| *holder != plan.set) else {
            continue;
        };
        let Some(live) = state.objects.get(key).filter(|_| plan.writes.iter().all(|write| write.key != *key)) else {
            continue;
        };
        let write = remarked(live, &state.objects.owner, plan.set, live.content.clone(), given.inputs);
        plan.add_write(write, &state.limits, given.inputs.now);
        // The revision of a set that is only renamed is in force already, and waits for no wave.
        if let Some(same) = state.revision(holder).filter(|id| **id == set.target.id).cloned() {
            state.sets.entry(plan.set.to_owned()).or_default().revision.get_or_insert(same);
        }
    }
}

fn remarked(live: &Arc<LiveObject>, owner: &Owner, set: &str, mut content: Content, inputs: &Inputs<'_>) -> Write {
    content.labels.insert(marks::OWNER.to_owned(), owner.as_str().to_owned());
    content.annotations.insert(marks::SET.to_owned(), set.to_owned());
    let changes = diff(&live.content, &content);
    store(&live.key, set, content, Cause::Removal, changes, Some(live.clone()), inputs)
}

/// Another TenantCluster for the same cluster, and one of its sets.
pub(crate) struct Heir<'a> {
    pub(super) owner: Owner,
    pub(super) set: &'a str,
}

fn heir<'a>(view: &'a TenantView, wants: impl Fn(&TenantSummary, &SetView) -> bool) -> Option<Heir<'a>> {
    view.peers.iter().filter(|peer| !view.uninstalling && peer.has_cluster_of(&view.cluster)).find_map(|peer| {
        let set =
            view.sets.views.values().find(|set| !set.terminating && peer.is_selected_by(set) && wants(peer, set))?;
        let namespace = peer.cluster.namespace().unwrap_or_default();
        Some(Heir {
            owner: Owner::new(&view.sets.controller.instance, &namespace, &peer.cluster.name_any()),
            set: &set.name,
        })
    })
}

/// Who takes over an object when this TenantCluster is deleted.
pub(crate) fn heir_of_object<'a>(key: &ObjectKey, view: &'a TenantView) -> Option<Heir<'a>> {
    heir(view, |peer, set| {
        let variables = TenantVariables::new(&peer.cluster, &peer.namespace_labels.clone().unwrap_or_default());
        let stable = view.record(&set.name).and_then(|record| record.revision(record.stable.as_ref()?));
        stable.into_iter().chain([&set.target]).any(|it| render::keys(&it.spec, &variables).any(|named| named == *key))
    })
}

/// Who takes over the serving Secret of a CA in the tenant then.
pub(super) fn heir_of_ca<'a>(source: &CaSource, view: &'a TenantView) -> Option<Heir<'a>> {
    heir(view, |_, set| set.target.spec.ca.as_ref() == Some(source))
}

/// The write that gives an object to its heir, if it has one.
pub(super) fn to_heir(live: &Arc<LiveObject>, inputs: &Inputs<'_>) -> Option<Write> {
    let Heir { owner, set } = heir_of_object(&live.key, inputs.view)?;
    let mut content = live.content.clone();
    if live.overridden.is_some() {
        content.annotations.insert(marks::PREVIOUS_TENANT.to_owned(), inputs.view.cluster.qualified_name());
    }
    Some(remarked(live, &owner, set, content, inputs))
}

/// Notes when each set's objects were first to go because of a deletion.
pub(super) fn note_deletions(state: &mut TenantState, view: &TenantView, now: Now) {
    for name in state.inventory.sets() {
        let is_deleted = view.terminating() || view.sets.views.get(name).is_some_and(|set| set.terminating);
        match state.sets.get_mut(name) {
            Some(set) => set.deleted_at = is_deleted.then(|| set.deleted_at.unwrap_or(now.tick)),
            None if is_deleted => state.sets.entry(name.clone()).or_default().deleted_at = Some(now.tick),
            None => {}
        }
    }
}

/// When to look again, if the objects of a set must not go yet because a successor may be about to take them.
pub(super) fn awaits_successor(set: &str, state: &TenantState, inputs: &Inputs<'_>) -> Option<Duration> {
    let Inputs { view, now, .. } = *inputs;
    let since = state.sets.get(set)?.deleted_at.filter(|_| !view.uninstalling && !inputs.is_preview)?;
    let is_coming = |peer: &TenantSummary| {
        let has_yet_to_deliver = |set: &Arc<SetView>| {
            !set.terminating && peer.is_selected_by(set) && peer.entry(&set.name).is_none_or(|it| it.revision.is_none())
        };
        peer.is_about_to_connect(&view.cluster) || view.sets.views.get(set).is_some_and(has_yet_to_deliver)
    };
    let wait = if view.peers.iter().any(is_coming) { LONGEST_WAIT } else { GRACE };
    // The clean-up itself needs some of its time.
    let end = since + wait.min(view.sets.controller.cleanup_timeout / 2);
    (now.tick < end).then(|| end.min(now.tick + POLL))
}
