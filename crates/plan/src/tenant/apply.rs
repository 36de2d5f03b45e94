//! The writes that bring each set's objects to its selected rendering.

use std::sync::Arc;

use hookherd_api::{DeletionPolicy, Policy, Webhook};
use hookherd_manifest::diff::{Change, diff};
use hookherd_manifest::pause::has_rescued;
use hookherd_manifest::render::{Desired, Rendering};
use hookherd_manifest::{Content, LiveObject, ObjectKey, bundle, hash};

use super::checks::{self, Checks};
use super::endpoints::{self, Proven, Prover};
use super::inputs::Inputs;
use super::ownership::Ownership;
use super::pause::{self, Pauses};
use super::policies::{self, Params};
use super::record::{self, altered_hash, compare, retained_hash};
use super::set_plan::SetPlan;
use super::state::{ObjectCache, TenantState};
use super::step::{Flow, Next};
use super::target::{Selection, SetTarget};
use super::write::{Batch, Cause, Interim, Retained, Write, WriteAction};
use super::{contention, gates, hand_over, keep, prune};

/// What the writes of a pass are planned from, beside the tenant's state.
#[derive(Clone, Copy)]
pub(super) struct Given<'a> {
    pub(super) ownership: &'a Ownership,
    pub(super) inputs: &'a Inputs<'a>,
    /// The tenant's real objects, where those are not the ones that are planned on.
    pub(super) tenant_objects: Option<&'a ObjectCache>,
}

