//! What is kept of each kind on the hub, and whom a change to it wakes.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use hookherd_api::{TenantCluster, WebhookOverride, WebhookSet, marks};
use hookherd_manifest::{Labels, Override};
use hookherd_plan::discover::{Candidate, Tool};
use hookherd_plan::gardener::SecretMeta;
use hookherd_plan::hub::{SetView, Sets};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::core::{DeserializeGuard, ObjectMeta, PartialObjectMeta};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tracing::warn;

use super::records::Stored;
use super::{Deletion, Entry, Hub, Key, State, is_indirect};

/// Something that the hub keeps.
pub(super) trait Source: Copy + Send + Sync + 'static {
    type Object: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static;
    type Kept: Send + Sync + 'static;

    const PLURAL: &str;

    /// Only for a kind that the hub need not have: tells those concerned that [`State::optional`] has changed.
    const ON_LISTING: Option<fn(&Hub, &mut State)> = None;

    /// Whether the controller can work without seeing some namespace of these.
    const IS_PER_TENANT: bool = false;

    /// None for an object that is of no use, which then counts as absent.
    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>);

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept>;

    /// Tells those concerned that the cache's entry, which was `old`, has been replaced.
    fn announce(hub: &Hub, state: &mut State, key: &Key, old: Option<Self::Kept>);

    /// The object's UID and its [`Deletion`], if it is one of ours and terminating.
    fn terminating(_: &mut Self::Kept) -> Option<(Option<String>, &mut Option<Deletion>)> {
        None
    }
}

#[derive(Clone, Copy)]
pub(super) struct Namespaces;

impl Source for Namespaces {
    type Object = PartialObjectMeta<Namespace>;
    type Kept = Arc<Labels>;
    const PLURAL: &str = "namespaces";

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        (Key::of(&object), Some(Arc::new(object.metadata.labels.unwrap_or_default())))
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        &mut state.namespaces
    }

    fn announce(hub: &Hub, state: &mut State, key: &Key, old: Option<Self::Kept>) {
        if old.as_ref() != state.namespaces.get(key) {
            state.wake_tenants(&key.name, |_| true);
            hub.fleet.send_replace(());
            hub.roster.send_replace(());
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Secrets;

impl Source for Secrets {
    type Object = PartialObjectMeta<Secret>;
    type Kept = SecretMeta;
    const PLURAL: &str = "secrets";
    const IS_PER_TENANT: bool = true;

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        (Key::of(&object), Some(SecretMeta::new(object.metadata)))
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        &mut state.secrets
    }

    fn announce(_: &Hub, state: &mut State, key: &Key, _: Option<Self::Kept>) {
        state.wake_tenants(&key.namespace, |cluster| {
            is_indirect(cluster) || cluster.spec.secret_ref.as_ref().is_some_and(|to| to.name == key.name)
        });
    }
}

impl Source for Tool {
    type Object = PartialObjectMeta<Secret>;
    type Kept = Candidate;
    const PLURAL: &str = "secrets";
    const IS_PER_TENANT: bool = true;

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        (Key::of(&object), self.candidate(object.metadata))
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        state.candidates.entry(self).or_default()
    }

    fn announce(hub: &Hub, _: &mut State, _: &Key, _: Option<Self::Kept>) {
        hub.fleet.send_replace(());
    }
}

/// An object that does not decode must not stop the watch for all others.
fn entry<K: Resource<DynamicType = ()>>(guard: DeserializeGuard<K>) -> (Key, Option<Entry<K>>) {
    let key = Key::of(&guard);
    let object =
        guard.0.inspect_err(|error| warn!(%error, "ignoring {} {key}, which cannot be read", K::kind(&()))).ok();
    let entry = |mut object: K| -> Entry<K> {
        object.meta_mut().managed_fields = None;
        object.annotations_mut().retain(|key, _| key.starts_with(marks::PREFIX));
        Entry { object: Arc::new(object), deletion: None }
    };
    (key, object.map(entry))
}

fn terminating<K: Resource>(entry: &mut Entry<K>) -> Option<(Option<String>, &mut Option<Deletion>)> {
    entry.object.meta().deletion_timestamp.is_some().then(|| (entry.object.uid(), &mut entry.deletion))
}

#[derive(Clone, Copy)]
pub(super) struct Clusters;

