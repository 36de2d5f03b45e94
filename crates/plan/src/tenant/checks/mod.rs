//! Questions that take a while to answer. They run beside the tenant's loop, so a slow one delays only what needs it.

mod cause;
mod interpreter;
mod probe;
mod request;

use std::collections::BTreeMap;
use std::time::Duration;

use hookherd_api::ObjectRef;
use hookherd_manifest::ObjectKey;

pub(super) use self::interpreter::{health, retain};
pub(super) use self::probe::probe;
pub use self::request::{
    BackendResult, Check, CheckId, CheckKey, CheckRequest, CheckResult, HealthResult, ProbeResult,
};
use super::step::{Flow, Step, stop_for_any};

#[derive(Debug)]
struct Entry {
    subject: String,
    result: Option<CheckResult>,
    /// The number of bad results in a row.
    misses: u32,
    /// This is None while the check runs, and if it need not run again.
    due: Option<Duration>,
    /// The present pass has asked for it.
    is_used: bool,
}

/// The latest result of each check, and when to run it again.
#[derive(Debug, Default)]
pub(crate) struct Checks {
    entries: BTreeMap<CheckKey, Entry>,
    to_start: Vec<Check>,
}

impl Checks {
    pub(super) fn start_pass(&mut self) {
        for entry in self.entries.values_mut() {
            entry.is_used = false;
        }
    }

    /// Ends the pass if a check is due.
    pub(super) fn start_due(&mut self) -> Flow {
        stop_for_any(std::mem::take(&mut self.to_start), Step::Check)
    }

    /// The latest result about `subject`. The check is started, and repeated in time, for as long as each pass asks.
    fn ask(
        &mut self,
        key: CheckKey,
        subject: String,
        now: Duration,
        request: impl FnOnce() -> CheckRequest,
    ) -> Option<&CheckResult> {
        if self.entries.get(&key).is_some_and(|entry| entry.subject != subject) {
            self.entries.remove(&key);
        }
        let due = Some(now + key.delay());
        let fresh = || Entry { subject: subject.clone(), result: None, misses: 0, due, is_used: true };
        let entry = self.entries.entry(key.clone()).or_insert_with(fresh);
        entry.is_used = true;
        if entry.due.take_if(|due| *due <= now).is_some() {
            self.to_start.push(Check { id: CheckId { key, subject }, request: request() });
        }
        entry.result.as_ref()
    }

    pub(super) fn backend(&mut self, service: &ObjectRef, now: Duration) -> Option<&BackendResult> {
        match self
            .ask(CheckKey::Backend(service.clone()), String::new(), now, || CheckRequest::Backend(service.clone()))
        {
            Some(CheckResult::Backend(result)) => Some(result),
            _ => None,
        }
    }

    pub(super) fn record(&mut self, id: &CheckId, result: CheckResult, now: Duration) {
        let Some(entry) = self.entries.get_mut(&id.key).filter(|entry| entry.subject == id.subject) else { return };
        // A Retain result is cached until its input changes or it fails validation.
        if matches!(result, CheckResult::Retain(Ok(_))) {
            entry.result = Some(result);
            return;
        }
        entry.misses = if result.is_good() { 0 } else { entry.misses.saturating_add(1) };
        entry.due = Some(now + id.key.pause(entry.misses));
        if entry.misses == 0 || entry.misses > id.key.tolerated_misses() {
            entry.result = Some(result);
        }
    }

    /// Records that what a Retain hook returned for this object cannot be used.
    pub(super) fn reject_retained(&mut self, object: &ObjectKey, why: String, now: Duration) {
        let key = CheckKey::Retain(object.clone());
        if let Some(subject) = self.entries.get(&key).map(|entry| entry.subject.clone()) {
            self.record(&CheckId { key, subject }, CheckResult::Retain(Err(why)), now);
        }
    }

    pub(super) fn retain_has_failed(&self, object: &ObjectKey) -> bool {
        self.entries.get(&CheckKey::Retain(object.clone())).is_some_and(|entry| entry.misses > 0)
    }

    /// Call only at the end of a whole pass.
    pub(super) fn forget_unused(&mut self) {
        self.entries.retain(|_, entry| entry.is_used);
    }

    pub(super) fn next_due(&self) -> Option<Duration> {
        self.entries.values().filter_map(|entry| entry.due).min()
    }
}
