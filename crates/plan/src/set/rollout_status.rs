//! What a set's status says of its rollout, or of a rollback.

use hookherd_api::{AnalysisState, Reason, RolloutStatus, SetStatus, Verdict, first_few};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::warnings::Warnings;
use super::waves::Tally;
use super::{FleetView, count, list};
use crate::model::{RolloutState, SetRecord, SetView, Stage, TenantSummary};

fn how_to_retry(set: &SetView) -> String {
    format!("It is tried again when the spec changes, or with `hookherd rollout retry {}`", set.name)
}

/// Names the tenants for which `is_behind` holds, in words that can follow "was rolled back".
fn except(set: &SetView, view: &FleetView<'_>, is_behind: impl Fn(&String) -> bool) -> String {
    let is_behind =
        |it: &&TenantSummary| it.entry(&set.name).and_then(|it| it.revision.as_ref()).is_some_and(&is_behind);
    let behind: Vec<_> = view.tenants.iter().filter(is_behind).map(|tenant| tenant.cluster.qualified_name()).collect();
    if behind.is_empty() { String::new() } else { format!(" (not yet in {})", list(&behind)) }
}

/// What `hookherd rollback` makes of the set's Ready.
pub(super) fn of_manual_rollback(set: &SetView, view: &FleetView<'_>) -> Option<Verdict> {
    let rollback = set.manual_rollback_in(view.record?)?;
    let to = rollback.to.as_ref()?;
    let except = except(set, view, |id| id != to);
    let (from, why) = (&rollback.from, &rollback.cause);
    let message = format!("revision {from} was rolled back to {to}{except}, because {why}. {}", how_to_retry(set));
    Some(Verdict::new(Reason::RolledBack, message))
}

/// The rollout of the set's target, and what it makes of the set's Ready.
pub(super) fn of_rollout(set: &SetView, view: &FleetView<'_>) -> Option<(RolloutStatus, Option<Verdict>)> {
    let (spec, record) = set.rollout.as_ref().zip(view.record)?;
    let rollout = record.rollout.as_ref().filter(|rollout| rollout.revision == set.target.id)?;
    let soak_end = rollout.next_timer(spec, view).filter(|_| rollout.stage == Stage::Soaking);
    // The API server keeps whole seconds.
    let soak_end = soak_end.and_then(|end| Timestamp::from_second(end.as_second()).ok());
    let may_enforce = rollout.is_running() || matches!(rollout.stage, Stage::HaltedByWarnings(_));
    let warnings =
        set.warn_time(rollout, Some(record)).filter(|_| may_enforce).map(|_| Warnings::of(rollout, set, view));
    let is_warning = warnings.is_some() && rollout.is_running();
    let status = RolloutStatus {
        violations: warnings.as_ref().map(|it| it.violations),
        evaluation_errors: warnings.as_ref().map(|it| it.errors),
        wave: rollout.wave_number(spec.waves.len()),
        waves: count(spec.waves.len() + 1),
        stage: if is_warning { "Warning" } else { <&str>::from(&rollout.stage) }.to_owned(),
        tenants: count(rollout.earlier.len() + rollout.current.len()),
        soak_ends_at: soak_end.map(Time),
        paused_by: rollout.paused_by.clone().filter(|_| rollout.is_running()),
    };

    let tally = || Tally::of(rollout, set, view);
    let whom = if rollout.is_for_added_tenants { " for the added tenants" } else { "" };
    let at = format!("revision {} in wave {} of {}{whom}", rollout.revision, status.wave, status.waves);
    let progress = |what: String| Verdict::new(Reason::Progressing, format!("{at}: {what}{}", unjudged(set, view)));
    let verdict = match (&rollout.stage, &status.paused_by) {
        (Stage::Halted(why), _) => {
            Verdict::new(Reason::RolloutHalted, format!("{at} was halted, because {why}. {}", how_to_retry(set)))
        }
        (Stage::HaltedByWarnings(why), _) => {
            let way_on = format!(
                "This wave enforces none of it. Correct the policy, or to go on regardless run `hookherd rollout promote {}`",
                set.name
            );
            Verdict::new(Reason::RolloutHalted, format!("{at} was halted, because {why}. {way_on}"))
        }
        (Stage::RolledBack(why), _) => rolled_back(&at, why, rollout, record, set, view),
        (_, Some(user)) => progress(format!("paused by {user}, until `hookherd rollout resume {}`", set.name)),
        // The set is suspended, or selects no tenant, and its status says that.
        _ if rollout.since.is_none() && !tally().awaits_override_end() && !tally().awaits_hand_over() => {
            return Some((status, None));
        }
        _ if let Some(found) = &warnings => progress(format!(
            "its policies only warn, with {} violations so far; {}",
            found.violations,
            found.obstacle()
        )),
        (Stage::Delivering, _) => progress(tally().obstacle(set)),
        (Stage::Soaking, _) => progress(soak_end.map_or("soaking".to_owned(), |end| format!("soaking until {end}"))),
        (Stage::Proving, _) => progress("waiting for a fresh probe".to_owned()),
    };
    Some((status, Some(verdict)))
}

