//! The endpoint checks of one connection: the right to send them, the check object, and the calls through it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hookherd_api::{Kind, TENANT_NAMESPACE};
use hookherd_manifest::check::{Answer, Entry};
use hookherd_manifest::{LiveObject, ObjectKey, Owner};

use super::calls::{self, Call, Calls, Health, Start};
use super::check_object::{StoredCheckObject, Wanted};
use super::{AccessResult, Check, CheckId, CheckKey, CheckRequest, CheckResult, EndpointCall, NotSent, Route};
use crate::model::WatchEvent;
use crate::tenant::step::{Flow, Step, stop_for, stop_for_any};
use crate::tenant::write::Outcome;

/// Why there is no answer from an endpoint.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::tenant) enum NoAnswer {
    Pending,
    /// hookherd cannot check this tenant. The text says why, and how to change that.
    Unavailable(String),
    /// hookherd could check, and its dry run did not get as far as the endpoint.
    NotSent(String),
}

impl From<NotSent> for NoAnswer {
    fn from(why: NotSent) -> Self {
        Self::NotSent(why.words().to_owned())
    }
}

pub(super) struct Recorded {
    pub(super) has_lost_access: bool,
}

pub(in crate::tenant) struct EndpointChecks {
    stored: StoredCheckObject,
    calls: Calls,
    /// The namespace for the check's ConfigMaps, once that is known.
    namespace: Option<&'static str>,
    /// The entries that this pass wants for dry runs that are sent elsewhere.
    routes: Vec<Entry>,
    /// The ids of the entries that this pass has no use for, and a later one may.
    kept: BTreeSet<String>,
}

impl EndpointChecks {
    pub(super) fn new(owner: &Owner) -> Self {
        let stored = StoredCheckObject::new(owner);
        Self { stored, calls: Calls::default(), namespace: None, routes: Vec::new(), kept: BTreeSet::new() }
    }

    pub(super) fn start_pass(&mut self) {
        self.calls.start_pass();
        self.routes.clear();
        self.kept.clear();
    }

    pub(super) fn use_access(&mut self, access: Option<AccessResult>) -> Result<(), NoAnswer> {
        self.namespace = None;
        match access.ok_or(NoAnswer::Pending)? {
            AccessResult::Allowed(namespace) => self.namespace = Some(namespace),
            AccessResult::Unknown(why) => return Err(NoAnswer::NotSent(why)),
            AccessResult::Denied => {
                return Err(NoAnswer::Unavailable(format!(
                    "its credentials may not create ConfigMaps in {TENANT_NAMESPACE} or default, which the check's dry \
                     runs need: run `hookherd onboard` again, or grant that right"
                )));
            }
        }
        Ok(())
    }

