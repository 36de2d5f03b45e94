//! Takes back what was delivered, with no controller. Only what carries the tenant's owner label is touched.

use std::collections::BTreeMap;

use hookherd_api::{DeletionPolicy, marks};
use hookherd_manifest::merge::unmark;
use hookherd_manifest::{LiveObject, Owner};
use kube::core::DynamicObject;

use crate::gardener::{self, Data, HubChange, ManagedResource, Payload, Seed, Shoot, Target, Wanted};
use crate::tenant::Action;

/// The set that an object says it is from. Empty if that mark is gone.
pub fn set_of(live: &LiveObject) -> &str {
    live.content.annotations.get(marks::SET).map_or("", String::as_str)
}

/// An orphan loses its overrides along with its marks, since nothing would ever end them.
pub fn object(live: &LiveObject, policy: DeletionPolicy) -> Action {
    match policy {
        DeletionPolicy::Orphan => Action::Update(LiveObject::request(&live.key, unmark(&live.content), Some(live))),
        DeletionPolicy::Delete => Action::Delete(live.preconditions()),
    }
}

/// One step in a tenant's hub namespace. Each depends on those before it.
#[derive(Debug)]
pub struct Chore {
    pub set: String,
    pub target: Target,
    pub name: String,
    pub task: Task,
}

#[derive(Debug)]
pub enum Task {
    /// With the word for it that people are shown.
    Write(&'static str, HubChange),
    AwaitApplied,
    AwaitGone,
}

impl ManagedResource {
    /// Whether the shoot has the payload of its present generation.
    pub fn is_applied(&self) -> bool {
        self.progress.is_applied()
    }
}

/// One tenant's ManagedResources and Secrets.
pub struct Parcels<'a> {
    pub seed: &'a Seed,
    pub owner: &'a Owner,
    /// By name, the content of each of [`Self::secrets`].
    pub bodies: BTreeMap<String, Data>,
}

impl<'a> Parcels<'a> {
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
    pub fn chores(&self, set: &str, policy: DeletionPolicy) -> Vec<Chore> {
        let mut chores = Vec::new();
        let mut add = |target: Target, name: &str, task: Task| {
            chores.push(Chore { set: set.to_owned(), target, name: name.to_owned(), task });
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
                    add(Target::Secret, &plain.name, Task::Write("create", secret));
                    secrets.push(plain.name.clone());
                }
                let wanted = Wanted { owner: self.owner, set, secret: &plain.name, keep_objects: None };
                if let Some(write) = wanted.update(resource) {
                    add(Target::ManagedResource, name, Task::Write("end overrides", write.change));
                }
                references.insert(name, vec![plain.name]);
            }
            if !resource.is_marked_created() {
                add(Target::ManagedResource, name, Task::Write("orphan", ManagedResource::unmark()));
                continue;
            }
            // Whatever is not applied by the time of the deletion never will be, the end of an override included.
            let is_behind = !resource.is_applied() || references.get(name) != Some(&resource.secrets);
            if keep && is_behind && !resource.terminating {
                add(Target::ManagedResource, name, Task::AwaitApplied);
            }
            if resource.keeps_objects != keep && (keep || !resource.terminating) {
                let verb = if keep { "set keepObjects" } else { "clear keepObjects" };
                add(Target::ManagedResource, name, Task::Write(verb, ManagedResource::keep_objects(keep)));
            }
            add(Target::ManagedResource, name, Task::Write("delete", HubChange::Delete));
            // A hibernated shoot's resource manager finishes the deletion when it wakes, and needs no Secret for that.
            if self.seed.shoot != Shoot::Hibernated {
                add(Target::ManagedResource, name, Task::AwaitGone);
            }
            references.remove(name);
        }
        for name in &secrets {
            let task = match references.values().flatten().any(|used| used == name) {
                true => Task::Write("orphan", HubChange::Merge(Payload::marks(None))),
                false => Task::Write("delete", HubChange::Delete),
            };
            add(Target::Secret, name, task);
        }
        chores
    }

    /// None unless its payload is ours and has overrides.
    fn without_overrides(&self, resource: &ManagedResource) -> Option<Payload> {
        let [secret] = resource.secrets.as_slice() else { return None };
        let data = self.bodies.get(secret)?;
        let objects: Vec<LiveObject> =
            gardener::decode(data)?.into_iter().map(LiveObject::from_json).collect::<Option<_>>()?;
        objects.iter().find(|it| it.overridden.is_some())?;
        let plain: Vec<DynamicObject> =
            objects.iter().map(|it| LiveObject::request(&it.key, unmark(&it.content), None)).collect();
        Some(Payload::new(&resource.name, &plain, data.keys().any(|key| key.ends_with(".br"))))
    }
}
