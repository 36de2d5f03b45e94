//! One set's share of a pass: the writes that the stages ask for, and what they find.

use std::sync::Arc;

use hookherd_api::{AnalysisStatus, CheckStatus, UnappliedOverride, Verdict, WarnStatus};
use hookherd_manifest::{ObjectKey, Override};

use super::state::WriteLimits;
use super::target::SetTarget;
use super::write::{Cause, Write};
use crate::model::Now;

/// A webhook that is in force and does not answer.
pub(super) struct DownWebhook {
    pub(super) key: ObjectKey,
    pub(super) webhook: String,
    /// It fails closed, and neither an override nor a rescue covers it.
    pub(super) fails_requests: bool,
    pub(super) verdict: Verdict,
}

pub(crate) struct SetPlan<'a> {
    pub(crate) set: &'a str,
    pub(crate) target: &'a SetTarget,
    pub(super) writes: Vec<Write>,
    pub(crate) problems: Vec<Verdict>,
    /// What has no result yet. Until it has, an earlier verdict on the same objects stands.
    pub(super) pending: Option<String>,
    /// What is worth saying even when all is well.
    pub(crate) notes: Vec<String>,
    pub(super) is_probed: bool,
    /// What the endpoint check knows of the webhooks in force.
    pub(super) check: Option<CheckStatus>,
    pub(super) down: Vec<DownWebhook>,
    /// A call has been missed or is about to be made, so a webhook may be found down in a moment.
    pub(super) is_backend_in_doubt: bool,
    /// The verdict on the objects that are paused in the tenant. It comes before any other.
    pub(super) paused: Option<Verdict>,
    /// Why a pause has no effect. This is said whatever the verdict is.
    pub(super) ignored_pause: Option<String>,
    pub(super) analysis: Option<AnalysisStatus>,
    pub(super) warnings: Option<WarnStatus>,
    pub(super) type_warnings: Vec<String>,
    /// The overrides that are in force.
    pub(super) overrides: Vec<Arc<Override>>,
    pub(super) unapplied_overrides: Vec<UnappliedOverride>,
    /// Some write that is needed has to wait.
    pub(super) is_stalled: bool,
    /// That write is part of a change.
    pub(super) is_change_stalled: bool,
}

impl<'a> SetPlan<'a> {
    pub(super) fn new(set: &'a str, target: &'a SetTarget) -> Self {
        Self {
            set,
            target,
            writes: Vec::new(),
            problems: Vec::new(),
            pending: None,
            notes: Vec::new(),
            is_probed: false,
            check: None,
            down: Vec::new(),
            paused: None,
            ignored_pause: None,
            analysis: None,
            warnings: None,
            type_warnings: Vec::new(),
            is_backend_in_doubt: false,
            overrides: Vec::new(),
            unapplied_overrides: Vec::new(),
            is_stalled: false,
            is_change_stalled: false,
        }
    }

    pub(crate) fn await_result(&mut self, what: String) {
        self.pending.get_or_insert(what);
    }

    /// Whether a gate or a later stage waits for a check to end.
    pub(super) fn awaits_check(&self) -> bool {
        self.pending.is_some() || self.target.selection().is_some_and(|selection| selection.awaits_check)
    }

    pub(super) fn stall(&mut self, cause: Cause) {
        self.is_stalled = true;
        self.is_change_stalled |= cause == Cause::Change;
    }

    /// Adds a write, or the reason why it must not be sent just now.
    pub(super) fn add_write(&mut self, write: Write, limits: &WriteLimits, now: Now) {
        if let Some(failure) = limits.backoff.in_force(&write.key, &write.goal, now.tick) {
            self.stall(write.cause);
            self.problems.push(failure.verdict.clone());
        } else if let Some(contested) = limits.repairs.throttled(&write.key, &write.goal, now.tick) {
            self.problems.push(contested.clone());
        } else {
            self.writes.push(write);
        }
    }

    pub(super) fn backend_down(&self) -> Option<Verdict> {
        Verdict::worst(self.down.iter().map(|down| &down.verdict))
    }

    pub(super) fn override_names(&self) -> Vec<String> {
        self.overrides.iter().map(|it| it.name.clone()).collect()
    }
}
