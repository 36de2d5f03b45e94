//! Which set may write which object.

use std::collections::BTreeMap;

use hookherd_api::{DeletionPolicy, Reason, Verdict, marks};
use hookherd_manifest::ObjectKey;

use super::state::TenantState;
use super::target::{SetTarget, Targets};
use crate::model::SetView;

#[derive(Default)]
pub(crate) struct Ownership {
    /// The one set that may write each claimed object.
    writers: BTreeMap<ObjectKey, String>,
    /// By set and object, why a claim fails even if no other set has one.
    obstacles: BTreeMap<(String, ObjectKey), String>,
}

impl Ownership {
    /// The holder keeps an object, and a free one goes to the oldest set that may take it.
    pub(super) fn new(targets: &Targets, state: &TenantState) -> Self {
        let mut selections: Vec<_> = targets.values().filter_map(SetTarget::selection).collect();
        selections.sort_by_key(|selection| selection.set.created);
        let mut ownership = Self::default();
        for selection in selections {
            let set = &selection.set;
            for key in &selection.claims {
                match obstacle(set, key, targets, state) {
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

fn obstacle(taker: &SetView, key: &ObjectKey, targets: &Targets, state: &TenantState) -> Option<String> {
    let Some(holder) = state.inventory.get(key).map(|entry| &entry.set) else {
        let owner = &state.objects.owner;
        let object = state.objects.get(key).filter(|object| !owner.marked(object))?;
        if owner.excluded_from(object) {
            return Some(format!(
                "belongs to another TenantCluster or hookherd instance: remove it there, or rename it in this set. If that \
                 owner is gone, remove the object's label {} and set adopt: true",
                marks::OWNER
            ));
        }
        let why =
            "exists in the tenant and is not hookherd's: set adopt: true to take it over, or rename it in this set";
        return (!taker.adopt).then(|| why.to_owned());
    };
    // An object that its holder would delete changes hands in place instead, so that it is never absent.
    let is_kept = match targets.get(holder) {
        _ if *holder == taker.name => false,
        Some(SetTarget::Deliver(other)) if other.blocked_by.is_some() || other.claims.contains(key) => true,
        Some(SetTarget::Deliver(other)) => other.policy == DeletionPolicy::Orphan && !taker.adopt,
        Some(SetTarget::Remove(policy)) => *policy == DeletionPolicy::Orphan && !taker.adopt,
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
