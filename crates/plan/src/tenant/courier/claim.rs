//! Whose a ManagedResource is, and what that leaves a set free to do.

use hookherd_api::{DeletionPolicy, Reason, Verdict};

use super::Courier;
use crate::gardener::{self, ManagedResource, Seed, Shoot};
use crate::hub::{Hooks, SetView, TenantView};
use crate::tenant::intent::{Delivery, Intent};
use crate::tenant::ownership::Intents;

impl Courier {
    pub(super) fn set_of_secret<'a>(&self, seed: &'a Seed, name: &str) -> Option<&'a String> {
        let (owner, set) = seed.secrets.get(name)?.payload_of.as_deref()?;
        (owner == self.owner().as_str()).then_some(set)
    }

    /// The set whose it is: by its marks, or if they were stripped by its Secret's.
    pub(super) fn holder<'a>(&self, seed: &'a Seed, resource: &'a ManagedResource) -> Option<&'a String> {
        let marked = resource.set().filter(|_| resource.owner.as_deref() == Some(self.owner().as_str()));
        marked.or_else(|| resource.secrets.iter().find_map(|name| self.set_of_secret(seed, name)))
    }

    /// Whether it is ours to delete, as opposed to somebody else's that we only update.
    pub(super) fn is_own(&self, resource: &ManagedResource, set: Option<&SetView>) -> bool {
        let lost_its_marks = resource.set().is_none();
        resource.is_marked_created()
            || set.is_some_and(|set| set.gardener.create_if_not_exists && (set.adopt || lost_its_marks))
    }

    pub(super) fn is_skipped(seed: &Seed, set: &SetView) -> bool {
        !set.gardener.create_if_not_exists
            && seed.resources.get(&set.managed_resource()).is_none_or(|it| it.terminating)
    }

    /// Takes away from the sets' intents what the shoot, or a ManagedResource of somebody else's, does not allow.
    pub(in crate::tenant) fn restrict(&self, intents: &mut Intents, view: &TenantView) {
        let Some(Ok(seed)) = &view.seed else { return };
        for (name, intent) in intents {
            match (seed.shoot, &mut *intent) {
                // A ManagedResource that stays would block both.
                (Shoot::Migrating, _) => *intent = Intent::Remove(DeletionPolicy::Orphan),
                (Shoot::Deleting, _) => {
                    *intent = Intent::Remove(
                        view.policy(view.sets.views.get(name).map_or(DeletionPolicy::Delete, |set| set.policy)),
                    )
                }
                (Shoot::Awake | Shoot::Hibernated, Intent::Deliver(delivery))
                    if Self::is_skipped(seed, &delivery.set) =>
                {
                    *intent = Intent::Remove(DeletionPolicy::Orphan)
                }
                (_, Intent::Deliver(delivery)) => {
                    delivery.hooks = Hooks::default();
                    // What a ManagedResource held before was not created by this rollout.
                    let resource = seed.resources.get(&delivery.set.managed_resource());
                    if resource.is_some_and(|it| !it.is_marked_created() || delivery.set.adopt) {
                        delivery.order.origin = None;
                    }
                    if let Some(problem) = self.obstacle(seed, delivery, view) {
                        // A set that cannot be rendered claims nothing, and has its own fault to report.
                        let own = delivery.setback.take().filter(|_| delivery.claims.is_empty());
                        (delivery.rendering, delivery.bundle, delivery.setback) = (None, None, own.or(Some(problem)));
                    }
                }
                _ => {}
            }
        }
    }

    pub(super) fn obstacle(&self, seed: &Seed, delivery: &Delivery, view: &TenantView) -> Option<Verdict> {
        if seed.shoot == Shoot::Missing || !seed.is_served {
            return self.standing(view);
        }
        let set = &delivery.set;
        let resource = seed.resources.get(&set.managed_resource()).filter(|it| !it.terminating)?;
        let why = match self.holder(seed, resource) {
            Some(holder) if *holder != set.name => format!("belongs to WebhookSet {holder}"),
            Some(_) if self.is_own(resource, Some(set)) => return None,
            None if resource.owner.as_deref().is_some_and(|owner| owner != self.owner().as_str()) => {
                "belongs to another TenantCluster or hookherd instance".to_owned()
            }
            None if set.gardener.create_if_not_exists && !set.adopt => {
                "exists and is not hookherd's, and the set has neither adopt: true nor gardener.createIfNotExists: false".to_owned()
            }
            _ if resource.has_class => "has a class, so it is not applied to the shoot".to_owned(),
            _ => self.foreign_content(seed, resource, delivery)?,
        };
        let message = format!("ManagedResource {} {why}: choose another gardener.managedResourceName", resource.name);
        Some(Verdict::new(Reason::Conflict, message))
    }

    /// What replacing its Secrets with ours would delete from the shoot.
    fn foreign_content(&self, seed: &Seed, resource: &ManagedResource, delivery: &Delivery) -> Option<String> {
        let foreign: Vec<&String> =
            resource.secrets.iter().filter(|name| self.set_of_secret(seed, name).is_none()).collect();
        let mut held = Vec::new();
        for name in &foreign {
            let Some(data) = self.body(seed, name).flatten() else { continue };
            let Some(objects) = gardener::decode(data) else {
                return Some(format!("has the Secret {name}, which cannot be read"));
            };
            let text = |value: &serde_json::Value| -> String { value.as_str().unwrap_or_default().to_owned() };
            held.extend(
                objects.iter().map(|object| format!("{}/{}", text(&object["kind"]), text(&object["metadata"]["name"]))),
            );
        }
        // Once it is ours, its status may still list what we have just dropped.
        if self.holder(seed, resource).is_none() {
            held.extend(resource.applied.iter().cloned());
        }
        let other = held.iter().find(|name| delivery.claims.iter().all(|key| key.to_string() != **name))?;
        Some(format!("holds {other}, which is not in this set and would be deleted"))
    }
}
