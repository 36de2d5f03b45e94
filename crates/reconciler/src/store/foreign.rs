//! What is kept of other projects' kinds on the hub. A hub need not have them, and they may come and go.

use std::collections::BTreeMap;
use std::sync::Arc;

use hookherd_api::TenantCluster;
use hookherd_client::credentials::{ClusterProfile, ProfileAccess};
use hookherd_client::hub::interpreters::{configuration, hooks_for};
use hookherd_interpreter::Operation;
use hookherd_plan::discovery::{self, CLUSTER_PROFILE, SourceObject};
use hookherd_plan::model::{Hooks, ManagedResource, Shoot};
use kube::core::{DynamicObject, PartialObjectMeta};
use serde_json::Value;

use super::kinds::WatchedKind;
use super::{State, Store, uses_managed_resource};
use crate::key::Key;

fn wake_all_tenants(state: &State, concerned: fn(&TenantCluster) -> bool) {
    for (key, signals) in &state.tenant_signals {
        if state.clusters.get(key).is_some_and(|entry| concerned(&entry.object)) {
            signals.inputs.send_replace(());
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct ManagedResources;

impl WatchedKind for ManagedResources {
    type Object = DynamicObject;
    type Kept = Arc<ManagedResource>;
    const PLURAL: &str = "managedresources";
    const ON_LISTING: Option<fn(&Store, &mut State)> = Some(|_, state| wake_all_tenants(state, uses_managed_resource));

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        (Key::of(&object), Some(Arc::new(ManagedResource::new(object))))
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        &mut state.managed_resources
    }

    fn announce(_: &Store, state: &mut State, key: &Key, _: Option<Self::Kept>) {
        state.wake_tenants(&key.namespace, uses_managed_resource);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Shoots;

impl WatchedKind for Shoots {
    type Object = DynamicObject;
    type Kept = Shoot;
    const PLURAL: &str = "clusters";
    const ON_LISTING: Option<fn(&Store, &mut State)> = ManagedResources::ON_LISTING;

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        (Key::of(&object), Some(Shoot::of(&object.data)))
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        &mut state.shoots
    }

    fn announce(_: &Store, state: &mut State, key: &Key, old: Option<Self::Kept>) {
        if old.as_ref() != state.shoots.get(key) {
            state.wake_tenants(&key.name, uses_managed_resource);
        }
    }
}

/// The objects of one discovery source.
#[derive(Clone, Copy)]
pub(crate) struct Discovered(pub(crate) &'static discovery::Source);

impl WatchedKind for Discovered {
    type Object = PartialObjectMeta<DynamicObject>;
    type Kept = Arc<SourceObject>;
    const PLURAL: &str = "objects for discovery";
    const IS_PER_TENANT: bool = true;

    fn plural(self) -> String {
        format!("{}s", self.0.kind).to_lowercase()
    }

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        (Key::of(&object), self.0.object(object.metadata).map(Arc::new))
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        state.discovered.entry(self.0.name).or_default()
    }

    fn announce(store: &Store, _: &mut State, key: &Key, _: Option<Self::Kept>) {
        store.wake_discovery(if key.namespace.is_empty() { &key.name } else { &key.namespace });
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Profiles;

/// A fleet manager rewrites a profile's conditions all day, and those are not kept.
#[derive(PartialEq)]
pub(crate) struct Profile {
    pub(super) object: SourceObject,
    pub(crate) access: Arc<ProfileAccess>,
}

impl WatchedKind for Profiles {
    type Object = ClusterProfile;
    type Kept = Profile;
    const PLURAL: &str = "clusterprofiles";
    const ON_LISTING: Option<fn(&Store, &mut State)> = Some(|_, state| wake_all_tenants(state, uses_profile));

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        let key = Key::of(&object);
        let access = Arc::new(object.status);
        (key, CLUSTER_PROFILE.object(object.metadata).map(|object| Profile { object, access }))
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        &mut state.profiles
    }

    fn announce(store: &Store, state: &mut State, key: &Key, old: Option<Self::Kept>) {
        if old.as_ref() != state.profiles.get(key) {
            let is_concerned = |cluster: &TenantCluster| {
                cluster.spec.cluster_profile_ref.as_ref().is_some_and(|to| to.name == key.name)
            };
            state.wake_tenants(&key.namespace, is_concerned);
            store.wake_discovery(&key.namespace);
        }
    }
}

fn uses_profile(cluster: &TenantCluster) -> bool {
    cluster.spec.cluster_profile_ref.is_some()
}

#[derive(Clone, Copy)]
pub(crate) struct Interpreters;

impl WatchedKind for Interpreters {
    type Object = DynamicObject;
    type Kept = Value;
    const PLURAL: &str = "resourceinterpreterwebhookconfigurations";
    const ON_LISTING: Option<fn(&Store, &mut State)> = Some(publish_hooks);

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        (Key::of(&object), Some(configuration(&object)))
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        &mut state.interpreter_configurations
    }

    fn announce(store: &Store, state: &mut State, _: &Key, _: Option<Self::Kept>) {
        publish_hooks(store, state);
    }
}

/// A hub without the CRD has no hooks. One that may not be asked could have any, so each kind then counts as having
/// one, whose calls fail.
fn publish_hooks(store: &Store, state: &mut State) {
    match state.optional.get(Interpreters::PLURAL) {
        None => return,
        Some(Err(error)) if error.code() != Some(404) => {}
        Some(_) => state.interpreters.listed(state.interpreter_configurations.values().cloned()),
    }
    let of = |operation: Operation| hooks_for(&state.interpreters, operation);
    let hooks = Hooks { retain: of(Operation::Retain), health: of(Operation::InterpretHealth) };
    store.sets.send_if_modified(|sets| {
        sets.hooks != hooks && {
            Arc::make_mut(sets).hooks = hooks;
            true
        }
    });
}
