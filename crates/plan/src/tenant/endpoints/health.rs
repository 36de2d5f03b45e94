//! Whether the webhooks that are in force answer. An override changes nothing here, since it is lifted off the objects.

use std::collections::BTreeSet;
use std::time::Duration;

use hookherd_api::{CheckState, CheckStatus, Reason, Span, Webhook, first_few};
use hookherd_manifest::check::{Answer, Entry};
use hookherd_manifest::{ObjectKey, pause};

use super::proof::{Failure, Given, Prover};
use crate::tenant::checks::{BackendResult, Checks, Health, NoAnswer};
use crate::tenant::inputs::Inputs;
use crate::tenant::overrides::owes_end_check;
use crate::tenant::set_plan::{DownWebhook, SetPlan};
use crate::tenant::state::{ObjectCache, TenantState};

/// These make the command that a message suggests a whole one.
const OVERRIDE_FLAGS: &str = "--all --for 1h --reason outage";

/// What is found about all of one set's webhooks.
#[derive(Default)]
struct Findings {
    down: Vec<DownWebhook>,
    /// The names of the webhooks whose servers give an error that may be about the check's kind.
    unproven: Vec<String>,
    /// Why some webhook is not checked.
    not_checked: Option<String>,
    answered: BTreeSet<String>,
    is_pending: bool,
    is_in_doubt: bool,
}

/// Which calls one set's webhooks get.
#[derive(Clone, Copy)]
struct Calls {
    interval: Option<Duration>,
    needs_fresh: bool,
}

