//! What is known of one tenant from one pass to the next. This is data; the decisions are in the pipeline's stages.

mod inventory;
mod objects;
mod saved;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{ReplacedCertificate, SetStatus, TenantClusterStatus};
use hookherd_manifest::render::{Rendering, TenantVariables};
use hookherd_manifest::{LiveObject, ObjectKey, Owner, Revision};
use hookherd_pki::Certificate;

pub(crate) use self::inventory::{Inventory, InventoryEntry, Origin, is_delivered};
pub(crate) use self::objects::ObjectCache;
pub(crate) use self::saved::Saved;
use super::backoff::WriteBackoff;
use super::repair_limiter::RepairLimiter;
use super::step::Connection;
use crate::model::{Now, SetRecord, SetView, TenantView, Wakeup};

/// All that is known of one set in this tenant, beside its objects.
#[derive(Debug, Default)]
pub(crate) struct SetState {
    /// The revision that is in force.
    pub(crate) revision: Option<String>,
    /// The rendering that is in force. It outlives the values that it was made from.
    pub(crate) last_good: Option<Arc<Rendering>>,
    /// The revision in force with its saved values, until there is a `last_good` after a restart.
    pub(crate) recalled: Option<Arc<Rendering>>,
    /// The revision that was in force before a rollout brought this one.
    pub(crate) previous: Option<String>,
    /// The objects that the last change has dropped. What the tenant had put into them returns if that is taken back.
    pub(crate) dropped: Vec<ObjectKey>,
    /// When the set or the TenantCluster was first seen to be deleted.
    pub(crate) deleted_at: Option<Duration>,
    /// The managed CAs in the tenant that are newer than the hub's, each with when it was first seen.
    pub(crate) newer_cas: Vec<(Certificate, Duration)>,
    pub(crate) replaced_certificates: Vec<ReplacedCertificate>,
    /// The stored status told of a refused write. This holds until the first verdict.
    pub(crate) was_refused: bool,
    /// Whether the last verdict rested on a probe. None until this process has given one.
    pub(crate) was_probed: Option<bool>,
}

impl SetState {
    /// Notes that a rendering is in force.
    pub(crate) fn reach(&mut self, rendering: &Arc<Rendering>, set: &SetView, record: Option<&SetRecord>) {
        let before = self.last_good.replace(rendering.clone()).or(self.recalled.take());
        let Some(old) = self.revision.replace(rendering.revision.clone()).filter(|old| *old != rendering.revision)
        else {
            return;
        };
        let keys = before.iter().flat_map(|before| &before.objects).map(|object| &object.key);
        self.dropped = keys.filter(|key| rendering.object(key).is_none()).cloned().collect();
        if set.rollout.is_none() {
            self.previous = None;
        } else if !record.is_some_and(|record| record.unproven.contains(&old) || record.failed.contains(&old)) {
            self.previous = Some(old);
        }
    }
}

/// What slows down writes that do not last.
#[derive(Debug, Default)]
pub(crate) struct WriteLimits {
    pub(crate) backoff: WriteBackoff<ObjectKey>,
    pub(crate) repairs: RepairLimiter<ObjectKey>,
    /// Overrides are counted apart, so that an object which is contested can still be overridden.
    pub(crate) override_repairs: RepairLimiter<ObjectKey>,
}

#[derive(Debug)]
pub(crate) struct TenantState {
    pub(crate) connection: Connection,
    pub(crate) kubernetes_version: Option<String>,
    pub(crate) cluster_id: Option<String>,
    /// The version in which the tenant was last seen to serve a kind.
    pub(crate) versions: BTreeMap<hookherd_api::Kind, &'static str>,
    /// The objects below are a payload, which nobody but hookherd writes.
    pub(crate) uses_payloads: bool,
    pub(crate) objects: ObjectCache,
    pub(crate) inventory: Inventory,
    pub(crate) sets: BTreeMap<String, SetState>,
    pub(crate) limits: WriteLimits,
    pub(crate) status: TenantClusterStatus,
}

