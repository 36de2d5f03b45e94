//! The writes that make one ManagedResource hold a set's objects, or take it away.

use std::collections::BTreeMap;

use hookherd_api::{DeletionPolicy, Kind, marks};
use hookherd_manifest::merge::unmark;
use hookherd_manifest::{Content, LiveObject, ObjectKey};

use super::namespace::{Cached, Namespace, is_own};
use super::payload::Payload;
use super::resource::WantedResource;
use crate::model::{HubChange, HubWrite, ManagedResource, SetView, Shoot};
use crate::tenant::state::ObjectCache;

/// With this annotation on an object, the resource manager lets go of it. Leaving the object out would delete it.
const LET_GO: (&str, &str) = ("resources.gardener.cloud/mode", "Ignore");

/// What must happen before a set's ManagedResource is as it should be.
pub(super) enum Pending {
    /// The Secret with this name must be read.
    Read(String),
    Write(HubWrite),
}

/// One set's objects, and what becomes of those that leave.
#[derive(Clone, Copy)]
pub(super) struct SetPayload<'a> {
    pub(super) namespace: Namespace<'a>,
    pub(super) set: &'a SetView,
    /// The objects of all sets.
    pub(super) payloads: &'a ObjectCache,
    pub(super) policy: DeletionPolicy,
    /// The policy for the objects that the set drops.
    pub(super) prune_policy: DeletionPolicy,
    /// The versions in which the tenant was last seen to serve some kinds.
    pub(super) served: &'a BTreeMap<Kind, &'static str>,
    /// The tenant has a secretRef, so those are known sooner or later.
    pub(super) can_connect: bool,
}

impl<'a> SetPayload<'a> {
    pub(super) fn objects(self) -> impl Iterator<Item = &'a LiveObject> {
        let is_ours = move |object: &&LiveObject| object.content.annotations.get(marks::SET) == Some(&self.set.name);
        self.payloads.iter().map(AsRef::as_ref).filter(is_ours)
    }

    /// Returns the ManagedResource `name` once it holds the set's objects, and None while it is terminating. `stored`
    /// identifies what it last held as it should, so that writing the same again counts as a repair.
    pub(super) fn store(self, name: &str, stored: &mut Option<String>) -> Result<Option<&'a ManagedResource>, Pending> {
        let wanted: Vec<_> = self.objects().map(|it| (it.key.clone(), it.stored().clone())).collect();
        let leaving = self.namespace.seed.resources.get(name).map_or_else(Vec::new, |it| self.objects_leaving(it));
        if !leaving.is_empty() {
            let resource = self.store_exactly(name, [wanted.clone(), leaving].concat(), stored)?;
            if wanted.is_empty() || !resource.is_some_and(ManagedResource::is_applied) {
                return Ok(resource);
            }
        }
        self.store_exactly(name, wanted, stored)
    }

    /// What the set has dropped, in the form in which it must be applied once more before it leaves the payload.
    pub(super) fn objects_leaving(self, resource: &ManagedResource) -> Vec<(ObjectKey, Content)> {
        // The resource manager deletes before it applies, so a change that then fails would leave neither the old nor
        // the new. A hibernated one would never end the wait, which there is worth it only for a replacement.
        let waits = match self.namespace.seed.shoot {
            Shoot::Hibernated => self.objects().any(|object| !resource.applied.contains(&object.key.to_string())),
            _ => self.objects().next().is_some(),
        };
        let last_form = |old: LiveObject| {
            let content = old.stored();
            let has_moved = self.payloads.get(&old.key).is_some();
            if has_moved || self.prune_policy == DeletionPolicy::Orphan || content.annotations.contains_key(LET_GO.0) {
                let mut content = unmark(content);
                content.annotations.insert(LET_GO.0.to_owned(), LET_GO.1.to_owned());
                return Some((old.key.clone(), content));
            }
            (waits && resource.applied.contains(&old.key.to_string())).then(|| (old.key.clone(), content.clone()))
        };
        let stored = self.namespace.payload_of(resource).into_iter();
        stored.filter(|old| self.objects().all(|object| object.key != old.key)).filter_map(last_form).collect()
    }

    /// The version to pack a kind in: the one that the tenant serves, or without a secretRef the one that the set has.
    fn version(self, kind: Kind, resource: Option<&ManagedResource>) -> Option<&'static str> {
        if kind.info().versions.len() == 1 {
            return None;
        }
        let packed = || self.namespace.payload_of(resource?).iter().find(|it| it.key.kind == kind)?.version;
        let written = || {
            let manifest = self.set.target.spec.configurations.iter().find(|it| Kind::of(it) == Some(kind))?;
            kind.version_in(manifest["apiVersion"].as_str()?)
        };
        self.served
            .get(&kind)
            .copied()
            .or_else(|| self.can_connect.then(packed).flatten())
            .or_else(written)
            .or_else(packed)
    }

    fn store_exactly(
        self,
        name: &str,
        mut objects: Vec<(ObjectKey, Content)>,
        stored: &mut Option<String>,
    ) -> Result<Option<&'a ManagedResource>, Pending> {
        let Self { namespace, set, .. } = self;
        let live = namespace.seed.resources.get(name).map(AsRef::as_ref);
        objects.sort_by(|a, b| a.0.cmp(&b.0));
        let objects: Vec<_> = objects
            .into_iter()
            .map(|(key, content)| LiveObject::for_payload(&key, content, self.version(key.kind, live)))
            .collect();
        let payload = Payload::new(name, &objects, set.gardener.compress);
        let keep_objects =
            live.is_none_or(|live| is_own(live, Some(set))).then_some(self.policy == DeletionPolicy::Orphan);
        let goal = format!("{} {keep_objects:?}", payload.name);
        let is_repair = stored.as_ref() == Some(&goal);
        let send = |write| Err(Pending::Write(HubWrite { is_repair, ..write }));
        let send_secret = |change| send(namespace.write_secret(&set.name, &payload.name, change));

        let Some(secret) = namespace.seed.secrets.get(&payload.name) else {
            return send_secret(HubChange::Create(payload.secret(namespace.owner, &set.name)));
        };
        match namespace.secrets.get(namespace.seed, &payload.name) {
            Cached::Unknown => return Err(Pending::Read(payload.name.clone())),
            Cached::Present(data) if !payload.is_in(data) && !secret.terminating => {
                return send_secret(HubChange::Delete);
            }
            _ if namespace.set_of_secret(&payload.name) != Some(&set.name) => {
                return send_secret(HubChange::Merge(Payload::marks(Some((namespace.owner, &set.name)))));
            }
            _ => {}
        }
        let wanted = WantedResource { owner: namespace.owner, set: &set.name, secret: &payload.name, keep_objects };
        let Some(live) = live else { return send(wanted.create(name)) };
        if live.terminating {
            return Ok(None);
        }
        if let Some(update) = wanted.update(live) {
            return send(update);
        }
        *stored = Some(goal);
        Ok(Some(live))
    }
}

