//! Leader election on a Lease.
//!
//! Every write is a compare-and-swap. No timestamp in the Lease is ever read: a standby times, on its own monotonic
//! clock, how long the Lease has stood unchanged, and the leader stops well before that can run out.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::{Api, Client, ResourceExt};
use tokio::time::{sleep, timeout};
use tracing::{error, info};

use crate::client::{CallError, Fence, call, post_params};
use crate::clock;
use crate::health::{Handle, Health};

const NAME: &str = "hookherd";

/// How long a standby waits for a Lease to change.
const DURATION: Duration = Duration::from_secs(15);
/// How long after sending its last successful renewal the leader may write.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_millis(500);
const RELEASE_WITHIN: Duration = Duration::from_secs(2);

/// The duration that marks a Lease as released by its holder.
const RELEASED: i32 = 1;

pub(crate) struct Candidate {
    api: Api<Lease>,
    identity: String,
    health: Health,
    /// Held while the Lease cannot be reached.
    outage: Option<Handle>,
    last_error: Option<CallError>,
    /// The Lease as last seen, and since when it has been like that.
    seen: Option<Lease>,
    unchanged_since: Duration,
    /// Until when another process may be leading. Deleting or clearing the Lease does not end its term.
    taken_until: Duration,
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Candidate {
    pub(crate) fn new(client: Client, namespace: &str, identity: &str, health: Health) -> Self {
        Self {
            api: Api::namespaced(client, namespace),
            identity: identity.to_owned(),
            outage: Some(health.unready("the Lease is not read yet")),
            health,
            last_error: None,
            seen: None,
            unchanged_since: Duration::ZERO,
            taken_until: Duration::ZERO,
        }
    }

    /// Returns once this process leads, with the fence for its term.
    pub(crate) async fn acquire(&mut self) -> Fence {
        loop {
            if let Ok(Some(until)) = self.attempt().await {
                let fence: Fence = Fence::open();
                fence.close_at(until);
                return fence;
            }
            sleep(POLL_EVERY).await;
        }
    }

    /// Renews, moving the fence along. Returns when this process must stop writing.
    pub(crate) async fn keep(&mut self, fence: &Fence) {
        let mut pause: Duration = RENEW_EVERY;
        loop {
            let renewal = async {
                sleep(pause).await;
                self.attempt().await
            };
            pause = tokio::select! {
                biased;
                () = clock::until(Some(fence.closes_at())) => return,
                result = renewal => match result {
                    Ok(Some(until)) => {
                        fence.close_at(until);
                        RENEW_EVERY
                    }
                    Ok(None) => return,
                    Err(_) => POLL_EVERY,
                },
            };
        }
    }

    /// Lets a standby take over at once. It reads first, because a renewal may have been cancelled in flight.
    pub(crate) async fn release(&mut self) {
        let release = async {
            let mut lease: Lease = call(self.api.get(NAME)).await.ok()?;
            (holder(&lease) == Some(&self.identity)).then_some(())?;
            let spec: &mut LeaseSpec = lease.spec.as_mut()?;
            (spec.holder_identity, spec.lease_duration_seconds) = (None, Some(RELEASED));
            call(self.api.replace(NAME, &post_params(), &lease)).await.ok()
        };
        if let Ok(Some(_)) = timeout(RELEASE_WITHIN, release).await {
            info!("released the Lease");
        }
    }

    /// Until when this process may write, or None if another leads.
    async fn attempt(&mut self) -> Result<Option<Duration>, CallError> {
        let _busy: Handle = self.health.busy("the Lease");
        let result: Result<Option<Duration>, CallError> = self.claim().await;
        let error: Option<&CallError> = result.as_ref().err().filter(|error| error.code() != Some(409));
        if let Some(error) = error.filter(|error| self.last_error.as_ref() != Some(error)) {
            let namespace: &str = self.api.namespace().unwrap_or_default();
            error!(%error, "cannot use the Lease {namespace}/{NAME}: check the hub, and that --namespace exists");
        }
        self.last_error = error.cloned();
        self.outage = error.map(|_| self.health.unready("the Lease cannot be used"));
        result
    }

    async fn claim(&mut self) -> Result<Option<Duration>, CallError> {
        let current: Option<Lease> = call(self.api.get_opt(NAME)).await?;
        let now: Duration = clock::tick();
        let version = |lease: &Option<Lease>| -> Option<String> { lease.as_ref()?.resource_version() };
        if version(&current) != version(&self.seen) {
            self.unchanged_since = now;
        }
        let is_other = |lease: &Lease| -> bool { holder(lease).is_some_and(|holder| holder != self.identity) };
        let is_released =
            |lease: &Lease| lease.spec.as_ref().is_some_and(|spec| spec.lease_duration_seconds == Some(RELEASED));
        match &current {
            Some(lease) if is_other(lease) => self.taken_until = self.unchanged_since + DURATION,
            Some(lease) if holder(lease).is_some() || is_released(lease) => self.taken_until = Duration::ZERO,
            _ if self.seen.as_ref().is_some_and(is_other) => self.taken_until = now + DURATION,
            _ => {}
        }
        self.seen = current;
        if now < self.taken_until {
            return Ok(None);
        }

        let mut lease: Lease = self.seen.clone().unwrap_or_default();
        let is_renewal: bool = holder(&lease) == Some(&self.identity);
        let (old, time): (LeaseSpec, MicroTime) = (lease.spec.take().unwrap_or_default(), MicroTime(Timestamp::now()));
        lease.metadata.name = Some(NAME.to_owned());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: DURATION.as_secs().try_into().ok(),
            acquire_time: old.acquire_time.filter(|_| is_renewal).or(Some(time.clone())),
            renew_time: Some(time),
            lease_transitions: Some(
                old.lease_transitions.map_or(0, |count| count.saturating_add((!is_renewal).into())),
            ),
            ..LeaseSpec::default()
        });
        self.seen = Some(match self.seen {
            Some(_) => call(self.api.replace(NAME, &post_params(), &lease)).await?,
            None => call(self.api.create(&post_params(), &lease)).await?,
        });
        Ok(Some(now + RENEW_DEADLINE))
    }
}
