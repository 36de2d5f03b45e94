//! What the loops of one term of leadership share.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hookherd_client::http::Fence;
use hookherd_metrics::Metrics;
use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::health::Health;
use crate::key::Key;
use crate::limits::Limits;
use crate::settings::Settings;
use crate::store::Store;

pub(crate) struct Context {
    pub(crate) settings: Settings,
    pub(crate) client: Client,
    pub(crate) fence: Fence,
    pub(crate) store: Store,
    pub(crate) interpreter: hookherd_interpreter::Client,
    pub(crate) metrics: Metrics,
    pub(crate) health: Health,
    pub(crate) limits: Limits,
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

/// What was last seen of one tenant's CAs, by set.
#[derive(Clone)]
pub(crate) struct TenantCas {
    pub(crate) expiries: BTreeMap<String, Timestamp>,
    pub(crate) rotating: BTreeSet<String>,
}
