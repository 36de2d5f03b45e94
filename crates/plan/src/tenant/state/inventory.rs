//! The objects that are hookherd's in a tenant, even if they lose their marks.

use std::collections::BTreeMap;

use hookherd_api::{Hashes, ObjectStatus, TenantClusterStatus, marks};
use hookherd_manifest::render::Desired;
use hookherd_manifest::{Content, LiveObject, ObjectKey};

use super::objects::ObjectCache;
use crate::model::{RolloutState, SetRecord};

/// The rollout that created an object while its set had no stable revision, or for a tenant that an edit had added.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Origin {
    revision: String,
    record: Option<String>,
}

impl Origin {
    pub(crate) fn new(revision: &str, record: Option<&SetRecord>) -> Self {
        Self { revision: revision.to_owned(), record: record.and_then(|record| record.id.clone()) }
    }

    pub(crate) fn of_addition(rollout: &RolloutState) -> Option<Self> {
        rollout
            .is_for_added_tenants
            .then(|| Self { revision: rollout.revision.clone(), record: Some(rollout.id.clone()) })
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
    /// It has had the `adopted` annotation, which an orphaning removes a moment before the status says so.
    pub(crate) is_adopted: bool,
    /// The object comes from another set, and this one has not applied anything to it yet.
    pub(crate) is_inherited: bool,
    /// No revision that the hub knows has the object. The hub may be from an earlier time, so it is not pruned.
    pub(crate) is_stray: bool,
}

impl InventoryEntry {
    /// The entry for an object to which nothing is known to have been applied.
    pub(crate) fn found(set: &str, object: &LiveObject) -> Self {
        Self {
            set: set.to_owned(),
            uid: object.metadata.uid.clone(),
            hashes: Hashes::default(),
            origin: Origin::of(&object.content),
            is_adopted: object.content.annotations.contains_key(marks::ADOPTED),
            is_inherited: false,
            is_stray: false,
        }
    }
}

/// Whether an object with our marks is no copy. `is_named` says whether its set has that name, if the hub has the set.
pub(crate) fn is_delivered(object: &LiveObject, is_named: Option<bool>) -> bool {
    is_named == Some(true) || object.is_original().unwrap_or(is_named.is_none() && object.was_written_by_hookherd)
}

#[derive(Debug)]
pub(crate) struct Inventory(BTreeMap<ObjectKey, InventoryEntry>);

impl Inventory {
    pub(crate) fn from_status(status: &TenantClusterStatus) -> Self {
        let mut entries = BTreeMap::new();
        for set in &status.sets {
            for ObjectStatus { kind, name, uid, hashes, adopted, inherited, stray } in set.objects.iter().cloned() {
                entries.insert(
                    ObjectKey { kind, name },
                    InventoryEntry {
                        set: set.name.clone(),
                        uid,
                        hashes,
                        origin: None,
                        is_adopted: adopted,
                        is_inherited: inherited,
                        is_stray: stray,
                    },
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
                adopted: entry.is_adopted,
                inherited: entry.is_inherited,
                stray: entry.is_stray,
            })
            .collect()
    }

    /// Adds what carries our marks and is no copy, and drops what is now somebody else's. `is_named_by` says whether a set has
    /// an object of that name, and gives None for a set that the hub does not have.
    pub(crate) fn refresh(&mut self, objects: &ObjectCache, is_named_by: impl Fn(&str, &ObjectKey) -> Option<bool>) {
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
                    entry.is_adopted &= entry.uid == *uid;
                    entry.is_adopted |= object.content.annotations.contains_key(marks::ADOPTED);
                    entry.uid.clone_from(uid);
                    entry.origin = origin;
                }
                (None, Some(set)) if is_marked => {
                    let is_named = is_named_by(set, &object.key);
                    if is_delivered(object, is_named) {
                        let is_stray = is_named == Some(false);
                        self.insert(
                            object.key.clone(),
                            InventoryEntry { is_stray, ..InventoryEntry::found(set, object) },
                        );
                    }
                }
                (None, _) => {}
            }
        }
    }

    pub(crate) fn is_stray(&self, key: &ObjectKey) -> bool {
        self.get(key).is_some_and(|entry| entry.is_stray)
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
