//! Puts overrides into force, and takes them out. That needs nothing but the live objects.

use std::collections::BTreeSet;

use hookherd_api::{Reason, UnappliedOverride, Verdict};
use hookherd_manifest::diff::diff;
use hookherd_manifest::{LiveObject, hash, overlay};

use super::inputs::Inputs;
use super::set_plan::SetPlan;
use super::state::TenantState;
use super::target::SetTarget;
use super::write::{Batch, Cause, Write, WriteAction};

/// Returns the writes that overrides need. Once there are none, each plan says which overrides are in force.
pub(super) fn plan(plans: &mut [SetPlan<'_>], state: &TenantState, inputs: &Inputs<'_>) -> Vec<Batch> {
    let staying = plans.iter_mut().filter(|plan| !matches!(plan.target, SetTarget::Remove(_)));
    staying.filter_map(|plan| of_set(plan, state, inputs)).collect()
}

fn of_set(plan: &mut SetPlan<'_>, state: &TenantState, inputs: &Inputs<'_>) -> Option<Batch> {
    let active = inputs.overrides(plan.set);
    let now = inputs.now.tick;
    let mut writes = Vec::new();
    let mut yielding = BTreeSet::new();
    for live in state.live_objects(plan.set).filter(|live| !active.is_empty() || live.overridden.is_some()) {
        let key = &live.key;
        let (wanted, losers) = overlay::apply(key, live.content.clone(), active);
        yielding.extend(losers);
        if !key.kind.is_admission_webhook() {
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
    for it in active {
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