fn rolled_back(
    at: &str,
    why: &str,
    rollout: &RolloutState,
    record: &SetRecord,
    set: &SetView,
    view: &FleetView<'_>,
) -> Verdict {
    let retry = how_to_retry(set);
    let is_left = |tenant: &TenantSummary| {
        let is_halted = tenant.entry(&set.name).is_some_and(|entry| entry.reason == Reason::RolloutHalted);
        is_halted || (tenant.holds(set) && !rollout.admits(&tenant.cluster.qualified_name()))
    };
    let except = except(set, view, |id| record.failed.contains(id));
    let revisions = || view.tenants.iter().filter_map(|tenant| tenant.entry(&set.name)?.revision.as_ref());
    let is_elsewhere = |id: &String| !record.failed.contains(id) && record.stable.as_ref() != Some(id);
    let (reason, message) = match &record.stable {
        _ if rollout.is_for_added_tenants => {
            (Reason::RolledBack, format!("{at} was taken away from them again, because {why}. {retry}"))
        }
        Some(lost) if record.revision(lost).is_none() && !except.is_empty() => (
            Reason::RolloutHalted,
            format!(
                "{at} was halted, because {why}. The record no longer has the stable revision {lost}: apply that spec again"
            ),
        ),
        Some(stable) => {
            let to = if revisions().any(is_elsewhere) { "what each tenant had" } else { stable };
            (Reason::RolledBack, format!("{at} was rolled back to {to}{except}, because {why}. {retry}"))
        }
        None if view.tenants.iter().any(is_left) => (
            Reason::RolloutHalted,
            format!("{at} was halted, with no stable revision to return to, because {why}. {retry}"),
        ),
        None => (Reason::RolledBack, format!("{at} was taken away again, because {why}. {retry}")),
    };
    Verdict::new(reason, message)
}

/// Says where real traffic has not judged the set's revision, or not fully, in words that can end a message.
pub(super) fn unjudged(set: &SetView, view: &FleetView<'_>) -> String {
    let is_current = |entry: &&SetStatus| entry.revision.as_ref() == Some(&set.target.id);
    let mut words = String::new();
    for (state, what) in [
        (AnalysisState::NotRead, "the API server's metrics were not read"),
        (AnalysisState::TooLittleTraffic, "too little traffic to judge"),
        (AnalysisState::NoBaseline, "denials with no baseline to judge them by"),
    ] {
        let is_so = |tenant: &&TenantSummary| {
            let analysis = tenant.entry(&set.name).filter(is_current).and_then(|entry| entry.analysis.as_ref());
            analysis.is_some_and(|analysis| analysis.state == state)
        };
        let names: Vec<_> = view.tenants.iter().filter(is_so).map(|tenant| tenant.cluster.qualified_name()).collect();
        if !names.is_empty() {
            words += &format!("; {what} in {}", first_few(&names, 3));
        }
    }
    words
}
