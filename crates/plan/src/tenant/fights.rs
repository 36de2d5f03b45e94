//! Keeps a fight with another writer from becoming a write storm.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use hookherd_api::Verdict;

/// This many repairs of one object within [`WINDOW`] slow further ones to one per window.
pub(super) const LIMIT: usize = 10;
const WINDOW: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
struct Fight {
    goal: String,
    repairs: VecDeque<Duration>,
    verdict: Option<Verdict>,
}

impl Fight {
    fn ends_at(&self) -> Duration {
        self.repairs.back().map_or(Duration::ZERO, |last| *last + WINDOW)
    }
}

/// By what is fought over.
#[derive(Debug)]
pub(super) struct Fights<K>(BTreeMap<K, Fight>);

impl<K: Clone + Ord> Fights<K> {
    pub(super) fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Counts a write that went through. One that is no repair ends the fight.
    pub(super) fn note(
        &mut self,
        key: &K,
        goal: &str,
        is_repair: bool,
        blame: impl FnOnce() -> Verdict,
        now: Duration,
    ) {
        if !is_repair {
            self.0.remove(key);
            return;
        }
        let fight = self.0.entry(key.clone()).or_default();
        if fight.goal != goal {
            *fight = Fight { goal: goal.to_owned(), ..Fight::default() };
        }
        fight.repairs.retain(|at| *at + WINDOW > now);
        fight.repairs.push_back(now);
        if fight.repairs.len() >= LIMIT {
            fight.verdict.get_or_insert_with(blame);
        }
    }

    /// Why the object may not be written towards `goal` just now.
    pub(super) fn truce(&self, key: &K, goal: &str, now: Duration) -> Option<&Verdict> {
        self.0.get(key).filter(|fight| fight.goal == goal && fight.ends_at() > now)?.verdict.as_ref()
    }

    /// Call only with nothing left to write: an object that needs no repair a whole window after its last one is no
    /// longer fought over.
    pub(super) fn next_end(&mut self, now: Duration) -> Option<Duration> {
        self.0.retain(|_, fight| fight.ends_at() > now);
        self.0.values().filter(|fight| fight.verdict.is_some()).map(Fight::ends_at).min()
    }
}
