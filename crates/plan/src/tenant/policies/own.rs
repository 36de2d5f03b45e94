//! Keeps hookherd's own policies and bindings in the tenant: the copies that only warn, or the parameter checks. Like the check
//! object, they go over the connection whatever the delivery is, belong to no inventory, and are never overridden or orphaned.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hookherd_api::{Kind, Reason, Verdict};
use hookherd_manifest::diff::diff;
use hookherd_manifest::warn_copy::{BINDING, POLICY};
use hookherd_manifest::{Content, LiveObject, ObjectKey, Owner};

use super::params::policy_of;
use crate::model::{Wakeup, WatchEvent};
use crate::tenant::backoff::{FailedWrite, Schedule, WriteBackoff};
use crate::tenant::repair_limiter::RepairLimiter;
use crate::tenant::state::{ObjectCache, TenantState};
use crate::tenant::step::Step;
use crate::tenant::write::{Batch, Cause, Outcome, Write, WriteAction};

/// By key, each object with its set, if it has one.
pub(super) type Wanted<'a> = BTreeMap<ObjectKey, (&'a str, Content)>;

pub(in crate::tenant) struct OwnPolicies {
    is_own: fn(&ObjectKey) -> bool,
    cause: Cause,
    cache: ObjectCache,
    /// A write has shown that the cache is wrong about these.
    needs_read: BTreeSet<ObjectKey>,
    backoff: WriteBackoff<ObjectKey>,
    repairs: RepairLimiter<ObjectKey>,
}

fn set_of(live: &LiveObject) -> &str {
    live.content.annotations.get(hookherd_api::marks::SET).map_or("", String::as_str)
}

/// Why the tenant cannot be given policies of hookherd's own. `objects` are the tenant's real ones.
pub(super) fn obstacle<'a>(objects: &'a ObjectCache, state: &TenantState) -> Option<&'a str> {
    match state.connection.is_up() {
        true => {
            [POLICY, BINDING].iter().find_map(|kind| objects.why_unavailable(*kind)).map(|why| why.message.as_str())
        }
        false => Some("there is no connection to the tenant: give it a secretRef that works"),
    }
}

impl OwnPolicies {
    pub(super) fn new(owner: &Owner, is_own: fn(&ObjectKey) -> bool, cause: Cause) -> Self {
        let cache = ObjectCache::new(owner.clone());
        Self {
            is_own,
            cause,
            cache,
            needs_read: BTreeSet::new(),
            backoff: WriteBackoff::default(),
            repairs: RepairLimiter::default(),
        }
    }

    pub(in crate::tenant) fn is_empty(&self) -> bool {
        self.cache.iter().next().is_none()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &LiveObject> {
        self.cache.iter().map(AsRef::as_ref)
    }

    /// Takes its own objects out of a watch event, and returns the rest.
    pub(in crate::tenant) fn intercept(
        &mut self,
        kind: Kind,
        event: WatchEvent<LiveObject>,
    ) -> Option<WatchEvent<LiveObject>> {
        let (own, rest) = event.split(|object| (self.is_own)(&object.key));
        if let Some(own) = own {
            self.cache.observe(kind, own);
        }
        rest
    }

    pub(in crate::tenant) fn record_read(&mut self, key: &ObjectKey, object: Option<LiveObject>, now: Duration) {
        self.needs_read.remove(key);
        self.cache.store_reply(key, object, now);
    }

    pub(in crate::tenant) fn record_write(&mut self, write: &Write, outcome: Outcome, now: Duration) {
        let Write { key, goal, .. } = write;
        let (why, schedule) = match outcome {
            Outcome::Done(stored) => {
                self.backoff.clear(key, "");
                let explain = || {
                    Verdict::new(Reason::Contested, format!("another writer keeps changing {key}: stop that writer"))
                };
                self.repairs.record(key, goal, true, explain, now);
                return self.record_read(key, stored.map(|object| *object), now);
            }
            Outcome::Stale => return self.needs_read.extend([key.clone()]),
            Outcome::Rejected(words) => (write.rejection(&words), Schedule::AFTER_REFUSAL),
            Outcome::Forbidden(why) => (why, Schedule::AFTER_REFUSAL),
            Outcome::Failed(why) => (why, Schedule::AFTER_FAILURE),
        };
        self.backoff.record(key, "", why, schedule, now);
    }

    /// Whether the tenant has this object as it should.
    pub(super) fn has(&self, key: &ObjectKey, content: &Content) -> bool {
        let has_labels =
            |live: &LiveObject| content.labels.iter().all(|(key, value)| live.content.labels.get(key) == Some(value));
        self.cache.get(key).is_some_and(|live| has_labels(live) && live.content.body == content.body)
    }

    pub(super) fn failure(&self, key: &ObjectKey) -> Option<&FailedWrite> {
        self.backoff.last(key, "")
    }

    /// Why an object of this set that is no longer wanted is still there.
    pub(super) fn leftover(&self, set: &str, wanted: &Wanted<'_>) -> Option<&Verdict> {
        let mut unwanted = self.cache.iter().filter(|live| set_of(live) == set && !wanted.contains_key(&live.key));
        unwanted.find_map(|live| Some(&self.failure(&live.key)?.verdict))
    }

    /// The step that brings the tenant closer to what is wanted, if one can be taken now.
    pub(super) fn plan(&mut self, wanted: &Wanted<'_>, now: Duration) -> Option<Step> {
        if !self.needs_read.is_empty() {
            return Some(Step::Read(self.needs_read.iter().cloned().collect()));
        }
        self.cache.retain(|key| wanted.contains_key(key), |_| false);
        let mut writes = Vec::new();
        for (key, (set, content)) in wanted.iter().filter(|(key, (_, content))| !self.has(key, content)) {
            // A binding needs its policy, and so waits for the next pass.
            let policy = policy_of(key, content.spec()).and_then(|policy| wanted.get_key_value(&policy));
            if policy.is_some_and(|(policy, (_, content))| !self.has(policy, content)) {
                continue;
            }
            let live = self.cache.get(key);
            let object = LiveObject::request(key, content.clone(), live.map(AsRef::as_ref));
            let action = if live.is_some() { WriteAction::Update(object) } else { WriteAction::Create(object) };
            let changes = diff(live.map_or(&Content::default(), |live| &live.content), content);
            writes.push(Write::new(key, set, action, self.cause, changes, live.cloned()));
        }
        for live in
            self.cache.iter().filter(|it| !wanted.contains_key(&it.key) && it.metadata.deletion_timestamp.is_none())
        {
            writes.push(Write::over(
                live,
                set_of(live),
                WriteAction::Delete(live.preconditions()),
                self.cause,
                Vec::new(),
            ));
        }
        writes.retain(|it| {
            self.backoff.in_force(&it.key, "", now).is_none()
                && self.repairs.throttled(&it.key, &it.goal, now).is_none()
        });
        if writes.is_empty() {
            self.backoff.forget_expired(now);
            self.repairs.forget_expired(now);
            return None;
        }
        Some(Step::Write(vec![Batch::new(writes, false)]))
    }

    pub(super) fn next_timer(&self, now: Duration) -> Option<Duration> {
        Wakeup::from_iter([self.backoff.next_retry(now), self.repairs.next_end(now)]).tick()
    }
}
