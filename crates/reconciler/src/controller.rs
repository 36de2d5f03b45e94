//! The whole controller: its terms of leadership.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use hookherd_client::clock;
use hookherd_client::config::{Config, Invalid};
use hookherd_client::http::{self, Fence};
use hookherd_metrics::Metrics;
use parking_lot::Mutex;
use tokio::runtime;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::context::TokioContext;
use tracing::{info, warn};

use crate::context::Context;
use crate::election::heartbeat::Heartbeat;
use crate::election::lease::{self, Candidate};
use crate::health::{Handle, Health};
use crate::limits::Limits;
use crate::settings::Settings;
use crate::shard::Shard;
use crate::store::Store;
use crate::supervisor::{self, Role};
use crate::{gauges, hub};

/// Status writes in flight at once. They share a connection with the writes that tenants wait for.
const STATUS_WRITES: usize = 16;

pub struct Controller {
    settings: Settings,
    config: Config,
    metrics: Metrics,
    workers: runtime::Handle,
    health: Health,
    starting: Mutex<Option<Handle>>,
    /// The roles that this process has, each with its term once that has seen the whole hub.
    terms: Mutex<BTreeMap<Role, Weak<Context>>>,
}

impl Controller {
    /// `config` leads to the hub. The loops run on `workers` and the Lease on the caller's runtime, so that no queue of tenants
    /// can delay a renewal.
    pub fn new(config: Config, settings: Settings, metrics: Metrics, workers: runtime::Handle) -> Self {
        let health = Health::default();
        let starting = Mutex::new(Some(health.unready("starting")));
        Self { settings, config, metrics, workers, health, starting, terms: Mutex::default() }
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
        let terms = self.terms.lock().clone();
        let of = |role: Role| -> Option<Arc<Context>> { terms.get(&role).or(terms.get(&Role::Both))?.upgrade() };
        self.metrics.set_leader(!terms.is_empty());
        self.metrics.encode(
            self.ready().is_ok(),
            gauges::sample(of(Role::Fleet).as_deref(), of(Role::Tenants).as_deref()).as_ref(),
        )
    }

    /// Runs until `shutdown` resolves. Stopping at any point is safe, since every write stands on its own.
    pub async fn run(&self, shutdown: impl Future<Output = ()>) -> Result<(), Invalid> {
        let shutdown = shutdown.shared();
        let shard = self.settings.shard;
        let Some(identity) = &self.settings.candidate else {
            let mut heartbeat = Heartbeat::new(http::unfenced(&self.config)?, &self.settings.namespace);
            let result = tokio::select! {
                result = self.lead(Role::Both, Fence::open()) => result,
                () = heartbeat.keep() => Ok(()),
                () = shutdown => Ok(()),
            };
            heartbeat.release().await;
            return result;
        };
        let stand = |role: Role, lease: String| self.stand_for(role, lease, identity, shutdown.clone());
        if shard == Shard::ALL {
            return stand(Role::Both, lease::FLEET.to_owned()).await;
        }
        tokio::try_join!(
            stand(Role::Fleet, lease::FLEET.to_owned()),
            stand(Role::Tenants, lease::of_shard(shard.index))
        )
        .map(drop)
    }

    /// Leads whenever this process holds the Lease.
    async fn stand_for(
        &self,
        role: Role,
        lease: String,
        identity: &str,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Invalid> {
        let mut shutdown = pin!(shutdown);
        // The Lease has a connection of its own, so that no queue of other requests can cost it.
        let client = http::unfenced(&self.config)?;
        let mut candidate = Candidate::new(client, &self.settings, lease.clone(), identity, self.health.clone());
        self.starting.lock().take();
        let result = loop {
            let fence = tokio::select! { fence = candidate.acquire() => fence, () = &mut shutdown => break Ok(()) };
            info!(identity, lease, "leading");
            let end = tokio::select! {
                biased;
                () = candidate.keep(&fence) => None,
                () = &mut shutdown => Some(Ok(())),
                result = self.lead(role, fence.clone()) => Some(result),
            };
            fence.close_at(Duration::ZERO);
            self.terms.lock().remove(&role);
            match end {
                Some(result) => break result,
                None => warn!(identity, lease, "lost the Lease, and stopped all writes"),
            }
        };
        candidate.release().await;
        result
    }

    async fn lead(&self, role: Role, fence: Fence) -> Result<(), Invalid> {
        TokioContext::new(self.term(role, fence), self.workers.clone()).await
    }

    /// One term. It lists the hub afresh: a cache from before could be stale, and would undo the last leader's work.
    async fn term(&self, role: Role, fence: Fence) -> Result<(), Invalid> {
        let listing = self.health.unready("the hub is not listed yet");
        self.starting.lock().take();
        self.terms.lock().insert(role, Weak::new());
        let client = http::build(&self.config, fence.clone(), http::Limits::HUB)?;
        let metrics = self.metrics.clone();
        let context = Arc::new(Context {
            settings: self.settings.clone(),
            interpreter: hookherd_interpreter::Client::new(Some(client.clone()), move |operation, outcome, took| {
                metrics.interpreted(operation.into(), outcome, took)
            }),
            client,
            fence,
            store: Store::new(self.settings.clone()),
            metrics: self.metrics.clone(),
            health: self.health.clone(),
            limits: Limits::new(self.settings.concurrency),
            tenant_cas: Mutex::default(),
            released: Mutex::default(),
            status_slots: Semaphore::new(STATUS_WRITES),
        });
        let (unlisted, mut all_listed): (mpsc::Sender<()>, mpsc::Receiver<()>) = mpsc::channel(1);
        let loops = async {
            all_listed.recv().await;
            self.terms.lock().insert(role, Arc::downgrade(&context));
            drop(listing);
            info!("the hub is listed; running");
            supervisor::run(&context, role).await;
        };
        tokio::join!(hub::feed(&context, unlisted), loops);
        Ok(())
    }
}