impl Source for Clusters {
    type Object = DeserializeGuard<TenantCluster>;
    type Kept = Entry<TenantCluster>;
    const PLURAL: &str = "tenantclusters";

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        entry(object)
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        &mut state.clusters
    }

    fn announce(hub: &Hub, state: &mut State, key: &Key, old: Option<Self::Kept>) {
        let standing = |entry: &Entry<TenantCluster>| {
            let ObjectMeta { uid, finalizers, deletion_timestamp, .. } = &entry.object.metadata;
            (uid.clone(), finalizers.clone(), deletion_timestamp.is_some())
        };
        if old.as_ref().map(standing) != state.clusters.get(key).map(standing) {
            hub.roster.send_replace(());
        }
        if let Some(signals) = state.tenant_signals.get(key) {
            let is_status_alone = old
                .zip(state.clusters.get(key))
                .is_some_and(|(old, new)| differ_in_status_alone(&old.object, &new.object));
            signals.inputs.send_if_modified(|()| !is_status_alone);
            signals.object.send_replace(());
        }
        if !state.clusters.contains_key(key) {
            state.tenant_signals.remove(key);
        }
        hub.fleet.send_replace(());
    }

    fn terminating(kept: &mut Self::Kept) -> Option<(Option<String>, &mut Option<Deletion>)> {
        terminating(kept)
    }
}

fn differ_in_status_alone(old: &TenantCluster, new: &TenantCluster) -> bool {
    let resource_version = new.resource_version();
    old.spec == new.spec && ObjectMeta { resource_version, ..old.metadata.clone() } == new.metadata
}

#[derive(Clone, Copy)]
pub(super) struct WebhookSets;

impl Source for WebhookSets {
    type Object = DeserializeGuard<WebhookSet>;
    type Kept = Entry<WebhookSet>;
    const PLURAL: &str = "webhooksets";

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        entry(object)
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        &mut state.sets
    }

    fn announce(hub: &Hub, state: &mut State, key: &Key, old: Option<Self::Kept>) {
        let view = state.sets.get(key).and_then(|entry| {
            let view = SetView::new(&entry.object, entry.uninstalling());
            view.inspect_err(|error| warn!(%error, "ignoring WebhookSet {key}")).ok().map(Arc::new)
        });
        hub.roster.send_if_modified(|()| old.is_some() != state.sets.contains_key(key));
        publish(hub, &key.name, view, |sets| &mut sets.views);
    }

    fn terminating(kept: &mut Self::Kept) -> Option<(Option<String>, &mut Option<Deletion>)> {
        terminating(kept)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Overrides;

impl Source for Overrides {
    type Object = DeserializeGuard<WebhookOverride>;
    type Kept = Entry<WebhookOverride>;
    const PLURAL: &str = "webhookoverrides";

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        entry(object)
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        &mut state.overrides
    }

    fn announce(hub: &Hub, state: &mut State, key: &Key, old: Option<Self::Kept>) {
        hub.roster.send_if_modified(|()| old.is_some() != state.overrides.contains_key(key));
        let living = state.overrides.get(key).filter(|entry| entry.object.metadata.deletion_timestamp.is_none());
        let allowed = living
            .map(|entry| Override::new(&entry.object))
            .filter(|it| !it.is_redirect() || hub.settings.allow_redirect);
        publish(hub, &key.name, allowed.map(Arc::new), |sets| &mut sets.overrides);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Records;

impl Source for Records {
    type Object = ConfigMap;
    type Kept = Stored;
    const PLURAL: &str = "configmaps";

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        Stored::read(&object).map_or((Key::of(&object), None), |(set, stored)| (Key::global(&set), Some(stored)))
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        &mut state.records
    }

    fn announce(hub: &Hub, state: &mut State, key: &Key, old: Option<Self::Kept>) {
        hub.roster.send_if_modified(|()| old.is_some() != state.records.contains_key(key));
        publish(hub, &key.name, state.records.get(key).and_then(|stored| stored.record.clone().ok()), |sets| {
            &mut sets.records
        });
    }
}

/// Wakes the tenants only if this is news to them.
fn publish<T: PartialEq>(hub: &Hub, set: &str, value: Option<T>, map: fn(&mut Sets) -> &mut BTreeMap<String, T>) {
    hub.deliveries.send_if_modified(|sets| {
        let map = map(Arc::make_mut(sets));
        let is_news = map.get(set) != value.as_ref();
        match value {
            Some(value) => map.insert(set.to_owned(), value),
            None => map.remove(set),
        };
        is_news
    });
    hub.sets.send_replace(());
}
