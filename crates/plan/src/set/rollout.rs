//! Opens a rollout's waves one by one, and ends it. Every step is stored before a tenant acts on it.

use hookherd_api::{OnFailure, Rollout};
use hookherd_manifest::hash;
use jiff::{SignedDuration, Timestamp};

use super::warnings::Warnings;
use super::waves::{self, Tally};
use super::{FleetView, count};
use crate::model::{RolloutState, SetRecord, SetView, Stage};

/// After a start, tenants get this long to report before a deadline that passed meanwhile is held against them.
const WARM_UP: SignedDuration = SignedDuration::from_secs(30);

impl RolloutState {
    fn enter(&mut self, stage: Stage, now: Timestamp) {
        (self.stage, self.since) = (stage, Some(now));
    }

    /// The newest open wave as people count it, from 1. The spec lists `waves`, and a last one follows them.
    pub(super) fn wave_number(&self, waves: usize) -> i32 {
        count(self.wave.min(waves) + 1)
    }

    pub(super) fn open_next(&mut self, now: Timestamp) {
        self.earlier.append(&mut self.current);
        (self.wave, self.excused, self.has_warned) = (self.wave + 1, false, false);
        self.enter(Stage::Delivering, now);
    }

    /// Ends the time in which the newest wave only warns.
    pub(super) fn enforce(&mut self, now: Timestamp) {
        self.has_warned = true;
        self.enter(Stage::Delivering, now);
    }

    /// Takes the next step of a wave that only warns for `time`, and returns whether it now enforces.
    fn warn(&mut self, time: SignedDuration, set: &SetView, spec: &Rollout, view: &FleetView<'_>) -> bool {
        let warnings = Warnings::of(self, set, view);
        let deadline = spec.deadline.duration();
        let elapsed = view.now.duration_since(self.since.unwrap_or(view.now));
        let is_overdue = elapsed >= time + deadline && view.running_for >= deadline.min(WARM_UP);
        let follows_success = self.wave >= spec.waves.len() && !self.earlier.is_empty();
        if let Some(why) = warnings.objection(spec) {
            self.stage = Stage::HaltedByWarnings(why);
        } else if self.paused_by.is_none() && warnings.has_passed(is_overdue, follows_success) {
            self.excused |= is_overdue;
            self.enforce(view.now);
        } else if is_overdue {
            let why = format!("its warnings were not counted by the deadline: {}", warnings.obstacle());
            self.stage = Stage::HaltedByWarnings(why);
        }
        self.has_warned
    }

    /// When the soak or the deadline ends.
    pub(super) fn next_timer(&self, spec: &Rollout, view: &FleetView<'_>) -> Option<Timestamp> {
        let since = self.since.filter(|_| self.is_running())?;
        if self.stage == Stage::Soaking {
            return since.checked_add(spec.soak.duration()).ok();
        }
        let deadline = spec.deadline.duration();
        let warm = view.now.checked_add(deadline.min(WARM_UP) - view.running_for).ok()?;
        let warn_time = view.set.and_then(|set| set.warn_time(self, view.record)).unwrap_or_default();
        Some(since.checked_add(warn_time + deadline).ok()?.max(warm))
    }

    /// Takes the next step, if one is due. Returns whether the rollout is complete, or why it has failed.
    fn step(&mut self, set: &SetView, spec: &Rollout, view: &FleetView<'_>) -> Result<bool, String> {
        let now = view.now;
        if set.suspend || !view.tenants.iter().any(|tenant| tenant.is_selected_by(set)) {
            self.since = None;
            return Ok(false);
        }
        let is_paused = self.paused_by.is_some();
        self.since = (!is_paused).then(|| self.since.unwrap_or(now));
        while !is_paused && self.stage == Stage::Delivering && waves::fill(self, spec.waves.get(self.wave), set, view) {
            self.open_next(now);
        }
        let tally = Tally::of(self, set, view);
        if let Some(first) = tally.failures.first().filter(|_| tally.failures.len() > spec.max_failures.into()) {
            return Err(format!("{} of its tenants failed; {first}", tally.failures.len()));
        }
        let only_warns = set.warn_time(self, view.record).is_some_and(|time| !self.warn(time, set, spec, view));
        if only_warns || is_paused {
            return Ok(false);
        }

        let elapsed = now.duration_since(self.since.unwrap_or(now));
        let deadline = spec.deadline.duration();
        let is_overdue = elapsed >= deadline && view.running_for >= deadline.min(WARM_UP);
        let is_last = self.wave >= spec.waves.len();
        // The last wave opens no other, so the success of those before it will do.
        let has_success = tally.successes > 0 || (is_last && !self.earlier.is_empty());
        let is_ready =
            |excused: bool| has_success && tally.pending.is_empty() && (excused || tally.unreachable.is_empty());
        match self.stage {
            Stage::Delivering if is_ready(self.excused || is_overdue) && is_last => return Ok(true),
            Stage::Delivering if is_ready(self.excused || is_overdue) => {
                self.excused |= is_overdue;
                self.enter(Stage::Soaking, now);
            }
            // An override is no fault of the revision, and a rollback could restore the very outage that it is for.
            Stage::Delivering if !has_success && tally.awaits_override_end() => {
                waves::admit_overridden(self, set, view);
                self.since = None;
            }
            Stage::Delivering if tally.awaits_hand_over() => self.since = None,
            Stage::Delivering if is_overdue => {
                return Err(format!("it was not Ready by the deadline: {}", tally.obstacle(set)));
            }
            Stage::Soaking | Stage::Proving if !is_ready(self.excused) => self.enter(Stage::Delivering, now),
            Stage::Soaking if elapsed >= spec.soak.duration() => self.enter(Stage::Proving, now),
            Stage::Proving if tally.proofs == tally.successes || (is_overdue && tally.proofs > 0) => {
                self.open_next(now);
                return self.step(set, spec, view);
            }
            Stage::Proving if is_overdue => return Err("no tenant passed a fresh probe by the deadline".to_owned()),
            _ => {}
        }
        Ok(false)
    }
}

