//! What is known about the objects in a tenant.
//!
//! The watch shows only objects with our label. So its silence about a name proves nothing, its "deleted" may mean
//! only that the label went, and it can lag behind the answers to our own requests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{Kind, Reason, Verdict, Webhook};
use hookherd_manifest::{LiveObject, ObjectKey, Owner};
use serde_json::Value;

/// How often a name that the watch does not show is read again.
const REREAD: Duration = Duration::from_secs(30);

/// Bounds what a writer that keeps renaming webhooks can make us remember.
const MAX_DEPARTED: usize = 256;

#[derive(Debug, Default)]
enum Sight {
    #[default]
    Unknown,
    Watched(Arc<LiveObject>),
    /// Absent, or without our label.
    Unwatched {
        object: Option<Arc<LiveObject>>,
        fresh_until: Duration,
    },
}

#[derive(Debug, Default)]
struct Slot {
    sight: Sight,
    /// The newest resourceVersion seen. Watch events up to it are old news.
    version: u64,
    /// The webhooks that have vanished from our object, newest first, for the tenant's own parts of them.
    departed: Vec<Value>,
}

impl Slot {
    fn object(&self) -> Option<&Arc<LiveObject>> {
        match &self.sight {
            Sight::Watched(object) => Some(object),
            Sight::Unwatched { object, .. } => object.as_ref(),
            Sight::Unknown => None,
        }
    }

    fn see(&mut self, sight: Sight) {
        let before = std::mem::replace(&mut self.sight, sight);
        let Sight::Watched(before) = before else { return };
        let now = self.object().cloned();
        self.departed.retain(|webhook| before.content.webhook(Webhook(webhook).name()).is_none());
        let is_gone = |webhook: &&Value| -> bool {
            now.as_ref().is_none_or(|now| now.content.webhook(Webhook(webhook).name()).is_none())
        };
        self.departed.splice(0..0, before.content.webhooks().iter().filter(is_gone).cloned());
        self.departed.truncate(MAX_DEPARTED);
    }
}

#[derive(Debug)]
pub struct Live {
    pub(super) owner: Owner,
    slots: BTreeMap<ObjectKey, Slot>,
    /// The kinds that cannot be listed, and why.
    unavailable: BTreeMap<Kind, Verdict>,
}

fn version(object: &LiveObject) -> u64 {
    object.metadata.resource_version.as_deref().and_then(|text| text.parse().ok()).unwrap_or(0)
}

impl Live {
    pub(super) fn new(owner: Owner) -> Self {
        Self { owner, slots: BTreeMap::new(), unavailable: BTreeMap::new() }
    }

    /// A complete list of one kind, which replaces all that was known about it.
    pub fn listed(&mut self, kind: Kind, objects: impl IntoIterator<Item = LiveObject>) {
        for (_, slot) in self.slots.iter_mut().filter(|(key, _)| key.kind == kind) {
            slot.see(Sight::Unknown);
            slot.version = 0;
        }
        self.unavailable.remove(&kind);
        objects.into_iter().for_each(|object| self.changed(object));
    }

    /// Nothing can be known of this kind until it is listed again.
    pub fn unlisted(&mut self, kind: Kind, problem: Verdict) {
        self.listed(kind, []);
        self.unavailable.insert(kind, problem);
    }

    pub(super) fn obstacle(&self, kind: Kind) -> Option<&Verdict> {
        self.unavailable.get(&kind)
    }

    /// Whether objects of this kind may exist out of our sight.
    pub(super) fn is_hidden(&self, kind: Kind) -> bool {
        self.obstacle(kind).is_some_and(|problem| problem.reason != Reason::KindNotServed)
    }

    /// The watch shows this object.
    pub fn changed(&mut self, object: LiveObject) {
        if let Some(slot) = self.if_news(&object) {
            slot.see(Sight::Watched(Arc::new(object)));
        }
    }

    /// The watch no longer shows this object.
    pub fn vanished(&mut self, object: &LiveObject) {
        if let Some(slot) = self.if_news(object) {
            slot.see(Sight::Unknown);
        }
    }

    /// The answer to a request of ours: the object, or that there is none.
    pub fn answered(&mut self, key: &ObjectKey, object: Option<LiveObject>, now: Duration) {
        let slot = self.slots.entry(key.clone()).or_default();
        slot.version = object.as_ref().map_or(slot.version, version);
        slot.see(match object.map(Arc::new) {
            Some(object) if self.owner.marked(&object) => Sight::Watched(object),
            object => Sight::Unwatched { object, fresh_until: now + REREAD },
        });
    }

    pub(super) fn doubt(&mut self, key: &ObjectKey) {
        self.slots.entry(key.clone()).or_default().see(Sight::Unknown);
    }

    fn if_news(&mut self, object: &LiveObject) -> Option<&mut Slot> {
        let slot = self.slots.entry(object.key.clone()).or_default();
        let version = version(object);
        if version != 0 && version <= slot.version {
            return None;
        }
        slot.version = version;
        Some(slot)
    }

    pub(super) fn get(&self, key: &ObjectKey) -> Option<&Arc<LiveObject>> {
        self.slots.get(key)?.object()
    }

    pub(super) fn is_absent(&self, key: &ObjectKey) -> bool {
        self.slots.get(key).is_some_and(|slot| matches!(slot.sight, Sight::Unwatched { object: None, .. }))
    }

    pub(super) fn departed(&self, key: &ObjectKey) -> &[Value] {
        self.slots.get(key).map_or(&[], |slot| &slot.departed)
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &Arc<LiveObject>> {
        self.slots.values().filter_map(Slot::object)
    }

    pub(super) fn needs_read(&self, key: &ObjectKey, now: Duration) -> bool {
        match self.slots.get(key).map(|slot| &slot.sight) {
            _ if self.obstacle(key.kind).is_some() => false,
            None | Some(Sight::Unknown) => true,
            Some(Sight::Unwatched { fresh_until, .. }) => *fresh_until <= now,
            Some(Sight::Watched(_)) => false,
        }
    }

    pub(super) fn next_read(&self) -> Option<Duration> {
        let due = |slot: &Slot| -> Option<Duration> {
            if let Sight::Unwatched { fresh_until, .. } = slot.sight { Some(fresh_until) } else { None }
        };
        self.slots.values().filter_map(due).min()
    }

    /// Forgets the names that neither the watch nor `matters` has a use for.
    pub(super) fn retain(&mut self, matters: impl Fn(&ObjectKey) -> bool) {
        self.slots.retain(|key, slot| matches!(slot.sight, Sight::Watched(_)) || matters(key));
    }
}
