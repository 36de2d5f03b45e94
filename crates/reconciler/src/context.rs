//! The controller's settings, and what the loops of one term of leadership share.

use std::collections::BTreeMap;
use std::time::Duration;

use hookherd_metrics::Metrics;
use hookherd_plan::discover::Tool;
use k8s_openapi::NamespaceResourceScope;
use kube::core::Selector;
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::client::Fence;
use crate::credentials::AllowedCommand;
use crate::gauges::TenantCas;
use crate::health::Health;
use crate::hub::{Hub, Key};
use crate::shard::Shard;
use crate::slots::Slots;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The controller's own namespace, for records and the Lease.
    pub namespace: String,
    /// The hub namespaces whose TenantClusters are managed.
    pub namespace_selector: Selector,
    /// Tells this hub's objects from another's in a shared tenant.
    pub instance: String,
    /// The name under which this process holds the Lease. None runs without an election.
    pub candidate: Option<String>,
    /// Which tenants are this process's. More than one shard needs an election.
    pub shard: Shard,
    /// How many tenants are worked on at once.
    pub concurrency: usize,
    pub cleanup_timeout: Duration,
    pub allowed_commands: Vec<AllowedCommand>,
    /// The only namespaces in which Secrets are read. Empty is all.
    pub secret_namespaces: Vec<String>,
    /// The tools whose clusters become TenantClusters.
    pub discover: Vec<Tool>,
    /// Whether the hub's interpreter webhooks are consulted.
    pub interpreters: bool,
    /// Whether overrides with the action Redirect are applied.
    pub allow_redirect: bool,
}

impl Settings {
    pub(crate) fn reads_secrets_in(&self, namespace: &str) -> bool {
        self.secret_namespaces.is_empty() || self.secret_namespaces.iter().any(|name| name == namespace)
    }
}

pub(crate) struct Context {
    pub(crate) settings: Settings,
    pub(crate) client: Client,
    pub(crate) fence: Fence,
    pub(crate) hub: Hub,
    pub(crate) interpreter: hookherd_interpreter::Client,
    pub(crate) metrics: Metrics,
    pub(crate) health: Health,
    pub(crate) tenant_slots: Slots,
    pub(crate) status_slots: Semaphore,
    /// When each TenantCluster outside our selector last had its finalizer released, within the past minute.
    pub(crate) released: Mutex<BTreeMap<Key, Duration>>,
    /// By tenant. Not in status, where a tenant's own injector would cause writes.
    pub(crate) tenant_cas: Mutex<BTreeMap<Key, TenantCas>>,
}

impl Context {
    /// One API for each place in which Secrets may be read.
    pub(crate) fn apis_of_secrets<K>(&self) -> Vec<Api<K>>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        match self.settings.secret_namespaces.as_slice() {
            [] => vec![Api::all(self.client.clone())],
            names => names.iter().map(|name| Api::namespaced(self.client.clone(), name)).collect(),
        }
    }
}
