//! Takes away what a set holds and no longer wants.

use hookherd_api::{DeletionPolicy, Reason, Verdict, marks};
use hookherd_manifest::diff::diff;
use hookherd_manifest::merge::unmark;
use hookherd_manifest::{Content, LiveObject};

use super::inputs::Inputs;
use super::ownership::Ownership;
use super::set_plan::SetPlan;
use super::state::TenantState;
use super::write::{Cause, Write, WriteAction};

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
