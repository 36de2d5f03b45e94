//! The removal guard. A tenant that a set no longer selects keeps its objects until it is released here.

use std::collections::BTreeSet;
use std::time::Duration;

use hookherd_api::{HeldRemoval, Reason, Verdict};
use hookherd_manifest::hash;
use jiff::{SignedDuration, Timestamp};

use super::FleetView;
use crate::model::{Removals, SetView, TenantSummary};

const WINDOW: SignedDuration = SignedDuration::from_mins(10);

/// Removals are held when more tenants than both of these have left within the window.
const MOST: usize = 3;
const MOST_PERCENT: usize = 10;

impl TenantSummary {
    /// Whether it has objects of a set that does not select it any more.
    pub fn has_left(&self, set: &SetView) -> bool {
        self.namespace_labels.is_some() && !self.is_terminating() && self.holds(set) && !self.is_selected_by(set)
    }
}

/// The tenants that have left the set and are not released.
pub fn departures(view: &FleetView<'_>) -> BTreeSet<String> {
    let left =
        view.tenants.iter().filter(|tenant| view.set.is_some_and(|set| !set.terminating && tenant.has_left(set)));
    let is_released = |name: &String| view.record.is_some_and(|record| record.removals.released.contains_key(name));
    left.map(|tenant| tenant.cluster.qualified_name()).filter(|name| !is_released(name)).collect()
}

/// Removals wait until no tenant has left for this long, so that a script's work is judged as a whole.
const QUIET: Duration = Duration::from_secs(2);

/// The tenants that wait to be released, and when the last of them left.
#[derive(Default)]
pub struct Departures {
    tenants: BTreeSet<String>,
    last: Duration,
}

impl Departures {
    /// Returns until when removals must wait, if they must.
    pub fn observe(&mut self, view: &FleetView<'_>, now: Duration) -> Option<Duration> {
        let tenants = departures(view);
        if !tenants.is_subset(&self.tenants) {
            self.last = now;
        }
        self.tenants = tenants;
        Some(self.last + QUIET).filter(|at| !self.tenants.is_empty() && *at > now)
    }
}

impl Removals {
    /// The time makes an approval good for one occasion.
    fn id(&self, departures: &BTreeSet<String>) -> Option<String> {
        self.held_since.filter(|_| !departures.is_empty()).map(|since| hash(&(since, departures), 10))
    }

    pub(super) fn advance(&mut self, set: &SetView, view: &FleetView<'_>) {
        let departures = departures(view);
        if departures.is_empty() && self.is_empty() {
            return;
        }
        let names = |is: fn(&TenantSummary, &SetView) -> bool| -> BTreeSet<String> {
            view.tenants.iter().filter(|tenant| is(tenant, set)).map(|tenant| tenant.cluster.qualified_name()).collect()
        };
        let selected = names(TenantSummary::is_selected_by);
        self.released.retain(|name, _| !selected.contains(name));
        let is_recent = |at: &Option<Timestamp>| at.is_some_and(|at| view.now.duration_since(at) < WINDOW);
        let gone = departures.len() + self.released.values().filter(|at| is_recent(at)).count();
        // The same typo may have brought others in. They have nothing yet, since this is decided at once.
        let stayed = names(|tenant, set| tenant.is_selected_by(set) && tenant.holds(set)).len();
        let at = match self.id(&departures) {
            _ if departures.is_empty() => return self.held_since = None,
            Some(id) if Some(&id) == set.approval.as_ref() => None,
            Some(_) => return,
            None if gone > MOST && gone * 100 > (gone + stayed) * MOST_PERCENT => {
                return self.held_since = Some(view.now);
            }
            None if view.is_quiet => Some(view.now),
            None => return,
        };
        // What no longer matters is dropped here, where a write is due anyway.
        let unfinished = names(TenantSummary::has_left);
        self.released.retain(|name, at| is_recent(at) || unfinished.contains(name));
        self.released.extend(departures.into_iter().map(|name| (name, at)));
        self.held_since = None;
    }
}

pub(super) fn held(set: &SetView, view: &FleetView<'_>) -> Option<(HeldRemoval, Verdict)> {
    let removals = view.record.map(|record| &record.removals).filter(|removals| removals.held_since.is_some())?;
    let departures = departures(view);
    let message = format!(
        "too many tenants have stopped matching spec.tenants, so nothing is removed from {}. Correct the selector or the \
         labels, or run: hookherd approve {}",
        super::list(departures.iter()),
        set.name
    );
    let held = HeldRemoval { id: removals.id(&departures)?, count: super::count(departures.len()) };
    Some((held, Verdict::new(Reason::RemovalHeld, message)))
}
