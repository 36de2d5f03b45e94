//! What is kept of other projects' kinds on the hub. A hub need not have them, and they may come and go.

use std::collections::BTreeMap;
use std::sync::Arc;

use hookherd_api::Kind;
use hookherd_interpreter::{Cache, Operation};
use hookherd_manifest::hash;
use hookherd_plan::discover::{Candidate, Tool};
use hookherd_plan::gardener::{ManagedResource, Shoot};
use hookherd_plan::hub::Hooks;
use k8s_openapi::api::core::v1::Namespace;
use kube::core::{DynamicObject, PartialObjectMeta};
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::sources::Source;
use super::{Hub, Key, State, is_indirect};

fn wake_indirect_tenants(state: &State) {
    let indirect = state.clusters.iter().filter(|(_, entry)| is_indirect(&entry.object));
    indirect.filter_map(|(key, _)| state.tenant_signals.get(key)).for_each(|signal| signal.inputs.send_replace(()));
}

#[derive(Clone, Copy)]
pub(super) struct ManagedResources;

impl Source for ManagedResources {
    type Object = DynamicObject;
    type Kept = Arc<ManagedResource>;
    const PLURAL: &str = "managedresources";
    const ON_LISTING: Option<fn(&Hub, &mut State)> = Some(|_, state| wake_indirect_tenants(state));

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        (Key::of(&object), Some(Arc::new(ManagedResource::new(object))))
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        &mut state.managed_resources
    }

    fn announce(_: &Hub, state: &mut State, key: &Key, _: Option<Self::Kept>) {
        state.wake_tenants(&key.namespace, is_indirect);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Shoots;

impl Source for Shoots {
    type Object = DynamicObject;
    type Kept = Shoot;
    const PLURAL: &str = "clusters";
    const ON_LISTING: Option<fn(&Hub, &mut State)> = ManagedResources::ON_LISTING;

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        (Key::of(&object), Some(Shoot::of(&object.data)))
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        &mut state.shoots
    }

    fn announce(_: &Hub, state: &mut State, key: &Key, old: Option<Self::Kept>) {
        if old.as_ref() != state.shoots.get(key) {
            state.wake_tenants(&key.name, is_indirect);
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct ShootNamespaces;

impl Source for ShootNamespaces {
    type Object = PartialObjectMeta<Namespace>;
    type Kept = Candidate;
    const PLURAL: &str = "namespaces";

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        (Key::of(&object), Tool::Gardener.candidate(object.metadata))
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        Tool::Gardener.cache(state)
    }

    fn announce(hub: &Hub, state: &mut State, key: &Key, old: Option<Self::Kept>) {
        Tool::announce(hub, state, key, old);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Interpreters;

impl Source for Interpreters {
    type Object = DynamicObject;
    type Kept = Value;
    const PLURAL: &str = "resourceinterpreterwebhookconfigurations";
    const ON_LISTING: Option<fn(&Hub, &mut State)> = Some(publish_hooks);

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        (
            Key::of(&object),
            Some(json!({"metadata": {"name": object.metadata.name}, "webhooks": object.data["webhooks"]})),
        )
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        &mut state.interpreter_configurations
    }

    fn announce(hub: &Hub, state: &mut State, _: &Key, _: Option<Self::Kept>) {
        publish_hooks(hub, state);
    }
}

/// A hub without the CRD has no hooks. One that may not be asked could have any, so each kind then counts as having
/// one, whose calls fail.
fn publish_hooks(hub: &Hub, state: &mut State) {
    match state.optional.get(Interpreters::PLURAL) {
        None => return,
        Some(Err(error)) if error.code() != Some(404) => {}
        Some(_) => state.interpreters.listed(state.interpreter_configurations.values().cloned()),
    }
    let of = |operation: Operation| hooks_for(&state.interpreters, operation);
    let hooks = Hooks { retain: of(Operation::Retain), health: of(Operation::InterpretHealth) };
    hub.deliveries.send_if_modified(|sets| {
        sets.hooks != hooks && {
            Arc::make_mut(sets).hooks = hooks;
            true
        }
    });
}

pub(super) fn hooks_for(cache: &Cache, operation: Operation) -> BTreeMap<Kind, String> {
    let hook = |kind: Kind| match cache.select(operation, &kind.api_version(), kind.into()) {
        Ok(selection) => Some((kind, hash(&*selection?.winner, 16))),
        Err(_) => Some((kind, String::new())),
    };
    Kind::iter().filter_map(hook).collect()
}
