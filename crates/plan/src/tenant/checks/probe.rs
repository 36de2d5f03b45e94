//! Asks for proof that a set's webhooks work, once all else is well with it.

use hookherd_api::{Reason, Verdict};
use hookherd_manifest::hash;

use super::{CheckKey, CheckRequest, CheckResult, Checks, ProbeResult, cause};
use crate::model::Now;
use crate::tenant::set_plan::SetPlan;
use crate::tenant::state::{ObjectCache, TenantState};

/// `objects` are the tenant's real ones.
pub(in crate::tenant) fn probe(
    plans: &mut [SetPlan<'_>],
    objects: &ObjectCache,
    state: &TenantState,
    checks: &mut Checks,
    now: Now,
) {
    for plan in plans {
        let Some(selection) = plan.target.selection() else { continue };
        let Some((rendering, probe)) = selection.rendering.as_ref().and_then(|it| Some((it, it.probe.as_ref()?)))
        else {
            continue;
        };
        // Under an override, the probe runs only for a rollout, and only if it still reaches the webhooks.
        let target = &selection.set.target;
        let on_trial =
            target.spec.probe.as_ref().filter(|_| selection.assignment.is_on_trial && rendering.revision == target.id);
        let is_hidden = plan.overrides.iter().any(|it| on_trial.is_none_or(|probe| it.hides(probe)));
        if is_hidden || selection.blocked_by.is_some() || !plan.problems.is_empty() || plan.pending.is_some() {
            continue;
        }
        if !state.connection.is_up() {
            plan.notes.push("The probe needs a secretRef".to_owned());
            continue;
        }

        // Any write, ours or not, calls for a new probe.
        let version = |key| objects.get(key).map(|live| &live.metadata.resource_version);
        let versions: Vec<_> = rendering.objects.iter().map(|it| (&it.hash, version(&it.key))).collect();
        let subject = hash(&(&rendering.revision, &**probe, versions, &selection.assignment.proof), 16);
        match checks.ask(CheckKey::Probe(plan.set.to_owned()), subject, now.tick, || CheckRequest::Probe(probe.clone()))
        {
            Some(CheckResult::Probe(ProbeResult::Passed)) => plan.is_probed = true,
            // This is no verdict on the revision, so it must not fail a rollout.
            Some(CheckResult::Probe(ProbeResult::NotSent(why))) => {
                let message = format!("the probe cannot be made: {why}: check the cluster");
                plan.problems.push(Verdict::new(Reason::Unreachable, message));
            }
            Some(CheckResult::Probe(ProbeResult::Failed(failure))) => {
                let message = format!("the probe failed three times in a row: {failure}");
                plan.problems.push(Verdict::new(Reason::ProbeFailed, message).with_cause(cause::of_probe(failure)));
            }
            _ => plan.await_result("applied, and waiting for the probe".to_owned()),
        }
    }
}