impl<'a> Given<'a> {
    pub(super) fn pauses(self, state: &'a TenantState) -> Pauses<'a> {
        Pauses { state, inputs: self.inputs, tenant_objects: self.tenant_objects }
    }

    pub(super) fn prover(self, selection: &'a Selection, state: &'a TenantState, checks: &'a mut Checks) -> Prover<'a> {
        let Self { inputs, tenant_objects, .. } = self;
        Prover { set: &selection.set, rendering: selection.rendering.as_deref(), state, inputs, tenant_objects, checks }
    }
}

/// Returns a batch for each set that has something to write.
pub(super) fn plan(
    plans: &mut [SetPlan<'_>],
    given: Given<'_>,
    state: &mut TenantState,
    checks: &mut Checks,
) -> Flow<Vec<Batch>> {
    let Given { ownership, inputs, .. } = given;
    let inventory: Vec<ObjectKey> = state.inventory.keys().cloned().collect();
    let mut batches = Vec::new();
    for plan in plans {
        match plan.target {
            SetTarget::Deliver(selection) => {
                if let Some(rendering) = &selection.rendering {
                    deliver(rendering, selection, plan, given, state, checks);
                } else if selection.assignment.undo.is_some() {
                    prune::unwanted(DeletionPolicy::Delete, plan, ownership, state, inputs);
                }
                keep::outside_rendering(selection, plan, given, state, checks);
            }
            SetTarget::Remove(policy) => prune::unwanted(*policy, plan, ownership, state, inputs),
            SetTarget::Suspended(incoming) => keep::suspended(plan, incoming.as_deref(), state, inputs),
            SetTarget::Missing => prune::forget_deleted(plan.set, state),
        }
        hand_over::from_other_sets(plan, given, state);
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
    given: Given<'_>,
    state: &mut TenantState,
    checks: &mut Checks,
) {
    let Given { ownership, inputs, .. } = given;
    let mut has_conflict = false;
    let is_hidden = |it: &Arc<Desired>| it.key.kind.is_policy_or_binding() && state.objects.is_hidden(it.key.kind);
    let has_hidden_policies = rendering.objects.iter().any(is_hidden);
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
        } else if given.pauses(state).paused(key).is_some() && state.objects.get(key).is_some() {
            if let Some(write) = paused_object(desired, given, state) {
                plan.add_write(write, &state.limits, inputs.now);
            }
        } else if has_hidden_policies && key.kind.is_policy_or_binding() && !state.inventory.has_applied(desired) {
            // Policies and bindings are written in order, which takes a view of both.
            plan.stall(Cause::Change);
        } else if selection.awaits_check && state.objects.get(key).is_some_and(|live| has_rescued(&live.content)) {
            // The change that is being checked may be the fix, and the rescue must not end a moment before it arrives.
            plan.stall(Cause::Drift);
        } else if let Some(write) = object(desired, selection, plan, given, state, checks) {
            plan.add_write(write, &state.limits, inputs.now);
        }
    }
    plan.notes.extend(gates::hazard_note(rendering));
    if plan.is_stalled || !plan.writes.is_empty() {
        return;
    }

    if rendering.objects.iter().any(|it| state.inventory.get(&it.key).is_some_and(|entry| entry.set == plan.set)) {
        state.sets.entry(plan.set.to_owned()).or_default().reach(
            rendering,
            &selection.set,
            inputs.view.record(plan.set),
        );
    }
    for live in state.live_objects(plan.set) {
        if let Some(hook) = inputs.view.sets.hooks.health.get(&live.key.kind).filter(|_| !state.uses_payloads) {
            checks::health(hook, live, plan, checks, inputs.now);
        }
    }
    // What a revision drops may be what it replaces, so that goes last, and not at all after an error.
    if selection.blocked_by.is_none() && !has_conflict {
        prune::unwanted(selection.prune_policy(), plan, ownership, state, inputs);
    }
}

/// The rest of `desired` counts as held, and so is a repair once the pause has ended.
fn paused_object(desired: &Arc<Desired>, given: Given<'_>, state: &mut TenantState) -> Option<Write> {
    let key = &desired.key;
    let add_certificates = |old: Webhook<'_>| bundle::with_certificates_of(old, desired.content.webhook(old.name()));
    let content = given.pauses(state).content(key, add_certificates)?;
    let live = state.objects.get(key)?.clone();
    let changes = diff(&live.content, &content);
    let held = desired.hash.clone();
    if changes.is_empty() {
        record::applied(desired, Some(held), &[], None, state);
        return None;
    }
    Some(Write {
        goal: hash(&("paused", &held), 16),
        desired: Some(desired.clone()),
        interim: Some(Arc::new(Interim { held, content: content.clone() })),
        ..store(key, &desired.set, content, Cause::Drift, changes, Some(live), given.inputs)
    })
}

/// The write that one object needs, if it needs one and that can be made now.
fn object(
    desired: &Arc<Desired>,
    selection: &Selection,
    plan: &mut SetPlan<'_>,
    given: Given<'_>,
    state: &mut TenantState,
    checks: &mut Checks,
) -> Option<Write> {
    let inputs = given.inputs;
    let key = &desired.key;
    let live = state.objects.get(key).cloned();
    let applied = state.inventory.get(key).map(|entry| entry.hashes.clone()).filter(|it| it.desired == desired.hash);
    let cause = if applied.is_some() { Cause::Drift } else { Cause::Change };
    let hook = inputs.view.sets.hooks.retain.get(&key.kind).filter(|_| live.is_some() && !state.uses_payloads);
    let is_altered = |changes: &[Change]| {
        applied.as_ref().is_some_and(|it| it.altered.is_some() && it.altered == altered_hash(changes))
    };
    let contested = state.limits.repairs.throttled(key, &desired.hash, inputs.now.tick).cloned();

    // First comes what is wanted, with the tenant's own fields and the changes of a Retain hook.
    let (mut content, mut changes) = compare(desired, state);
    if let Some(live) = live.as_ref().filter(|_| pause::remove_ended(&mut content, inputs.now.wall)) {
        changes = diff(&live.content, &content);
    }
    let may_stage = selection.unproven.as_ref().is_some_and(|it| it.has_failed);
    if is_altered(&changes) && !may_stage {
        plan.problems.push(contention::altered(key, &changes));
        return None;
    }
    if let (Some(hook), Some(live), false) = (hook, &live, changes.is_empty()) {
        if !may_stage && applied.as_ref().is_some_and(|hashes| hashes.retained == retained_hash(hook, &changes)) {
            plan.problems.extend(contested);
            return None;
        }
        let Some(retained) = checks::retain(hook, desired, &content, live, plan, checks, inputs.now) else {
            plan.stall(cause);
            return None;
        };
        if retained == live.content && !may_stage {
            record::applied(desired, None, &changes, Some(hook), state);
            return None;
        }
        content = retained;
    } else if changes.is_empty() && !may_stage {
        record::applied(desired, None, &[], None, state);
        plan.problems.extend(contested);
        return None;
    }

    if !changes.is_empty() && !(Params { state, checks, now: inputs.now.tick }).allows(desired, plan) {
        plan.stall(cause);
        return None;
    }

    // Then it loses what is not proven yet, and gains the disarmed webhooks of a change that waits.
    let mut prover = given.prover(selection, state, checks);
    let Some(Proven { mut content, is_partial, is_checked }) =
        endpoints::hold_back(&mut prover, key, content, applied.is_some(), plan)
    else {
        plan.stall(cause);
        return None;
    };
    let goal = |held: Option<&String>| held.map_or(desired.hash.clone(), |held| hash(&(&desired.hash, held), 16));
    let is_opened = policies::open_while_bindings_lag(&mut content, desired, selection.rendering.as_deref(), state);
    let mut held = (is_partial || is_opened).then(|| desired.hash.clone());
    if let Some((webhooks, source)) = endpoints::staged(selection, key, &content, state) {
        // A disarmed webhook that the tenant refuses must not keep the others from being repaired.
        match state.limits.backoff.in_force(key, &goal(Some(&source)), inputs.now.tick) {
            Some(failure) if failure.is_refusal() => plan.problems.push(failure.verdict.clone()),
            _ => {
                content.set_webhooks([content.webhooks(), &webhooks].concat());
                held = Some(source);
            }
        }
    }
    let changes = diff(live.as_ref().map_or(&Content::default(), |live| &live.content), &content);
    let was_held = applied.as_ref().and_then(|hashes| hashes.held.as_ref());
    if changes.is_empty() {
        record::applied(desired, held, &[], None, state);
        return None;
    } else if was_held == held.as_ref() && is_altered(&changes) {
        plan.problems.push(contention::altered(key, &changes));
        return None;
    }

    // Arming a webhook and adding a disarmed one are steps of a change, and no sign of another writer.
    let is_step = was_held != held.as_ref() && (was_held.is_some() || held.as_ref() != Some(&desired.hash));
    if live.is_none() {
        let is_assigned = selection.rendering.as_ref().is_some_and(|it| it.revision == selection.set.target.id);
        let first = selection.assignment.origin.clone().filter(|_| is_assigned);
        if let Some(origin) = state.inventory.get(key).map_or(first, |entry| entry.origin.clone()) {
            origin.mark(&mut content);
        }
    }
    Some(Write {
        is_checked,
        goal: goal(held.as_ref()),
        desired: Some(desired.clone()),
        retained: hook.map(|hook| Arc::new(Retained { hook: hook.clone(), content: content.clone() })),
        interim: held.map(|held| Arc::new(Interim { held, content: content.clone() })),
        ..store(key, plan.set, content, if is_step { Cause::Change } else { cause }, changes, live, inputs)
    })
}

/// A write that creates or updates an object, with its overrides laid over `content`.
pub(super) fn store(
    key: &ObjectKey,
    set: &str,
    content: Content,
    cause: Cause,
    changes: Vec<Change>,
    live: Option<Arc<LiveObject>>,
    inputs: &Inputs<'_>,
) -> Write {
    let object = inputs.with_overrides(set, key, content, live.as_deref());
    let action = if live.is_some() { WriteAction::Update(object) } else { WriteAction::Create(object) };
    Write::new(key, set, action, cause, changes, live)
}

/// Takes the writes out of the plan.
fn batch(plan: &mut SetPlan<'_>, state: &TenantState, checks: &Checks) -> Option<Batch> {
    let mut writes = std::mem::take(&mut plan.writes);
    // Objects that are ours and at no known revision were found by their marks, and each write to them may be a repair.
    let is_whole =
        state.revision(plan.set).is_some() || state.inventory.of_set(plan.set).all(|key| key.kind.is_policy());
    // Half of a change could be weaker than either whole.
    writes.retain(|write| write.cause != Cause::Change || !plan.is_change_stalled || !is_whole);
    // The dry run of a binding needs its policy, with the right kind of parameter. That can go ahead, since it does nothing
    // without a binding, and fails open beside an old one.
    let is_behind = |key: &ObjectKey| {
        let wanted = plan.target.selection().and_then(|it| it.rendering.as_ref()?.object(key));
        let differs = |live: &Arc<LiveObject>| {
            wanted.is_some_and(|it| Policy(it.content.spec()).param_kind() != Policy(live.content.spec()).param_kind())
        };
        state.objects.get(key).is_none_or(differs)
    };
    let needed: Vec<_> = writes.iter().filter_map(Write::needed_policy).filter(is_behind).collect();
    if !state.uses_payloads && writes.iter().any(|write| needed.contains(&write.key)) {
        writes.retain(|write| needed.contains(&write.key));
    }
    let changes: Vec<_> = writes.iter().filter(|write| write.cause == Cause::Change).collect();
    let could_tear = changes.len() > 1 && (is_whole || changes.iter().any(|write| write.replaces.is_some()));
    // A refused write is not repeated, not even by a restart, until a dry run says that it would now pass.
    let was_refused = |write: &Write| {
        checks.retain_has_failed(&write.key)
            || state.limits.backoff.last(&write.key, &write.goal).is_some_and(|last| last.is_refusal())
    };
    let was_refused = state.sets.get(plan.set).is_some_and(|set| set.was_refused) || writes.iter().any(was_refused);
    (!writes.is_empty()).then(|| Batch::new(writes, could_tear || was_refused))
}
