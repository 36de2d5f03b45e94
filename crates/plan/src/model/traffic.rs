//! What an API server has counted of its calls to webhooks, and which of those calls hookherd has caused.

use std::collections::BTreeMap;
use std::time::Duration;

use hookherd_manifest::{Labels, Refusal};
use jiff::Timestamp;

/// The metrics know a webhook by this alone, and not by its configuration.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct WebhookId {
    pub name: String,
    pub is_mutating: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallCounts {
    pub calls: u64,
    pub denied: u64,
    /// The calls that gave no answer, under either failure policy.
    pub failed: u64,
    pub total_time: Duration,
    /// By the bounds of the histogram, how many calls took at most that long. The last bound is [`Duration::MAX`].
    pub within: BTreeMap<Duration, u64>,
}

impl CallCounts {
    /// Applies `operation` to each pair of counts.
    pub(crate) fn combine(&self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        let count = |of: &Self, bound: &Duration| of.within.get(bound).copied().unwrap_or(0);
        let bounds = self.within.keys().chain(other.within.keys());
        let micros = |of: &Self| of.total_time.as_micros().try_into().unwrap_or(u64::MAX);
        Self {
            calls: operation(self.calls, other.calls),
            denied: operation(self.denied, other.denied),
            failed: operation(self.failed, other.failed),
            total_time: Duration::from_micros(operation(micros(self), micros(other))),
            within: bounds.map(|bound| (*bound, operation(count(self, bound), count(other, bound)))).collect(),
        }
    }

    /// The number of calls in the histogram.
    pub(crate) fn timed(&self) -> u64 {
        self.within.get(&Duration::MAX).copied().unwrap_or(0)
    }

    /// How many calls are sure to have taken longer than `limit`, and the bound that shows it.
    pub(crate) fn slower_than(&self, limit: Duration) -> (u64, Duration) {
        let bucket = self.within.range(limit..).next();
        bucket.map_or((0, limit), |(bound, count)| (self.timed().saturating_sub(*count), *bound))
    }
}

/// An API server counts each validation that fails, and none that passes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PolicyCounts {
    pub violations: u64,
    pub errors: u64,
}

/// One of hookherd's own dry runs that got as far as the real webhooks.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct OwnDryRun {
    pub group: String,
    pub version: String,
    pub resource: String,
    /// This is empty for a cluster-scoped object.
    pub namespace: String,
    pub labels: Labels,
    /// It comes from the endpoint check, and not from a probe.
    pub is_check: bool,
    pub refusal: Option<Refusal>,
}

/// One reading of an API server's metrics.
#[derive(Clone, Debug, Default)]
pub struct Scrape {
    /// When the process started. Counters are per process, and this tells one from another.
    pub process_start: Option<Timestamp>,
    pub webhooks: BTreeMap<WebhookId, CallCounts>,
    /// By the name of a validating policy.
    pub policies: BTreeMap<String, PolicyCounts>,
    /// How often each was sent on this connection. These include all that the API server has counted.
    pub own_dry_runs: BTreeMap<OwnDryRun, u64>,
    /// Those that had ended before the reading began, and that it has therefore surely counted.
    pub own_dry_runs_before: BTreeMap<OwnDryRun, u64>,
    pub connected_for: Duration,
}
