//! Liveness and readiness, as handles that are held while something is wrong or under way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hookherd_client::clock;
use parking_lot::Mutex;

/// Longer than any pass of any loop can take while its deadlines work. A dead cluster never fails liveness.
const STUCK_AFTER: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Entries {
    next: u64,
    open: BTreeMap<u64, (String, Duration)>,
}

/// Things that have begun and not yet ended, oldest first.
#[derive(Clone, Default)]
struct InFlight(Arc<Mutex<Entries>>);

impl InFlight {
    fn begin(&self, what: String) -> Handle {
        let mut entries = self.0.lock();
        let id = entries.next;
        entries.next += 1;
        entries.open.insert(id, (what, clock::tick()));
        Handle { list: self.clone(), id }
    }

    fn oldest(&self) -> Option<(String, Duration)> {
        self.0.lock().open.values().next().cloned()
    }
}

#[must_use]
pub(crate) struct Handle {
    list: InFlight,
    id: u64,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.list.0.lock().open.remove(&self.id);
    }
}

#[derive(Clone, Default)]
pub(crate) struct Health {
    busy: InFlight,
    unready: InFlight,
}

impl Health {
    /// Hold this for one pass of a loop, and never while waiting for input.
    pub(crate) fn busy(&self, what: impl Into<String>) -> Handle {
        self.busy.begin(what.into())
    }

    /// The process is not ready while this is held.
    pub(crate) fn unready(&self, why: impl Into<String>) -> Handle {
        self.unready.begin(why.into())
    }

    pub(crate) fn live(&self, now: Duration) -> Result<(), String> {
        match self.busy.oldest() {
            Some((what, since)) if now > since + STUCK_AFTER => Err(format!("the loop of {what} is stuck")),
            _ => Ok(()),
        }
    }

    pub(crate) fn ready(&self) -> Result<(), String> {
        self.unready.oldest().map_or(Ok(()), |(why, _)| Err(why))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_that_does_not_end_fails_liveness_and_an_idle_loop_does_not() {
        let health = Health::default();
        let pass = health.busy("tenant a/b");
        let later = clock::tick() + STUCK_AFTER + Duration::from_secs(1);
        drop(health.busy("tenant c/d"));
        assert_eq!(health.live(clock::tick()), Ok(()));
        assert_eq!(health.live(later), Err("the loop of tenant a/b is stuck".to_owned()));
        drop(pass);
        assert_eq!(health.live(later), Ok(()));
    }
}