/// Call only with the set's target stored and valid.
pub(super) fn advance(set: &SetView, spec: &Rollout, view: &FleetView<'_>, record: &mut SetRecord) {
    let target = &set.target.id;
    let old = record.rollout.take();
    if record.stable.as_ref() == Some(target) {
        record.unproven.clear();
        return bring_to_added_tenants(old, set, spec, view, record);
    } else if record.was_good(target) && old.as_ref().is_none_or(|old| old.revision != *target) {
        return record.complete_rollout(target);
    }
    let mut rollout = resume_or_begin(old.filter(|old| !old.is_for_added_tenants), set, view, record);
    if rollout.is_running() {
        rollout.attempt.clone_from(&set.attempt);
        record.failed.remove(target);
        record.unproven.insert(target.clone());
        match rollout.step(set, spec, view) {
            Ok(true) => return record.end_last_wave(target),
            Ok(false) => {}
            Err(why) if spec.on_failure == OnFailure::Halt => rollout.stage = Stage::Halted(why),
            Err(why) => {
                record.failed.insert(target.clone());
                record.fail_unproven();
                rollout.stage = Stage::RolledBack(why);
            }
        }
    }
    record.rollout = Some(rollout);
}

fn resume_or_begin(old: Option<RolloutState>, set: &SetView, view: &FleetView<'_>, record: &SetRecord) -> RolloutState {
    let target = &set.target.id;
    let resumed = old.filter(|old| old.revision == *target && (old.is_running() || old.attempt == set.attempt));
    resumed.unwrap_or_else(|| RolloutState {
        id: hash(&(target, view.now, record.command), 8),
        revision: target.clone(),
        overrides: (view.overrides.values())
            .filter(|it| it.spec.set == set.name && it.is_active(view.now))
            .map(|it| it.name.clone())
            .collect(),
        ..RolloutState::default()
    })
}

/// Runs the waves over the added tenants alone. A failure there says nothing against the revision in the others.
fn bring_to_added_tenants(
    old: Option<RolloutState>,
    set: &SetView,
    spec: &Rollout,
    view: &FleetView<'_>,
    record: &mut SetRecord,
) {
    let joining = &record.membership.joining;
    if joining.is_empty() {
        return;
    }
    let tenants = view.tenants.iter().filter(|tenant| joining.contains(&tenant.cluster.qualified_name()));
    let tenants: Vec<_> = tenants.cloned().collect();
    let old = old.filter(|old| old.is_for_added_tenants);
    let mut rollout = RolloutState { is_for_added_tenants: true, ..resume_or_begin(old, set, view, record) };
    if rollout.is_running() {
        rollout.attempt.clone_from(&set.attempt);
        match rollout.step(set, spec, &FleetView { tenants: &tenants, ..view.clone() }) {
            Ok(true) => return record.end_last_wave(&set.target.id),
            Ok(false) => {}
            Err(why) if spec.on_failure == OnFailure::Halt => rollout.stage = Stage::Halted(why),
            Err(why) => rollout.stage = Stage::RolledBack(why),
        }
    }
    record.rollout = Some(rollout);
}

/// For a spec that no tenant can have. Nothing would judge the rollout that it interrupts, so that one is rolled back.
pub(super) fn abandon(set: &SetView, record: &mut SetRecord) {
    let rolls_back = set.rollout.as_ref().is_some_and(|spec| spec.on_failure == OnFailure::Rollback);
    if rolls_back && record.stable.is_some() && record.rollout.take_if(|rollout| rollout.is_running()).is_some() {
        record.fail_unproven();
    }
}

impl SetRecord {
    pub(super) fn end_last_wave(&mut self, revision: &String) {
        self.membership.joining.clear();
        self.complete_rollout(revision);
    }

    /// Makes a revision the stable one, which every tenant may have.
    pub(super) fn complete_rollout(&mut self, revision: &String) {
        self.rollout = None;
        self.unproven.clear();
        self.failed.remove(revision);
        self.stable = Some(revision.clone());
    }

    /// Without a stable revision, a rollback undoes only its own rollout.
    fn fail_unproven(&mut self) {
        if self.stable.is_some() {
            self.failed.append(&mut self.unproven);
        }
    }
}
