//! Prove, then enforce: no write may turn a request that succeeds into a failed webhook call.
//!
//! - `proof` decides whether an endpoint answers, and `judge` which proof a change to one webhook needs.
//! - The gate `gates::endpoint` holds a whole change until all of its webhooks are proven.
//! - `hold_back` takes what is unproven out of every single write, repairs included, and adds the disarmed webhooks.
//! - `health` watches the webhooks that are in force.

mod health;
mod hold_back;
mod judge;
mod proof;

use hookherd_api::{CheckState, Webhook};
use hookherd_manifest::ObjectKey;

pub(super) use self::health::health;
pub(super) use self::hold_back::{Proven, hold_back, staged};
pub(crate) use self::judge::judge;
pub(crate) use self::proof::{Proof, Prover};
use super::apply::Given;
use super::checks::Checks;
use super::inputs::Inputs;
use super::record::compare;
use super::set_plan::SetPlan;
use super::state::TenantState;
use super::step::Flow;
use super::target::SetTarget;

/// Ends the pass if the check object must be written, or a call through it is due.
pub(super) fn run_checks(plans: &[SetPlan<'_>], state: &TenantState, inputs: &Inputs<'_>, checks: &mut Checks) -> Flow {
    if !state.connection.is_up() || inputs.is_preview {
        return Flow::Continue(());
    }
    let is_calm = |plan: &SetPlan<'_>| match plan.target {
        SetTarget::Deliver(selection) => {
            selection.blocked_by.is_none() && plan.problems.is_empty() && !plan.awaits_check()
        }
        SetTarget::Remove(_) => true,
        SetTarget::Suspended(_) | SetTarget::Missing => inputs.view.terminating() || !state.inventory.has_any(plan.set),
    };
    let may_be_refused = state.sets.values().any(|set| set.was_refused)
        || state.status.sets.iter().any(|set| set.check_state() == Some(CheckState::NotChecked));
    checks.endpoints.run(plans.iter().all(is_calm), may_be_refused, inputs.now.tick)
}

/// An object that has left the watch was probably deleted. So the check that its return needs runs while it is being read.
pub(super) fn check_while_reading(
    unread: &[ObjectKey],
    plans: &[SetPlan<'_>],
    given: Given<'_>,
    state: &TenantState,
    checks: &mut Checks,
) -> Flow {
    let has_vanished = |key: &ObjectKey| unread.contains(key) && !state.objects.removed_webhooks(key).is_empty();
    if state.uses_payloads || given.inputs.is_preview || !unread.iter().any(has_vanished) {
        return Flow::Continue(());
    }
    for selection in plans.iter().filter_map(|plan| plan.target.selection()) {
        for desired in selection.objects().filter(|it| has_vanished(&it.key) && state.inventory.has_applied(it)) {
            for webhook in compare(desired, state).0.webhooks() {
                judge(&mut given.prover(selection, state, checks), &desired.key, None, Webhook(webhook), true);
            }
        }
    }
    checks.endpoints.start_due(given.inputs.now.tick)
}
