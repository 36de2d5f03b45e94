//! A tenant's status, from a settled pass or from a failure to connect.

mod verdict;

use hookherd_api::{CheckState, CheckStatus, Reason, SetStatus, State, TenantClusterStatus, Verdict, first_few};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use self::verdict::{SetVerdict, proof_words, suspended};
use super::delivery::Delivery;
use super::inputs::Inputs;
use super::set_plan::SetPlan;
use super::state::{Saved, TenantState};
use super::{analysis, overrides, trust};
use crate::model::{Now, TenantView};

/// Records the verdicts of a pass that has nothing left to read or write.
pub(super) fn report(plans: &[SetPlan<'_>], state: &mut TenantState, inputs: &Inputs<'_>, delivery: &dyn Delivery) {
    let view = inputs.view;
    let mut entries = Vec::new();
    let mut probed = 0;
    for plan in plans {
        let Some(SetVerdict { verdict, is_probed }) = verdict::of_set(plan, state, inputs) else { continue };
        let entry = settled_entry(plan, verdict, state, inputs);
        entries.push(delivery.cap_to_applied(entry, state.status.set(plan.set)));
        probed += usize::from(is_probed);
        let set = state.sets.entry(plan.set.to_owned()).or_default();
        set.was_refused &= plan.awaits_check();
        set.was_probed = Some(is_probed);
    }

    let unready = entries.iter().filter(|set| set.reason.state() != State::Ready && set.reason != Reason::Skipped);
    let unready: Vec<_> =
        unready.map(|set| Verdict::new(set.reason, format!("WebhookSet {}: {}", set.name, set.message))).collect();
    let overall = if view.cluster.spec.suspend && !view.terminating() {
        suspended("TenantCluster")
    } else {
        Verdict::worst(&unready).or_else(|| delivery.tenant_verdict(state, view)).unwrap_or_else(|| {
            let ignored_pause = plans.iter().find_map(|plan| plan.ignored_pause.as_ref());
            let summary = Verdict::new(Reason::Synced, summary(&entries, probed, state.connection.is_up()));
            summary.followed_by(&ignored_pause.map(|words| format!("; {words}")).unwrap_or_default())
        })
    };
    replace(state, entries, &overall, view, inputs.now);
}

/// Records that nothing can be said about the tenant's objects. Generations and revisions stay as they were.
pub(super) fn report_disconnected(
    state: &mut TenantState,
    delivery: &dyn Delivery,
    view: &TenantView,
    why: &Verdict,
    now: Now,
) {
    let entry = |name: String| {
        let set = view.sets.views.get(&name);
        let old = state.status.set(&name);
        match (old.filter(|old| old.reason == Reason::Removed), set) {
            (Some(removed), Some(set)) if set.terminating => return Some(removed.clone()),
            (Some(_), None) => return None,
            _ => {}
        }
        let matters = set.is_some_and(|set| view.selected_by(set) || set.terminating)
            || view.sets.tombstone(&name).is_some()
            || state.inventory.has_any(&name);
        matters.then(|| SetStatus {
            set_generation: old.and_then(|old| old.set_generation),
            certificates: old.map(|old| old.certificates.clone()).unwrap_or_default(),
            check: old.and_then(|old| old.check.clone()).map(|check| CheckStatus {
                backend_down: false,
                fails_requests: false,
                ..check
            }),
            analysis: old.and_then(|old| old.analysis.clone()),
            overrides: old.map(|old| old.overrides.clone()).unwrap_or_default(),
            override_hashes: old.map(|old| old.override_hashes.clone()).unwrap_or_default(),
            ..entry(&name, why.clone(), state, now)
        })
    };
    let entries = state.set_names(view, delivery.sets()).into_iter().filter_map(entry).collect();
    replace(state, entries, why, view, now);
}

fn settled_entry(plan: &SetPlan<'_>, verdict: Verdict, state: &TenantState, inputs: &Inputs<'_>) -> SetStatus {
    let entry = entry(plan.set, verdict, state, inputs.now);
    let assignment = plan.target.selection().map(|selection| &selection.assignment);
    let unproven = plan.target.selection().and_then(|selection| selection.unproven.as_ref());
    let assigned = assignment.and_then(|it| it.revision.as_ref()).map(|revision| &revision.id);
    // The rollout's token is reported once a probe that was sent for it has passed.
    let proof = assignment.and_then(|it| it.proof.clone()).filter(|proof| {
        let was_given = state.status.set(plan.set).is_some_and(|old| old.proof.as_ref() == Some(proof));
        matches!(entry.reason, Reason::Synced | Reason::BackendDown) && (plan.pending.is_none() || was_given)
    });
    let stable = inputs.view.record(plan.set).and_then(|record| record.stable.clone());
    let is_first_stable = entry.first_stable_revision.is_none() && state.inventory.has_origin(plan.set);
    // Drift that is repaired as soon as its check has ended is not worth a write.
    let is_mid_repair = plan.is_stalled && !plan.is_change_stalled && plan.pending.is_some();
    let (certificates, check) = match state.status.set(plan.set).filter(|_| is_mid_repair) {
        Some(old) => (old.certificates.clone(), plan.check.clone().or_else(|| old.check.clone())),
        None => (trust::certificate_ids(plan.set, state), plan.check.clone()),
    };
    SetStatus {
        first_stable_revision: if is_first_stable { stable } else { entry.first_stable_revision.clone() },
        set_generation: inputs.view.sets.views.get(plan.set).and_then(|set| set.generation),
        ca_hash: trust::confirmed_hash(plan.set, unproven.map(|it| &*it.rendering), state, inputs),
        certificates,
        check,
        analysis: plan.analysis.clone(),
        warnings: plan.warnings.clone(),
        type_warnings: plan.type_warnings.clone(),
        baselines_before_failure: analysis::baselines_before_failure(plan, state),
        end_checks: overrides::end_checks(plan, state),
        overrides: plan.override_names(),
        override_hashes: plan.overrides.iter().map(|it| it.hash.clone()).collect(),
        unapplied_overrides: plan.unapplied_overrides.clone(),
        wanted_revision: assigned.filter(|id| entry.revision.as_ref() != Some(id)).cloned(),
        proof,
        ..entry
    }
}

/// The fields of an entry that do not depend on a pass.
fn entry(set: &str, verdict: Verdict, state: &TenantState, now: Now) -> SetStatus {
    let revision = state.revision(set).cloned();
    let since = state.status.set(set).filter(|old| old.revision == revision).and_then(|old| old.ready_since.clone());
    let second = Timestamp::from_second(now.wall.as_second()).ok().map(Time);
    SetStatus {
        name: set.to_owned(),
        set_generation: None,
        revision,
        ca_hash: None,
        certificates: Vec::new(),
        replaced_certificates: state.sets.get(set).map(|set| set.replaced_certificates.clone()).unwrap_or_default(),
        check: None,
        wanted_revision: None,
        previous_revision: state.sets.get(set).and_then(|set| set.previous.clone()),
        analysis: None,
        warnings: state.status.set(set).and_then(|old| old.warnings.clone()),
        type_warnings: Vec::new(),
        baselines_before_failure: state
            .status
            .set(set)
            .map(|old| old.baselines_before_failure.clone())
            .unwrap_or_default(),
        end_checks: Vec::new(),
        first_stable_revision: state
            .status
            .set(set)
            .and_then(|old| old.first_stable_revision.clone())
            .filter(|_| state.inventory.has_any(set)),
        proof: None,
        overrides: Vec::new(),
        override_hashes: Vec::new(),
        unapplied_overrides: Vec::new(),
        ready_since: since.or(second).filter(|_| verdict.reason == Reason::Synced),
        reason: verdict.reason,
        message: verdict.message,
        cause_hash: verdict.cause,
        objects: state.inventory.to_status(set),
        saved: Saved::of(set, state),
    }
}

fn replace(state: &mut TenantState, sets: Vec<SetStatus>, overall: &Verdict, view: &TenantView, now: Now) {
    let generation = view.cluster.metadata.generation;
    let Verdict { reason, message, .. } = overall;
    state.status = TenantClusterStatus {
        conditions: state.status.conditions.next(reason.state(), *reason, message, generation, now.wall),
        observed_generation: generation,
        kubernetes_version: state.kubernetes_version.clone(),
        cluster_id: state.cluster_id.clone(),
        sets,
    };
}

fn summary(sets: &[SetStatus], probed: usize, is_connected: bool) -> String {
    let count = sets.iter().filter(|set| set.reason == Reason::Synced).count();
    let overrides: Vec<_> = sets.iter().flat_map(|set| &set.overrides).map(String::as_str).collect();
    let mut proof = match probed {
        _ if !overrides.is_empty() => format!("applied, and overridden by {}", first_few(&overrides, 3)),
        0 => proof_words(false).to_owned(),
        _ if probed == count => proof_words(true).to_owned(),
        _ => format!("applied, {probed} probed"),
    };
    let with = |state| sets.iter().find(|set| set.check_state() == Some(state));
    if let Some(set) = with(CheckState::NotChecked).or(with(CheckState::PathUnproven)) {
        proof += &format!("; WebhookSet {}: {}", set.name, set.message);
    }
    match count {
        0 if sets.iter().any(|set| set.reason == Reason::Skipped) => "no ManagedResource to update".to_owned(),
        0 if is_connected => "connected; no WebhookSet selects this tenant".to_owned(),
        0 => "no WebhookSet selects this tenant".to_owned(),
        1 => format!("1 set {proof}"),
        count => format!("{count} sets {proof}"),
    }
}
