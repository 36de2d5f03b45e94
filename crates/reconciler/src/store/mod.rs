//! The hub as it was last seen. Only the watches write here, so it never goes back in time, and a watch that fails
//! leaves it as it is. A change wakes only what it concerns, or a fleet's status writes would cost its size squared.

mod discovered;
mod foreign;
mod kinds;
mod seed;
mod wake;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{Delivery, TenantCluster, WebhookOverride, WebhookSet};
use hookherd_client::http::CallError;
use hookherd_client::hub::records::StoredRecord;
use hookherd_client::watch::Flaw;
use hookherd_interpreter::Cache;
use hookherd_manifest::Labels;
use hookherd_plan::discovery::SourceObject;
use hookherd_plan::model::{
    ControllerSettings, ManagedResource, SecretMeta, SetView, Sets, Shoot, TenantSummary, TenantView,
};
use hookherd_plan::set::TenantIndex;
use k8s_openapi::api::core::v1::Namespace;
use kube::core::{ApiResource, SelectorExt};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::sync::watch;

pub(crate) use self::discovered::DiscoveryView;
use self::foreign::Profile;
pub(crate) use self::foreign::{Discovered, Interpreters, ManagedResources, Profiles, Shoots};
pub(crate) use self::kinds::{Clusters, Namespaces, Overrides, Records, Secrets, WatchedKind, WebhookSets};
use crate::key::Key;
use crate::queue::WorkQueue;
use crate::settings::Settings;
use crate::shard::Shard;

/// What was found out when an object was first seen terminating.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deletion {
    /// On our own clock: the hub's may be off, and a controller that was down still owes the clean-up a try.
    pub(crate) since: Duration,
    /// hookherd's CRDs are being deleted too.
    pub(crate) uninstalling: bool,
    /// It was deleted with `--cascade=orphan`, which counts as `deletionPolicy: Orphan`.
    pub(crate) orphans: bool,
    /// That policy has been written to its spec.
    pub(crate) is_policy_stored: bool,
}

/// One of our own kinds.
pub(crate) struct Entry<K> {
    pub(crate) object: Arc<K>,
    pub(crate) deletion: Option<Deletion>,
}

impl<K> Clone for Entry<K> {
    fn clone(&self) -> Self {
        Self { object: self.object.clone(), deletion: self.deletion }
    }
}

impl<K> Entry<K> {
    fn uninstalling(&self) -> bool {
        self.deletion.is_some_and(|deletion| deletion.uninstalling)
    }

    fn orphans(&self) -> bool {
        self.deletion.is_some_and(|deletion| deletion.orphans)
    }

    /// When its clean-up is given up.
    pub(crate) fn deadline(&self, timeout: Duration) -> Option<Duration> {
        self.deletion.map(|deletion| deletion.since.saturating_add(timeout))
    }
}

/// A set, and what the planners need of it unless its selectors are not valid.
#[derive(Clone)]
pub(crate) struct SetEntry {
    pub(crate) entry: Entry<WebhookSet>,
    view: Option<Arc<SetView>>,
}

/// One of our own objects, with a value that this version cannot read.
#[derive(Clone)]
pub(crate) struct Flawed {
    pub(crate) resource: fn() -> ApiResource,
    pub(crate) flaw: Arc<Flaw>,
    /// The value is in its status, so the object is used without it.
    pub(crate) is_usable: bool,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) namespaces: BTreeMap<Key, Arc<Labels>>,
    pub(crate) secrets: BTreeMap<Key, SecretMeta>,
    pub(crate) clusters: BTreeMap<Key, Entry<TenantCluster>>,
    pub(crate) sets: BTreeMap<Key, SetEntry>,
    pub(crate) overrides: BTreeMap<Key, Entry<WebhookOverride>>,
    /// The key of a record is the name of its set.
    pub(crate) records: BTreeMap<Key, StoredRecord>,
    /// The TenantClusters as the planners of sets see them.
    pub(crate) tenants: TenantIndex<Key>,
    /// Our own objects that cannot be read whole, by their plural.
    pub(crate) flawed: BTreeMap<&'static str, BTreeMap<Key, Flawed>>,
    /// The Secrets and namespaces for discovery, by the name of their source.
    discovered: BTreeMap<&'static str, BTreeMap<Key, Arc<SourceObject>>>,
    pub(crate) profiles: BTreeMap<Key, Profile>,
    pub(crate) managed_resources: BTreeMap<Key, Arc<ManagedResource>>,
    /// The key of a shoot is the name of its Cluster, which is that of its namespace.
    shoots: BTreeMap<Key, Shoot>,
    interpreter_configurations: BTreeMap<Key, Value>,
    pub(crate) interpreters: Cache,
    /// By plural, whether each kind that a hub need not have could be listed.
    pub(crate) optional: BTreeMap<&'static str, Result<(), CallError>>,
    dead_shards: Vec<Shard>,
    tenant_signals: BTreeMap<Key, TenantSignals>,
}

