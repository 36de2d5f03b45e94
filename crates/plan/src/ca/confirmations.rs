//! Lets the confirmation of a new CA stand for a moment before the serving certificate is switched to it.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{Now, Wakeup};

/// An API server starts to use a bundle a moment after it has stored it, and each of its replicas at its own moment.
pub const ENFORCEMENT_LAG: Duration = Duration::from_secs(1);

/// By the hash of each CA, since when every pass has found it confirmed.
#[derive(Default)]
pub struct Confirmations {
    current: BTreeMap<String, Duration>,
    previous: BTreeMap<String, Duration>,
}

impl Confirmations {
    pub fn start_pass(&mut self) {
        self.previous = std::mem::take(&mut self.current);
    }

    /// Notes that `hash` is confirmed now, and returns it if it has been for long enough.
    pub fn confirm(&mut self, hash: String, wakeup: &mut Wakeup, now: Now) -> Option<String> {
        let since = self.previous.get(&hash).copied().unwrap_or(now.tick);
        self.current.insert(hash.clone(), since);
        if now.tick < since + ENFORCEMENT_LAG {
            wakeup.at(since + ENFORCEMENT_LAG);
            return None;
        }
        Some(hash)
    }
}
