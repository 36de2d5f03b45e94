//! Carries out what `hookherd_plan::ca` decides, on the hub and in tenants.

mod follow;
mod hub;
mod local;
mod rehearsal;
mod secret;
mod source;

use std::collections::BTreeMap;
use std::time::Duration;

use hookherd_plan::Now;
use jiff::Timestamp;

pub(crate) use self::hub::HubCas;
pub(crate) use self::local::LocalCas;
pub(crate) use self::rehearsal::ImaginedCas;
pub use self::source::read_source;

/// An API server starts to use a bundle a moment after it has stored it, and each of its replicas at its own moment.
const ENFORCEMENT_LAG: Duration = Duration::from_secs(1);

/// The wall clock can jump, so a far time on it is approached in steps.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

/// When a loop must next look at its CAs, and since when each has been confirmed.
#[derive(Default)]
struct Timers {
    wake_at: Option<Duration>,
    confirmed: BTreeMap<String, Duration>,
    earlier: BTreeMap<String, Duration>,
}

impl Timers {
    fn start_pass(&mut self) {
        (self.wake_at, self.earlier) = (None, std::mem::take(&mut self.confirmed));
    }

    fn wake(&mut self, tick: Duration) {
        self.wake_at = Some(self.wake_at.map_or(tick, |other| other.min(tick)));
    }

    fn wake_on_wall(&mut self, times: impl IntoIterator<Item = Timestamp>, now: Now) {
        for time in times {
            self.wake(
                now.tick + Duration::try_from(time.duration_since(now.wall)).unwrap_or_default().min(LONGEST_SLEEP),
            );
        }
    }

    /// `hash` is confirmed now. Returns it if it has been for long enough.
    fn settle(&mut self, hash: String, now: Now) -> Option<String> {
        let since = self.earlier.get(&hash).copied().unwrap_or(now.tick);
        self.confirmed.insert(hash.clone(), since);
        if now.tick < since + ENFORCEMENT_LAG {
            self.wake(since + ENFORCEMENT_LAG);
            return None;
        }
        Some(hash)
    }
}