pub(in crate::tenant) fn health(
    plans: &mut [SetPlan<'_>],
    state: &TenantState,
    inputs: &Inputs<'_>,
    tenant_objects: Option<&ObjectCache>,
    checks: &mut Checks,
) {
    for plan in plans.iter_mut().filter(|_| !inputs.is_preview) {
        let selection = plan.target.selection();
        // `hookherd override end` gets its check even if the set is suspended, or is not checked at rest.
        let is_asked = owes_end_check(plan, state);
        let set = inputs.view.sets.views.get(plan.set).filter(|_| selection.is_some() || is_asked);
        let Some(set) = set.filter(|set| set.waits_for_backend || set.check_interval.is_some()) else { continue };
        let selected = selection.and_then(|it| it.rendering.as_ref().or(it.unproven.as_ref().map(|it| &it.rendering)));
        let rendering = selected.or(state.rendering_in_force(plan.set)).map(AsRef::as_ref);
        let mut prover = Prover { set, rendering, state, inputs, tenant_objects, checks };
        let previous = state.status.set(plan.set);
        // At the end of a wave's soak, the rollout asks for a fresh answer too.
        let proof = selection.and_then(|selection| selection.assignment.proof.as_ref());
        let calls = Calls {
            interval: set.check_interval.or(is_asked.then(|| Span::check_interval().duration().unsigned_abs())),
            // A new override suggests an outage that the checks at rest have not met yet.
            needs_fresh: is_asked
                || plan.overrides.iter().any(|it| previous.is_some_and(|old| !old.override_hashes.contains(&it.hash)))
                || proof.is_some_and(|proof| previous.is_none_or(|it| it.proof.as_ref() != Some(proof))),
        };
        let known = previous.and_then(|entry| entry.check.as_ref());

        let mut findings = Findings::default();
        let mut has_webhooks = false;
        for live in state.live_objects(plan.set).filter(|live| live.key.kind.is_admission_webhook()) {
            for webhook in live.content.webhooks().iter().map(Webhook) {
                // What an address has given is kept while it is disarmed, so that its errors still count.
                let ids = [Given::Review, Given::Reply].map(|given| given.id(webhook));
                findings.answered.extend(ids.into_iter().filter(|id| known.is_some_and(|it| it.answered.contains(id))));
                if !webhook.is_disarmed() {
                    has_webhooks = true;
                    let called = prover.as_called(&live.key, webhook);
                    examine(&mut prover, &live.key, Webhook(&called), calls, plan, &mut findings);
                }
            }
        }
        if selection.is_none() {
            plan.pending = findings.is_pending.then(String::new);
            plan.down = findings.down;
        } else if has_webhooks || !findings.answered.is_empty() {
            report(findings, known, set.check_interval, plan);
        }
    }
}

fn examine(
    prover: &mut Prover<'_>,
    key: &ObjectKey,
    webhook: Webhook<'_>,
    Calls { interval, needs_fresh }: Calls,
    plan: &SetPlan<'_>,
    findings: &mut Findings,
) {
    let now = prover.inputs.now.tick;
    let entry = Entry::for_endpoint(prover.owner(), webhook);
    prover.checks.endpoints.keep(&entry);
    // An endpoint that somebody has just put there is about to be repaired, and needs no entry.
    if plan.is_stalled && plan.pending.is_some() && prover.checks.endpoints.latest(&entry).is_none() {
        findings.is_pending = true;
        return;
    }
    let is_miss = prover.failure_test(key, webhook);
    let fresh = needs_fresh.then(|| prover.call(entry.clone(), None));
    let call = prover.call(entry, None);
    let health = prover.checks.usable_endpoints(&prover.state.connection, now).and_then(|endpoints| {
        let Some(interval) = interval else { return Ok(None) };
        let is_fresh_miss = fresh.map(|call| endpoints.fresh(call, now).map(|answer| is_miss(&answer)));
        match (endpoints.health(call, interval, &is_miss, now)?, is_fresh_miss) {
            (_, Some(Err(NoAnswer::Pending))) | (Health::Up { .. }, Some(Ok(true) | Err(_))) => Err(NoAnswer::Pending),
            (health, _) => Ok(Some(health)),
        }
    });
    match health {
        Ok(None) => {}
        Ok(Some(Health::Up { answer, is_in_doubt })) => {
            findings.is_in_doubt |= is_in_doubt;
            if answer.is_review() {
                findings.answered.insert(Given::Review.id(webhook));
            } else {
                findings.answered.extend(matches!(answer, Answer::Errored(_)).then(|| Given::Reply.id(webhook)));
                findings.unproven.push(webhook.name().to_owned());
            }
        }
        Ok(Some(Health::Down(answer))) => {
            findings.down.push(down(Failure::of_call(&answer, webhook), key, webhook, plan))
        }
        Err(NoAnswer::Pending) => findings.is_pending = true,
        Err(NoAnswer::Unavailable(why) | NoAnswer::NotSent(why)) => {
            findings.not_checked.get_or_insert(why);
            let service = webhook.client_config().service();
            let Some(object) = service.object().filter(|_| interval.is_some() && prover.state.connection.is_up())
            else {
                return;
            };
            match prover.checks.backend(&object, service.port(), interval, now) {
                Some(BackendResult::NotReady(why)) => {
                    findings.down.push(down(Failure::of_service(&object, why), key, webhook, plan))
                }
                Some(BackendResult::Ready | BackendResult::Unknown(_)) => {}
                None => findings.is_pending = true,
            }
        }
    }
}

fn down(failure: Failure, key: &ObjectKey, webhook: Webhook<'_>, plan: &SetPlan<'_>) -> DownWebhook {
    let name = webhook.name();
    let overrides = plan.overrides.iter().filter(|it| it.covers(key.kind, &key.name, name));
    let overrides: Vec<_> = overrides.map(|it| it.name.as_str()).collect();
    let (effect, way_out) = if !overrides.is_empty() {
        ("does not answer", format!("Do not end the override {} yet", overrides.join(", ")))
    } else if pause::is_rescued(webhook) {
        ("stays disabled by `hookherd rescue`", "It is restored once it answers".to_owned())
    } else if webhook.fails_closed() {
        (
            "fails the requests that it matches",
            format!("To let them through, run: hookherd override fail-open {} {OVERRIDE_FLAGS}", plan.set),
        )
    } else {
        (
            "lets requests through unchecked",
            format!("If they are slow, run: hookherd override disable {} {OVERRIDE_FLAGS}", plan.set),
        )
    };
    let verdict = failure.verdict(Reason::BackendDown, &format!("{key}: webhook {name} {effect}"), webhook, &way_out);
    let fails_requests = overrides.is_empty() && !pause::is_rescued(webhook) && webhook.fails_closed();
    DownWebhook { key: key.clone(), webhook: name.to_owned(), fails_requests, verdict }
}

fn report(findings: Findings, known: Option<&CheckStatus>, interval: Option<Duration>, plan: &mut SetPlan<'_>) {
    let Findings { down, unproven, not_checked, answered, is_pending, is_in_doubt } = findings;
    plan.is_backend_in_doubt = is_in_doubt;
    plan.down = down;
    // That requests are failing matters more than what is held back because of it.
    plan.problems.splice(0..0, plan.backend_down());
    let state = if let Some(why) = not_checked {
        plan.notes.push(format!("Its endpoints are not checked, because {why}"));
        CheckState::NotChecked
    } else if !unproven.is_empty() {
        plan.notes.push(format!(
            "For {} the server is reached, path unproven: it gives an error for the check's ConfigMap, which may only be \
             the wrong kind. Add a probe with a kind that it serves, or have it admit the kinds that it does not know",
            first_few(&unproven, 3)
        ));
        CheckState::PathUnproven
    } else {
        if interval.is_none() {
            plan.notes.push("Its endpoints are not checked at rest, because checkInterval is 0s".to_owned());
        } else if !plan.overrides.is_empty() && !is_pending && !is_in_doubt {
            plan.notes.push("Its endpoints answer underneath".to_owned());
        }
        CheckState::Checked
    };
    let found = CheckStatus {
        state,
        backend_down: !plan.down.is_empty(),
        fails_requests: plan.down.iter().any(|down| down.fails_requests),
        answered: answered.into_iter().collect(),
    };
    plan.check = if is_pending {
        plan.await_result("applied, and waiting for the endpoint check".to_owned());
        known.cloned().or(Some(found).filter(|found| found.backend_down))
    } else {
        Some(found)
    };
}
