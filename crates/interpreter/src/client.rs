//! Calls hooks. Every call ends by its hook's deadline, and is counted however it ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use crate::hook::Endpoint;
use crate::pool::Pool;
use crate::{Error, Hook, Operation, Reply, Request, reply};

const SLOW: Duration = Duration::from_millis(500);

/// Nobody tells the client of a deleted hook, so the pool that was used least recently makes room.
const MAX_POOLS: usize = 256;

type Observer = dyn Fn(Operation, &'static str, Duration) + Send + Sync;

/// Its clones share their connections.
#[derive(Clone)]
pub struct Client {
    cluster: Option<kube::Client>,
    observer: Arc<Observer>,
    pools: Arc<Mutex<Pools>>,
}

/// The pools are keyed by hook id, and each has the time of its last use.
type Pools = HashMap<String, (Arc<Pool>, Instant)>;

impl Client {
    /// Services are looked up in `cluster`. `observer` gets each call's operation, outcome and duration.
    ///
    /// The outcomes are `ok`, `invalid`, `unreachable`, `tls`, `timeout`, `http`, `refused`, `bad_reply`, `bad_patch`,
    /// and `cancelled` for a call whose future was dropped.
    pub fn new(
        cluster: Option<kube::Client>,
        observer: impl Fn(Operation, &'static str, Duration) + Send + Sync + 'static,
    ) -> Self {
        Self { cluster, observer: Arc::new(observer), pools: Arc::default() }
    }

    pub async fn call(&self, hook: &Hook, request: &Request) -> Result<Reply, Error> {
        let mut call =
            Call { client: self, hook, operation: request.operation(), outcome: "cancelled", start: Instant::now() };
        let result = self.exchange(hook, request).await;
        call.outcome = result.as_ref().map_or_else(Error::outcome, |_| "ok");
        result
    }

    async fn exchange(&self, hook: &Hook, request: &Request) -> Result<Reply, Error> {
        let endpoint = hook.endpoint()?;
        let deadline = Instant::now() + Duration::from_secs(endpoint.timeout_seconds);
        let pool = self.pool(hook.id(), endpoint);
        let uid = Uuid::new_v4().to_string();
        let body = request.context(&uid)?.to_string();
        let exchange = async { reply::verify(request, &uid, &pool.post(body, deadline).await?).await };
        tokio::time::timeout_at(deadline, exchange).await.map_err(|_| Error::Timeout(endpoint.timeout_seconds))?
    }

    /// A hook whose address or CA has changed starts afresh.
    fn pool(&self, id: &str, endpoint: &Endpoint) -> Arc<Pool> {
        let mut pools = self.pools.lock();
        let pool = match pools.remove(id) {
            Some((pool, _)) if pool.endpoint == *endpoint => pool,
            _ => Arc::new(Pool::new(endpoint.clone(), self.cluster.clone())),
        };
        if pools.len() >= MAX_POOLS
            && let Some(oldest) = pools.iter().min_by_key(|(_, (_, used))| *used).map(|(id, _)| id.clone())
        {
            pools.remove(&oldest);
        }
        pools.insert(id.to_owned(), (pool.clone(), Instant::now()));
        pool
    }
}

/// A call in flight. It reports its outcome to the observer when it is dropped.
struct Call<'a> {
    client: &'a Client,
    hook: &'a Hook,
    operation: Operation,
    outcome: &'static str,
    start: Instant,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let webhook = self.hook.id();
        let operation = self.operation;
        let outcome = self.outcome;
        let took = self.start.elapsed();
        if took > SLOW {
            tracing::warn!(webhook, %operation, outcome, seconds = took.as_secs_f32(), "slow interpreter call");
        }
        (self.client.observer)(operation, outcome, took);
    }
}
