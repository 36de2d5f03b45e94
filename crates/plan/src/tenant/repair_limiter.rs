//! Keeps a fight with another writer from becoming a write storm.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use hookherd_api::Verdict;

/// After this many repairs of one object within [`WINDOW`], it is repaired once in each window.
pub(crate) const LIMIT: usize = 10;
const WINDOW: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
struct Repairs {
    goal: String,
    times: VecDeque<Duration>,
    /// This is set once the limit is reached.
    verdict: Option<Verdict>,
}

impl Repairs {
    fn ends_at(&self) -> Duration {
        self.times.back().map_or(Duration::ZERO, |last| *last + WINDOW)
    }
}

#[derive(Debug)]
pub(crate) struct RepairLimiter<K>(BTreeMap<K, Repairs>);

impl<K> Default for RepairLimiter<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Clone + Ord> RepairLimiter<K> {
    /// Counts a write that went through. A write that is no repair starts the count afresh.
    pub(crate) fn record(
        &mut self,
        key: &K,
        goal: &str,
        is_repair: bool,
        explain: impl FnOnce() -> Verdict,
        now: Duration,
    ) {
        if !is_repair {
            self.0.remove(key);
            return;
        }
        let repairs = self.0.entry(key.clone()).or_default();
        if repairs.goal != goal {
            *repairs = Repairs { goal: goal.to_owned(), ..Repairs::default() };
        }
        repairs.times.retain(|at| *at + WINDOW > now);
        repairs.times.push_back(now);
        if repairs.times.len() >= LIMIT {
            repairs.verdict.get_or_insert_with(explain);
        }
    }

    /// Why the object may not be written towards `goal` just now.
    pub(crate) fn throttled(&self, key: &K, goal: &str, now: Duration) -> Option<&Verdict> {
        self.0.get(key).filter(|repairs| repairs.goal == goal && repairs.ends_at() > now)?.verdict.as_ref()
    }

    /// Call only with nothing left to write. An object that needs no repair a whole window after its last one is no
    /// longer contested.
    pub(crate) fn forget_expired(&mut self, now: Duration) {
        self.0.retain(|_, repairs| repairs.ends_at() > now);
    }

    pub(crate) fn next_end(&self, now: Duration) -> Option<Duration> {
        self.0.values().filter(|repairs| repairs.verdict.is_some()).map(Repairs::ends_at).filter(|at| *at > now).min()
    }
}
