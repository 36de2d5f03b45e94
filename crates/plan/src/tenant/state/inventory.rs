//! The objects that are hookherd's in a tenant, even if they lose their marks.

use std::collections::BTreeMap;

use hookherd_api::{Hashes, ObjectStatus, TenantClusterStatus, marks};
use hookherd_manifest::render::Desired;
use hookherd_manifest::{Content, ObjectKey};

use super::objects::ObjectCache;
use crate::model::SetRecord;

/// The rollout that created an object while its set had no stable revision.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Origin {
    revision: String,
    record: Option<String>,
}

impl Origin {
    pub(crate) fn new(revision: &str, record: Option<&SetRecord>) -> Self {
        Self { revision: revision.to_owned(), record: record.and_then(|record| record.id.clone()) }
    }

    pub(crate) fn of(object: &Content) -> Option<Self> {
        let mark = |key| object.annotations.get(key).cloned();
        Some(Self { revision: mark(marks::CREATED_IN)?, record: mark(marks::CREATED_UNDER) })
    }

    pub(crate) fn mark(self, object: &mut Content) {
        object.annotations.insert(marks::CREATED_IN.to_owned(), self.revision);
        object.annotations.extend(self.record.map(|id| (marks::CREATED_UNDER.to_owned(), id)));
    }
}

#[derive(Debug)]
pub(crate) struct InventoryEntry {
    pub(crate) set: String,
    pub(crate) uid: Option<String>,
    pub(crate) hashes: Hashes,
    /// The last seen value of the `created-in` and `created-under` annotations.
    pub(crate) origin: Option<Origin>,
}

#[derive(Debug)]
pub(crate) struct Inventory(BTreeMap<ObjectKey, InventoryEntry>);

impl Inventory {
    pub(crate) fn from_status(status: &TenantClusterStatus) -> Self {
        let mut entries = BTreeMap::new();
        for set in &status.sets {
            for ObjectStatus { kind, name, uid, hashes } in set.objects.iter().cloned() {
                entries.insert(
                    ObjectKey { kind, name },
                    InventoryEntry { set: set.name.clone(), uid, hashes, origin: None },
                );
            }
        }
        Self(entries)
    }

    pub(crate) fn to_status(&self, set: &str) -> Vec<ObjectStatus> {
        let entries = self.0.iter().filter(|(_, entry)| entry.set == set);
        entries
            .map(|(key, entry)| ObjectStatus {
                kind: key.kind,
                name: key.name.clone(),
                uid: entry.uid.clone(),
                hashes: entry.hashes.clone(),
            })
            .collect()
    }

    /// Adds what carries our marks, and drops what is now somebody else's.
    pub(crate) fn refresh(&mut self, objects: &ObjectCache) {
        for object in objects.iter() {
            let uid = &object.metadata.uid;
            let origin = Origin::of(&object.content);
            let is_marked = objects.owner.marked(object);
            match (self.0.get_mut(&object.key), object.content.annotations.get(marks::SET)) {
                _ if objects.owner.excluded_from(object) => self.remove(&object.key),
                // This is not our object with its marks stripped, but another of the same name.
                (Some(entry), None) if !is_marked && entry.uid.is_some() && entry.uid != *uid => {
                    self.remove(&object.key)
                }
                (Some(entry), _) => {
                    entry.uid.clone_from(uid);
                    entry.origin = origin;
                }
                (None, Some(set)) if is_marked => {
                    let entry =
                        InventoryEntry { set: set.clone(), uid: uid.clone(), hashes: Hashes::default(), origin };
                    self.insert(object.key.clone(), entry);
                }
                (None, _) => {}
            }
        }
    }

    pub(crate) fn get(&self, key: &ObjectKey) -> Option<&InventoryEntry> {
        self.0.get(key)
    }

    pub(crate) fn insert(&mut self, key: ObjectKey, entry: InventoryEntry) {
        self.0.insert(key, entry);
    }

    pub(crate) fn held(&self, key: &ObjectKey) -> Option<&String> {
        self.get(key)?.hashes.held.as_ref()
    }

    pub(crate) fn set_held(&mut self, key: &ObjectKey, held: String) {
        if let Some(entry) = self.0.get_mut(key) {
            entry.hashes.held = Some(held);
        }
    }

    /// Whether this very content was applied to the object before, so that a write of it would be a repair.
    pub(crate) fn has_applied(&self, desired: &Desired) -> bool {
        self.get(&desired.key).is_some_and(|entry| entry.hashes.desired == desired.hash)
    }

    pub(crate) fn remove(&mut self, key: &ObjectKey) {
        self.0.remove(key);
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.0.keys()
    }

    /// The set of each object.
    pub(crate) fn sets(&self) -> impl Iterator<Item = &String> {
        self.0.values().map(|entry| &entry.set)
    }

    pub(crate) fn of_set<'a>(&'a self, set: &'a str) -> impl Iterator<Item = &'a ObjectKey> {
        self.0.iter().filter(move |(_, entry)| entry.set == set).map(|(key, _)| key)
    }

    pub(crate) fn has_any(&self, set: &str) -> bool {
        self.of_set(set).next().is_some()
    }

    /// Whether a first rollout has created some object of the set.
    pub(crate) fn has_origin(&self, set: &str) -> bool {
        self.0.values().any(|entry| entry.set == set && entry.origin.is_some())
    }

    pub(crate) fn was_created_by(&self, key: &ObjectKey, origin: &Origin) -> bool {
        self.get(key).is_some_and(|entry| entry.origin.as_ref() == Some(origin))
    }
}
