//! A set's status, from what its tenants report.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use hookherd_api::{
    Category, CheckState, ConditionType, Reason, SetStatus, State, TenantCounts, TenantProblem, Verdict,
    WebhookSetStatus, first_few,
};
use jiff::Timestamp;

use super::{FleetView, ca, count, list, removals, rollout_status};
use crate::model::{MAX_PROBLEMS, SetView, TenantSummary};

/// What a tenant says about the set as it is now. A verdict on an older generation does not count.
pub(super) fn reported_verdict<'a>(tenant: &'a TenantSummary, set: &SetView) -> (Reason, &'a str) {
    let is_current = |entry: &&SetStatus| -> bool {
        let observed = tenant.cluster.status.as_ref().and_then(|status| status.observed_generation);
        observed == tenant.cluster.metadata.generation
            && match entry.reason {
                reason if reason.is_of_connection() => true,
                Reason::Synced => {
                    entry.set_generation == set.generation && entry.revision.as_ref() == Some(&set.target.id)
                }
                Reason::Removed | Reason::SetMissing => false,
                _ => entry.set_generation == set.generation,
            }
    };
    let otherwise = tenant.why_unreadable().map_or((Reason::Progressing, ""), |why| (Reason::Unreadable, why));
    tenant.entry(&set.name).filter(is_current).map_or(otherwise, |entry| (entry.reason, &entry.message))
}

pub(super) fn is_synced(tenant: &TenantSummary, set: &SetView) -> bool {
    match reported_verdict(tenant, set).0 {
        Reason::Hibernated => {
            tenant.entry(&set.name).is_some_and(|entry| entry.revision.as_ref() == Some(&set.target.id))
        }
        reason => reason == Reason::Synced || reason.is_asleep(),
    }
}

/// Whether some tenant has taken the set's revision, and every other that can answer has not turned it down.
pub(super) fn is_accepted(set: &SetView, tenants: &[TenantSummary]) -> bool {
    let answers =
        || tenants.iter().filter(|tenant| tenant.is_selected_by(set)).map(|tenant| reported_verdict(tenant, set).0);
    answers().all(|reason| !matches!(reason.category(), Category::Pending | Category::Revision | Category::Dependency))
        && tenants.iter().any(|tenant| {
            tenant.is_selected_by(set)
                && reported_verdict(tenant, set).0 == Reason::Synced
                && !tenant.is_idle(set)
                && !tenant.is_overridden(set)
        })
}

/// Whether every tenant has answered, and most of them have taken the set's revision.
pub(super) fn is_in_most_tenants(set: &SetView, tenants: &[TenantSummary]) -> bool {
    let selected = || tenants.iter().filter(|tenant| tenant.is_selected_by(set));
    let answers = || selected().map(|tenant| reported_verdict(tenant, set).0);
    let refusals = || answers().filter(|it| matches!(it.category(), Category::Revision | Category::Dependency)).count();
    let successes = || selected().filter(|it| reported_verdict(it, set).0 == Reason::Synced && !it.is_overridden(set));
    answers().all(|reason| reason.category() != Category::Pending) && successes().count() > refusals()
}

/// `unstorable` is why the set's record or finalizer cannot be written, if so.
pub fn status(
    set: &SetView,
    view: &FleetView<'_>,
    old: &WebhookSetStatus,
    unstorable: Option<&Verdict>,
    now: Timestamp,
) -> WebhookSetStatus {
    let omitted = count(view.omitted);
    let mut counts = TenantCounts { matched: omitted, ready: omitted, ..TenantCounts::default() };
    let mut unready = Vec::new();
    for tenant in view.tenants.iter().filter(|tenant| tenant.is_selected_by(set)) {
        let (reason, message) = reported_verdict(tenant, set);
        counts.add(reason.state());
        if reason.state() != State::Ready && !reason.is_asleep() {
            unready.push((tenant, reason, message));
        }
    }
    unready.sort_by_key(|(_, reason, _)| (Reverse(reason.state()), *reason == Reason::Suspended));
    let problems: Vec<TenantProblem> = (unready.iter().filter(|(_, reason, _)| *reason != Reason::Progressing))
        .take(MAX_PROBLEMS)
        .map(|(tenant, reason, message)| TenantProblem {
            tenant: tenant.cluster.qualified_name(),
            reason: *reason,
            message: (*message).to_owned(),
        })
        .collect();

    let (removal_held, of_removals) = removals::held(set, view).unzip();
    let (rollout, of_rollout) = rollout_status::of_rollout(set, view).unzip();
    let own = of_the_set(set, view, unstorable).or(of_removals).or(of_rollout.flatten());
    let own = own.or_else(|| rollout_status::of_manual_rollback(set, view));
    let (state, Verdict { reason, message, .. }) = match own {
        Some(problem) => (problem.reason.state(), problem),
        None => of_its_tenants(
            counts,
            &unready.iter().map(|(_, reason, _)| *reason).collect::<Vec<Reason>>(),
            &problems,
            &proof(set, view),
        ),
    };
    let revision = view.record.and_then(|record| {
        record
            .revision(&set.target.id)
            .map(|target| target.id.clone())
            .filter(|id| !record.failed.contains(id))
            .or_else(|| record.stable.clone())
    });
    let mut conditions = old.conditions.next(state, reason, &message, set.generation, now);
    // No CA reaches a tenant while the record cannot be written.
    let trusted = ca::trusted(set, view).map(|own| unstorable.filter(|_| !view.can_store).cloned().unwrap_or(own));
    if let Some(Verdict { reason, message, .. }) = trusted {
        conditions.add(&old.conditions, ConditionType::CATrusted, (reason, &message), set.generation, now);
    }
    let stable_revision = view.record.and_then(|record| record.stable.clone()).or_else(|| old.stable_revision.clone());
    WebhookSetStatus {
        conditions,
        observed_generation: set.generation,
        revision,
        stable_revision,
        rollout,
        rollback: set.forgotten_rollback(view.record).cloned().or_else(|| set.rollback_in(view.record?)),
        observed_command: view.record.and_then(|record| record.command).max(old.observed_command),
        observed_selectors: serde_json::to_string(set.known_selectors(view.record).unwrap_or(&set.selectors.spec)).ok(),
        removal_held,
        controller: None,
        tenants: counts,
        problems,
    }
}

