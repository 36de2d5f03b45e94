//! Which set may write which object.

use std::collections::{BTreeMap, BTreeSet};

use hookherd_api::{DeletionPolicy, Hashes, Reason, Verdict, marks};
use hookherd_manifest::ObjectKey;

use super::intent::{Delivery, Inputs, Intent};
use super::{Held, Tenant};

pub(super) type Intents = BTreeMap<String, Intent>;

/// The one set that may write each wanted object.
pub(super) type Writers = BTreeMap<ObjectKey, String>;

impl Tenant {
    /// Adds what carries our marks to the inventory, and drops what is now somebody else's.
    pub(super) fn take_stock(&mut self) {
        for object in self.live.objects() {
            let uid = &object.metadata.uid;
            let set = object.content.annotations.get(marks::SET);
            let created_in = super::order::Origin::of(&object.content);
            let is_marked = self.live.owner.marked(object);
            match (self.inventory.get_mut(&object.key), set) {
                _ if self.live.owner.excluded_from(object) => _ = self.inventory.remove(&object.key),
                // Not ours with its marks stripped, but another of the same name.
                (Some(held), None) if !is_marked && held.uid.is_some() && held.uid != *uid => {
                    _ = self.inventory.remove(&object.key)
                }
                (Some(held), _) => {
                    held.uid.clone_from(uid);
                    held.created_in = created_in;
                }
                (None, Some(set)) if is_marked => {
                    let held = Held { set: set.clone(), uid: uid.clone(), hashes: Hashes::default(), created_in };
                    self.inventory.insert(object.key.clone(), held);
                }
                (None, _) => {}
            }
        }
        // A set that holds nothing here is at no revision.
        let holders: BTreeSet<&String> = self.inventory.values().map(|held| &held.set).collect();
        self.revisions.retain(|set, _| holders.contains(set));
        self.last_good.retain(|set, _| holders.contains(set));
    }

    /// Decides who writes what, holding back each change that would end in a conflict.
    pub(super) fn arbitrate(&self, intents: &mut Intents, inputs: &Inputs<'_>) -> Writers {
        // A set that is held back keeps its objects, which can bring another set a conflict.
        'again: loop {
            let writers = self.writers(intents);
            for set in intents.keys().cloned().collect::<Vec<String>>() {
                let Some(delivery) = intents.get(&set).and_then(Intent::delivery).filter(|it| it.setback.is_none())
                else {
                    continue;
                };
                let conflicts: Vec<(ObjectKey, Verdict)> =
                    (delivery.rendering.iter().flat_map(|rendering| &rendering.objects))
                        .filter_map(|object| {
                            Some((object.key.clone(), self.conflict(delivery, &object.key, intents, &writers)?))
                        })
                        .collect();
                if let Some(Intent::Deliver(delivery)) = intents.get_mut(&set)
                    && !conflicts.is_empty()
                    && self.retreat(delivery, &conflicts, inputs)
                {
                    continue 'again;
                }
            }
            return writers;
        }
    }

    /// The holder keeps an object; a free one goes to the oldest set that may take it.
    fn writers(&self, intents: &Intents) -> Writers {
        let mut deliveries: Vec<&Delivery> = intents.values().filter_map(Intent::delivery).collect();
        deliveries.sort_by_key(|delivery| delivery.set.created);
        let mut writers = Writers::new();
        for delivery in deliveries {
            for key in delivery.claims.iter().filter(|key| self.obstacle(delivery, key, intents).is_none()) {
                writers.entry(key.clone()).or_insert_with(|| delivery.set.name.clone());
            }
        }
        writers
    }

    /// Why this set may not write an object that it wants.
    pub(super) fn conflict(
        &self,
        taker: &Delivery,
        key: &ObjectKey,
        intents: &Intents,
        writers: &Writers,
    ) -> Option<Verdict> {
        let why = match writers.get(key) {
            Some(set) if *set == taker.set.name => return None,
            Some(set) => taken_by(set),
            None => self.obstacle(taker, key, intents)?,
        };
        Some(Verdict::new(Reason::Conflict, format!("{key} {why}")))
    }

    fn obstacle(&self, taker: &Delivery, key: &ObjectKey, intents: &Intents) -> Option<String> {
        let adopt = taker.set.adopt;
        let Some(Held { set: holder, .. }) = self.inventory.get(key) else {
            let object = self.live.get(key).filter(|object| !self.live.owner.marked(object))?;
            return if self.live.owner.excluded_from(object) {
                Some(format!(
                    "belongs to another TenantCluster or hookherd instance: remove it there, or rename it in this set. If that \
                     owner is gone, remove the object's label {} and set adopt: true",
                    marks::OWNER
                ))
            } else {
                (!adopt).then(|| {
                    "exists in the tenant and is not hookherd's: set adopt: true to take it over, or rename it in this set"
                        .to_owned()
                })
            };
        };
        // An object that its holder would delete changes hands in place instead, so that it is never absent.
        let kept = match intents.get(holder) {
            _ if *holder == taker.set.name => false,
            Some(Intent::Deliver(other)) if other.setback.is_some() || other.claims.contains(key) => true,
            Some(Intent::Deliver(other)) => other.policy == DeletionPolicy::Orphan && !adopt,
            Some(Intent::Remove(policy)) => *policy == DeletionPolicy::Orphan && !adopt,
            Some(Intent::Suspended) => true,
            Some(Intent::Missing) | None => {
                return (!adopt && self.live.get(key).is_some()).then(|| {
                    format!("belongs to WebhookSet {holder}, which the hub does not have: restore that set, or set adopt: true")
                });
            }
        };
        kept.then(|| taken_by(holder))
    }
}

fn taken_by(set: &str) -> String {
    format!("belongs to WebhookSet {set}: remove it from one of the two sets, or rename it")
}
