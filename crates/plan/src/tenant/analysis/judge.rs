//! Holds each webhook's calls against the set's limits.

use std::collections::BTreeMap;
use std::time::Duration;

use hookherd_api::{Analysis, AnalysisState, Baseline, Webhook, first_few};

use super::{Run, own_calls, webhooks_in};
use crate::model::{CallCounts, Scrape, WebhookId};
use crate::tenant::set_plan::SetPlan;
use crate::tenant::target::Selection;

const DEFAULT_MAX_LATENCY: Duration = Duration::from_secs(2);

/// Where calls were slow before, the default limit is that their share grows by no more than these percentage points.
const MAX_SLOW_INCREASE: u8 = 25;

/// The texts quote the figures.
#[derive(Debug, PartialEq)]
enum Judgement {
    Passed,
    TooLittleTraffic,
    NoBaseline(String),
    Failed(String),
}

/// `earlier` is how often each of hookherd's dry runs was sent before the connection began to count them.
pub(super) fn baselines(scrape: &Scrape, webhooks: &BTreeMap<WebhookId, Webhook<'_>>, earlier: u64) -> Vec<Baseline> {
    let dry_runs = scrape.own_dry_runs.iter().map(|(it, count)| (it, count.saturating_add(earlier))).collect();
    let baseline = |(id, all): (&WebhookId, &CallCounts)| {
        let own = webhooks.get(id).map(|webhook| own_calls::to(*webhook, &dry_runs)).unwrap_or_default();
        let real = all.combine(&own, u64::saturating_sub);
        let answered = real.calls.saturating_sub(real.failed);
        Baseline {
            webhook: id.name.clone(),
            mutating: id.is_mutating,
            answered,
            denied: real.denied.min(answered),
            was_slow: too_slow(all, DEFAULT_MAX_LATENCY).is_some(),
            slow_percent: slow_percent(all),
        }
    };
    scrape.webhooks.iter().map(baseline).collect()
}

pub(super) fn not_read(why: &str) -> (AnalysisState, String) {
    (AnalysisState::NotRead, format!("real traffic was not judged, because {why}"))
}

pub(super) fn of_run(
    run: &Run,
    selection: &Selection,
    plan: &SetPlan<'_>,
    limits: &Analysis,
) -> (AnalysisState, String) {
    let mut too_little = Vec::new();
    let mut unjudged = Vec::new();
    let mut total = 0_u64;
    for desired in selection.objects() {
        let key = &desired.key;
        // A redirected webhook's calls go to somebody's debugger.
        let is_redirected = |id: &WebhookId| {
            plan.overrides.iter().any(|it| it.is_redirect() && it.covers(key.kind, &key.name, &id.name))
        };
        for (id, _) in webhooks_in(key.kind, &desired.content).filter(|(id, _)| !is_redirected(id)) {
            let is_its = |it: &&Baseline| it.webhook == id.name && it.mutating == id.is_mutating;
            let calls = run.window.real_calls(&id);
            total = total.saturating_add(calls.calls);
            match of_webhook(&calls, run.baselines.iter().flatten().find(is_its), limits) {
                Judgement::Passed => {}
                Judgement::TooLittleTraffic => too_little.push(id.name),
                Judgement::NoBaseline(words) => unjudged.push(format!("webhook {} {words}", id.name)),
                Judgement::Failed(words) => return (AnalysisState::Failed, format!("webhook {} {words}", id.name)),
            }
        }
    }
    let least = limits.min_requests;
    let of_denials = (!unjudged.is_empty()).then(|| {
        format!("{}, which fails nothing with fewer than {least} calls from before to compare", first_few(&unjudged, 3))
    });
    match (&run.failure, of_denials) {
        (Some(why), _) => not_read(why),
        (_, of_denials) if !too_little.is_empty() => {
            let names = first_few(&too_little, 3);
            let more = of_denials.map(|words| format!("; {words}")).unwrap_or_default();
            (
                AnalysisState::TooLittleTraffic,
                format!("there was too little traffic to judge: {names} had fewer than {least} real calls{more}"),
            )
        }
        (_, Some(words)) => (AnalysisState::NoBaseline, words),
        (_, None) => (AnalysisState::Passed, format!("{total} real calls were within the limits")),
    }
}

fn percent(part: u64, whole: u64) -> f64 {
    part as f64 * 100.0 / whole.max(1) as f64
}

fn slow_percent(counts: &CallCounts) -> u8 {
    percent(counts.slower_than(DEFAULT_MAX_LATENCY).0, counts.timed()) as u8
}

