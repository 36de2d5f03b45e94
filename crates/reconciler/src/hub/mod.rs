//! The hub as last seen. Only the watches write here, so it never goes back in time; a failed watch leaves it as it is.

mod events;
mod feed;
mod foreign;
pub(crate) mod records;
mod seed;
pub(crate) mod snapshot;
mod sources;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{Delivery, TenantCluster, WebhookOverride, WebhookSet};
use hookherd_interpreter::Cache;
use hookherd_manifest::Labels;
use hookherd_plan::discover::{Candidate, Tool};
use hookherd_plan::fleet::Member;
use hookherd_plan::gardener::{ManagedResource, SecretMeta, Shoot};
use hookherd_plan::hub::{Sets, TenantView};
use kube::core::SelectorExt;
use kube::{Resource, ResourceExt};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::sync::watch;

use self::records::Stored;
use crate::client::CallError;
use crate::context::Settings;
use crate::shard::Shard;

pub(crate) use self::events::Transitions;
pub(crate) use self::feed::feed;
pub(crate) use self::writer::{Writer, only_at, outcome};

/// The namespace is empty for a cluster-scoped object.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Key {
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl Key {
    pub(crate) fn of(object: &impl Resource) -> Self {
        Self { namespace: object.namespace().unwrap_or_default(), name: object.name_any() }
    }

    pub(crate) fn global(name: &str) -> Self {
        Self { namespace: String::new(), name: name.to_owned() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            write!(f, "{}", self.name)
        } else {
            write!(f, "{}/{}", self.namespace, self.name)
        }
    }
}

/// What was found out when an object was first seen terminating.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deletion {
    /// On our own clock: the hub's may be off, and a controller that was down still owes the clean-up a try.
    pub(crate) since: Duration,
    /// hookherd's CRDs are being deleted too.
    pub(crate) uninstalling: bool,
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

    /// When its clean-up is given up.
    pub(crate) fn deadline(&self, timeout: Duration) -> Option<Duration> {
        self.deletion.map(|deletion| deletion.since.saturating_add(timeout))
    }
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) namespaces: BTreeMap<Key, Arc<Labels>>,
    pub(crate) secrets: BTreeMap<Key, SecretMeta>,
    pub(crate) clusters: BTreeMap<Key, Entry<TenantCluster>>,
    pub(crate) sets: BTreeMap<Key, Entry<WebhookSet>>,
    pub(crate) overrides: BTreeMap<Key, Entry<WebhookOverride>>,
    /// By the name of the set.
    pub(crate) records: BTreeMap<Key, Stored>,
    /// By the key of the Secret or the namespace.
    candidates: BTreeMap<Tool, BTreeMap<Key, Candidate>>,
    pub(crate) managed_resources: BTreeMap<Key, Arc<ManagedResource>>,
    /// By the name of the Cluster, which is that of its namespace.
    shoots: BTreeMap<Key, Shoot>,
    interpreter_configurations: BTreeMap<Key, Value>,
    pub(crate) interpreters: Cache,
    /// By plural, whether each kind that a hub need not have could be listed.
    optional: BTreeMap<&'static str, Result<(), CallError>>,
    dead_shards: Vec<Shard>,
    tenant_signals: BTreeMap<Key, TenantSignals>,
}

#[derive(Default)]
struct TenantSignals {
    /// What the tenant is planned from, which its own status is not.
    inputs: watch::Sender<()>,
    /// The TenantCluster.
    object: watch::Sender<()>,
}

fn within<'a, T>(map: &'a BTreeMap<Key, T>, namespace: &'a str) -> impl Iterator<Item = (&'a Key, &'a T)> {
    let from = Key { namespace: namespace.to_owned(), name: String::new() };
    map.range(from..).take_while(move |(key, _)| key.namespace == namespace)
}

fn is_indirect(cluster: &TenantCluster) -> bool {
    cluster.spec.delivery == Delivery::ManagedResource
}

impl State {
    fn wake_tenants(&self, namespace: &str, concerned: impl Fn(&TenantCluster) -> bool) {
        for (key, signals) in within(&self.tenant_signals, namespace) {
            if self.clusters.get(key).is_some_and(|entry| concerned(&entry.object)) {
                signals.inputs.send_replace(());
            }
        }
    }
}

