//! Keeps the tenant's check object. It gains an entry as soon as one is asked for, and loses those that are no longer needed
//! only while the tenant is calm, so that retries cause no writes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{Kind, Reason, Verdict};
use hookherd_manifest::check::{CheckObject, Entry, EntryName};
use hookherd_manifest::{LiveObject, Owner};

use super::NoAnswer;
use crate::model::{Wakeup, WatchEvent};
use crate::tenant::backoff::{Schedule, WriteBackoff};
use crate::tenant::repair_limiter::RepairLimiter;
use crate::tenant::state::ObjectCache;
use crate::tenant::step::Step;
use crate::tenant::write::{Batch, Cause, Outcome, Write, WriteAction};

/// With more entries than this that nothing needs, they go even if the tenant is not calm.
const MAX_UNUSED: usize = 32;

/// The key of a failure that is about no single entry.
const WHOLE: String = String::new();

/// What a pass wants of the check object.
pub(super) struct Wanted<'a> {
    /// By id, each entry and whether it must be stored with exactly its timeout.
    pub(super) entries: BTreeMap<&'a str, (&'a Entry, bool)>,
    /// The ids of the entries that stay if they are there.
    pub(super) kept: &'a BTreeSet<String>,
    pub(super) is_calm: bool,
    /// The stored status suggests that the tenant has refused such a write before.
    pub(super) may_be_refused: bool,
}

pub(super) struct StoredCheckObject {
    pub(super) object: CheckObject,
    cache: ObjectCache,
    /// A write has shown that the cache is wrong.
    needs_read: bool,
    /// By id, the timeout of each entry that is known to be stored as it should be.
    verified: BTreeMap<String, i64>,
    /// The failed writes, by the id of the entry that they were to add.
    backoff: WriteBackoff<String>,
    /// A write with several new entries was refused. They are now added one at a time, so that a bad one spoils no other.
    adds_singly: bool,
    /// The tenant stores something other than it is sent, and another write would not help.
    is_altered: bool,
    repairs: RepairLimiter<()>,
    /// The entries that the write in flight adds.
    adding: Vec<Entry>,
    /// The ids in the last write that went through.
    written: BTreeSet<String>,
    wakeup: Wakeup,
}

impl StoredCheckObject {
    pub(super) fn new(owner: &Owner) -> Self {
        Self {
            object: CheckObject::of(owner),
            cache: ObjectCache::new(owner.clone()),
            needs_read: false,
            verified: BTreeMap::new(),
            backoff: WriteBackoff::default(),
            adds_singly: false,
            is_altered: false,
            repairs: RepairLimiter::default(),
            adding: Vec::new(),
            written: BTreeSet::new(),
            wakeup: Wakeup::default(),
        }
    }

    fn live(&self) -> Option<&Arc<LiveObject>> {
        self.cache.get(&self.object.key)
    }

    /// Takes what concerns the check object out of a watch event, and returns the rest.
    pub(super) fn intercept(&mut self, kind: Kind, event: WatchEvent<LiveObject>) -> Option<WatchEvent<LiveObject>> {
        let key = &self.object.key;
        if kind != key.kind {
            return Some(event);
        }
        let (own, rest) = event.split(|object| object.key == *key);
        if let Some(own) = own {
            self.cache.observe(kind, own);
            self.verified.clear();
        }
        rest
    }

    pub(super) fn store_reply(&mut self, object: Option<LiveObject>, now: Duration) {
        self.cache.store_reply(&self.object.key, object, now);
        self.verified.clear();
        self.needs_read = false;
    }

    /// The timeout with which the tenant has an entry that the last [`Self::plan`] wanted, if it has it.
    pub(super) fn stored_timeout(&self, entry: &EntryName) -> Option<i64> {
        self.verified.get(entry.id()).copied()
    }

    /// Why the tenant will not have this entry soon.
    pub(super) fn obstacle(&mut self, entry: &Entry, now: Duration) -> Option<NoAnswer> {
        if self.verify(entry).is_some() {
            return None;
        }
        let name = &self.object.key;
        if self.is_altered {
            let why = format!("the tenant changes {name} as it stores it: exempt that object from whatever does so");
            return Some(NoAnswer::Unavailable(why));
        }
        if let Some(contested) = self.repairs.throttled(&(), "", now) {
            return Some(NoAnswer::NotSent(contested.message.clone()));
        }
        let failure = self.backoff.last(&entry.id().to_owned(), "").or(self.backoff.last(&WHOLE, ""))?;
        let words = failure.verdict.message.clone();
        Some(match failure.is_refusal() {
            true => {
                NoAnswer::Unavailable(format!("the tenant refuses {name}: {words}: let hookherd write that object"))
            }
            false => NoAnswer::NotSent(words),
        })
    }

    /// The timeout with which the tenant has an entry, if it has it as it should.
    pub(super) fn verify(&mut self, entry: &Entry) -> Option<i64> {
        if !self.verified.contains_key(entry.id()) {
            let live = &self.live()?.content;
            // An entry that has been verified shows that the rest of the object is intact.
            let timeout =
                entry.stored_timeout(live).filter(|_| !self.verified.is_empty() || self.object.is_intact(live))?;
            self.verified.insert(entry.id().to_owned(), timeout);
        }
        self.stored_timeout(&entry.name)
    }