    pub(in crate::tenant) fn namespace(&self) -> &'static str {
        self.namespace.unwrap_or(TENANT_NAMESPACE)
    }

    /// The answer to a call that was started after the first pass asked for it.
    pub(in crate::tenant) fn fresh(&mut self, call: Call, now: Duration) -> Result<Answer, NoAnswer> {
        let call = self.calls.with_own_timeout(call);
        let obstacle = self.stored.obstacle(&call.entry, now);
        let result = self.calls.fresh(call);
        obstacle.map_or(Ok(()), Err)?;
        Ok(result.ok_or(NoAnswer::Pending)??)
    }

    /// How an endpoint fares. It is called every `interval`, and more often while `is_miss` holds for its answer.
    pub(in crate::tenant) fn health(
        &mut self,
        call: Call,
        interval: Duration,
        is_miss: impl Fn(&Answer) -> bool,
        now: Duration,
    ) -> Result<Health, NoAnswer> {
        let call = self.calls.with_own_timeout(call);
        let obstacle = self.stored.obstacle(&call.entry, now);
        let result = self.calls.health(call, interval, is_miss);
        obstacle.map_or(Ok(()), Err)?;
        Ok(result.ok_or(NoAnswer::Pending)??)
    }

    /// The latest answer, without asking for another.
    pub(in crate::tenant) fn latest(&self, entry: &Entry) -> Option<&calls::Outcome> {
        self.calls.latest(entry)
    }

    /// The way to an entry, once the tenant has it.
    pub(super) fn route(&mut self, entry: Entry, now: Duration) -> Result<Route, NoAnswer> {
        self.routes.push(entry.clone());
        self.stored.obstacle(&entry, now).map_or(Ok(()), Err)?;
        self.stored.verify(&entry).ok_or(NoAnswer::Pending)?;
        Ok(Route { check_object: self.stored.object.clone(), entry: entry.name, namespace: self.namespace() })
    }

    /// Keeps an entry in the check object if it is there.
    pub(in crate::tenant) fn keep(&mut self, entry: &Entry) {
        self.kept.insert(entry.id().to_owned());
    }

    pub(super) fn make_due(&mut self) {
        self.calls.make_due();
    }

    /// Ends the pass if the check object must be written, or a call is due. Call this once all stages have asked.
    pub(in crate::tenant) fn run(&mut self, is_calm: bool, may_be_refused: bool, now: Duration) -> Flow {
        let mut entries = BTreeMap::new();
        for (entry, is_exact) in self.calls.entries().chain(self.routes.iter().map(|entry| (entry, false))) {
            entries.entry(entry.id()).or_insert((entry, false)).1 |= is_exact;
        }
        stop_for(self.stored.plan(&Wanted { entries, kept: &self.kept, is_calm, may_be_refused }, now))?;
        self.start_due(now)
    }

    /// Breaks if a call that the latest pass has asked for is due.
    pub(in crate::tenant) fn start_due(&mut self, now: Duration) -> Flow {
        let namespace = self.namespace();
        let check = |Start { id, ticket, call, last_answer }: Start<'_>| Check {
            id: CheckId { key: CheckKey::Endpoint(id.to_owned()), subject: ticket },
            request: CheckRequest::Endpoint(Box::new(EndpointCall {
                set: call.set.clone(),
                route: Route { check_object: self.stored.object.clone(), entry: call.entry.clone(), namespace },
                object: call.object.clone(),
                is_loaded: last_answer.is_some(),
                was_admitted: last_answer == Some(Answer::Admitted),
            })),
        };
        let starts = self.calls.start_due(|entry| self.stored.stored_timeout(entry), now);
        stop_for_any(starts.into_iter().map(check).collect(), Step::Check)
    }

    /// Whether the result of a call would leave the next pass with nothing new to find.
    pub(in crate::tenant) fn is_as_before(&self, id: &CheckId, result: &CheckResult, now: Duration) -> bool {
        let (CheckKey::Endpoint(call), CheckResult::Endpoint(result)) = (&id.key, result) else { return false };
        self.calls.is_as_before(call, result, now)
    }

    pub(in crate::tenant) fn is_awaited(&self) -> bool {
        self.calls.is_awaited()
    }

    pub(super) fn record(&mut self, id: &CheckId, result: Result<Answer, NotSent>, now: Duration) -> Recorded {
        let is_forbidden = matches!(result, Err(NotSent::Forbidden(_)));
        let CheckKey::Endpoint(call) = &id.key else { return Recorded { has_lost_access: false } };
        Recorded { has_lost_access: self.calls.record(call, &id.subject, result, now) && is_forbidden }
    }

    /// Takes what concerns the check object out of a watch event, and returns the rest.
    pub(in crate::tenant) fn intercept(
        &mut self,
        kind: Kind,
        event: WatchEvent<LiveObject>,
    ) -> Option<WatchEvent<LiveObject>> {
        self.stored.intercept(kind, event)
    }

    pub(in crate::tenant) fn is_check_object(&self, key: &ObjectKey) -> bool {
        *key == self.stored.object.key
    }

    pub(in crate::tenant) fn record_read(&mut self, object: Option<LiveObject>, now: Duration) {
        self.stored.store_reply(object, now);
    }

    pub(in crate::tenant) fn record_write(&mut self, outcome: Outcome, now: Duration) {
        self.stored.record(outcome, now);
        // Until the API server has loaded the new version, an admitted dry run proves nothing.
        self.calls.forget_loaded();
    }

    pub(in crate::tenant) fn awaits_deletion(&self) -> bool {
        self.stored.may_yet_be_deleted()
    }

    pub(super) fn end_pass(&mut self) {
        self.calls.end_pass();
        self.routes = Vec::new();
        self.kept.clear();
    }

    pub(super) fn next_timer(&self) -> Option<Duration> {
        self.stored.next_timer()
    }

    pub(in crate::tenant) fn next_call(&self) -> Option<Duration> {
        self.calls.next_timer()
    }

    pub(in crate::tenant) fn release(&mut self) {
        self.stored.release();
    }
}
