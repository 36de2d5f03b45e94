//! The whole controller: terms of leadership, and what the loops of one term share.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hookherd_metrics::Metrics;
use hookherd_plan::discover::Tool;
use k8s_openapi::NamespaceResourceScope;
use kube::core::Selector;
use kube::{Api, Client, Config, Resource};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tracing::{info, warn};

use crate::client::{self, BuildError, Fence};
use crate::credentials::AllowedCommand;
use crate::gauges::TenantCas;
use crate::health::{Handle, Health};
use crate::hub::{self, Hub, Key};
use crate::lease::Candidate;
use crate::slots::Slots;
use crate::{clock, gauges, supervisor};

/// Status writes in flight at once. They share a connection with the writes that tenants wait for.
const STATUS_WRITES: usize = 16;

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

/// What the loops of one term share.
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

pub struct Controller {
    settings: Settings,
    config: Config,
    metrics: Metrics,
    health: Health,
    starting: Mutex<Option<Handle>>,
    /// The present term, once it has seen the whole hub.
    term: Mutex<Weak<Context>>,
}

impl Controller {
    /// `config` leads to the hub.
    pub fn new(config: Config, settings: Settings, metrics: Metrics) -> Self {
        let health: Health = Health::default();
        let starting: Mutex<Option<Handle>> = Mutex::new(Some(health.unready("starting")));
        Self { settings, config, metrics, health, starting, term: Mutex::default() }
    }

    /// Fails, with the reason, if a loop is stuck.
    pub fn live(&self) -> Result<(), String> {
        self.health.live(clock::tick())
    }

    /// Fails, with the reason, unless this process sees the hub: as the leader all of it, as a standby the Lease.
    pub fn ready(&self) -> Result<(), String> {
        self.health.ready()
    }

    pub fn scrape(&self) -> Result<String, hookherd_metrics::Error> {
        let term: Option<Arc<Context>> = self.term.lock().upgrade();
        self.metrics.encode(self.ready().is_ok(), term.map(|context| gauges::sample(&context)).as_ref())
    }

    /// Runs until `shutdown` resolves. Stopping at any point is safe, since every write stands on its own.
    pub async fn run(&self, shutdown: impl Future<Output = ()>) -> Result<(), BuildError> {
        let mut shutdown = pin!(shutdown);
        let Some(identity) = &self.settings.candidate else {
            return tokio::select! { result = self.lead(Fence::open()) => result, () = shutdown => Ok(()) };
        };
        // The Lease has a connection of its own, so that no queue of other requests can cost it.
        let client: Client = client::build(&self.config, Fence::open())?;
        let mut candidate: Candidate = Candidate::new(client, &self.settings.namespace, identity, self.health.clone());
        self.starting.lock().take();
        let result: Result<(), BuildError> = loop {
            let fence: Fence =
                tokio::select! { fence = candidate.acquire() => fence, () = &mut shutdown => break Ok(()) };
            info!(identity, "leading");
            let end: Option<Result<(), BuildError>> = tokio::select! {
                biased;
                () = candidate.keep(&fence) => None,
                () = &mut shutdown => Some(Ok(())),
                result = self.lead(fence.clone()) => Some(result),
            };
            fence.close_at(Duration::ZERO);
            self.metrics.set_leader(false);
            *self.term.lock() = Weak::new();
            match end {
                Some(result) => break result,
                None => warn!(identity, "lost the Lease, and stopped all writes"),
            }
        };
        candidate.release().await;
        result
    }

    /// One term. It lists the hub afresh: a cache from before could be stale, and would undo the last leader's work.
    async fn lead(&self, fence: Fence) -> Result<(), BuildError> {
        let listing: Handle = self.health.unready("the hub is not listed yet");
        self.starting.lock().take();
        self.metrics.set_leader(true);
        let client: Client = client::build(&self.config, fence.clone())?;
        let metrics: Metrics = self.metrics.clone();
        let context: Arc<Context> = Arc::new(Context {
            settings: self.settings.clone(),
            interpreter: hookherd_interpreter::Client::new(Some(client.clone()), move |_, operation, outcome, took| {
                metrics.interpreted(operation.into(), outcome, took)
            }),
            client,
            fence,
            hub: Hub::new(self.settings.clone()),
            metrics: self.metrics.clone(),
            health: self.health.clone(),
            tenant_slots: Slots::new(self.settings.concurrency),
            tenant_cas: Mutex::default(),
            released: Mutex::default(),
            status_slots: Semaphore::new(STATUS_WRITES),
        });
        let (unlisted, mut all_listed): (mpsc::Sender<()>, mpsc::Receiver<()>) = mpsc::channel(1);
        let loops = async {
            all_listed.recv().await;
            *self.term.lock() = Arc::downgrade(&context);
            drop(listing);
            info!("the hub is listed; running");
            supervisor::run(&context).await;
        };
        tokio::join!(hub::feed(&context, unlisted), loops);
        Ok(())
    }
}
