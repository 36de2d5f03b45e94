//! Questions that take a while to answer. They run beside the tenant's loop, so a slow one delays only what needs it.

mod calls;
pub(super) mod cause;
mod check_object;
mod endpoint;
mod interpreter;
mod params;
mod probe;
mod request;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::ObjectRef;
use hookherd_manifest::{ObjectKey, Owner};

pub(super) use self::calls::{Call, Health};
pub(super) use self::endpoint::{EndpointChecks, NoAnswer};
pub(super) use self::interpreter::{health, retain};
pub(super) use self::params::RESTART;
pub use self::params::{MissingParam, ParamCheckState, ParamReport, ParamRequest, ParamResult};
pub(super) use self::probe::probe;
pub use self::request::{
    AccessResult, BackendResult, Check, CheckId, CheckKey, CheckRequest, CheckResult, EndpointCall, HealthResult,
    NamespaceResult, NotSent, ProbeResult, Route,
};
use super::step::{Connection, Flow, Step, stop_for_any};
use crate::model::Scrape;

#[derive(Debug)]
struct Entry {
    subject: String,
    result: Option<CheckResult>,
    /// The number of bad results in a row.
    misses: u32,
    /// This is None while the check runs, and if it need not run again.
    due: Option<Duration>,
    /// A change to this makes the check due, and unlike one to the subject leaves its result and its misses standing.
    trigger: String,
    /// The present pass has asked for it.
    is_used: bool,
}

/// The latest result of each check, and when to run it again.
pub(crate) struct Checks {
    entries: BTreeMap<CheckKey, Entry>,
    to_start: Vec<Check>,
    /// The calls through the check object have a schedule of their own.
    pub(super) endpoints: EndpointChecks,
}

impl Checks {
    pub(super) fn new(owner: &Owner) -> Self {
        Self { entries: BTreeMap::new(), to_start: Vec::new(), endpoints: EndpointChecks::new(owner) }
    }

    pub(super) fn start_pass(&mut self) {
        self.endpoints.start_pass();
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
        let fresh =
            || Entry { subject: subject.clone(), result: None, misses: 0, due, trigger: String::new(), is_used: true };
        let entry = self.entries.entry(key.clone()).or_insert_with(fresh);
        entry.is_used = true;
        if entry.due.take_if(|due| *due <= now).is_some() {
            self.to_start.push(Check { id: CheckId { key, subject }, request: request() });
        }
        entry.result.as_ref()
    }

    /// Brings a check forward if `trigger` has changed since it was last given. Call this before asking.
    fn repeat_on_change(&mut self, key: &CheckKey, trigger: String, now: Duration) {
        let Some(entry) = self.entries.get_mut(key).filter(|entry| entry.trigger != trigger) else { return };
        if !std::mem::replace(&mut entry.trigger, trigger).is_empty() {
            entry.due = entry.due.map(|due| due.min(now + key.delay()));
        }
    }

    /// What is known of a Service. With an `interval` this is a look at rest, and otherwise one for a write.
    pub(super) fn backend(
        &mut self,
        service: &ObjectRef,
        port: i64,
        interval: Option<Duration>,
        now: Duration,
    ) -> Option<&BackendResult> {
        let key = CheckKey::Backend(service.clone(), port, interval);
        match self.ask(key, String::new(), now, || CheckRequest::Backend(service.clone(), port)) {
            Some(CheckResult::Backend(result)) => Some(result),
            _ => None,
        }
    }

    pub(super) fn namespace(&mut self, name: &str, now: Duration) -> Option<&NamespaceResult> {
        let request = || CheckRequest::Namespace(name.to_owned());
        match self.ask(CheckKey::Namespace(name.to_owned()), String::new(), now, request) {
            Some(CheckResult::Namespace(result)) => Some(result),
            _ => None,
        }
    }

    pub(super) fn is_hub(&mut self, now: Duration) -> Option<bool> {
        match self.ask(CheckKey::IsHub, String::new(), now, || CheckRequest::IsHub) {
            Some(CheckResult::IsHub(result)) => *result,
            _ => None,
        }
    }

    /// The API server's metrics are read once for each `reading`.
    pub(super) fn metrics(
        &mut self,
        set: &str,
        reading: String,
        webhooks: impl FnOnce() -> BTreeSet<String>,
        now: Duration,
    ) -> Option<Result<Arc<Scrape>, String>> {
        match self.ask(CheckKey::Metrics(set.to_owned()), reading, now, || CheckRequest::Metrics(webhooks())) {
            Some(CheckResult::Metrics(result)) => Some(result.clone()),
            _ => None,
        }
    }

    /// The endpoint checks, once it is known that the tenant lets hookherd send them.
    pub(super) fn usable_endpoints(
        &mut self,
        connection: &Connection,
        now: Duration,
    ) -> Result<&mut EndpointChecks, NoAnswer> {
        if !connection.is_up() {
            let why = "there is no connection to the tenant: give it a secretRef that works";
            return Err(NoAnswer::Unavailable(why.to_owned()));
        }
        let access = match self.ask(CheckKey::Access, String::new(), now, || CheckRequest::Access) {
            Some(CheckResult::Access(result)) => Some(result.clone()),
            _ => None,
        };
        self.endpoints.use_access(access).map(|()| &mut self.endpoints)
    }

    pub(super) fn record(&mut self, id: &CheckId, result: CheckResult, now: Duration) {
        if let CheckResult::Endpoint(result) = result {
            // A cluster-wide right also holds for a namespace that does not exist. That one is chosen if the request about
            // the other has failed, so the choice is made again.
            if let (Err(NotSent::NoNamespace(_)), Some(access)) = (&result, self.entries.get_mut(&CheckKey::Access)) {
                access.due = Some(now);
            }
            if self.endpoints.record(id, result, now).has_lost_access {
                self.entries.remove(&CheckKey::Access);
            }
            return;
        }
        let Some(entry) = self.entries.get_mut(&id.key).filter(|entry| entry.subject == id.subject) else { return };
        if result.is_final() {
            entry.result = Some(result);
            return;
        }
        entry.misses = if result.is_good() { 0 } else { entry.misses.saturating_add(1) };
        let is_lasting = entry.misses > 12 && matches!(&result, CheckResult::Param(it) if it.result.blames_cache());
        entry.due = Some(now + id.key.pause(if is_lasting { 0 } else { entry.misses }));
        // A probe's first miss may mean that a backend is down, and the endpoint check can say which.
        if entry.misses == 1 && matches!(id.key, CheckKey::Probe(_)) {
            self.endpoints.make_due();
        }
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
        self.endpoints.end_pass();
    }

    /// The calls through the check object are not among these.
    pub(super) fn next_due(&self) -> Option<Duration> {
        self.entries.values().filter_map(|entry| entry.due).chain(self.endpoints.next_timer()).min()
    }
}
