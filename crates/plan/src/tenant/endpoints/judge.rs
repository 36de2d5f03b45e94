//! Which proof a change to one webhook needs, and what of the change can be written until there is one.

use std::time::Duration;

use hookherd_api::{Reason, Webhook, first_few};
use hookherd_manifest::check::Entry;
use hookherd_manifest::risk::Risk;
use hookherd_manifest::{ObjectKey, bundle, overwritten};
use hookherd_pki::Certificate;
use serde_json::Value;

use super::proof::{Doubt, Failure, Proof, Prover};
use crate::tenant::checks::NoAnswer;

pub(crate) struct Judgement {
    /// The wanted webhook, with the certificates that cannot leave its bundle yet. This is None if there are none.
    pub(super) with_old_certificates: Option<Value>,
    /// The proof that those certificates are no longer needed.
    pub(super) of_removal: Proof,
    /// The tenant's own bundle returns. That takes one write, or what stayed in it would pass for the tenant's too.
    pub(super) returns_bundle: bool,
    /// The proof for the rest of the change.
    pub(crate) of_change: Proof,
}

/// `old` is the webhook of that name that is in force. A repair goes back to what was applied before.
pub(crate) fn judge(
    prover: &mut Prover<'_>,
    key: &ObjectKey,
    old: Option<Webhook<'_>>,
    new: Webhook<'_>,
    is_repair: bool,
) -> Judgement {
    let mut judgement = Judgement {
        with_old_certificates: None,
        of_removal: Proof::NotNeeded,
        returns_bundle: false,
        of_change: Proof::NotNeeded,
    };
    if !prover.set.waits_for_backend || !key.kind.is_admission_webhook() || old.is_some_and(|old| old.0 == new.0) {
        return judgement;
    }
    let risk = Risk::of(old, new);
    // A webhook that moves is checked with exactly its new bundle.
    if let Some(old) = old.filter(|_| risk < Some(Risk::Moved)) {
        let live = prover.state.objects.get(key);
        judgement.returns_bundle = live.is_some_and(|live| overwritten::returns_bundle(&live.content, new));
        let (kept, proof) = judge_removal(prover, key, old, new, is_repair || judgement.returns_bundle);
        judgement.with_old_certificates = bundle::with_certificates(new, &kept);
        judgement.of_removal = proof;
    }
    let written = judgement.with_old_certificates.as_ref().map_or(new, Webhook);
    let written = prover.as_called(key, written);
    let needs_proof = match risk {
        Some(Risk::New | Risk::Moved | Risk::FailsClosed) => true,
        Some(Risk::Wider | Risk::ShorterTimeout)
            if is_repair || old.is_some_and(|old| is_too_slow(prover, key, old, new)) =>
        {
            true
        }
        Some(Risk::Wider) => old.is_some_and(|old| may_fail(prover, key, old)),
        Some(Risk::ShorterTimeout) => false,
        None => false,
    };
    if needs_proof {
        judgement.of_change = prove_change(prover, key, old, Webhook(&written), is_repair);
    }
    judgement
}

/// Whether a webhook that answers now may not do so within its new timeout.
fn is_too_slow(prover: &mut Prover<'_>, key: &ObjectKey, old: Webhook<'_>, new: Webhook<'_>) -> bool {
    if !new.fails_closed() || new.timeout_seconds() >= old.timeout_seconds() {
        return false;
    }
    let latest = |webhook| {
        prover.checks.endpoints.latest(&Entry::for_endpoint(prover.owner(), Webhook(&prover.as_called(key, webhook))))
    };
    let is_down = latest(old).is_some_and(|outcome| outcome.answer.fails_for_any_kind());
    match latest(new).or(latest(old)) {
        Some(outcome) => !is_down && outcome.took() >= Duration::from_secs(new.timeout_seconds().unsigned_abs()),
        None => awaits_first_check(prover),
    }
}

fn awaits_first_check(prover: &mut Prover<'_>) -> bool {
    prover.set.check_interval.is_some() && !prover.inputs.is_preview && !cannot_check(prover)
}

