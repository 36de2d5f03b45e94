//! While a wave only warns: which policies get a copy in this tenant, and what the API server has counted of the copies.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hookherd_api::{Binding, WarnState, WarnStatus, first_few};
use hookherd_manifest::render::Rendering;
use hookherd_manifest::warn_copy::{self, BINDING, Original, POLICY};
use hookherd_manifest::{ObjectKey, Owner};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::Value;

use super::own::{OwnPolicies, Wanted, obstacle};
use crate::model::{Now, PolicyCounts, Wakeup};
use crate::tenant::assignment::Warn;
use crate::tenant::backoff::Schedule;
use crate::tenant::checks::Checks;
use crate::tenant::set_plan::SetPlan;
use crate::tenant::state::{ObjectCache, TenantState};
use crate::tenant::step::{Flow, stop_for};
use crate::tenant::write::{Cause, Outcome, Write, WriteAction};

/// An API server loads its policies once a second.
const LOADING: SignedDuration = SignedDuration::from_secs(2);
const PAUSES: Schedule = Schedule { first: Duration::from_secs(1), longest: Duration::from_secs(30) };
/// A load balancer may lead each reading to another of this many API servers.
const MAX_PROCESSES: usize = 8;

/// The counting for one set. The copies' names are new, so every count is theirs.
#[derive(Default)]
struct Run {
    rollout: String,
    since: Option<Timestamp>,
    read_at: Option<Now>,
    readings: u32,
    is_reading: bool,
    failure: Option<String>,
    /// A reading that was started after the time was over has ended.
    is_done: bool,
    /// By the start of an API server's process, and by the name of the policy that is copied.
    counts: BTreeMap<Option<Timestamp>, BTreeMap<String, PolicyCounts>>,
}

pub(in crate::tenant) struct Warnings {
    pub(in crate::tenant) copies: OwnPolicies,
    runs: BTreeMap<String, Run>,
    /// The sets for which a copy was written since the last report. Their time starts again.
    written: BTreeSet<String>,
    wakeup: Wakeup,
}