fn of_the_set(set: &SetView, view: &FleetView<'_>, unstorable: Option<&Verdict>) -> Option<Verdict> {
    if set.terminating {
        let owing = view.tenants.iter().filter(|tenant| tenant.is_managed() && tenant.owes_cleanup(set));
        let names: Vec<String> = owing.map(|tenant| tenant.cluster.qualified_name()).collect();
        let message = format!("being deleted: waiting, up to --cleanup-timeout, for {}", list(&names));
        return Some(Verdict::new(Reason::Progressing, message));
    }
    let suspended = || -> Option<Verdict> {
        set.suspend.then(|| Verdict::new(Reason::Suspended, "nothing is delivered or repaired until suspend is false"))
    };
    set.invalid.as_ref().or(unstorable).cloned().or_else(|| ca::problem(set, view)).or_else(suspended)
}

fn proof(set: &SetView, view: &FleetView<'_>) -> String {
    let selected = || view.tenants.iter().filter(|tenant| tenant.is_selected_by(set));
    let overrides: BTreeSet<_> = selected().filter_map(|it| it.entry(&set.name)).flat_map(|it| &it.overrides).collect();
    let overridden = selected().filter(|tenant| tenant.is_overridden(set)).count();
    let of_overrides = format!("applied, and overridden in {overridden} of them by {}", list(overrides));
    let mut words = match set.target.spec.probe {
        _ if overridden > 0 => &of_overrides,
        None => "applied, not probed",
        Some(_) if selected().any(|tenant| tenant.cannot_be_probed(set)) => {
            "applied, and probed where there is a connection"
        }
        Some(_) => "applied and probed",
    }
    .to_owned();
    for (state, what) in [(CheckState::NotChecked, "not checked"), (CheckState::PathUnproven, "reached, path unproven")]
    {
        let is_so = |tenant: &&TenantSummary| tenant.entry(&set.name).and_then(SetStatus::check_state) == Some(state);
        let names: Vec<_> = selected().filter(is_so).map(|tenant| tenant.cluster.qualified_name()).collect();
        if !names.is_empty() {
            words += &format!("; {what} in {}: see status.sets there", first_few(&names, 3));
        }
    }
    let mut type_warnings = selected().filter_map(|it| Some((it, it.entry(&set.name)?.type_warnings.first()?)));
    if let Some((tenant, first)) = type_warnings.next() {
        words += &format!("; in {}, {first}", tenant.cluster.qualified_name());
    }
    words + &rollout_status::unjudged(set, view)
}

fn of_its_tenants(
    counts: TenantCounts,
    unready: &[Reason],
    problems: &[TenantProblem],
    proof: &str,
) -> (State, Verdict) {
    let TenantCounts { matched, ready, failed, .. } = counts;
    let asleep = match usize::try_from(matched - ready).unwrap_or(0) - unready.len() {
        0 => String::new(),
        count => format!(", {count} hibernated, leaving or skipped"),
    };
    let tally = format!("{ready} of {matched} tenants ready{asleep}");
    let is_moving = unready.contains(&Reason::Progressing);
    match problems.first() {
        Some(first) if failed > 0 || !is_moving => {
            // When every tenant has the same objection to the content, the fault is the set's.
            let is_unanimous = failed == matched
                && matches!(
                    first.reason.category(),
                    Category::Revision | Category::Dependency | Category::Ownership | Category::Paused
                )
                && unready.iter().all(|reason| *reason == first.reason);
            // Nobody is waiting for a tenant that a person has suspended.
            let is_at_rest = unready.iter().all(|reason| *reason == Reason::Suspended);
            let reason = if is_unanimous || is_at_rest { first.reason } else { Reason::TenantsNotReady };
            let message = format!("{tally}; {} is {}: {}", first.tenant, first.reason, first.message);
            (first.reason.state(), Verdict::new(reason, message))
        }
        _ if is_moving => (State::Unknown, Verdict::new(Reason::Progressing, tally)),
        _ if matched == 0 => (State::Ready, Verdict::new(Reason::Synced, "no TenantCluster matches spec.tenants")),
        _ => (State::Ready, Verdict::new(Reason::Synced, format!("{tally}: {proof}"))),
    }
}
