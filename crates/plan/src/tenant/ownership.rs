//! Which set may write which object.

use std::borrow::Cow;
use std::collections::BTreeMap;

use hookherd_api::{Reason, Verdict, marks};
use hookherd_manifest::ObjectKey;
use kube::ResourceExt;

use super::delivery::Delivery;
use super::hand_over;
use super::inputs::Inputs;
use super::state::TenantState;
use super::target::{SetTarget, Targets};
use crate::model::{SetView, TenantView};

#[derive(Default)]
pub(crate) struct Ownership {
    /// The one set that may write each claimed object.
    writers: BTreeMap<ObjectKey, String>,
    /// By set and object, why a claim fails even if no other set has one.
    obstacles: BTreeMap<(String, ObjectKey), String>,
}

impl Ownership {
    /// The holder keeps an object, and a free one goes to the oldest set that may take it.
    pub(super) fn new(targets: &Targets, state: &TenantState, delivery: &dyn Delivery, inputs: &Inputs<'_>) -> Self {
        let view = inputs.view;
        let mut sets: Vec<_> =
            targets.iter().filter_map(|(name, target)| Some((view.sets.views.get(name)?, target))).collect();
        sets.sort_by_key(|(set, _)| set.created);
        let mut ownership = Self::default();
        for (set, target) in sets {
            let claims = match target {
                SetTarget::Deliver(selection) => Cow::Borrowed(&selection.claims),
                SetTarget::Suspended(_) => Cow::Owned(hand_over::claims(set, state, inputs)),
                SetTarget::Remove(_) | SetTarget::Missing => continue,
            };
            for key in claims.iter() {
                let obstacle = match state.inventory.get(key) {
                    Some(entry) => held_by(&entry.set, set, key, targets, state),
                    None => occupied(set, key, state, delivery, view),
                };
                match obstacle {
                    Some(why) => _ = ownership.obstacles.insert((set.name.clone(), key.clone()), why),
                    None => _ = ownership.writers.entry(key.clone()).or_insert_with(|| set.name.clone()),
                }
            }
        }
        ownership
    }

    pub(super) fn writer(&self, key: &ObjectKey) -> Option<&String> {
        self.writers.get(key)
    }

    pub(super) fn objects_of<'a>(&'a self, set: &'a str) -> impl Iterator<Item = &'a ObjectKey> {
        self.writers.iter().filter(move |(_, writer)| *writer == set).map(|(key, _)| key)
    }

    /// Why a set may not write an object that it claims.
    pub(super) fn conflict(&self, set: &str, key: &ObjectKey) -> Option<Verdict> {
        let why = match self.writer(key) {
            Some(writer) if writer == set => return None,
            Some(writer) => taken_by(writer),
            None => self.obstacles.get(&(set.to_owned(), key.clone()))?.clone(),
        };
        Some(Verdict::new(Reason::Conflict, format!("{key} {why}")))
    }
}

/// Why a set may not take an object that is not in the inventory.
fn occupied(
    taker: &SetView,
    key: &ObjectKey,
    state: &TenantState,
    delivery: &dyn Delivery,
    view: &TenantView,
) -> Option<String> {
    let owner = &state.objects.owner;
    let object = delivery.occupant(taker, key, state, view).filter(|object| !owner.marked(object))?;
    if owner.excluded_from(object) {
        return Some(format!(
            "belongs to another TenantCluster or hookherd instance: remove it there, or rename it in this set. If that \
             owner is gone, remove the object's label {} and set adopt: true",
            marks::OWNER
        ));
    }
    // Discovery orphans a cluster whose Secret is away, and so does a person who changes to ManagedResource delivery.
    let takes_orphans_back = view.cluster.annotations().contains_key(marks::DISCOVERED) || state.uses_payloads;
    let why = "exists in the tenant and is not hookherd's: set adopt: true to take it over, or rename it in this set";
    (!(taker.adopt || (takes_orphans_back && object.was_written_by_hookherd))).then(|| why.to_owned())
}

/// Why a set may not take an object from its holder.
fn held_by(holder: &str, taker: &SetView, key: &ObjectKey, targets: &Targets, state: &TenantState) -> Option<String> {
    // An object that its holder would delete or orphan changes hands in place instead, so that it is never absent.
    let is_kept = match targets.get(holder) {
        _ if holder == taker.name => false,
        Some(SetTarget::Deliver(other)) => other.blocked_by.is_some() || other.claims.contains(key),
        Some(SetTarget::Remove(_)) => false,
        Some(SetTarget::Suspended(_)) => true,
        Some(SetTarget::Missing) | None => {
            return (!taker.adopt && state.objects.get(key).is_some()).then(|| {
                format!(
                    "belongs to WebhookSet {holder}, which the hub does not have: restore that set, or set adopt: true"
                )
            });
        }
    };
    is_kept.then(|| taken_by(holder))
}

fn taken_by(set: &str) -> String {
    format!("belongs to WebhookSet {set}: remove it from one of the two sets, or rename it")
}
