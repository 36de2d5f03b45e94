//! Opens a rollout's waves one by one, and ends it. Every step is stored before a tenant acts on it.

use std::collections::BTreeSet;

use hookherd_api::{OnFailure, Reason, Rollout, RolloutStatus, Verdict};
use hookherd_manifest::hash;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::waves::{self, Tally};
use super::{FleetView, count, list};
use crate::Record;
use crate::hub::SetView;

/// After a start, tenants get this long to report before a deadline that passed meanwhile is held against them.
const WARM_UP: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Progress {
    pub(crate) revision: String,
    /// The set's `attempt` when it last ran.
    attempt: String,
    /// From 0.
    wave: usize,
    /// The tenants of the waves before it, as `namespace/name`.
    pub(super) earlier: BTreeSet<String>,
    pub(super) current: BTreeSet<String>,
    pub(crate) stage: Stage,
    /// When the stage began. None while the clock stands.
    since: Option<Timestamp>,
    /// The wave's deadline has passed, so unreachable tenants no longer hold it.
    excused: bool,
    /// The names of the set's overrides when the rollout began.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) overrides: BTreeSet<String>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize, strum::IntoStaticStr)]
pub(crate) enum Stage {
    Delivering,
    Soaking,
    /// The wave is asked for a fresh probe.
    Proving,
    Halted(String),
    RolledBack(String),
}

impl Progress {
    pub(crate) fn admits(&self, tenant: &str) -> bool {
        self.current.contains(tenant) || self.earlier.contains(tenant)
    }

    /// What a tenant is to report once it has passed a fresh probe.
    pub(crate) fn proof(&self, tenant: &str) -> Option<String> {
        (self.stage == Stage::Proving && self.current.contains(tenant))
            .then(|| hash(&(&self.revision, self.wave, self.since), 8))
    }

    pub(super) fn is_running(&self) -> bool {
        !matches!(self.stage, Stage::Halted(_) | Stage::RolledBack(_))
    }

    fn enter(&mut self, stage: Stage, now: Timestamp) {
        (self.stage, self.since) = (stage, Some(now));
    }

    fn open_next(&mut self, now: Timestamp) {
        self.earlier.append(&mut self.current);
        (self.wave, self.excused) = (self.wave + 1, false);
        self.enter(Stage::Delivering, now);
    }

    /// Takes the next step, if one is due. Returns whether the rollout is complete, or why it has failed.
    fn step(&mut self, set: &SetView, spec: &Rollout, view: &FleetView<'_>) -> Result<bool, String> {
        let now = view.now;
        if set.suspend || !view.members.iter().any(|member| member.is_selected_by(set)) {
            self.since = None;
            return Ok(false);
        }
        self.since.get_or_insert(now);
        while self.stage == Stage::Delivering && waves::fill(self, spec.waves.get(self.wave), set, view) {
            self.open_next(now);
        }
        let tally = Tally::of(self, set, view);
        if let Some(first) = tally.failures.first().filter(|_| tally.failures.len() > spec.max_failures.into()) {
            return Err(format!("{} of its tenants failed; {first}", tally.failures.len()));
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
                waves::admit_disabled(self, set, view);
                self.since = None;
            }
            Stage::Delivering if is_overdue => {
                return Err(format!("it was not Ready by the deadline: {}", tally.obstacle()));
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
pub(super) fn advance(set: &SetView, spec: &Rollout, view: &FleetView<'_>, record: &mut Record) {
    let target = &set.target.id;
    let old = record.rollout.take();
    if record.stable.as_ref() == Some(target) {
        return record.unproven.clear();
    }
    let resumed = old.filter(|old| old.revision == *target && (old.is_running() || old.attempt == set.attempt));
    let mut progress = resumed.unwrap_or_else(|| Progress {
        revision: target.clone(),
        attempt: String::new(),
        wave: 0,
        earlier: BTreeSet::new(),
        current: BTreeSet::new(),
        stage: Stage::Delivering,
        since: None,
        excused: false,
        overrides: (view.overrides.values())
            .filter(|it| it.spec.set == set.name && it.is_active(view.now))
            .map(|it| it.name.clone())
            .collect(),
    });
    if progress.is_running() {
        progress.attempt.clone_from(&set.attempt);
        record.failed.remove(target);
        record.unproven.insert(target.clone());
        match progress.step(set, spec, view) {
            Ok(true) => {
                record.unproven.clear();
                return record.stable = Some(target.clone());
            }
            Ok(false) => {}
            Err(why) if spec.on_failure == OnFailure::Halt => progress.stage = Stage::Halted(why),
            Err(why) => {
                record.failed.insert(target.clone());
                record.fail_unproven();
                progress.stage = Stage::RolledBack(why);
            }
        }
    }
    record.rollout = Some(progress);
}

/// For a spec that no tenant can have. Nothing would judge the rollout that it interrupts, so that one is rolled back.
pub(super) fn abandon(set: &SetView, record: &mut Record) {
    let rolls_back = set.rollout.as_ref().is_some_and(|spec| spec.on_failure == OnFailure::Rollback);
    if rolls_back && record.stable.is_some() && record.rollout.take_if(|progress| progress.is_running()).is_some() {
        record.fail_unproven();
    }
}

impl Record {
    /// Without a stable revision, a rollback undoes only its own rollout.
    fn fail_unproven(&mut self) {
        if self.stable.is_some() {
            self.failed.append(&mut self.unproven);
        }
    }
}

/// The rollout of the set's target, and what it makes of the set's Ready.
pub(super) fn report(set: &SetView, view: &FleetView<'_>) -> Option<(RolloutStatus, Option<Verdict>)> {
    let (spec, record) = set.rollout.as_ref().zip(view.record)?;
    let progress = record.rollout.as_ref().filter(|progress| progress.revision == set.target.id)?;
    let wave = progress.wave.min(spec.waves.len()) + 1;
    let waves = spec.waves.len() + 1;
    let at = format!("revision {} in wave {wave} of {waves}", progress.revision);
    let is_left = |member: &super::Member| {
        let is_halted = member.entry(&set.name).is_some_and(|entry| entry.reason == Reason::RolloutHalted);
        is_halted || (member.holds(set) && !progress.admits(&member.cluster.qualified_name()))
    };
    let stable = record.stable.as_ref().filter(|id| record.revision(id).is_some());
    const RETRY: &str = "It is tried again when the spec changes";
    let (reason, message) = match (&progress.stage, stable) {
        (Stage::Delivering, _) => (Reason::Progressing, format!("{at}: {}", Tally::of(progress, set, view).obstacle())),
        (Stage::Soaking, _) => (Reason::Progressing, format!("{at}: soaking")),
        (Stage::Proving, _) => (Reason::Progressing, format!("{at}: waiting for a fresh probe")),
        (Stage::Halted(why), _) => (Reason::RolloutHalted, format!("{at} was halted, because {why}. {RETRY}")),
        (Stage::RolledBack(why), Some(stable)) => {
            let is_behind = |member: &&super::Member| {
                member.entry(&set.name).and_then(|it| it.revision.as_ref()).is_some_and(|id| record.failed.contains(id))
            };
            let behind: Vec<String> =
                view.members.iter().filter(is_behind).map(|member| member.cluster.qualified_name()).collect();
            let except = if behind.is_empty() { String::new() } else { format!(" (not yet in {})", list(&behind)) };
            (Reason::RolledBack, format!("{at} was rolled back to {stable}{except}, because {why}. {RETRY}"))
        }
        (Stage::RolledBack(why), None) if view.members.iter().any(is_left) => (
            Reason::RolloutHalted,
            format!("{at} was halted, with no stable revision to return to, because {why}. {RETRY}"),
        ),
        (Stage::RolledBack(why), None) => {
            (Reason::RolledBack, format!("{at} was taken away again, because {why}. {RETRY}"))
        }
    };
    let status = RolloutStatus {
        wave: count(wave),
        waves: count(waves),
        stage: <&str>::from(&progress.stage).to_owned(),
        tenants: count(progress.earlier.len() + progress.current.len()),
    };
    let is_paused =
        progress.is_running() && progress.since.is_none() && !Tally::of(progress, set, view).awaits_override_end();
    Some((status, (!is_paused).then(|| Verdict::new(reason, message))))
}
