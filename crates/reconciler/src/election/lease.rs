//! Leader election on a Lease.
//!
//! Every write is a compare-and-swap. No timestamp in the Lease is ever read: a standby times, on its own monotonic
//! clock, how long the Lease has stood unchanged, and the leader stops well before that can run out.

use std::time::Duration;

use hookherd_api::marks;
use hookherd_client::clock;
use hookherd_client::http::{CallError, Fence, call, post_params};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::{Api, Client, ResourceExt};
use tokio::time::{sleep, timeout};
use tracing::{error, info, warn};

use crate::health::{Handle, Health};
use crate::settings::Settings;

/// Its holder runs the fleet's loops, and without shards the tenants' too.
pub const FLEET: &str = "hookherd";

/// A controller that runs without an election renews this one.
pub const HEARTBEAT: &str = "hookherd-heartbeat";

/// The number of shards while it is being changed, which no shard has.
const CHANGING: &str = "changing";
/// How much longer a process with another number of shards leaves a free Lease to those that have the recorded one.
const DEFERENCE: Duration = Duration::from_secs(5);

/// How long a standby waits for a Lease to change.
pub const DURATION: Duration = Duration::from_secs(15);
/// How long after sending its last successful renewal the leader may write.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
pub const RENEW_EVERY: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_millis(500);
const RELEASE_WITHIN: Duration = Duration::from_secs(2);

/// The duration that marks a Lease as released by its holder.
const RELEASED: i32 = 1;

pub(crate) struct Candidate {
    api: Api<Lease>,
    name: String,
    /// How many shards this process takes there to be.
    shards: String,
    /// Since when the fleet's Lease has said, on our behalf, that this number is changing.
    changing_since: Option<Duration>,
    /// Whether it was told that the fleet has another number.
    has_warned: bool,
    /// When the hub last failed to answer. The holder cannot renew meanwhile, so that time is no deference to it.
    failed_at: Duration,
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

/// How many shards the fleet's Lease says that there are.
fn recorded(lease: &Lease) -> &str {
    lease.annotations().get(marks::SHARDS).map_or("1", String::as_str)
}

/// The name of the Lease of the shard with this index.
pub(crate) fn of_shard(index: u16) -> String {
    format!("{FLEET}-shard-{index}")
}

/// Whether a Lease of this name is the fleet's or a shard's.
pub fn is_ours(name: &str) -> bool {
    let index = name.rsplit('-').next().and_then(|index| index.parse().ok());
    name == FLEET || index.is_some_and(|index| name == of_shard(index))
}

pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Candidate {
    pub(crate) fn new(client: Client, settings: &Settings, name: String, identity: &str, health: Health) -> Self {
        Self {
            api: Api::namespaced(client, &settings.namespace),
            name,
            shards: settings.shard.count.to_string(),
            changing_since: None,
            has_warned: false,
            failed_at: Duration::ZERO,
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
                let fence = Fence::open();
                fence.close_at(until);
                return fence;
            }
            sleep(POLL_EVERY).await;
        }
    }

    /// Renews, moving the fence along. Returns when this process must stop writing.
    pub(crate) async fn keep(&mut self, fence: &Fence) {
        let mut pause = RENEW_EVERY;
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
            let mut lease = call(self.api.get(&self.name)).await.ok()?;
            (holder(&lease) == Some(&self.identity)).then_some(())?;
            let spec = lease.spec.as_mut()?;
            (spec.holder_identity, spec.lease_duration_seconds) = (None, Some(RELEASED));
            call(self.api.replace(&self.name, &post_params(), &lease)).await.ok()
        };
        if let Ok(Some(_)) = timeout(RELEASE_WITHIN, release).await {
            info!("released the Lease");
        }
    }

    /// Until when this process may write, or None if another leads.
    async fn attempt(&mut self) -> Result<Option<Duration>, CallError> {
        let _busy = self.health.busy("the Lease");
        let result = self.claim().await;
        let error = result.as_ref().err().filter(|error| error.code() != Some(409));
        if let Some(error) = error.filter(|error| self.last_error.as_ref() != Some(error)) {
            let namespace = self.api.namespace().unwrap_or_default();
            error!(%error, "cannot use the Lease {namespace}/{}: check the hub, and that --namespace exists", self.name);
        }
        self.last_error = error.cloned();
        self.failed_at = error.map_or(self.failed_at, |_| clock::tick());
        self.outage = error.map(|_| self.health.unready("the Lease cannot be used"));
        result
    }

    async fn claim(&mut self) -> Result<Option<Duration>, CallError> {
        let asked = clock::tick();
        if self.name != FLEET && !self.agrees_with(call(self.api.get_opt(FLEET)).await?.as_ref()) {
            return Ok(None);
        }
        let current = call(self.api.get_opt(&self.name)).await?;
        let now = clock::tick();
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
        let is_stranger = self.name == FLEET && current.as_ref().is_some_and(|lease| recorded(lease) != self.shards);
        let is_ours = current.as_ref().is_some_and(|lease| holder(lease) == Some(&self.identity));
        self.seen = current;
        if now < self.taken_until
            || (is_stranger
                && !is_ours
                && now < self.taken_until.max(self.unchanged_since).max(self.failed_at) + DEFERENCE)
        {
            return Ok(None);
        }
        // The old shards stop when they next fail to renew, and only then may the new ones begin.
        self.changing_since = self.changing_since.filter(|_| is_stranger && is_ours);
        let is_changing = is_stranger && self.changing_since.is_none_or(|since| now < since + RENEW_DEADLINE);

        let mut lease = self.seen.clone().unwrap_or_default();
        let is_renewal = holder(&lease) == Some(&self.identity);
        let old = lease.spec.take().unwrap_or_default();
        let time = MicroTime(Timestamp::now());
        lease.metadata.name = Some(self.name.clone());
        if self.name == FLEET {
            lease
                .annotations_mut()
                .insert(marks::SHARDS.to_owned(), if is_changing { CHANGING.to_owned() } else { self.shards.clone() });
        }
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
            Some(_) => call(self.api.replace(&self.name, &post_params(), &lease)).await?,
            None => call(self.api.create(&post_params(), &lease)).await?,
        });
        if is_changing && self.changing_since.is_none() {
            info!("the number of shards becomes {}: waiting for the old ones to stop", self.shards);
            self.changing_since = Some(clock::tick());
        }
        Ok((!is_changing).then_some(asked + RENEW_DEADLINE))
    }

    /// Whether the fleet has as many shards as this process was told.
    fn agrees_with(&mut self, fleet: Option<&Lease>) -> bool {
        let other = fleet.map(recorded).filter(|shards| *shards != self.shards);
        if !std::mem::replace(&mut self.has_warned, other.is_some())
            && let Some(other) = other
        {
            warn!(
                "the fleet's number of shards is {other}, not {}: this shard writes nothing until the others have gone",
                self.shards
            );
        }
        fleet.is_some() && other.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_is_named_after_us_holds_no_lease_of_ours() {
        assert!(["hookherd", "hookherd-shard-0", "hookherd-shard-63"].into_iter().all(is_ours));
        assert!(
            !["hookherd-control-plane", "hookherd-worker-1", "hookherd-shard-", "hookherd-1"].into_iter().any(is_ours)
        );
    }
}
