//! Writes that did not go through, and when to try them again.

use std::collections::BTreeMap;
use std::time::Duration;

use hookherd_api::Verdict;

/// The first and the longest pause after a refusal, which is retried as a dry run only.
const AFTER_REFUSAL: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(30));
const AFTER_FAILURE: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(10));

#[derive(Debug)]
pub(super) struct Refusal {
    pub(super) problem: Verdict,
    /// The tenant said no, as opposed to not now.
    pub(super) definite: bool,
    pub(super) retry_at: Duration,
    pause: Duration,
}

/// By object and goal.
#[derive(Debug)]
pub(super) struct Refusals<K>(BTreeMap<(K, String), Refusal>);

impl<K: Clone + Ord> Refusals<K> {
    pub(super) fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub(super) fn note(&mut self, key: &K, goal: &str, problem: Verdict, definite: bool, now: Duration) {
        let (first, longest) = if definite { AFTER_REFUSAL } else { AFTER_FAILURE };
        // A tenant may word the same refusal differently each time, and new words would be a status write.
        let same = self.get(key, goal).filter(|last| last.problem.reason == problem.reason);
        let problem = same.map_or(problem, |last| last.problem.clone());
        let pause = self.get(key, goal).map_or(first, |last| (last.pause * 2).clamp(first, longest));
        self.0.insert((key.clone(), goal.to_owned()), Refusal { problem, definite, retry_at: now + pause, pause });
    }

    pub(super) fn get(&self, key: &K, goal: &str) -> Option<&Refusal> {
        self.0.get(&(key.clone(), goal.to_owned()))
    }

    pub(super) fn in_force(&self, key: &K, goal: &str, now: Duration) -> Option<&Refusal> {
        self.get(key, goal).filter(|refusal| refusal.retry_at > now)
    }

    pub(super) fn clear(&mut self, key: &K, goal: &str) {
        self.0.remove(&(key.clone(), goal.to_owned()));
    }

    /// Makes every retry due.
    pub(super) fn expire(&mut self) {
        self.0.values_mut().for_each(|refusal| refusal.retry_at = Duration::ZERO);
    }

    /// Call only with nothing left to write: a refusal that is due and was not retried is of no more use.
    pub(super) fn next_retry(&mut self, now: Duration) -> Option<Duration> {
        self.0.retain(|_, refusal| refusal.retry_at > now);
        self.0.values().map(|refusal| refusal.retry_at).min()
    }
}
