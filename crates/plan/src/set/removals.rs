//! The removal guard. A tenant that a set no longer selects keeps its objects until it is released here, and a spec
//! without a webhook waits for an approval.

use std::collections::BTreeSet;
use std::time::Duration;

use hookherd_api::{Hashes, HeldRemoval, Reason, Verdict};
use hookherd_manifest::hash;
use jiff::Timestamp;

use super::{FleetView, membership};
use crate::model::{Membership, Removals, SetView, TenantSummary};

/// Removals are held when more tenants than both of these have left recently.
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

    pub(super) fn advance(&mut self, set: &SetView, membership: &Membership, view: &FleetView<'_>) {
        let mut departures = departures(view);
        if departures.is_empty() && self.is_empty() {
            return;
        }
        let names = |is: fn(&TenantSummary, &SetView) -> bool| -> BTreeSet<String> {
            view.tenants.iter().filter(|tenant| is(tenant, set)).map(|tenant| tenant.cluster.qualified_name()).collect()
        };
        let selected = names(TenantSummary::is_selected_by);
        self.released.retain(|name, _| !selected.contains(name));
        if !selected.is_empty() {
            let taken_back = departures.extract_if(.., |name| membership.was_just_added(name, view.now));
            self.released.extend(taken_back.map(|name| (name, None)));
        }
        let leaves_no_tenant = selected.is_empty() && set.known_selectors(view.record) != Some(&set.selectors.spec);
        // The hub has never known of these objects, so it may be from before the edit that selected their tenant.
        let unexplained = names(|tenant, set| {
            let mut objects = tenant.entry(&set.name).into_iter().flat_map(|entry| &entry.objects);
            tenant.has_left(set) && objects.all(|it| it.uid.is_some() && it.hashes == Hashes::default())
        });
        let is_suspect = leaves_no_tenant || !unexplained.is_disjoint(&departures);
        let is_recent = |at: &Option<Timestamp>| at.is_some_and(|at| membership::is_recent(at, view.now));
        let gone = departures.len() + self.released.values().filter(|at| is_recent(at)).count();
        // The same typo may have brought others in. They have nothing yet, since this is decided at once.
        let stayed = names(|tenant, set| tenant.is_selected_by(set) && tenant.holds(set)).len();
        let at = match self.id(&departures) {
            _ if departures.is_empty() => return self.held_since = None,
            Some(id) if Some(&id) == set.approval.as_ref() => None,
            Some(_) => return,
            None if is_suspect || (gone > MOST && gone * 100 > (gone + stayed) * MOST_PERCENT) => {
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

/// The approval that a spec without a webhook waits for, if it would take some tenant's webhooks away.
pub(super) fn emptying(set: &SetView, view: &FleetView<'_>) -> Option<HeldRemoval> {
    let id = set.unapproved_emptying()?;
    let is_empty = |id: &String| {
        *id == set.target.id || view.record.and_then(|it| it.revision(id)).is_some_and(|it| it.spec.is_empty())
    };
    let would_lose = |tenant: &&TenantSummary| {
        let revision = tenant.entry(&set.name).and_then(|entry| entry.revision.as_ref());
        tenant.is_selected_by(set) && tenant.holds(set) && !revision.is_some_and(is_empty)
    };
    let is_stable = view.record.is_some_and(|record| record.stable.as_ref() == Some(&set.target.id));
    let count = view.tenants.iter().filter(would_lose).count();
    (count > 0 && !is_stable).then(|| HeldRemoval { id, count: super::count(count) })
}

pub(super) fn held(set: &SetView, view: &FleetView<'_>) -> Option<(HeldRemoval, Verdict)> {
    held_departures(set, view).or_else(|| Some((emptying(set, view)?, set.emptying_verdict())))
}

fn held_departures(set: &SetView, view: &FleetView<'_>) -> Option<(HeldRemoval, Verdict)> {
    let removals = view.record.map(|record| &record.removals).filter(|removals| removals.held_since.is_some())?;
    let departures = departures(view);
    let message = format!(
        "tenants have stopped matching spec.tenants in what may be a mistake, so nothing is removed from {}. Correct the selector or the \
         labels, or run: hookherd approve {}",
        super::list(departures.iter()),
        set.name
    );
    let held = HeldRemoval { id: removals.id(&departures)?, count: super::count(departures.len()) };
    Some((held, Verdict::new(Reason::RemovalHeld, message)))
}