/// Deletes a ManagedResource of our own. Somebody else's keeps its payload, and only loses our marks.
pub(super) fn retire(
    namespace: Namespace<'_>,
    resource: &ManagedResource,
    name: &str,
    set: Option<&SetView>,
    keep_objects: bool,
) -> Result<(), Pending> {
    let change = if !is_own(resource, set) {
        if resource.terminating {
            return Ok(());
        }
        if let Some(secret) = resource.secrets.iter().find(|secret| namespace.set_of_secret(secret).is_some()) {
            return Err(Pending::Write(namespace.write_secret(name, secret, HubChange::Merge(Payload::marks(None)))));
        }
        ManagedResource::unmark()
    } else if resource.keeps_objects != keep_objects && (keep_objects || !resource.terminating) {
        ManagedResource::keep_objects(keep_objects)
    } else if resource.terminating {
        return Ok(());
    } else {
        HubChange::Delete
    };
    Err(Pending::Write(resource.write(name, change)))
}

/// Deletes the set's Secrets that no ManagedResource refers to. With `is_removal`, a terminating one does not count.
pub(super) fn sweep(namespace: Namespace<'_>, set: &str, is_removal: bool) -> Result<(), Pending> {
    let seed = namespace.seed;
    let is_used = |name| seed.resources.values().any(|it| it.secrets.contains(name) && !(is_removal && it.terminating));
    let mut ours = seed.secrets.iter().filter(|(name, _)| namespace.set_of_secret(name).is_some_and(|of| of == set));
    match ours.find(|(name, secret)| !secret.terminating && !is_used(name)) {
        Some((name, _)) => Err(Pending::Write(namespace.write_secret(set, name, HubChange::Delete))),
        None => Ok(()),
    }
}
