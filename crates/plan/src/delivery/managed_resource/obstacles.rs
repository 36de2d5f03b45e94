//! What the state of a shoot, or a ManagedResource of somebody else's, does not allow.

use std::collections::BTreeSet;

use hookherd_api::{DeletionPolicy, Reason, Verdict};
use hookherd_manifest::ObjectKey;
use serde_json::Value;

use super::namespace::{Cached, Namespace, is_own};
use super::payload::decode;
use crate::model::{ManagedResource, Seed, SetView, Shoot, TenantView};
use crate::tenant::Connection;

/// Whether the set may only update a ManagedResource, and there is none.
pub(super) fn is_skipped(seed: &Seed, set: &SetView) -> bool {
    !set.gardener.create_if_not_exists && seed.resources.get(&set.managed_resource()).is_none_or(|it| it.terminating)
}

pub(super) fn forced_removal(
    namespace: Namespace<'_>,
    set: &str,
    delivered: Option<&SetView>,
    view: &TenantView,
) -> Option<DeletionPolicy> {
    match namespace.seed.shoot {
        // A ManagedResource that stayed would block a migration or a deletion.
        Shoot::Migrating => Some(DeletionPolicy::Orphan),
        Shoot::Deleting => Some(view.policy(view.sets.views.get(set).map_or(DeletionPolicy::Delete, |set| set.policy))),
        Shoot::Awake | Shoot::Hibernated => {
            delivered.is_some_and(|set| is_skipped(namespace.seed, set)).then_some(DeletionPolicy::Orphan)
        }
        Shoot::Missing => None,
    }
}

/// What holds for the tenant whatever its sets ask for.
pub(super) fn of_tenant(seed: &Seed, connection: &Connection) -> Option<Verdict> {
    of_shoot(seed).or_else(|| match connection {
        Connection::Down(why) => Some(why.clone()),
        _ => None,
    })
}

pub(super) fn of_shoot(seed: &Seed) -> Option<Verdict> {
    let (reason, message) = match seed.shoot {
        _ if !seed.is_served => (
            Reason::KindNotServed,
            "the hub has no ManagedResource CRD: run hookherd on a Gardener seed, or use Direct delivery",
        ),
        Shoot::Awake => return None,
        Shoot::Missing => (
            Reason::ShootMissing,
            "the Cluster object of this namespace is missing or holds no Shoot, so nothing is delivered: check gardenlet",
        ),
        Shoot::Hibernated => {
            (Reason::Hibernated, "the shoot is hibernated: its ManagedResources are applied when it wakes")
        }
        Shoot::Deleting => (Reason::ShootLeaving, "the shoot is being deleted, so it gets no ManagedResource"),
        Shoot::Migrating => {
            (Reason::ShootLeaving, "the shoot is migrating to another seed, and keeps the objects that it has")
        }
    };
    Some(Verdict::new(reason, message))
}

/// Why the set, with the objects that it claims, may not write its ManagedResource.
pub(super) fn of_set(namespace: Namespace<'_>, set: &SetView, claims: &BTreeSet<ObjectKey>) -> Option<Verdict> {
    let seed = namespace.seed;
    if seed.shoot == Shoot::Missing || !seed.is_served {
        return of_shoot(seed);
    }
    let resource = seed.resources.get(&set.managed_resource()).filter(|it| !it.terminating)?;
    let why = match namespace.holder(resource) {
        Some(holder) if *holder != set.name => format!("belongs to WebhookSet {holder}"),
        Some(_) if is_own(resource, Some(set)) => return None,
        None if resource.owner.as_deref().is_some_and(|owner| owner != namespace.owner.as_str()) => {
            "belongs to another TenantCluster or hookherd instance".to_owned()
        }
        None if set.gardener.create_if_not_exists && !set.adopt => {
            "exists and is not hookherd's, and the set has neither adopt: true nor gardener.createIfNotExists: false"
                .to_owned()
        }
        _ if resource.has_class => "has a class, so it is not applied to the shoot".to_owned(),
        _ => foreign_content(namespace, resource, claims)?,
    };
    let message = format!("ManagedResource {} {why}: choose another gardener.managedResourceName", resource.name);
    Some(Verdict::new(Reason::Conflict, message))
}

/// What replacing its Secrets with ours would delete from the shoot.
fn foreign_content(
    namespace: Namespace<'_>,
    resource: &ManagedResource,
    claims: &BTreeSet<ObjectKey>,
) -> Option<String> {
    let mut held = Vec::new();
    for name in resource.secrets.iter().filter(|name| namespace.set_of_secret(name).is_none()) {
        let Cached::Present(data) = namespace.secrets.get(namespace.seed, name) else { continue };
        let Some(objects) = decode(data) else { return Some(format!("has the Secret {name}, which cannot be read")) };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        held.extend(
            objects.iter().map(|object| format!("{}/{}", text(&object["kind"]), text(&object["metadata"]["name"]))),
        );
    }
    // Once it is ours, its status may still list what we have just dropped.
    if namespace.holder(resource).is_none() {
        held.extend(resource.applied.iter().cloned());
    }
    let other = held.iter().find(|name| claims.iter().all(|key| key.to_string() != **name))?;
    Some(format!("holds {other}, which is not in this set and would be deleted"))
}
