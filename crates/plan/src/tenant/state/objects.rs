//! What is known about the objects in a tenant.
//!
//! The watch shows only objects with our label. So its silence about a name proves nothing, its "deleted" may mean
//! only that the label went, and it can lag behind the replies to our own requests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{Kind, Reason, Verdict, Webhook};
use hookherd_manifest::{LiveObject, ObjectKey, Owner};
use serde_json::Value;

use crate::model::{WatchEvent, version_of};

/// How often a name that the watch does not show is read again.
const REREAD: Duration = Duration::from_secs(30);

/// This bounds what a writer that keeps renaming webhooks can make us remember.
const MAX_REMOVED_WEBHOOKS: usize = 256;

#[derive(Debug, Default)]
enum Cached {
    #[default]
    Unknown,
    Watched(Arc<LiveObject>),
    /// The object is absent, or lacks our label.
    Unwatched {
        object: Option<Arc<LiveObject>>,
        fresh_until: Duration,
    },
}

#[derive(Debug, Default)]
struct Entry {
    cached: Cached,
    /// The newest resourceVersion that was seen. Watch events up to it are ignored.
    version: u64,
    /// The webhooks that have vanished from our object, newest first. A repair restores the tenant's own fields from them.
    removed_webhooks: Vec<Value>,
}

impl Entry {
    fn object(&self) -> Option<&Arc<LiveObject>> {
        match &self.cached {
            Cached::Watched(object) => Some(object),
            Cached::Unwatched { object, .. } => object.as_ref(),
            Cached::Unknown => None,
        }
    }

    fn replace(&mut self, cached: Cached) {
        let Cached::Watched(before) = std::mem::replace(&mut self.cached, cached) else { return };
        let now = self.object().cloned();
        let has = |object: &LiveObject, webhook: &Value| object.content.webhook(Webhook(webhook).name()).is_some();
        self.removed_webhooks.retain(|webhook| !has(&before, webhook));
        let removed =
            before.content.webhooks().iter().filter(|webhook| now.as_ref().is_none_or(|now| !has(now, webhook)));
        self.removed_webhooks.splice(0..0, removed.cloned());
        self.removed_webhooks.truncate(MAX_REMOVED_WEBHOOKS);
    }
}

#[derive(Debug)]
pub(crate) struct ObjectCache {
    pub(crate) owner: Owner,
    entries: BTreeMap<ObjectKey, Entry>,
    /// The kinds that cannot be listed, and why.
    unavailable: BTreeMap<Kind, Verdict>,
}

impl ObjectCache {
    pub(crate) fn new(owner: Owner) -> Self {
        Self { owner, entries: BTreeMap::new(), unavailable: BTreeMap::new() }
    }

    pub(crate) fn observe(&mut self, kind: Kind, event: WatchEvent<LiveObject>) {
        match event {
            WatchEvent::Listed(objects) => {
                for (_, entry) in self.entries.iter_mut().filter(|(key, _)| key.kind == kind) {
                    entry.replace(Cached::Unknown);
                    entry.version = 0;
                }
                self.unavailable.remove(&kind);
                for object in objects {
                    self.observe(kind, WatchEvent::Changed(object));
                }
            }
            WatchEvent::Changed(object) => {
                if let Some(entry) = self.entry_if_newer(&object) {
                    entry.replace(Cached::Watched(Arc::new(object)));
                }
            }
            WatchEvent::Deleted(object) => {
                if let Some(entry) = self.entry_if_newer(&object) {
                    entry.replace(Cached::Unknown);
                }
            }
        }
    }

    /// Whether a watch's event shows only what a reply has shown already.
    pub(crate) fn has_seen(&self, object: &LiveObject) -> bool {
        let version = version_of(&object.metadata);
        version != 0 && self.entries.get(&object.key).is_some_and(|entry| version <= entry.version)
    }

    /// Frees the parsed form of each object.
    pub(crate) fn release(&mut self) {
        for entry in self.entries.values_mut() {
            if let Cached::Watched(object) | Cached::Unwatched { object: Some(object), .. } = &mut entry.cached {
                object.release();
            }
        }
    }