/// The new and changed policies with their bindings that deny, or why one of those cannot be copied.
pub(super) fn originals<'a>(
    rendering: &'a Rendering,
    state: &'a TenantState,
) -> Result<Vec<(Original<'a>, Vec<Original<'a>>)>, String> {
    let before = state.rendering_in_force(&rendering.set);
    let is_changed = |key: &ObjectKey, spec: &Value| {
        rendering.object(key).is_some()
            && before.and_then(|it| it.object(key)).is_none_or(|old| old.content.spec() != spec)
    };
    let is_of_other_set =
        |key| state.inventory.get(key).is_some_and(|it| it.set != rendering.set) && rendering.object(key).is_none();
    let others = state.objects.iter().filter(|live| is_of_other_set(&live.key)).map(|it| (&it.key, it.content.spec()));
    let all: BTreeMap<_, _> = rendering.objects.iter().map(|it| (&it.key, it.content.spec())).chain(others).collect();
    let mut found = BTreeMap::<&ObjectKey, (Original<'_>, Vec<_>)>::new();
    for (key, spec) in all.iter().filter(|(key, spec)| key.kind == BINDING && Binding(spec).enforces()) {
        let name = Binding(spec).policy_name();
        match all.get_key_value(&ObjectKey { kind: POLICY, name: name.to_owned() }) {
            Some((policy, of_policy)) if is_changed(key, spec) || is_changed(policy, of_policy) => {
                found
                    .entry(policy)
                    .or_insert(((&policy.name, of_policy), Vec::new()))
                    .1
                    .push((key.name.as_str(), *spec));
            }
            None if is_changed(key, spec) => {
                return Err(format!("{key} names the policy {name}, which no set delivers"));
            }
            _ => {}
        }
    }
    Ok(found.into_values().collect())
}

impl Warnings {
    pub(in crate::tenant) fn new(owner: &Owner) -> Self {
        let copies = OwnPolicies::new(owner, warn_copy::is_copy, Cause::WarnCopy);
        Self { copies, runs: BTreeMap::new(), written: BTreeSet::new(), wakeup: Wakeup::default() }
    }

    pub(in crate::tenant) fn record_write(&mut self, write: &Write, outcome: Outcome, now: Duration) {
        if matches!(outcome, Outcome::Done(_)) && !matches!(write.action, WriteAction::Delete(_)) {
            self.written.insert(write.set.clone());
        }
        self.copies.record_write(write, outcome, now);
    }

    /// Ends the pass if a copy is to be written, and otherwise says in each plan what they have shown. `objects` are the
    /// tenant's real ones.
    pub(in crate::tenant) fn plan(
        &mut self,
        plans: &mut [SetPlan<'_>],
        objects: &ObjectCache,
        state: &TenantState,
        checks: &mut Checks,
        now: Now,
    ) -> Flow {
        let obstacle = obstacle(objects, state);
        let mut wanted = Wanted::new();
        // By set, the name of each policy's copy with that of the policy, or why there are no copies.
        let mut names = BTreeMap::new();
        for plan in plans.iter() {
            let Some(selection) = plan.target.selection() else { continue };
            let Some(warn) = &selection.assignment.warn else { continue };
            let found = selection.to_warn.as_ref().map_or(Ok(Vec::new()), |rendering| originals(rendering, state));
            let found =
                found.and_then(|it| obstacle.filter(|_| !it.is_empty()).map_or(Ok(it), |why| Err(why.to_owned())));
            let mut add = |(policy, bindings): &(Original<'_>, Vec<_>)| {
                let copies = warn_copy::copies(&objects.owner, plan.set, &warn.rollout, *policy, bindings);
                let name = copies.first().map(|(key, _)| (key.name.clone(), policy.0.to_owned()));
                wanted.extend(copies.into_iter().map(|(key, content)| (key, (plan.set, content))));
                name
            };
            names
                .insert(plan.set, (warn, found.map(|all| all.iter().filter_map(&mut add).collect::<BTreeMap<_, _>>())));
        }
        if obstacle.is_none() {
            stop_for(self.copies.plan(&wanted, now.tick))?;
        }

        self.wakeup = Wakeup::from_iter([self.copies.next_timer(now.tick)]);
        self.runs.retain(|set, run| names.get(set.as_str()).is_some_and(|(warn, _)| warn.rollout == run.rollout));
        for plan in plans {
            let known = state.status.set(plan.set).and_then(|entry| entry.warnings.as_ref());
            if let Some(why) = self.copies.leftover(plan.set, &wanted) {
                plan.problems.push(why.clone());
                plan.warnings = known.cloned();
            }
            let Some((warn, names)) = names.get(plan.set) else { continue };
            let known = known.filter(|known| known.rollout == warn.rollout);
            let status = |state, message: &str| WarnStatus {
                rollout: warn.rollout.clone(),
                state,
                message: message.to_owned(),
                since: None,
                violations: known.map_or(0, |it| it.violations),
                evaluation_errors: known.map_or(0, |it| it.evaluation_errors),
            };
            let mut missing =
                wanted.iter().filter(|(key, (set, content))| *set == plan.set && !self.copies.has(key, content));
            let found = match (names, missing.next().map(|(key, _)| self.copies.failure(key))) {
                (Err(why), _) => status(WarnState::NotRead, &format!("no copy can warn, because {why}")),
                (Ok(names), _) if names.is_empty() => {
                    status(WarnState::Unchanged, "no policy that denies is new or changed")
                }
                (_, Some(Some(failure))) if failure.is_refusal() => {
                    status(WarnState::Rejected, &failure.verdict.message)
                }
                (_, Some(_)) => status(WarnState::Warning, "the copies that only warn are being written"),
                (Ok(names), None) => {
                    let blank = status(WarnState::Warning, "");
                    let counted = self.count(plan.set, warn, names, known, checks, now);
                    counted.map(|run| run.report(names, blank.clone())).or(known.cloned()).unwrap_or(blank)
                }
            };
            plan.notes.push(format!("While its newest revision only warns, {}", found.message));
            plan.warnings = Some(found);
        }
        self.written.clear();
        Flow::Continue(())
    }

    /// Asks for the reading that is due, and takes in one that has ended. This is None while the last status stands.
    fn count(
        &mut self,
        set: &str,
        warn: &Warn,
        names: &BTreeMap<String, String>,
        known: Option<&WarnStatus>,
        checks: &mut Checks,
        now: Now,
    ) -> Option<&Run> {
        if !warn.is_counted && known.is_some() {
            return None;
        }
        let since = known.and_then(|it| it.since.as_ref()).map(|time| time.0);
        let new = |since| Run { rollout: warn.rollout.clone(), since, ..Run::default() };
        let run = self.runs.entry(set.to_owned()).or_insert_with(|| new(since));
        if self.written.contains(set) {
            *run = new(None);
        }
        let loaded = Timestamp::from_second((now.wall + LOADING).as_second()).unwrap_or(now.wall);
        let end = run.since.get_or_insert(loaded).saturating_add(warn.time).unwrap_or(Timestamp::MAX);
        let next =
            |run: &Run| run.read_at.map_or(now.tick, |last| last.tick + PAUSES.pause(run.readings.saturating_sub(1)));
        let is_final_due = |run: &Run| run.read_at.is_some_and(|last| last.wall < end);
        if !run.is_reading && (next(run) <= now.tick || (is_final_due(run) && end <= now.wall)) {
            (run.is_reading, run.read_at) = (true, Some(now));
            run.readings = run.readings.saturating_add(1);
        }
        if let Some(started) = run.read_at.filter(|_| run.is_reading)
            && let Some(result) =
                checks.metrics(set, format!("warn {:?}", started.tick), || names.keys().cloned().collect(), now.tick)
        {
            run.is_reading = false;
            run.failure = result.as_ref().err().cloned();
            if let Ok(scrape) = result {
                run.is_done |= started.wall >= end;
                let counts =
                    scrape.policies.iter().filter_map(|(copy, counts)| Some((names.get(copy)?.clone(), *counts)));
                run.counts.insert(scrape.process_start, counts.collect());
                if run.counts.len() > MAX_PROCESSES {
                    run.counts.pop_first();
                }
            }
        }
        if !run.is_reading {
            self.wakeup.at(next(run));
            if is_final_due(run) {
                self.wakeup.at_time(end, now);
            }
        }
        let has_news = !run.counts.is_empty() || run.failure.is_some() || self.written.contains(set) || known.is_none();
        has_news.then_some(run)
    }

    pub(in crate::tenant) fn next_timer(&self) -> Option<Duration> {
        self.wakeup.tick()
    }
}

impl Run {
    /// `earlier` has the counts that were reported before, which an API server forgets when it restarts.
    fn report(&self, names: &BTreeMap<String, String>, earlier: WarnStatus) -> WarnStatus {
        let sum = |policy: Option<&String>, count: fn(&PolicyCounts) -> u64| {
            let all = self.counts.values().flatten().filter(|(name, _)| policy.is_none_or(|policy| policy == *name));
            all.fold(0, |sum: u64, (_, counts)| sum.saturating_add(count(counts)))
        };
        let both = |policy| (sum(policy, |it| it.violations), sum(policy, |it| it.errors));
        let (violations, errors) = both(None);
        let (violations, evaluation_errors) =
            (violations.max(earlier.violations), errors.max(earlier.evaluation_errors));
        let to_blame: Vec<_> = names.values().filter(|name| both(Some(name)) != (0, 0)).cloned().collect();
        let (state, message) = match &self.failure {
            Some(why) if !self.is_done => (WarnState::NotRead, format!("the warnings are not counted, because {why}")),
            _ => {
                let policies =
                    first_few(&if to_blame.is_empty() { names.values().cloned().collect() } else { to_blame }, 3);
                let hint = if evaluation_errors > 0 { ", as when a field is read without has()" } else { "" };
                let message =
                    format!("{policies} had {violations} violations and {evaluation_errors} evaluation errors{hint}");
                (if self.is_done { WarnState::Done } else { WarnState::Warning }, message)
            }
        };
        WarnStatus { state, message, since: self.since.map(Time), violations, evaluation_errors, ..earlier }
    }
}
