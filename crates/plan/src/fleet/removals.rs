//! The removal guard. A tenant that a set no longer selects keeps its objects until it is released here.

use std::collections::{BTreeMap, BTreeSet};

use hookherd_api::{HeldRemoval, Reason, Verdict};
use hookherd_manifest::hash;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{FleetView, Member};
use crate::hub::SetView;

const WINDOW: SignedDuration = SignedDuration::from_mins(10);

/// Removals are held when more tenants than both of these have left within the window.
const MOST: usize = 3;
const MOST_PERCENT: usize = 10;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Removals {
    /// By tenant, when it was released. None if a person approved it, which does not count towards the limit.
    pub released: BTreeMap<String, Option<Timestamp>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) held_since: Option<Timestamp>,
}

impl Member {
    /// Whether it has objects of a set that does not select it any more.
    pub fn has_left(&self, set: &SetView) -> bool {
        self.namespace_labels.is_some() && !self.is_terminating() && self.holds(set) && !self.is_selected_by(set)
    }
}

/// The tenants that have left the set and are not released.
pub fn departures(view: &FleetView<'_>) -> BTreeSet<String> {
    let left =
        view.members.iter().filter(|member| view.set.is_some_and(|set| !set.terminating && member.has_left(set)));
    let is_released = |name: &String| view.record.is_some_and(|record| record.removals.released.contains_key(name));
    left.map(|member| member.cluster.qualified_name()).filter(|name| !is_released(name)).collect()
}

impl Removals {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The time makes an approval good for one occasion.
    fn id(&self, departures: &BTreeSet<String>) -> Option<String> {
        self.held_since.filter(|_| !departures.is_empty()).map(|since| hash(&(since, departures), 10))
    }

    pub(super) fn advance(&mut self, set: &SetView, view: &FleetView<'_>) {
        let departures = departures(view);
        if departures.is_empty() && self.is_empty() {
            return;
        }
        let names = |is: fn(&Member, &SetView) -> bool| -> BTreeSet<String> {
            view.members.iter().filter(|member| is(member, set)).map(|member| member.cluster.qualified_name()).collect()
        };
        let selected = names(Member::is_selected_by);
        self.released.retain(|name, _| !selected.contains(name));
        let is_recent = |at: &Option<Timestamp>| at.is_some_and(|at| view.now.duration_since(at) < WINDOW);
        let gone = departures.len() + self.released.values().filter(|at| is_recent(at)).count();
        // The same typo may have brought others in. They have nothing yet, since this is decided at once.
        let stayed = names(|member, set| member.is_selected_by(set) && member.holds(set)).len();
        let at = match self.id(&departures) {
            _ if departures.is_empty() => return self.held_since = None,
            Some(id) if Some(&id) == set.approval.as_ref() => None,
            Some(_) => return,
            None if gone > MOST && gone * 100 > (gone + stayed) * MOST_PERCENT => {
                return self.held_since = Some(view.now);
            }
            None if view.is_calm => Some(view.now),
            None => return,
        };
        // What no longer matters is dropped here, where a write is due anyway.
        let unfinished = names(Member::has_left);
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