    fn entry_if_newer(&mut self, object: &LiveObject) -> Option<&mut Entry> {
        let entry = self.entries.entry(object.key.clone()).or_default();
        let version = version_of(&object.metadata);
        if version != 0 && version <= entry.version {
            return None;
        }
        entry.version = version;
        Some(entry)
    }

    /// Nothing can be known of this kind until it is listed again.
    pub(crate) fn mark_unavailable(&mut self, kind: Kind, why: Verdict) {
        self.observe(kind, WatchEvent::Listed(Vec::new()));
        self.unavailable.insert(kind, why);
    }

    pub(crate) fn why_unavailable(&self, kind: Kind) -> Option<&Verdict> {
        self.unavailable.get(&kind)
    }

    /// Whether objects of this kind may exist although they cannot be seen.
    pub(crate) fn is_hidden(&self, kind: Kind) -> bool {
        self.why_unavailable(kind).is_some_and(|why| why.reason != Reason::KindNotServed)
    }

    /// Takes in the reply to a request of ours, which is the object or that there is none.
    pub(crate) fn store_reply(&mut self, key: &ObjectKey, object: Option<LiveObject>, now: Duration) {
        let entry = self.entries.entry(key.clone()).or_default();
        entry.version = object.as_ref().map_or(entry.version, |object| version_of(&object.metadata));
        entry.replace(match object.map(Arc::new) {
            Some(object) if self.owner.marked(&object) => Cached::Watched(object),
            object => Cached::Unwatched { object, fresh_until: now + REREAD },
        });
    }

    pub(crate) fn invalidate(&mut self, key: &ObjectKey) {
        self.entries.entry(key.clone()).or_default().replace(Cached::Unknown);
    }

    pub(crate) fn get(&self, key: &ObjectKey) -> Option<&Arc<LiveObject>> {
        self.entries.get(key)?.object()
    }

    /// Whether the tenant has said that there is no such object.
    pub(crate) fn is_absent(&self, key: &ObjectKey) -> bool {
        self.entries.get(key).is_some_and(|entry| matches!(entry.cached, Cached::Unwatched { object: None, .. }))
    }

    /// Takes in what an earlier process knew of an object's webhooks.
    pub(super) fn recall(&mut self, key: ObjectKey, webhooks: Vec<Value>) {
        self.entries.entry(key).or_default().removed_webhooks = webhooks;
    }

    pub(crate) fn removed_webhooks(&self, key: &ObjectKey) -> &[Value] {
        self.entries.get(key).map_or(&[], |entry| &entry.removed_webhooks)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<LiveObject>> {
        self.entries.values().filter_map(Entry::object)
    }

    pub(crate) fn needs_read(&self, key: &ObjectKey, now: Duration) -> bool {
        match self.entries.get(key).map(|entry| &entry.cached) {
            _ if self.why_unavailable(key.kind).is_some() => false,
            None | Some(Cached::Unknown) => true,
            Some(Cached::Unwatched { fresh_until, .. }) => *fresh_until <= now,
            Some(Cached::Watched(_)) => false,
        }
    }

    pub(crate) fn next_read(&self) -> Option<Duration> {
        let due = |entry: &Entry| match entry.cached {
            Cached::Unwatched { fresh_until, .. } => Some(fresh_until),
            _ => None,
        };
        self.entries.values().filter_map(due).min()
    }

    /// Forgets the names that the watch does not show and `matters` has no use for. Of one that `may_return`, the removed
    /// webhooks are kept.
    pub(crate) fn retain(&mut self, matters: impl Fn(&ObjectKey) -> bool, may_return: impl Fn(&ObjectKey) -> bool) {
        self.entries.retain(|key, entry| {
            if matches!(entry.cached, Cached::Watched(_)) || matters(key) {
                return true;
            }
            entry.cached = Cached::Unknown;
            may_return(key)
        });
    }
}
