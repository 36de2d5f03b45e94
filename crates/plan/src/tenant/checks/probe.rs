//! Asks for proof that a set's webhooks do their job, once all else is well with it.

use hookherd_api::{Reason, Verdict};
use hookherd_manifest::check::Entry;
use hookherd_manifest::hash;

use super::{CheckKey, CheckRequest, CheckResult, Checks, NoAnswer, ProbeResult, Route, cause};
use crate::model::Now;
use crate::tenant::set_plan::SetPlan;
use crate::tenant::state::{ObjectCache, TenantState};

const WAITING: &str = "applied, and waiting for the probe";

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
        if selection.blocked_by.is_some() || !plan.problems.is_empty() || plan.pending.is_some() {
            continue;
        }
        if !state.connection.is_up() {
            plan.notes.push("The probe needs a secretRef".to_owned());
            continue;
        }
        let is_hidden = plan.overrides.iter().any(|it| it.hides(probe.object.iter().chain(&probe.allowed)));
        // The check object can stand in for webhooks, and for no policy.
        if is_hidden && rendering.objects.iter().any(|it| it.key.kind.is_policy_or_binding()) {
            continue;
        }
        let route = match is_hidden.then(|| route_underneath(plan.set, objects, state, checks, now)).transpose() {
            Ok(route) => route,
            Err(NoAnswer::Pending) => {
                plan.await_result(WAITING.to_owned());
                continue;
            }
            Err(NoAnswer::Unavailable(_) | NoAnswer::NotSent(_)) => continue,
        };

        let hashes: Vec<_> = rendering.objects.iter().map(|it| &it.hash).collect();
        let way = route.as_ref().map(|route| route.entry.id());
        // The rollout and `hookherd override end` each ask for a fresh probe with a token.
        let tokens: Vec<_> =
            plan.overrides.iter().flat_map(|it| &it.end_check).chain(&selection.assignment.proof).collect();
        let subject = hash(&(&rendering.revision, &**probe, hashes, tokens, way), 16);
        // Any write, ours or not, calls for a new probe.
        let version = |key| objects.get(key).map(|live| &live.metadata.resource_version);
        let versions: Vec<_> = rendering.objects.iter().map(|it| version(&it.key)).collect();
        let key = CheckKey::Probe(plan.set.to_owned());
        checks.repeat_on_change(&key, hash(&versions, 16), now.tick);
        match checks.ask(key, subject, now.tick, || CheckRequest::Probe(probe.clone(), route.map(Box::new))) {
            Some(CheckResult::Probe(ProbeResult::Passed)) => plan.is_probed = true,
            // This is no verdict on the revision, so it must not fail a rollout.
            Some(CheckResult::Probe(ProbeResult::NotSent(why))) => {
                let message = format!("the probe cannot be made: {why}: check the cluster");
                plan.problems.push(Verdict::new(Reason::Unreachable, message));
            }
            // If a backend is down, the endpoint check is about to say so.
            Some(CheckResult::Probe(ProbeResult::Failed(failure))) if !plan.is_backend_in_doubt => {
                let message = format!("the probe failed three times in a row: {failure}");
                plan.problems.push(Verdict::new(Reason::ProbeFailed, message).with_cause(cause::of_probe(failure)));
            }
            _ => plan.await_result(WAITING.to_owned()),
        }
    }
}

/// The way to copies of the set's webhooks as they are without their overrides.
fn route_underneath(
    set: &str,
    objects: &ObjectCache,
    state: &TenantState,
    checks: &mut Checks,
    now: Now,
) -> Result<Route, NoAnswer> {
    // The keys are in the order in which an API server calls the webhooks: by name, with the mutating ones first.
    let keys = state.inventory.of_set(set).filter(|key| key.kind.is_admission_webhook());
    let webhooks = keys.filter_map(|key| objects.get(key)).flat_map(|live| live.content.armed_webhooks());
    let entry = Entry::replica_of_all(&objects.owner, webhooks);
    checks.usable_endpoints(&state.connection, now.tick)?.route(entry, now.tick)
}