/// Each signal wakes only those that a change concerns, or a fleet's status writes would cost its size squared.
pub(crate) struct Hub {
    state: Mutex<State>,
    settings: Settings,
    /// What tenants need of sets and records.
    deliveries: watch::Sender<Arc<Sets>>,
    /// Any set, record or override changed.
    sets: watch::Sender<()>,
    /// Any TenantCluster, namespace or discovered Secret changed.
    fleet: watch::Sender<()>,
    /// The tasks that should run may have changed.
    roster: watch::Sender<()>,
}

impl Hub {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            state: Mutex::default(),
            settings,
            deliveries: watch::Sender::default(),
            sets: watch::Sender::default(),
            fleet: watch::Sender::default(),
            roster: watch::Sender::default(),
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(crate) fn deliveries(&self) -> watch::Receiver<Arc<Sets>> {
        self.deliveries.subscribe()
    }

    pub(crate) fn on_sets(&self) -> Signal {
        Signal(self.sets.subscribe())
    }

    pub(crate) fn on_fleet(&self) -> Signal {
        Signal(self.fleet.subscribe())
    }

    pub(crate) fn on_roster(&self) -> Signal {
        Signal(self.roster.subscribe())
    }

    /// Fires for the TenantCluster, its namespace and its Secret, but not for its status.
    pub(crate) fn on_tenant(&self, key: &Key) -> Signal {
        Signal(self.state().tenant_signals.entry(key.clone()).or_default().inputs.subscribe())
    }

    /// Fires for any change to the TenantCluster itself.
    pub(crate) fn on_cluster(&self, key: &Key) -> Signal {
        Signal(self.state().tenant_signals.entry(key.clone()).or_default().object.subscribe())
    }

    /// None unless the tenant exists, in a namespace that the controller covers.
    pub(crate) fn tenant(&self, key: &Key) -> Option<TenantView> {
        let state = self.state();
        let entry = state.clusters.get(key)?;
        let namespace_labels = self.covered(&state, &key.namespace)?;

        Some(TenantView {
            cluster: entry.object.clone(),
            seed: is_indirect(&entry.object).then(|| self.seed(&state, &key.namespace, &namespace_labels)).flatten(),
            namespace_labels,
            sets: self.deliveries.borrow().clone(),
            uninstalling: entry.uninstalling(),
            local_cas: BTreeMap::new(),
        })
    }

    pub(crate) fn members(&self) -> Vec<Member> {
        let state = self.state();
        // Both are in the order of namespaces, so one walk does for a search for each tenant.
        let mut namespaces = state.namespaces.iter().peekable();
        let member = |(key, entry): (&Key, &Entry<TenantCluster>)| -> Member {
            while namespaces.next_if(|(namespace, _)| namespace.name < key.namespace).is_some() {}
            let labels =
                namespaces.peek().filter(|(namespace, _)| namespace.name == key.namespace).map(|(_, labels)| *labels);
            let member = Member { cluster: entry.object.clone(), namespace_labels: self.if_covered(labels) };
            Shard::hide_if_among(&state.dead_shards, member)
        };
        state.clusters.iter().map(member).collect()
    }

    pub(crate) fn dead_shards(&self) -> Vec<String> {
        self.state().dead_shards.iter().map(ToString::to_string).collect()
    }

    /// Returns whether this is news.
    pub(crate) fn set_dead_shards(&self, dead: &[Shard]) -> bool {
        let is_news = std::mem::replace(&mut self.state().dead_shards, dead.to_vec()) != dead;
        self.fleet.send_if_modified(|()| is_news)
    }

    /// What discovery has found in the namespaces that the controller covers.
    pub(crate) fn candidates(&self) -> Vec<Candidate> {
        let state = self.state();
        let all = state.candidates.values().flat_map(BTreeMap::values);
        all.filter(|candidate| self.covered(&state, &candidate.namespace).is_some()).cloned().collect()
    }

    /// The names that have a set or a record.
    pub(crate) fn set_names(&self) -> BTreeSet<String> {
        let state = self.state();
        state.sets.keys().chain(state.records.keys()).map(|key| key.name.clone()).collect()
    }

    fn covered(&self, state: &State, namespace: &str) -> Option<Arc<Labels>> {
        self.if_covered(state.namespaces.get(&Key::global(namespace)))
    }

    fn if_covered(&self, labels: Option<&Arc<Labels>>) -> Option<Arc<Labels>> {
        labels.filter(|labels| self.settings.namespace_selector.matches(labels)).cloned()
    }
}

/// Tells of changes since it was made or last waited for.
#[derive(Clone)]
pub(crate) struct Signal(watch::Receiver<()>);

impl Signal {
    /// Never returns once the object is gone for good, and the supervisor then ends the task.
    pub(crate) async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}