impl TenantState {
    /// Picks up from the stored status.
    pub(crate) fn new(owner: Owner, status: TenantClusterStatus, uses_payloads: bool) -> Self {
        let mut objects = ObjectCache::new(owner);
        let inventory = Inventory::from_status(&status);
        let mut set = |entry: &SetStatus| {
            let mut dropped = Vec::new();
            for saved in Saved::read(entry.saved.as_ref()).objects {
                dropped.extend(Some(saved.key()).filter(|key| inventory.get(key).is_none()));
                objects.recall(saved.key(), saved.webhooks);
            }
            SetState {
                revision: entry.revision.clone(),
                previous: entry.previous_revision.clone(),
                dropped,
                replaced_certificates: entry.replaced_certificates.clone(),
                was_refused: entry.reason.class().follows_refused_write,
                ..SetState::default()
            }
        };
        Self {
            connection: Connection::Pending,
            kubernetes_version: status.kubernetes_version.clone(),
            cluster_id: status.cluster_id.clone(),
            versions: BTreeMap::new(),
            uses_payloads,
            sets: status.sets.iter().map(|entry| (entry.name.clone(), set(entry))).collect(),
            objects,
            inventory,
            limits: WriteLimits::default(),
            status,
        }
    }

    /// Notes which cluster a connection has reached. Nothing that is known of another one holds for it.
    pub(crate) fn identify(&mut self, id: &String) {
        if self.cluster_id.as_ref().is_some_and(|known| known != id) && !self.uses_payloads {
            let status = TenantClusterStatus { sets: Vec::new(), ..self.status.clone() };
            *self = Self::new(self.objects.owner.clone(), status, false);
        }
        self.cluster_id = Some(id.clone());
    }

    /// The id of the set's revision that is in force.
    pub(crate) fn revision(&self, set: &str) -> Option<&String> {
        self.sets.get(set)?.revision.as_ref()
    }

    /// That revision, if the record has it.
    pub(crate) fn revision_in_force<'a>(&self, set: &str, view: &'a TenantView) -> Option<&'a Arc<Revision>> {
        view.revision(set, self.revision(set)?)
    }

    pub(crate) fn last_good(&self, set: &str) -> Option<&Arc<Rendering>> {
        self.sets.get(set)?.last_good.as_ref()
    }

    /// The rendering in force, or after a restart what it must have been like.
    pub(crate) fn rendering_in_force(&self, set: &str) -> Option<&Arc<Rendering>> {
        self.last_good(set).or_else(|| self.sets.get(set)?.recalled.as_ref())
    }

    pub(crate) fn live_objects<'a>(&'a self, set: &'a str) -> impl Iterator<Item = &'a Arc<LiveObject>> {
        self.inventory.of_set(set).filter_map(|key| self.objects.get(key))
    }

    /// The sets that select this tenant, have something in it or in `others`, or are in its status.
    pub(crate) fn set_names(&self, view: &TenantView, others: Vec<&String>) -> BTreeSet<String> {
        let selecting = view.sets.views.values().filter(|set| view.selected_by(set)).map(|set| &set.name);
        let reported = self.status.sets.iter().map(|set| &set.name);
        selecting.chain(self.inventory.sets()).chain(others).chain(reported).cloned().collect()
    }

    pub(crate) fn refresh_inventory(&mut self, view: &TenantView) {
        self.inventory.refresh(&self.objects, |set, key| {
            let variables = || TenantVariables::new(&view.cluster, &view.namespace_labels);
            let is_named = || Some(view.sets.views.get(set)?.has_named(key, view.record(set), &variables()));
            // Nobody else writes a payload.
            self.uses_payloads.then_some(true).or_else(is_named)
        });
        // A set that holds nothing here is at no revision.
        let holders: BTreeSet<_> = self.inventory.sets().collect();
        for (_, set) in self.sets.iter_mut().filter(|(name, _)| !holders.contains(name)) {
            *set = SetState { was_refused: set.was_refused, was_probed: set.was_probed, ..SetState::default() };
        }
    }

    /// Call only with nothing left to write. `awaits_check` says that some write may follow once a check has ended.
    pub(crate) fn forget_expired(&mut self, awaits_check: bool, now: Now) {
        if !awaits_check {
            self.limits.backoff.forget_expired(now.tick);
            self.limits.repairs.forget_expired(now.tick);
        }
        self.limits.override_repairs.forget_expired(now.tick);
        self.sets.retain(|name, _| self.status.set(name).is_some());
    }

    /// Frees the parsed form of each object and rendering.
    pub(crate) fn release(&mut self) {
        self.objects.release();
        for set in self.sets.values_mut() {
            for rendering in set.last_good.iter_mut().chain(&mut set.recalled) {
                rendering.release();
            }
        }
    }

    pub(crate) fn next_timer(&self, now: Now) -> Option<Duration> {
        let WriteLimits { backoff, repairs, override_repairs } = &self.limits;
        Wakeup::from_iter([
            self.objects.next_read(),
            backoff.next_retry(now.tick),
            repairs.next_end(now.tick),
            override_repairs.next_end(now.tick),
        ])
        .tick()
    }
}
