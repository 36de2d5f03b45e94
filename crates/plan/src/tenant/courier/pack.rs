//! The writes that make one ManagedResource hold a set's objects.

use hookherd_api::{DeletionPolicy, marks};
use hookherd_manifest::merge::unmark;
use hookherd_manifest::{Content, LiveObject, ObjectKey};
use kube::core::DynamicObject;

use super::Courier;
use super::ship::{Next, write_secret};
use crate::gardener::{HubChange, HubWrite, ManagedResource, Payload, Seed, Shoot, Wanted};
use crate::hub::SetView;
use crate::tenant::Live;

/// On an object in a payload: the resource manager lets go of it, where leaving it out would delete it.
const LET_GO: (&str, &str) = ("resources.gardener.cloud/mode", "Ignore");

/// What one set has to ship.
#[derive(Clone, Copy)]
pub(super) struct Consignment<'a> {
    pub(super) set: &'a SetView,
    /// The objects of all sets.
    pub(super) payloads: &'a Live,
    pub(super) policy: DeletionPolicy,
    /// Of the objects that the set drops.
    pub(super) removal: DeletionPolicy,
}

impl<'a> Consignment<'a> {
    pub(super) fn objects(self) -> impl Iterator<Item = &'a LiveObject> {
        let is_ours = move |object: &&LiveObject| object.content.annotations.get(marks::SET) == Some(&self.set.name);
        self.payloads.objects().map(AsRef::as_ref).filter(is_ours)
    }
}

impl Courier {
    /// The ManagedResource `name`, once it holds the set's objects. None while it is terminating.
    pub(super) fn store<'a>(
        &mut self,
        seed: &'a Seed,
        cargo: Consignment<'_>,
        name: &str,
    ) -> Result<Option<&'a ManagedResource>, Next> {
        let wanted: Vec<(ObjectKey, Content)> =
            cargo.objects().map(|it| (it.key.clone(), it.stored().clone())).collect();
        let parting = seed.resources.get(name).map_or_else(Vec::new, |it| self.parting(seed, cargo, it));
        if !parting.is_empty() {
            let resource = self.store_exactly(seed, cargo, name, [wanted.clone(), parting].concat())?;
            if wanted.is_empty() || !resource.is_some_and(|resource| resource.progress.is_applied()) {
                return Ok(resource);
            }
        }
        self.store_exactly(seed, cargo, name, wanted)
    }

    /// Whether an override has begun or ended since the ManagedResource was written.
    pub(super) fn owes_override(&self, seed: &Seed, payloads: &Live, resource: &ManagedResource) -> bool {
        let mut stored = resource.secrets.iter().flat_map(|name| self.unpack(seed, name));
        stored.any(|old| payloads.get(&old.key).is_some_and(|new| new.overridden != old.overridden))
    }

    /// What the set has dropped, in the form in which it must be applied once more before it leaves the payload.
    pub(super) fn parting(
        &self,
        seed: &Seed,
        cargo: Consignment<'_>,
        resource: &ManagedResource,
    ) -> Vec<(ObjectKey, Content)> {
        let stored: Vec<LiveObject> = resource.secrets.iter().flat_map(|name| self.unpack(seed, name)).collect();
        // The resource manager deletes before it applies, so a change that then fails would leave neither the old nor
        // the new. A sleeping one would never end the wait, which there is worth it only for a replacement.
        let waits = match seed.shoot {
            Shoot::Hibernated => cargo.objects().any(|object| !resource.applied.contains(&object.key.to_string())),
            _ => cargo.objects().next().is_some(),
        };
        let part = |old: LiveObject| -> Option<(ObjectKey, Content)> {
            let key = old.key.clone();
            let content = old.stored().clone();
            let has_moved = cargo.payloads.get(&key).is_some();
            if has_moved || cargo.removal == DeletionPolicy::Orphan || content.annotations.contains_key(LET_GO.0) {
                let mut content = unmark(&content);
                content.annotations.insert(LET_GO.0.to_owned(), LET_GO.1.to_owned());
                return Some((key, content));
            }
            (waits && resource.applied.contains(&key.to_string())).then_some((key, content))
        };
        stored.into_iter().filter(|old| cargo.objects().all(|object| object.key != old.key)).filter_map(part).collect()
    }

    fn store_exactly<'a>(
        &mut self,
        seed: &'a Seed,
        cargo: Consignment<'_>,
        name: &str,
        mut objects: Vec<(ObjectKey, Content)>,
    ) -> Result<Option<&'a ManagedResource>, Next> {
        let set = cargo.set;
        let live = seed.resources.get(name).map(AsRef::as_ref);
        objects.sort_by(|a, b| a.0.cmp(&b.0));
        let objects: Vec<DynamicObject> =
            objects.into_iter().map(|(key, content)| LiveObject::request(&key, content, None)).collect();
        let payload = Payload::new(name, &objects, set.gardener.compress);
        let is_own = live.is_none_or(|live| self.is_own(live, Some(set)));
        let keep_objects = is_own.then_some(cargo.policy == DeletionPolicy::Orphan);
        let goal = format!("{} {keep_objects:?}", payload.name);
        let is_repair = self.parcel(&set.name).shipped.as_ref() == Some(&goal);
        let send = |write: HubWrite| Err(Next::Write(HubWrite { is_repair, ..write }));
        let secret = |change: HubChange| send(write_secret(seed, &set.name, &payload.name, change));

        let Some(stored) = seed.secrets.get(&payload.name) else {
            return secret(HubChange::Create(payload.secret(self.owner(), &set.name)));
        };
        let data = self.body(seed, &payload.name).ok_or_else(|| Next::Fetch(payload.name.clone()))?;
        if data.is_some_and(|data| !payload.is_in(data)) && !stored.terminating {
            return secret(HubChange::Delete);
        } else if self.set_of_secret(seed, &payload.name) != Some(&set.name) {
            return secret(HubChange::Merge(Payload::marks(Some((self.owner(), &set.name)))));
        }
        let wanted = Wanted { owner: self.owner(), set: &set.name, secret: &payload.name, keep_objects };
        match live {
            None => send(wanted.create(name)),
            Some(live) if live.terminating => Ok(None),
            Some(live) => wanted.update(live).map_or_else(
                || {
                    self.parcel(&set.name).shipped = Some(goal);
                    Ok(Some(live))
                },
                send,
            ),
        }
    }
}