#[derive(Default)]
struct TenantSignals {
    /// This fires for what the tenant is planned from, which its own status is not.
    inputs: watch::Sender<()>,
    /// This fires for any change to the TenantCluster.
    object: watch::Sender<()>,
}

/// The entries of one namespace.
fn within<'a, T>(map: &'a BTreeMap<Key, T>, namespace: &'a str) -> impl Iterator<Item = (&'a Key, &'a T)> {
    let from = Key { namespace: namespace.to_owned(), name: String::new() };
    map.range(from..).take_while(move |(key, _)| key.namespace == namespace)
}

pub(crate) fn uses_managed_resource(cluster: &TenantCluster) -> bool {
    cluster.spec.delivery == Delivery::ManagedResource
}

/// The work queues, whose keys are the names of sets, of overrides and of namespaces.
pub(crate) struct Queues {
    pub(crate) sets: Arc<WorkQueue>,
    pub(crate) overrides: Arc<WorkQueue>,
    pub(crate) discovery: Arc<WorkQueue>,
}

pub(crate) struct Store {
    state: Mutex<State>,
    settings: Settings,
    pub(crate) queues: Queues,
    /// What tenants need of sets, records and overrides.
    sets: watch::Sender<Arc<Sets>>,
    /// This fires for any set, record or override, so that a write can wait until it shows.
    objects_changed: watch::Sender<()>,
    /// This fires when other tenant tasks may be needed.
    tasks_changed: watch::Sender<()>,
    pub(crate) flaws_changed: watch::Sender<()>,
}

impl Store {
    pub(crate) fn new(settings: Settings) -> Self {
        let controller = ControllerSettings {
            instance: settings.instance.clone(),
            namespace: settings.namespace.clone(),
            cleanup_timeout: settings.cleanup_timeout,
            refuses_pauses: !settings.allow_tenant_pause,
        };
        Self {
            state: Mutex::default(),
            settings,
            queues: Queues {
                sets: WorkQueue::new(ApiResource::erase::<WebhookSet>(&())),
                overrides: WorkQueue::new(ApiResource::erase::<WebhookOverride>(&())),
                discovery: WorkQueue::new(ApiResource::erase::<Namespace>(&())),
            },
            sets: watch::Sender::new(Arc::new(Sets { controller, ..Sets::default() })),
            objects_changed: watch::Sender::default(),
            tasks_changed: watch::Sender::default(),
            flaws_changed: watch::Sender::default(),
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(crate) fn sets(&self) -> Arc<Sets> {
        self.sets.borrow().clone()
    }

    pub(crate) fn on_sets(&self) -> watch::Receiver<Arc<Sets>> {
        self.sets.subscribe()
    }

    pub(crate) fn on_objects(&self) -> Signal {
        Signal(self.objects_changed.subscribe())
    }

    pub(crate) fn on_tasks(&self) -> Signal {
        Signal(self.tasks_changed.subscribe())
    }

    /// This fires for the TenantCluster, its namespace and its Secret, but not for its status.
    pub(crate) fn on_tenant(&self, key: &Key) -> Signal {
        Signal(self.state().tenant_signals.entry(key.clone()).or_default().inputs.subscribe())
    }

    /// This fires for any change to the TenantCluster itself.
    pub(crate) fn on_cluster(&self, key: &Key) -> Signal {
        Signal(self.state().tenant_signals.entry(key.clone()).or_default().object.subscribe())
    }

    /// This is None unless the tenant exists, in a namespace that the controller covers.
    pub(crate) fn tenant(&self, key: &Key) -> Option<TenantView> {
        let state = self.state();
        let entry = state.clusters.get(key)?;
        let namespace_labels = self.covered(&state, &key.namespace)?;
        let peers = || state.tenants.all().values().filter(|it| it.may_succeed(&entry.object)).cloned().collect();
        Some(TenantView {
            peers: entry.deletion.map(|_| peers()).unwrap_or_default(),
            cluster: entry.object.clone(),
            seed: uses_managed_resource(&entry.object)
                .then(|| self.seed(&state, &key.namespace, &namespace_labels))
                .flatten(),
            namespace_labels,
            sets: self.sets(),
            uninstalling: entry.uninstalling(),
        })
    }

    pub(crate) fn all_tenants(&self) -> Vec<TenantSummary> {
        self.state().tenants.all().values().cloned().collect()
    }

    pub(crate) fn dead_shards(&self) -> Vec<String> {
        self.state().dead_shards.iter().map(ToString::to_string).collect()
    }

    /// The labels of a namespace, if the controller covers it.
    fn covered(&self, state: &State, namespace: &str) -> Option<Arc<Labels>> {
        state
            .namespaces
            .get(&Key::global(namespace))
            .filter(|labels| self.settings.namespace_selector.matches(labels))
            .cloned()
    }
}

/// Tells of changes since it was made or last waited for.
#[derive(Clone)]
pub(crate) struct Signal(watch::Receiver<()>);

impl Signal {
    /// This never returns once the object is gone for good, and the supervisor then ends the task.
    pub(crate) async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}
