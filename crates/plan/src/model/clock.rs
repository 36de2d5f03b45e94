//! Time as the planners are told it, and the timers that they ask for.

use std::time::Duration;

use jiff::Timestamp;

/// The wall clock can jump, so a far time on it is approached in steps of this length.
pub const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// The present, on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// This is for times that are stored or shown.
    pub wall: Timestamp,
    /// This is monotonic, from any fixed origin. Every timer uses it.
    pub tick: Duration,
}

/// The earliest tick at which something must be looked at again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wakeup(Option<Duration>);

impl Wakeup {
    pub fn at(&mut self, tick: Duration) {
        self.0 = Some(self.0.map_or(tick, |other| other.min(tick)));
    }

    pub fn at_time(&mut self, time: Timestamp, now: Now) {
        self.at(now.tick + Duration::try_from(time.duration_since(now.wall)).unwrap_or_default().min(LONGEST_SLEEP));
    }

    pub fn tick(self) -> Option<Duration> {
        self.0
    }
}

impl Extend<Duration> for Wakeup {
    fn extend<I: IntoIterator<Item = Duration>>(&mut self, ticks: I) {
        self.0 = self.0.into_iter().chain(ticks).min();
    }
}

impl FromIterator<Option<Duration>> for Wakeup {
    fn from_iter<I: IntoIterator<Item = Option<Duration>>>(ticks: I) -> Self {
        Self(ticks.into_iter().flatten().min())
    }
}