    /// The step that brings the object closer to what is wanted, if one can be taken now.
    pub(super) fn plan(&mut self, wanted: &Wanted<'_>, now: Duration) -> Option<Step> {
        if self.needs_read {
            return Some(Step::Read(vec![self.object.key.clone()]));
        }
        let mut entries = Vec::new();
        let mut missing = Vec::new();
        for (id, (entry, is_exact)) in &wanted.entries {
            match self.verify(entry) {
                Some(timeout) if !is_exact || timeout == entry.timeout => entries.push(*entry),
                _ if self.is_altered || self.backoff.in_force(&(*id).to_owned(), "", now).is_some() => {}
                _ => missing.push(*entry),
            }
        }
        // An entry that was refused is retried alone.
        if let Some(retried) = missing.iter().find(|it| self.backoff.last(&it.id().to_owned(), "").is_some()) {
            missing = vec![*retried];
        } else if self.adds_singly {
            missing.truncate(1);
        }
        entries.extend(&missing);

        let live = self.live().cloned();
        let mut others = live.as_ref().map(|live| CheckObject::ids(&live.content)).unwrap_or_default();
        others.retain(|id| entries.iter().all(|entry| entry.id() != *id));
        let is_unused = |id: &&str| !wanted.kept.contains(*id) && !wanted.entries.contains_key(id);
        let unused = others.iter().copied().filter(is_unused).count();
        let prunes = (wanted.is_calm && unused > 0) || unused > MAX_UNUSED;
        others.retain(|id| !(prunes && is_unused(id)));

        let ids: BTreeSet<_> =
            entries.iter().map(|it| it.id()).chain(others.iter().copied()).map(str::to_owned).collect();
        let key = &self.object.key;
        let action = match &live {
            Some(live) if live.metadata.deletion_timestamp.is_some() => None,
            Some(live) if ids.is_empty() => Some(WriteAction::Delete(live.preconditions())),
            _ if self.is_altered
                || (missing.is_empty() && !prunes)
                || self.repairs.throttled(&(), "", now).is_some() =>
            {
                None
            }
            _ => {
                let content = self.object.content(&entries, live.as_ref().map(|live| &live.content), &others);
                let object = LiveObject::request(key, content, live.as_deref());
                Some(if live.is_some() { WriteAction::Update(object) } else { WriteAction::Create(object) })
            }
        };
        let Some(action) = action.filter(|_| self.backoff.in_force(&WHOLE, "", now).is_none()) else {
            self.rest(now);
            return None;
        };
        let was_refused = |id: &String| self.backoff.last(id, "").is_some_and(|failure| failure.is_refusal());
        let dry_run_first = wanted.may_be_refused || self.adds_singly || ids.iter().chain([&WHOLE]).any(was_refused);
        let write = Write::new(key, "", action, Cause::Check, Vec::new(), live.clone());
        self.adding = missing.into_iter().cloned().collect();
        Some(Step::Write(vec![Batch { writes: vec![write], dry_run_first }]))
    }

    fn rest(&mut self, now: Duration) {
        if self.backoff.in_force(&WHOLE, "", now).is_none() {
            self.backoff.forget_expired(now);
            self.adds_singly = false;
        }
        self.repairs.forget_expired(now);
        self.wakeup = Wakeup::from_iter([self.backoff.next_retry(now), self.repairs.next_end(now)]);
    }

    pub(super) fn record(&mut self, outcome: Outcome, now: Duration) {
        let adding = std::mem::take(&mut self.adding);
        let words = match outcome {
            Outcome::Done(stored) => return self.record_stored(stored.map(|object| *object), &adding, now),
            Outcome::Stale => return self.needs_read = true,
            Outcome::Failed(why) => return self.backoff.record(&WHOLE, "", why, Schedule::AFTER_FAILURE, now),
            Outcome::Forbidden(why) => return self.backoff.record(&WHOLE, "", why, Schedule::AFTER_REFUSAL, now),
            Outcome::Rejected(words) => words,
        };
        let key = match &adding[..] {
            [] => WHOLE,
            [entry] => entry.id().to_owned(),
            _ => return self.adds_singly = true,
        };
        self.backoff.record(&key, "", Verdict::new(Reason::Rejected, words), Schedule::AFTER_REFUSAL, now);
    }

    fn record_stored(&mut self, stored: Option<LiveObject>, added: &[Entry], now: Duration) {
        self.store_reply(stored, now);
        self.backoff.clear(&WHOLE, "");
        for entry in added {
            self.backoff.clear(&entry.id().to_owned(), "");
            self.is_altered |= self.verify(entry) != Some(entry.timeout);
        }
        let ids = self.live().iter().flat_map(|live| CheckObject::ids(&live.content)).map(str::to_owned).collect();
        let is_repair = std::mem::replace(&mut self.written, ids) == self.written;
        let explain = || {
            let message = format!("another writer keeps changing or deleting {}: stop that writer", self.object.key);
            Verdict::new(Reason::Contested, message)
        };
        self.repairs.record(&(), "", is_repair, explain, now);
    }

    /// Whether the object is there, and another try may yet delete it.
    pub(super) fn may_yet_be_deleted(&self) -> bool {
        self.live().is_some_and(|live| live.metadata.deletion_timestamp.is_none())
            && self.backoff.last(&WHOLE, "").is_none_or(|failure| !failure.is_refusal())
    }

    pub(super) fn release(&mut self) {
        self.cache.release();
    }

    pub(super) fn next_timer(&self) -> Option<Duration> {
        self.wakeup.tick()
    }
}
