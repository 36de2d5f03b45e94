//! What is kept of each kind on the hub, and whom a change to it wakes.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use hookherd_api::{DeletionPolicy, TenantCluster, WebhookOverride, WebhookSet, marks};
use hookherd_client::hub::records::StoredRecord;
use hookherd_manifest::{Labels, Override};
use hookherd_plan::model::{SecretMeta, SetView};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::core::{ApiResource, ObjectMeta, PartialObjectMeta};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tracing::warn;

use super::{Deletion, Entry, SetEntry, State, Store, uses_managed_resource, within};
use crate::key::Key;
use crate::queue::Urgency;

/// Something that the hub keeps.
pub(crate) trait WatchedKind: Copy + Send + Sync + 'static {
    type Object: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static;
    type Kept: Send + Sync + 'static;

    const PLURAL: &str;

    /// The name of these objects in messages.
    fn plural(self) -> String {
        Self::PLURAL.to_owned()
    }

    /// Only for a kind that the hub need not have: tells those concerned that [`State::optional`] has changed.
    const ON_LISTING: Option<fn(&Store, &mut State)> = None;

    /// Whether the controller can work without seeing some namespace of these.
    const IS_PER_TENANT: bool = false;

    /// Only for one of our own kinds, whose objects are told when they cannot be read. Anybody else's then count as absent.
    const OWN: Option<fn() -> ApiResource> = None;

    /// None for an object that is of no use, which then counts as absent.
    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>);

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept>;

    /// Tells those concerned that the cache's entry, which was `old`, has been replaced.
    fn announce(store: &Store, state: &mut State, key: &Key, old: Option<Self::Kept>);

    /// The object's metadata and its [`Deletion`], if it is one of ours and terminating.
    fn terminating(_: &mut Self::Kept) -> Option<(&ObjectMeta, &mut Option<Deletion>)> {
        None
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Namespaces;

impl WatchedKind for Namespaces {
    type Object = PartialObjectMeta<Namespace>;
    type Kept = Arc<Labels>;
    const PLURAL: &str = "namespaces";

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        (Key::of(&object), Some(Arc::new(object.metadata.labels.unwrap_or_default())))
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        &mut state.namespaces
    }

    fn announce(store: &Store, state: &mut State, key: &Key, old: Option<Self::Kept>) {
        if old.as_ref() != state.namespaces.get(key) {
            state.wake_tenants(&key.name, |_| true);
            for tenant in within(state.tenants.all(), &key.name).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
                store.reindex_tenant(state, &tenant);
            }
            store.wake_discovery(&key.name);
            store.tasks_changed.send_replace(());
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Secrets;

impl WatchedKind for Secrets {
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

    fn announce(_: &Store, state: &mut State, key: &Key, _: Option<Self::Kept>) {
        state.wake_tenants(&key.namespace, |cluster| {
            uses_managed_resource(cluster) || cluster.spec.secret_ref.as_ref().is_some_and(|to| to.name == key.name)
        });
    }
}

fn entry<K: Resource>(mut object: K) -> (Key, Option<Entry<K>>) {
    object.meta_mut().managed_fields = None;
    object.annotations_mut().retain(|key, _| key.starts_with(marks::PREFIX));
    (Key::of(&object), Some(Entry { object: Arc::new(object), deletion: None }))
}

fn terminating<K: Resource>(entry: &mut Entry<K>) -> Option<(&ObjectMeta, &mut Option<Deletion>)> {
    entry.object.meta().deletion_timestamp.is_some().then(|| (entry.object.meta(), &mut entry.deletion))
}

#[derive(Clone, Copy)]
pub(crate) struct Clusters;

impl WatchedKind for Clusters {
    type Object = TenantCluster;
    type Kept = Entry<TenantCluster>;
    const PLURAL: &str = "tenantclusters";
    const OWN: Option<fn() -> ApiResource> = Some(|| ApiResource::erase::<TenantCluster>(&()));

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        // Decoding leaves spare room in each list, which doubles the size of a status. A copy has none.
        entry(TenantCluster { status: object.status.clone(), ..object })
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        &mut state.clusters
    }

    fn announce(store: &Store, state: &mut State, key: &Key, old: Option<Self::Kept>) {
        if let Some(entry) = state.clusters.get_mut(key).filter(|entry| entry.orphans()) {
            Arc::make_mut(&mut entry.object).spec.deletion_policy = DeletionPolicy::Orphan;
        }
        let lifecycle = |entry: &Entry<TenantCluster>| {
            let ObjectMeta { uid, finalizers, deletion_timestamp, .. } = &entry.object.metadata;
            (uid.clone(), finalizers.clone(), deletion_timestamp.is_some())
        };
        if old.as_ref().map(lifecycle) != state.clusters.get(key).map(lifecycle) {
            store.tasks_changed.send_replace(());
        }
        let is_status_alone =
            old.zip(state.clusters.get(key)).is_some_and(|(old, new)| differ_in_status_alone(&old.object, &new.object));
        if let Some(signals) = state.tenant_signals.get(key) {
            signals.inputs.send_if_modified(|()| !is_status_alone);
            signals.object.send_replace(());
        }
        if !is_status_alone {
            store.wake_discovery(&key.namespace);
        }
        if !state.clusters.contains_key(key) {
            state.tenant_signals.remove(key);
        }
        store.reindex_tenant(state, key);
    }

    fn terminating(kept: &mut Self::Kept) -> Option<(&ObjectMeta, &mut Option<Deletion>)> {
        terminating(kept)
    }
}

fn differ_in_status_alone(old: &TenantCluster, new: &TenantCluster) -> bool {
    let resource_version = new.resource_version();
    old.spec == new.spec && ObjectMeta { resource_version, ..old.metadata.clone() } == new.metadata
}

#[derive(Clone, Copy)]
pub(crate) struct WebhookSets;

impl WatchedKind for WebhookSets {
    type Object = WebhookSet;
    type Kept = SetEntry;
    const PLURAL: &str = "webhooksets";
    const OWN: Option<fn() -> ApiResource> = Some(|| ApiResource::erase::<WebhookSet>(&()));

    /// Making the view renders the set, so that is done here and not under the store's lock.
    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        // The view reads the managed fields, which the entry drops.
        let view = SetView::new(&object);
        let (key, entry) = entry(object);
        let view = view.inspect_err(|error| warn!(%error, "ignoring WebhookSet {key}")).ok();
        (key, entry.map(|entry| SetEntry { entry, view: view.map(Arc::new) }))
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        &mut state.sets
    }

    fn announce(store: &Store, state: &mut State, key: &Key, old: Option<Self::Kept>) {
        let view =
            state.sets.get(key).and_then(|SetEntry { entry, view }| match entry.uninstalling() || entry.orphans() {
                true => Some(Arc::new(SetView::clone(view.as_ref()?).orphaning())),
                false => view.clone(),
            });
        let selects_the_same =
            old.and_then(|old| old.view).zip(view.as_ref()).is_some_and(|(old, new)| old.has_selectors_of(new));
        store.publish(&key.name, view, |sets| &mut sets.views);
        if !selects_the_same {
            state.tenants.update_set(&key.name, &store.sets());
        }
        store.wake_set(state, &key.name, Urgency::Now);
        // Another set may wait for its CA.
        if store.sets().is_going(&key.name) {
            for other in state.sets.keys() {
                store.queues.sets.wake(&other.name, Urgency::Now);
            }
        }
    }

    fn terminating(kept: &mut Self::Kept) -> Option<(&ObjectMeta, &mut Option<Deletion>)> {
        terminating(&mut kept.entry)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Overrides;

impl WatchedKind for Overrides {
    type Object = WebhookOverride;
    type Kept = Entry<WebhookOverride>;
    const PLURAL: &str = "webhookoverrides";
    const OWN: Option<fn() -> ApiResource> = Some(|| ApiResource::erase::<WebhookOverride>(&()));

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        entry(object)
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        &mut state.overrides
    }

    fn announce(store: &Store, state: &mut State, key: &Key, old: Option<Self::Kept>) {
        let living = state.overrides.get(key).filter(|entry| entry.object.metadata.deletion_timestamp.is_none());
        let allowed = living
            .map(|entry| Override::new(&entry.object))
            .filter(|it| !it.is_redirect() || store.settings.allow_redirect);
        store.publish(&key.name, allowed.map(Arc::new), |sets| &mut sets.overrides);
        store.queues.overrides.wake(&key.name, Urgency::Now);
        // A rollout looks at its set's overrides.
        for entry in old.iter().chain(state.overrides.get(key)) {
            store.queues.sets.wake(&entry.object.spec.set, Urgency::Soon);
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Records;

impl WatchedKind for Records {
    type Object = ConfigMap;
    type Kept = StoredRecord;
    const PLURAL: &str = "configmaps";

    fn keep(self, object: Self::Object) -> (Key, Option<Self::Kept>) {
        StoredRecord::read(&object).map_or((Key::of(&object), None), |(set, stored)| (Key::global(&set), Some(stored)))
    }

    fn cache(self, state: &mut State) -> &mut BTreeMap<Key, Self::Kept> {
        &mut state.records
    }

    fn announce(store: &Store, state: &mut State, key: &Key, _: Option<Self::Kept>) {
        let record = state.records.get(key).and_then(|stored| stored.record.clone().ok());
        store.publish(&key.name, record, |sets| &mut sets.records);
        store.queues.sets.wake(&key.name, Urgency::Now);
    }
}
