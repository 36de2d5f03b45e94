//! Lets the confirmation of a new CA stand for a while before the serving certificate is switched to it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::SignedDuration;

use crate::model::{CaSettings, Now, Trust, Wakeup};

/// An API server starts to use a bundle a moment after it has stored it, and each of its replicas at its own moment.
pub const ENFORCEMENT_LAG: Duration = Duration::from_secs(1);

/// An API server can cache the old version of a configuration that changes while it is loading another. It then uses that
/// version until its informers resync, which they do every 10 minutes.
const RESYNC_LAG: Duration = Duration::from_secs(11 * 60);

const FORGET_AFTER: Duration = Duration::from_secs(24 * 3600);

/// How long the switch waits once all tenants have the new CA. It is in a hurry if the set asks to drop the old CA soon, or if
/// the served certificate lacks one of the hosts in `names`.
pub fn switch_delay(settings: &CaSettings, trust: &Trust, names: &BTreeSet<String>) -> Duration {
    let is_urgent = settings.keep_previous <= SignedDuration::from_hours(1) || !trust.names.is_superset(names);
    if is_urgent { ENFORCEMENT_LAG } else { RESYNC_LAG }
}

/// All maps are by the hash of a CA.
#[derive(Default)]
pub struct Confirmations {
    /// When it was first found confirmed. A large fleet is never without an interruption for minutes, so none resets this.
    first: BTreeMap<String, Duration>,
    /// Since when every pass has found it confirmed.
    current: BTreeMap<String, Duration>,
    previous: BTreeMap<String, Duration>,
}

impl Confirmations {
    pub fn start_pass(&mut self) {
        self.previous = std::mem::take(&mut self.current);
    }

    /// Notes that `hash` is confirmed now, and returns it once its first confirmation is `delay` ago.
    pub fn confirm(&mut self, hash: String, delay: Duration, wakeup: &mut Wakeup, now: Now) -> Option<String> {
        self.first.retain(|_, first| now.tick < *first + FORGET_AFTER);
        let first = *self.first.entry(hash.clone()).or_insert(now.tick);
        let since = self.previous.get(&hash).copied().unwrap_or(now.tick);
        self.current.insert(hash.clone(), since);
        let due = (since + ENFORCEMENT_LAG).max(first + delay);
        if now.tick < due {
            wakeup.at(due);
            return None;
        }
        Some(hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn by_default_a_switch_outwaits_a_resync_and_an_interruption_does_not_start_the_wait_again() {
        let delay = switch_delay(&CaSettings::of(None, None), &Trust::default(), &BTreeSet::new());
        let mut confirmations = Confirmations::default();
        let mut pass = |second, is_confirmed: bool| {
            let now = Now { tick: Duration::from_secs(second), wall: jiff::Timestamp::UNIX_EPOCH };
            let mut wakeup = Wakeup::default();
            confirmations.start_pass();
            let hash = is_confirmed.then(|| confirmations.confirm("new".to_owned(), delay, &mut wakeup, now)).flatten();
            (hash.is_some(), wakeup.tick().map(|due| due.as_secs()))
        };
        assert_eq!(pass(10, true), (false, Some(670)));
        assert_eq!(pass(300, false), (false, None));
        assert_eq!(pass(610, true), (false, Some(670)));
        assert_eq!(pass(660, false), (false, None));
        assert_eq!(pass(670, true), (false, Some(671)));
        assert_eq!(pass(671, true), (true, None));
    }

    #[test]
    fn a_new_host_is_not_kept_waiting() {
        let names = BTreeSet::from(["new.example.com".to_owned()]);
        assert_eq!(switch_delay(&CaSettings::of(None, None), &Trust::default(), &names), ENFORCEMENT_LAG);
    }
}
