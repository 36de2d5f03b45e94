//! Takes back what was delivered, with no controller. Only what carries the tenant's owner label is touched.

use std::collections::BTreeMap;

use hookherd_api::{DeletionPolicy, marks};
use hookherd_manifest::merge::unmark;
use hookherd_manifest::render::TenantVariables;
use hookherd_manifest::{LiveObject, Owner};
use kube::core::DynamicObject;

use crate::delivery::managed_resource::{Payload, WantedResource, decode};
use crate::model::{HubChange, HubKind, ManagedResource, SecretData, Seed, SetRecord, SetView, Shoot, TenantSummary};
use crate::tenant::WriteAction;
use crate::tenant::state::is_delivered;

/// The set that an object says it is from. Empty if that mark is gone.
pub fn set_of(live: &LiveObject) -> &str {
    live.content.annotations.get(marks::SET).map_or("", String::as_str)
}

/// Whether an object has the tenant's marks only because somebody has copied them along. `set` is the one that they name.
pub fn is_copy(live: &LiveObject, tenant: &TenantSummary, set: Option<&SetView>, record: Option<&SetRecord>) -> bool {
    let mut listed = tenant.cluster.status.iter().flat_map(|status| &status.sets).flat_map(|entry| &entry.objects);
    let variables = TenantVariables::new(&tenant.cluster, &tenant.namespace_labels.clone().unwrap_or_default());
    !listed.any(|it| it.kind == live.key.kind && it.name == live.key.name)
        && !is_delivered(live, set.map(|set| set.has_named(&live.key, record, &variables)))
}

/// An orphan loses its overrides along with its marks, since nothing would ever end them.
pub fn object(live: &LiveObject, policy: DeletionPolicy) -> WriteAction {
    match policy {
        DeletionPolicy::Orphan => {
            WriteAction::Update(LiveObject::request(&live.key, unmark(&live.content), Some(live)))
        }
        DeletionPolicy::Delete => WriteAction::Delete(live.preconditions()),
    }
}

/// One step in a tenant's hub namespace. Each depends on those before it.
#[derive(Debug)]
pub struct PurgeStep {
    pub set: String,
    pub kind: HubKind,
    pub name: String,
    pub action: PurgeAction,
}

#[derive(Debug)]
pub enum PurgeAction {
    /// With the word for it that people are shown.
    Write(&'static str, HubChange),
    AwaitApplied,
    AwaitGone,
}

/// One tenant's ManagedResources and Secrets.
pub struct HubObjects<'a> {
    pub seed: &'a Seed,
    pub owner: &'a Owner,
    /// By name, the content of each of [`Self::secrets`].
    pub bodies: BTreeMap<String, SecretData>,
}

impl<'a> HubObjects<'a> {
    /// Our Secrets, each with its set.
    pub fn secrets(&self) -> impl Iterator<Item = (&'a String, &'a String)> + use<'a> {
        let owner = self.owner.as_str();
        self.seed.secrets.iter().filter_map(move |(name, secret)| {
            secret.payload_of.as_deref().filter(|(of, _)| of == owner).map(|(_, set)| (name, set))
        })
    }

    fn resources(&self) -> impl Iterator<Item = (&'a ManagedResource, &'a str)> {
        let ours = self.seed.resources.values().filter(|it| it.owner.as_deref() == Some(self.owner.as_str()));
        ours.map(|it| (it.as_ref(), it.set().map_or("", String::as_str)))
    }

    /// The sets that have anything here.
    pub fn sets(&self) -> impl Iterator<Item = &'a str> {
        self.resources().map(|(_, set)| set).chain(self.secrets().map(|(_, set)| set.as_str()))
    }

    /// All that it takes to be rid of one set.
    pub fn steps(&self, set: &str, policy: DeletionPolicy) -> Vec<PurgeStep> {
        let mut steps = Vec::new();
        let mut add = |kind: HubKind, name: &str, action: PurgeAction| {
            steps.push(PurgeStep { set: set.to_owned(), kind, name: name.to_owned(), action });
        };
        let mut secrets: Vec<String> =
            self.secrets().filter(|(_, of)| *of == set).map(|(name, _)| name.clone()).collect();
        let mut references: BTreeMap<&String, Vec<String>> =
            self.seed.resources.iter().map(|(name, it)| (name, it.secrets.clone())).collect();
        for (resource, _) in self.resources().filter(|(_, of)| *of == set) {
            let name = &resource.name;
            let keep = policy == DeletionPolicy::Orphan;
            let stays = keep || !resource.is_marked_created();
            if let Some(plain) = self.without_overrides(resource).filter(|_| stays && !resource.terminating) {
                if !secrets.contains(&plain.name) {
                    let secret = HubChange::Create(plain.secret(self.owner, set));
                    add(HubKind::Secret, &plain.name, PurgeAction::Write("create", secret));
                    secrets.push(plain.name.clone());
                }
                let wanted = WantedResource { owner: self.owner, set, secret: &plain.name, keep_objects: None };
                if let Some(write) = wanted.update(resource) {
                    add(HubKind::ManagedResource, name, PurgeAction::Write("end overrides", write.change));
                }
                references.insert(name, vec![plain.name]);
            }
            if !resource.is_marked_created() {
                add(HubKind::ManagedResource, name, PurgeAction::Write("orphan", ManagedResource::unmark()));
                continue;
            }
            // Whatever is not applied by the time of the deletion never will be, the end of an override included.
            let is_behind = !resource.is_applied() || references.get(name) != Some(&resource.secrets);
            if keep && is_behind && !resource.terminating {
                add(HubKind::ManagedResource, name, PurgeAction::AwaitApplied);
            }
            if resource.keeps_objects != keep && (keep || !resource.terminating) {
                let verb = if keep { "set keepObjects" } else { "clear keepObjects" };
                add(HubKind::ManagedResource, name, PurgeAction::Write(verb, ManagedResource::keep_objects(keep)));
            }
            add(HubKind::ManagedResource, name, PurgeAction::Write("delete", HubChange::Delete));
            // A hibernated shoot's resource manager finishes the deletion when it wakes, and needs no Secret for that.
            if self.seed.shoot != Shoot::Hibernated {
                add(HubKind::ManagedResource, name, PurgeAction::AwaitGone);
            }
            references.remove(name);
        }
        for name in &secrets {
            let action = match references.values().flatten().any(|used| used == name) {
                true => PurgeAction::Write("orphan", HubChange::Merge(Payload::marks(None))),
                false => PurgeAction::Write("delete", HubChange::Delete),
            };
            add(HubKind::Secret, name, action);
        }
        steps
    }

    /// None unless its payload is ours and has overrides.
    fn without_overrides(&self, resource: &ManagedResource) -> Option<Payload> {
        let [secret] = resource.secrets.as_slice() else { return None };
        let data = self.bodies.get(secret)?;
        let objects: Vec<LiveObject> = decode(data)?.into_iter().map(LiveObject::from_json).collect::<Option<_>>()?;
        objects.iter().find(|it| it.overridden.is_some())?;
        let plain: Vec<DynamicObject> =
            objects.iter().map(|it| LiveObject::for_payload(&it.key, unmark(&it.content), it.version)).collect();
        Some(Payload::new(&resource.name, &plain, data.keys().any(|key| key.ends_with(".br"))))
    }
}
