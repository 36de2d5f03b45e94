//! Puts overrides into force, and takes them out. That needs nothing but the live objects.

use std::collections::BTreeSet;

use hookherd_api::{EndCheck, OverrideAction, Reason, UnappliedOverride, Verdict};
use hookherd_manifest::diff::diff;
use hookherd_manifest::{LiveObject, Override, hash, overlay};

use super::inputs::Inputs;
use super::set_plan::SetPlan;
use super::state::TenantState;
use super::target::SetTarget;
use super::write::{Batch, Cause, Write, WriteAction};

/// Returns the writes that overrides need. Once there are none, each plan says which overrides are in force.
pub(super) fn plan(plans: &mut [SetPlan<'_>], state: &TenantState, inputs: &Inputs<'_>) -> Vec<Batch> {
    // An object that is to be removed may wait for a successor, or be orphaned.
    let stays = |plan: &&mut SetPlan<'_>| !(state.uses_payloads && matches!(plan.target, SetTarget::Remove(_)));
    let staying = plans.iter_mut().filter(stays);
    staying.filter_map(|plan| of_set(plan, state, inputs)).collect()
}

fn of_set(plan: &mut SetPlan<'_>, state: &TenantState, inputs: &Inputs<'_>) -> Option<Batch> {
    let active = inputs.overrides(plan.set, state.live_objects(plan.set).map(AsRef::as_ref));
    let now = inputs.now.tick;
    let mut writes = Vec::new();
    let mut yielding = BTreeSet::new();
    for live in state.live_objects(plan.set).filter(|live| !active.is_empty() || live.overridden.is_some()) {
        let key = &live.key;
        let (wanted, losers) = overlay::apply(key, live.content.clone(), &inputs.overrides(plan.set, [&**live]));
        yielding.extend(losers);
        if key.kind.is_interpreter_webhook() {
            plan.notes.push(format!("{key} is of a kind that cannot be overridden"));
        }
        if wanted == *live.stored() {
            continue;
        }
        let goal = hash(&wanted, 16);
        let failure = state.limits.backoff.in_force(key, &goal, now).map(|failure| &failure.verdict);
        if let Some(why) = failure.or(state.limits.override_repairs.throttled(key, &goal, now)) {
            plan.problems.push(Verdict::new(why.reason, format!("an override cannot be changed: {}", why.message)));
            continue;
        }
        let changes = diff(live.stored(), &wanted);
        let action = WriteAction::Update(LiveObject::request(key, wanted, Some(live)));
        writes.push(Write { goal, ..Write::over(live, plan.set, action, Cause::Override, changes) });
    }

    let stuck = Verdict::worst(&plan.problems);
    for it in &active {
        let name = &it.name;
        let why = if let Some(stuck) = &stuck {
            stuck.clone()
        } else if yielding.contains(name) {
            Verdict::new(Reason::Conflict, format!("The override {name} yields to a Disable or an older Redirect"))
        } else if state.live_objects(plan.set).any(|live| it.touches(&live.key, &live.content)) {
            plan.overrides.push(it.clone());
            continue;
        } else {
            Verdict::new(Reason::NotOverridable, format!("The override {name} fits no webhook here"))
        };
        plan.notes.push(why.message.clone());
        // A set without objects has nothing that an override could have been applied to.
        if state.inventory.has_any(plan.set) {
            plan.unapplied_overrides.push(UnappliedOverride {
                name: name.clone(),
                reason: why.reason,
                message: why.message,
            });
        }
    }
    (!writes.is_empty()).then_some(Batch { writes, dry_run_first: false })
}

/// The answer that the tenant has given already to `hookherd override end`.
fn known_end_check<'a>(it: &Override, set: &str, state: &'a TenantState) -> Option<&'a EndCheck> {
    state.status.set(set)?.end_checks.iter().find(|known| Some(&known.request) == it.end_check.as_ref())
}

/// Whether `hookherd override end` waits for a fresh check of this set.
pub(super) fn owes_end_check(plan: &SetPlan<'_>, state: &TenantState) -> bool {
    plan.overrides.iter().any(|it| it.end_check.is_some() && known_end_check(it, plan.set, state).is_none())
}

/// Call once the endpoint check and the probe have had their turn.
pub(super) fn end_checks(plan: &SetPlan<'_>, state: &TenantState) -> Vec<EndCheck> {
    let answer = |it: &Override| {
        let request = it.end_check.clone()?;
        let fresh = || (!plan.awaits_check()).then(|| EndCheck { request, objection: objection_to_end(it, plan) });
        known_end_check(it, plan.set, state).cloned().or_else(fresh)
    };
    plan.overrides.iter().map(AsRef::as_ref).filter_map(answer).collect()
}

/// What would fail requests without this override, and is not kept from that by another.
fn objection_to_end(it: &Override, plan: &SetPlan<'_>) -> Option<String> {
    let others =
        |action| plan.overrides.iter().filter(move |other| other.name != it.name && other.spec.action == action);
    let down = plan.down.iter().find(|down| {
        let covers = |it: &Override| it.covers(down.key.kind, &down.key.name, &down.webhook);
        covers(it) && !others(OverrideAction::Disable).chain(others(OverrideAction::FailOpen)).any(|it| covers(it))
    });
    let is_hidden = others(OverrideAction::Disable).any(|other| other.spec.webhooks.is_empty());
    let probe = plan.problems.iter().find(|problem| problem.reason == Reason::ProbeFailed && !is_hidden);
    let is_opened =
        others(OverrideAction::Disable).chain(others(OverrideAction::FailOpen)).any(|it| it.spec.webhooks.is_empty());
    let param = plan.problems.iter().find(|problem| problem.reason == Reason::ParamMissing && !is_opened);
    // A webhook that denies too much answers every check, and only the next revision may end that.
    let awaits_fix = || {
        let selection = plan.target.selection().filter(|it| it.assignment.awaits_wave && !is_hidden)?;
        (it.spec.action == OverrideAction::Disable).then(|| {
            let (set, revision) = (plan.set, &selection.set.target.id);
            format!(
                "revision {revision} has not reached this tenant's wave, so the one before it would be enforced again. \
                 Wait for that, or run: hookherd rollout promote {set} --full"
            )
        })
    };
    down.map(|down| &down.verdict).or(param).or(probe).map(|verdict| verdict.message.clone()).or_else(awaits_fix)
}