/// Whether the last check of a webhook in force gave an error, or the first is still to come. An error that is only about
/// the check's kind counts too, since the webhook may now cover that kind.
fn may_fail(prover: &mut Prover<'_>, key: &ObjectKey, old: Webhook<'_>) -> bool {
    if prover.set.check_interval.is_none() {
        return false;
    }
    let old = prover.as_called(key, old);
    if let Some(outcome) = prover.checks.endpoints.latest(&Entry::for_endpoint(prover.owner(), Webhook(&old))) {
        return outcome.answer.failure().is_some();
    }
    awaits_first_check(prover) || prover.state.status.set(&prover.set.name).is_some_and(|entry| entry.is_backend_down())
}

fn cannot_check(prover: &mut Prover<'_>) -> bool {
    let endpoints = prover.checks.usable_endpoints(&prover.state.connection, prover.inputs.now.tick);
    matches!(endpoints, Err(NoAnswer::Unavailable(_)))
}

/// A dry run makes no call, since the check object would have to be written for it.
fn previewed(prover: &mut Prover<'_>) -> Result<(), Doubt> {
    prover.checks.usable_endpoints(&prover.state.connection, prover.inputs.now.tick)?;
    Ok(())
}

fn prove_change(
    prover: &mut Prover<'_>,
    key: &ObjectKey,
    old: Option<Webhook<'_>>,
    new: Webhook<'_>,
    is_repair: bool,
) -> Proof {
    let checked = match prover.inputs.is_preview {
        true => previewed(prover).and_then(|()| prover.has_evidence(new, is_repair)),
        false => prover.answers(key, old, new).and_then(|()| prover.admits_allowed(new)),
    };
    let (result, passed) = match checked {
        Err(Doubt::NoAnswer(NoAnswer::Unavailable(_))) => (prover.has_evidence(new, is_repair), Proof::NotNeeded),
        other => (other, Proof::Passed),
    };
    let what = match old {
        None => "is not enforced",
        Some(_) if is_repair => "is not repaired",
        Some(_) => "is not changed",
    };
    let lead = format!("{key}: webhook {} {what}", new.name());
    to_proof(result, &lead, new, "To write it regardless, set waitForBackend: false").unwrap_or(passed)
}

/// Returns the certificates that must stay for now, and why.
fn judge_removal(
    prover: &mut Prover<'_>,
    key: &ObjectKey,
    old: Webhook<'_>,
    new: Webhook<'_>,
    is_repair: bool,
) -> (Vec<Certificate>, Proof) {
    let [present, wanted] = [old, new].map(|webhook| bundle::certificates(webhook.ca_bundle().unwrap_or_default()));
    let is_leaving = |it: &&Certificate| !wanted.contains(it) && it.not_after > prover.inputs.now.wall;
    let mut leaving: Vec<_> = present.iter().filter(is_leaving).cloned().collect();
    if leaving.is_empty() {
        return (leaving, Proof::NotNeeded);
    }
    // Replacing a CA is two steps, and the first waits for nothing.
    if !is_repair && wanted.iter().any(|it| !present.contains(it)) && !cannot_check(prover) {
        return (leaving, Proof::NotNeeded);
    }
    let result = if prover.inputs.is_preview { previewed(prover) } else { prover.answers(key, Some(old), new) };
    if matches!(result, Err(Doubt::NoAnswer(NoAnswer::Unavailable(_)))) {
        leaving.retain(|it| prover.why_kept(it).is_some());
        return (leaving, Proof::NotNeeded);
    }
    let subjects: Vec<_> = leaving.iter().map(Certificate::subject).collect();
    let lead = format!("{key}: webhook {} keeps its old CA ({})", new.name(), first_few(&subjects, 3));
    match to_proof(result, &lead, new, "To force the old CA out, set waitForBackend: false") {
        Some(proof) => (leaving, proof),
        None => (Vec::new(), Proof::Passed),
    }
}

/// This is None if the endpoint is proven.
fn to_proof(result: Result<(), Doubt>, lead: &str, webhook: Webhook<'_>, way_out: &str) -> Option<Proof> {
    let failure = match result.err()? {
        Doubt::NoAnswer(NoAnswer::Pending) => return Some(Proof::Pending),
        Doubt::NoAnswer(NoAnswer::NotSent(why) | NoAnswer::Unavailable(why)) => Failure::not_sent(why),
        Doubt::Failure(failure) => failure,
    };
    Some(Proof::Failed(failure.verdict(Reason::BackendNotReady, lead, webhook, way_out)))
}
