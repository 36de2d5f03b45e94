//! The writes that bring each set's objects to its selected rendering.

use std::sync::Arc;

use hookherd_api::DeletionPolicy;
use hookherd_manifest::ObjectKey;
use hookherd_manifest::diff::diff;
use hookherd_manifest::render::{Desired, Rendering};

use super::checks::{self, Checks};
use super::inputs::Inputs;
use super::ownership::Ownership;
use super::record::{self, altered_hash, compare, retained_hash};
use super::set_plan::SetPlan;
use super::state::TenantState;
use super::step::{Flow, Next};
use super::target::{Selection, SetTarget};
use super::write::{Batch, Cause, Retained, Write, WriteAction};
use super::{contention, prune};

/// Returns a batch for each set that has something to write.
pub(super) fn plan(
    plans: &mut [SetPlan<'_>],
    ownership: &Ownership,
    state: &mut TenantState,
    inputs: &Inputs<'_>,
    checks: &mut Checks,
) -> Flow<Vec<Batch>> {
    let inventory: Vec<ObjectKey> = state.inventory.keys().cloned().collect();
    let mut batches = Vec::new();
    for plan in plans {
        match plan.target {
            SetTarget::Deliver(selection) => match &selection.rendering {
                Some(rendering) => deliver(rendering, selection, plan, ownership, state, inputs, checks),
                None => keep(selection, plan, ownership, state, inputs),
            },
            SetTarget::Remove(policy) => prune::unwanted(*policy, plan, ownership, state, inputs.now),
            SetTarget::Suspended => {}
            SetTarget::Missing => prune::forget_deleted(plan.set, state),
        }
        batches.extend(batch(plan, state, checks));
    }
    // What one set has just let go of changes what the others may do.
    if inventory.iter().any(|key| state.inventory.get(key).is_none()) {
        return Flow::Break(Next::Replan);
    }
    Flow::Continue(batches)
}

fn deliver(
    rendering: &Arc<Rendering>,
    selection: &Selection,
    plan: &mut SetPlan<'_>,
    ownership: &Ownership,
    state: &mut TenantState,
    inputs: &Inputs<'_>,
    checks: &mut Checks,
) {
    let mut has_conflict = false;
    for desired in &rendering.objects {
        let key = &desired.key;
        if let Some(why) = state.objects.why_unavailable(key.kind) {
            plan.problems.push(why.clone());
            if !state.objects.is_hidden(key.kind) {
                state.inventory.remove(key);
            }
        } else if let Some(conflict) = ownership.conflict(plan.set, key) {
            plan.problems.push(conflict);
            has_conflict = true;
        } else if let Some(why) = selection.waiting.get(key) {
            plan.problems.push(why.clone());
            plan.stall(Cause::Change);
        } else if let Some(write) = object(desired, selection, plan, state, inputs, checks) {
            plan.add_write(write, &state.limits, inputs.now);
        }
    }
    if plan.is_stalled || !plan.writes.is_empty() {
        return;
    }

    if rendering.objects.iter().any(|it| state.inventory.get(&it.key).is_some_and(|entry| entry.set == plan.set)) {
        let set = state.sets.entry(plan.set.to_owned()).or_default();
        set.revision = Some(rendering.revision.clone());
        set.last_good = Some(rendering.clone());
    }
    for live in state.live_objects(plan.set) {
        if let Some(hook) = inputs.view.sets.hooks.health.get(&live.key.kind).filter(|_| !state.uses_payloads) {
            checks::health(hook, live, plan, checks, inputs.now);
        }
    }
    // What a revision drops may be what it replaces, so that goes last, and not at all after an error.
    if selection.blocked_by.is_none() && !has_conflict {
        prune::unwanted(selection.prune_policy(), plan, ownership, state, inputs.now);
    }
}

/// The write that one object needs, if it needs one and that can be made now.
fn object(
    desired: &Arc<Desired>,
    selection: &Selection,
    plan: &mut SetPlan<'_>,
    state: &mut TenantState,
    inputs: &Inputs<'_>,
    checks: &mut Checks,
) -> Option<Write> {
    let key = &desired.key;
    let live = state.objects.get(key).cloned();
    let (mut content, mut changes) = compare(desired, state);
    let applied = state.inventory.get(key).map(|entry| entry.hashes.clone()).filter(|it| it.desired == desired.hash);
    let cause = if applied.is_some() { Cause::Drift } else { Cause::Change };
    if applied.as_ref().is_some_and(|hashes| hashes.altered.is_some() && hashes.altered == altered_hash(&changes)) {
        plan.problems.push(contention::altered(key, &changes));
        return None;
    }

    let contested = state.limits.repairs.throttled(key, &desired.hash, inputs.now.tick).cloned();
    let hook = inputs.view.sets.hooks.retain.get(&key.kind).filter(|_| live.is_some() && !state.uses_payloads);
    if let (Some(hook), Some(live), false) = (hook, &live, changes.is_empty()) {
        if applied.is_some_and(|hashes| hashes.retained == retained_hash(hook, &changes)) {
            plan.problems.extend(contested);
            return None;
        }
        let Some(retained) = checks::retain(hook, desired, &content, live, plan, checks, inputs.now) else {
            plan.stall(cause);
            return None;
        };
        if retained == live.content {
            record::applied(desired, &changes, Some(hook), state);
            return None;
        }
        changes = diff(&live.content, &retained);
        content = retained;
    }
    if changes.is_empty() {
        record::applied(desired, &[], None, state);
        plan.problems.extend(contested);
        return None;
    }

    if live.is_none() {
        let is_assigned = selection.rendering.as_ref().is_some_and(|it| it.revision == selection.set.target.id);
        let first = selection.assignment.origin.clone().filter(|_| is_assigned);
        if let Some(origin) = state.inventory.get(key).map_or(first, |entry| entry.origin.clone()) {
            origin.mark(&mut content);
        }
    }
    let retained = hook.map(|hook| Arc::new(Retained { hook: hook.clone(), content: content.clone() }));
    let object = inputs.with_overrides(plan.set, key, content, live.as_deref());
    Some(Write {
        key: key.clone(),
        set: desired.set.clone(),
        action: if live.is_some() { WriteAction::Update(object) } else { WriteAction::Create(object) },
        cause,
        changes,
        goal: desired.hash.clone(),
        desired: Some(desired.clone()),
        replaces: live,
        retained,
    })
}

/// Without a rendering, the objects stay as they are. Their CA is kept current, since their server will move on to it.
fn keep(
    selection: &Selection,
    plan: &mut SetPlan<'_>,
    ownership: &Ownership,
    state: &mut TenantState,
    inputs: &Inputs<'_>,
) {
    if selection.assignment.undo.is_some() {
        prune::unwanted(DeletionPolicy::Delete, plan, ownership, state, inputs.now);
    }
    let Some(bundle) = selection.bundle.as_ref().filter(|_| plan.writes.is_empty()) else { return };
    for live in state.live_objects(plan.set) {
        let mut content = live.content.clone();
        content.set_bundle(bundle);
        let changes = diff(&live.content, &content);
        if !changes.is_empty() {
            let action = WriteAction::Update(inputs.with_overrides(plan.set, &live.key, content, Some(live)));
            plan.add_write(Write::over(live, plan.set, action, Cause::Drift, changes), &state.limits, inputs.now);
        }
    }
}

/// Takes the writes out of the plan.
fn batch(plan: &mut SetPlan<'_>, state: &TenantState, checks: &Checks) -> Option<Batch> {
    let mut writes = std::mem::take(&mut plan.writes);
    let has_revision = state.revision(plan.set).is_some();
    // Half of a change could be weaker than either whole.
    writes.retain(|write| write.cause != Cause::Change || !plan.is_change_stalled || !has_revision);
    let changes: Vec<_> = writes.iter().filter(|write| write.cause == Cause::Change).collect();
    let could_tear = changes.len() > 1 && (has_revision || changes.iter().any(|write| write.replaces.is_some()));
    // A refused write is not repeated, not even by a restart, until a dry run says that it would now pass.
    let was_refused = |write: &Write| {
        checks.retain_has_failed(&write.key)
            || state.limits.backoff.last(&write.key, &write.goal).is_some_and(|last| last.is_refusal())
    };
    let was_refused = state.sets.get(plan.set).is_some_and(|set| set.was_refused) || writes.iter().any(was_refused);
    (!writes.is_empty()).then_some(Batch { writes, dry_run_first: could_tear || was_refused })
}
