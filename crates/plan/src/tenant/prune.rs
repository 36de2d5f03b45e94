//! Takes away what a set holds and no longer wants.

use std::sync::Arc;

use hookherd_api::{DeletionPolicy, Reason, Verdict, marks};
use hookherd_manifest::diff::diff;
use hookherd_manifest::merge::unmark;
use hookherd_manifest::{Content, LiveObject};

use super::hand_over;
use super::inputs::Inputs;
use super::ownership::Ownership;
use super::set_plan::SetPlan;
use super::state::TenantState;
use super::write::{Cause, Write, WriteAction};
use crate::model::SetView;

/// Deletes or orphans each object of the set that no set claims.
pub(super) fn unwanted(
    policy: DeletionPolicy,
    plan: &mut SetPlan<'_>,
    ownership: &Ownership,
    state: &mut TenantState,
    inputs: &Inputs<'_>,
) {
    let keys: Vec<_> = state.inventory.of_set(plan.set).cloned().collect();
    for key in keys {
        let waiting = |why: String| Verdict::new(Reason::Progressing, format!("{key} {why}"));
        if let Some(writer) = ownership.writer(&key) {
            if writer != plan.set {
                plan.problems.push(waiting(format!("waits for WebhookSet {writer} to take it over")));
            }
            continue;
        }
        if state.objects.is_hidden(key.kind) {
            plan.problems.extend(state.objects.why_unavailable(key.kind).cloned());
            continue;
        }
        let Some(live) = state.objects.get(&key) else {
            state.inventory.remove(&key);
            continue;
        };
        if state.inventory.is_stray(&key) && plan.target.selection().is_some() {
            plan.notes
                .push(format!("{key} is from a revision that the hub does not have, and stays until you delete it"));
            continue;
        } else if let Some(write) = hand_over::to_heir(live, inputs) {
            plan.add_write(write, &state.limits, inputs.now);
            continue;
        } else if hand_over::awaits_successor(plan.set, state, inputs).is_some() {
            plan.problems
                .push(waiting("goes in a moment, unless another set or TenantCluster takes it over".to_owned()));
            continue;
        }
        let policy = if returns_to_tenant(live, plan.set, state, inputs) { DeletionPolicy::Orphan } else { policy };
        let rest = if policy == DeletionPolicy::Orphan { orphaned(live) } else { Content::default() };
        let changes = diff(live.stored(), &rest);
        let action = match policy {
            // Nobody would end an override on an orphan. Only a TenantCluster that is going cannot wait for that.
            DeletionPolicy::Orphan
                if live.overridden.is_some() && !state.uses_payloads && !inputs.view.terminating() =>
            {
                plan.problems.push(waiting("is orphaned once its override has ended".to_owned()));
                continue;
            }
            DeletionPolicy::Orphan if changes.is_empty() => {
                state.inventory.remove(&key);
                continue;
            }
            DeletionPolicy::Orphan => WriteAction::Update(LiveObject::request(&key, rest, Some(live))),
            DeletionPolicy::Delete if live.metadata.deletion_timestamp.is_some() => {
                let finalizers = live.metadata.finalizers.clone().unwrap_or_default().join(", ");
                plan.problems.push(waiting(format!("is deleted, and waits for the finalizers {finalizers}")));
                continue;
            }
            DeletionPolicy::Delete => WriteAction::Delete(live.preconditions()),
        };
        plan.add_write(Write::over(live, plan.set, action, Cause::Removal, changes), &state.limits, inputs.now);
    }
}

/// Whether a set has adopted the object, and has only ceased to select the tenant. A label can be wrong for a moment.
fn returns_to_tenant(live: &LiveObject, set: &str, state: &TenantState, inputs: &Inputs<'_>) -> bool {
    let view = inputs.view;
    let has_left = |set: &&Arc<SetView>| !set.terminating && !view.terminating() && !view.selected_by(set);
    view.sets.views.get(set).filter(has_left).is_some_and(|set| {
        // An object that an earlier version has adopted has no such mark.
        let created = live.metadata.creation_timestamp.as_ref().map(|time| time.0);
        let predates_set = set.adopt && created.zip(set.created).is_some_and(|(object, set)| object < set);
        predates_set || state.inventory.get(&live.key).is_some_and(|entry| entry.is_adopted)
    })
}

/// An override stays in force, with the annotation that says what it has displaced.
fn orphaned(live: &LiveObject) -> Content {
    let mut content = unmark(live.stored());
    let displaced = live.stored().annotations.get_key_value(marks::DISPLACED);
    content.annotations.extend(displaced.map(|(key, value)| (key.clone(), value.clone())));
    content
}

/// Drops from the inventory those of the set's objects that somebody else has deleted.
pub(super) fn forget_deleted(set: &str, state: &mut TenantState) {
    let objects = &state.objects;
    let deleted = state.inventory.of_set(set).filter(|key| objects.get(key).is_none() && !objects.is_hidden(key.kind));
    for key in deleted.cloned().collect::<Vec<_>>() {
        state.inventory.remove(&key);
    }
}
