//! Questions about a tenant's hub namespace: whose each ManagedResource and Secret is, and what it holds.

use std::collections::{BTreeMap, BTreeSet};

use hookherd_api::Webhook;
use hookherd_manifest::{LiveObject, Owner};

use super::payload::{Payload, decode};
use crate::model::{HubChange, HubKind, HubWrite, ManagedResource, SecretData, Seed, SetView, TenantView};
use crate::tenant::state::ObjectCache;

/// The contents of Secrets. The hub's watch keeps only their metadata.
#[derive(Default)]
pub(super) struct SecretCache {
    /// By name, the resourceVersion at which a Secret was asked for, and its content if it exists.
    contents: BTreeMap<String, (Option<String>, Option<SecretData>)>,
    /// The resourceVersions at which Secrets are being asked for.
    requested: BTreeMap<String, Option<String>>,
}

pub(super) enum Cached<'a> {
    /// The Secret must be read. One that the watch does not show is read too, since the watch may lag.
    Unknown,
    Absent,
    Present(&'a SecretData),
}

impl SecretCache {
    pub(super) fn get(&self, seed: &Seed, name: &str) -> Cached<'_> {
        match self.contents.get(name).filter(|(version, _)| *version == version_of(seed, name)) {
            None => Cached::Unknown,
            Some((_, None)) => Cached::Absent,
            Some((_, Some(data))) => Cached::Present(data),
        }
    }

    /// Returns those of the names that must be read.
    pub(super) fn request<'a>(&mut self, seed: &Seed, names: impl IntoIterator<Item = &'a String>) -> Vec<String> {
        let unknown = names.into_iter().filter(|name| matches!(self.get(seed, name), Cached::Unknown));
        self.requested = unknown.map(|name| (name.clone(), version_of(seed, name))).collect();
        self.requested.keys().cloned().collect()
    }

    pub(super) fn store_reply(&mut self, name: &str, data: Option<SecretData>) {
        let version = self.requested.remove(name).flatten();
        self.insert(name, version, data);
    }

    pub(super) fn insert(&mut self, name: &str, version: Option<String>, data: Option<SecretData>) {
        self.contents.insert(name.to_owned(), (version, data));
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&String) -> bool) {
        self.contents.retain(|name, _| keep(name));
    }
}

fn version_of(seed: &Seed, secret: &str) -> Option<String> {
    seed.secrets.get(secret).map(|secret| secret.version.clone())
}

#[derive(Clone, Copy)]
pub(super) struct Namespace<'a> {
    pub(super) seed: &'a Seed,
    pub(super) owner: &'a Owner,
    pub(super) secrets: &'a SecretCache,
}

impl<'a> Namespace<'a> {
    pub(super) fn new(view: &'a TenantView, owner: &'a Owner, secrets: &'a SecretCache) -> Option<Self> {
        Some(Self { seed: view.seed.as_ref()?.as_ref().ok()?, owner, secrets })
    }

    /// The set whose payload a Secret is marked as, if it is this tenant's.
    pub(super) fn set_of_secret(self, name: &str) -> Option<&'a String> {
        let (owner, set) = self.seed.secrets.get(name)?.payload_of.as_deref()?;
        (owner == self.owner.as_str()).then_some(set)
    }

    /// The set that a ManagedResource belongs to: by its marks, or if those were stripped by its Secret's.
    pub(super) fn holder(self, resource: &'a ManagedResource) -> Option<&'a String> {
        let marked = resource.set().filter(|_| resource.owner.as_deref() == Some(self.owner.as_str()));
        marked.or_else(|| resource.secrets.iter().find_map(|name| self.set_of_secret(name)))
    }

    /// The set of each ManagedResource and Secret that is this tenant's.
    pub(super) fn sets(self) -> impl Iterator<Item = &'a String> {
        let of_secrets = self.seed.secrets.keys().filter_map(move |name| self.set_of_secret(name));
        self.seed.resources.values().filter_map(move |resource| self.holder(resource)).chain(of_secrets)
    }

    pub(super) fn resources_of(self, set: &'a str) -> impl Iterator<Item = &'a ManagedResource> {
        let all = self.seed.resources.values().map(AsRef::as_ref);
        all.filter(move |resource| self.holder(resource).is_some_and(|holder| holder == set))
    }

    /// The Secrets of the ManagedResources that are ours, or that a set wants to write.
    pub(super) fn needed_secrets(self, view: &TenantView) -> BTreeSet<String> {
        let selecting = view.sets.views.values().filter(|set| view.selected_by(set));
        let wanted: BTreeSet<_> = selecting.map(|set| set.managed_resource()).collect();
        let resources =
            self.seed.resources.values().filter(|it| wanted.contains(&it.name) || self.holder(it).is_some());
        resources.flat_map(|resource| &resource.secrets).cloned().collect()
    }

    /// The objects in those of a ManagedResource's Secrets that are ours and intact.
    pub(super) fn payload_of(self, resource: &ManagedResource) -> Vec<LiveObject> {
        let objects = |name: &String| match self.secrets.get(self.seed, name) {
            Cached::Present(data) if self.set_of_secret(name).is_some() && Payload::is_intact(name, data) => {
                decode(data)
            }
            _ => None,
        };
        resource.secrets.iter().filter_map(objects).flatten().filter_map(LiveObject::from_json).collect()
    }

    /// Whether an override has begun or ended since the ManagedResource was written.
    pub(super) fn owes_override(self, resource: &ManagedResource, payloads: &ObjectCache) -> bool {
        let differs = |old: &LiveObject| payloads.get(&old.key).is_some_and(|new| new.overridden != old.overridden);
        self.payload_of(resource).iter().any(differs)
    }

    /// Whether a bundle has changed since the ManagedResource was written.
    pub(super) fn owes_ca(self, resource: &ManagedResource, payloads: &ObjectCache) -> bool {
        let differs = |old: &LiveObject, new: &LiveObject| {
            let has_other_bundle = |it: Webhook<'_>| {
                new.content.webhook(it.name()).is_some_and(|new| Webhook(new).ca_bundle() != it.ca_bundle())
            };
            old.content.webhooks().iter().map(Webhook).any(has_other_bundle)
        };
        self.payload_of(resource).iter().any(|old| payloads.get(&old.key).is_some_and(|new| differs(old, new)))
    }

    pub(super) fn write_secret(self, set: &str, name: &str, change: HubChange) -> HubWrite {
        let version = version_of(self.seed, name);
        HubWrite {
            set: set.to_owned(),
            kind: HubKind::Secret,
            name: name.to_owned(),
            version,
            change,
            is_repair: false,
        }
    }
}

/// Whether a ManagedResource is ours to delete, as opposed to somebody else's that we only update.
pub(super) fn is_own(resource: &ManagedResource, set: Option<&SetView>) -> bool {
    let has_lost_its_marks = resource.set().is_none();
    resource.is_marked_created()
        || set.is_some_and(|set| set.gardener.create_if_not_exists && (set.adopt || has_lost_its_marks))
}