fn of_webhook(counts: &CallCounts, baseline: Option<&Baseline>, limits: &Analysis) -> Judgement {
    let least = u64::from(limits.min_requests);
    let calls = counts.calls;
    if calls < least {
        return Judgement::TooLittleTraffic;
    }
    let failed = counts.failed.min(calls);
    if percent(failed, calls) > limits.max_error_percent.into() {
        let (share, limit) = (percent(failed, calls), limits.max_error_percent);
        return Judgement::Failed(format!(
            "failed {failed} of {calls} real calls ({share:.1}%), and maxErrorPercent is {limit}"
        ));
    }

    let answered = calls - failed;
    let denied = counts.denied.min(answered);
    let share = percent(denied, answered);
    let denials = format!("denied {denied} of {answered} real requests ({share:.1}%)");
    let before = baseline.filter(|it| it.answered >= least).map(|it| percent(it.denied, it.answered));
    if let Some(before) =
        before.filter(|before| answered >= least && share - before > limits.max_denial_increase.into())
    {
        let limit = limits.max_denial_increase;
        return Judgement::Failed(format!("{denials}, against {before:.1}% before, and maxDenialIncrease is {limit}"));
    }

    // Without a limit of its own, a set whose backend has always been slow could never pass a rollout.
    let is_as_before =
        |it: &Baseline| it.was_slow && slow_percent(counts) <= it.slow_percent.saturating_add(MAX_SLOW_INCREASE);
    let by_default = || (!baseline.is_some_and(is_as_before)).then_some(DEFAULT_MAX_LATENCY);
    let limit = limits.max_latency.as_ref().map(|span| span.duration().unsigned_abs()).or_else(by_default);
    match limit.and_then(|limit| Some((too_slow(counts, limit)?, limit))) {
        Some((words, limit)) => Judgement::Failed(format!("{words}, and maxLatency is {limit:?}")),
        None if before.is_none() && denied > 0 => Judgement::NoBaseline(denials),
        None => Judgement::Passed,
    }
}

/// The figures that show the 99th percentile to be over `limit`. The histogram's buckets are wide, so a limit between two
/// bounds is also held against the mean. One slow call shows nothing.
fn too_slow(counts: &CallCounts, limit: Duration) -> Option<String> {
    let timed = counts.timed();
    let (slow, bound) = counts.slower_than(limit);
    if slow > 1 && percent(slow, timed) > 1.0 {
        return Some(format!("took over {bound:?} for {slow} of {timed} calls"));
    }
    let fast = counts.within.range(..=limit).next_back().map_or(0, |(_, count)| *count);
    let mean = counts.total_time.checked_div(timed.try_into().ok()?)?;
    (mean > limit && timed.saturating_sub(fast) > 1).then(|| format!("took {mean:.2?} on average for {timed} calls"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each group of calls has its number and its time in milliseconds.
    fn counts(groups: &[(u64, u64)], failed: u64, denied: u64) -> CallCounts {
        let bounds = [5, 25, 100, 500, 1000, 2500, 10_000, 25_000].map(Duration::from_millis);
        let within =
            |bound| groups.iter().filter(|(_, time)| Duration::from_millis(*time) <= bound).map(|it| it.0).sum();
        CallCounts {
            calls: groups.iter().map(|(count, _)| count).sum(),
            denied,
            failed,
            total_time: Duration::from_millis(groups.iter().map(|(count, time)| count * time).sum()),
            within: bounds.into_iter().chain([Duration::MAX]).map(|bound| (bound, within(bound))).collect(),
        }
    }

    #[test]
    fn each_limit_holds_exactly_and_only_with_enough_calls() {
        let baseline = |answered, denied, slow_percent| Baseline {
            webhook: "w".into(),
            mutating: false,
            answered,
            denied,
            was_slow: slow_percent > 1,
            slow_percent,
        };
        let usual = baseline(100, 10, 0);
        for (counts, baseline, expected) in [
            (counts(&[(19, 1)], 19, 0), &usual, "TooLittleTraffic"),
            (counts(&[(20, 1)], 1, 0), &usual, "Passed"),
            (counts(&[(20, 1)], 2, 0), &usual, "failed 2 of 20 real calls (10.0%)"),
            (counts(&[(100, 1)], 0, 60), &usual, "Passed"),
            (counts(&[(100, 1)], 0, 61), &usual, "denied 61 of 100 real requests (61.0%), against 10.0% before"),
            (counts(&[(100, 1)], 0, 100), &baseline(19, 0, 0), "NoBaseline(\"denied 100 of 100"),
            (counts(&[(100, 1900)], 0, 0), &usual, "Passed"),
            (counts(&[(100, 2100)], 0, 0), &usual, "took 2.10s on average"),
            (counts(&[(19, 400), (1, 29_000)], 0, 0), &usual, "Passed"),
            (counts(&[(198, 1), (2, 3000)], 0, 0), &usual, "Passed"),
            (counts(&[(197, 1), (3, 3000)], 0, 0), &usual, "took over 2.5s for 3 of 200 calls, and maxLatency is 2s"),
            (counts(&[(100, 3000)], 0, 0), &baseline(100, 0, 90), "Passed"),
            (counts(&[(100, 3000)], 0, 0), &baseline(100, 0, 5), "took over 2.5s for 100 of 100 calls"),
        ] {
            let judgement = format!("{:?}", of_webhook(&counts, Some(baseline), &Analysis::default()));
            assert!(judgement.contains(expected), "{judgement} for {counts:?}");
        }
    }
}
