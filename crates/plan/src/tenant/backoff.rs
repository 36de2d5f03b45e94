//! Writes that did not go through, and when to try them again.

use std::collections::BTreeMap;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use hookherd_api::Verdict;

/// Pauses that double from the first to the longest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Schedule {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

impl Schedule {
    /// The tenant said no. The write is retried only as a dry run.
    pub(crate) const AFTER_REFUSAL: Self = Self { first: Duration::from_secs(2), longest: Duration::from_secs(30) };
    /// The tenant said not now.
    pub(crate) const AFTER_FAILURE: Self = Self { first: Duration::from_millis(200), longest: Duration::from_secs(10) };

    /// The pause that follows this many earlier ones.
    pub(crate) fn pause(self, earlier: u32) -> Duration {
        let pauses = ExponentialBuilder::new().with_min_delay(self.first).with_max_delay(self.longest);
        pauses.with_max_times(16).build().nth(earlier as usize).unwrap_or(self.longest)
    }
}

#[derive(Debug)]
pub(crate) struct FailedWrite {
    pub(crate) verdict: Verdict,
    schedule: Schedule,
    retries: u32,
    retry_at: Duration,
}

impl FailedWrite {
    pub(crate) fn is_refusal(&self) -> bool {
        self.schedule == Schedule::AFTER_REFUSAL
    }
}

/// The failures are kept by object and goal, so that a write towards another goal is tried at once.
#[derive(Debug)]
pub(crate) struct WriteBackoff<K>(BTreeMap<(K, String), FailedWrite>);

impl<K> Default for WriteBackoff<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Clone + Ord> WriteBackoff<K> {
    pub(crate) fn record(&mut self, key: &K, goal: &str, verdict: Verdict, schedule: Schedule, now: Duration) {
        let last = self.last(key, goal);
        let retries = last.filter(|last| last.schedule == schedule).map_or(0, |last| last.retries.saturating_add(1));
        // A tenant may word the same refusal differently each time, and new words would be a status write.
        let verdict =
            last.filter(|last| last.verdict.reason == verdict.reason).map_or(verdict, |last| last.verdict.clone());
        let failure = FailedWrite { verdict, schedule, retries, retry_at: now + schedule.pause(retries) };
        self.0.insert((key.clone(), goal.to_owned()), failure);
    }

    pub(crate) fn last(&self, key: &K, goal: &str) -> Option<&FailedWrite> {
        self.0.get(&(key.clone(), goal.to_owned()))
    }

    /// The last failure, unless its retry is due.
    pub(crate) fn in_force(&self, key: &K, goal: &str, now: Duration) -> Option<&FailedWrite> {
        self.last(key, goal).filter(|failure| failure.retry_at > now)
    }

    pub(crate) fn clear(&mut self, key: &K, goal: &str) {
        self.0.remove(&(key.clone(), goal.to_owned()));
    }

    /// Retries nothing before this tick.
    pub(crate) fn postpone(&mut self, until: Duration) {
        for failure in self.0.values_mut() {
            failure.retry_at = failure.retry_at.max(until);
        }
    }

    pub(crate) fn make_due(&mut self) {
        for failure in self.0.values_mut() {
            failure.retry_at = Duration::ZERO;
        }
    }

    /// Call only with nothing left to write, when a failure that is due and was not retried no longer matters.
    pub(crate) fn forget_expired(&mut self, now: Duration) {
        self.0.retain(|_, failure| failure.retry_at > now);
    }

    pub(crate) fn next_retry(&self, now: Duration) -> Option<Duration> {
        self.0.values().map(|failure| failure.retry_at).filter(|at| *at > now).min()
    }
}
