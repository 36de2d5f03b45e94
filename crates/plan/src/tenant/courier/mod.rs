//! ManagedResource delivery. The payloads stand in for the tenant's objects, so the rest of the planner treats them
//! as it does a tenant; this module loads them from the hub, and ships what has become of them.

mod claim;
mod drift;
mod pack;
mod ship;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hookherd_api::{Reason, SetStatus, Verdict, marks};
use hookherd_manifest::{LiveObject, Owner};

use super::fights::{Fights, LIMIT};
use super::refusals::Refusals;
use super::{Action, Cause, Live, Outcome, Step, Tenant, Write};
use crate::Now;
use crate::gardener::{self, Data, HubChange, HubWrite, Payload, Seed, Shoot, Target};
use crate::hub::TenantView;

/// What is known about one set's ManagedResource.
#[derive(Debug, Default)]
struct Parcel {
    /// Identifies what it last said as it should, so that saying it again counts as a repair.
    shipped: Option<String>,
    /// Whether the tenant has the payload, or will as it wakes.
    has_arrived: bool,
    /// Since when this generation has shown a failure that may be an older one's.
    doubted: Option<(Option<i64>, Duration)>,
    /// When to ask the resource manager for a run, unless the drift is gone by then.
    trigger_at: Option<Duration>,
}

#[derive(Debug)]
pub(super) struct Courier {
    /// The tenant's real objects, while there is a connection.
    pub(super) observed: Live,
    /// The connection, or why it is down. None if there is to be none.
    pub(super) line: Option<Result<(), Verdict>>,
    /// The sets that have a ManagedResource or a Secret here.
    pub(super) sets: BTreeSet<String>,
    is_loaded: bool,
    /// By name: the version at which a Secret was asked for, and its content if it exists.
    bodies: BTreeMap<String, (Option<String>, Option<Data>)>,
    /// The versions at which Secrets are being asked for.
    asked: BTreeMap<String, Option<String>>,
    parcels: BTreeMap<String, Parcel>,
    /// The sets whose removal is not complete.
    leaving: BTreeSet<String>,
    refusals: Refusals<String>,
    fights: Fights<String>,
    wake_at: Option<Duration>,
}

impl Tenant {
    pub(super) fn plan_indirectly(&mut self, view: &TenantView, now: Now) -> Step {
        loop {
            match self.plan_payloads(view, now) {
                Step::Write(batches) => {
                    batches.iter().flat_map(|batch| &batch.writes).for_each(|write| self.pack(write, now))
                }
                step => return step,
            }
        }
    }

    /// As [`Self::plan`] for an indirect tenant, but the writes to its payloads come out too. Pass each to [`Self::pack`].
    pub fn plan_payloads(&mut self, view: &TenantView, now: Now) -> Step {
        if let Some(Err(problem)) = &view.seed {
            self.disconnected(view, problem, now);
            self.courier
                .iter_mut()
                .for_each(|courier| courier.leaving.extend(self.status.sets.iter().map(|set| set.name.clone())));
            return Step::Settled { wake_at: None };
        }
        if let (Some(courier), Some(Ok(seed))) = (&mut self.courier, &view.seed)
            && let Some(fetch) = courier.load(seed, view, &mut self.live)
        {
            return fetch;
        }
        loop {
            match self.plan_objects(view, now) {
                Step::Read(keys) => keys.iter().for_each(|key| self.live.answered(key, None, now.tick)),
                step => return step,
            }
        }
    }

    /// Carries out a write on the payloads.
    pub fn pack(&mut self, write: &Write, now: Now) {
        let stored = match &write.action {
            Action::Create(object) | Action::Update(object) if write.cause != Cause::Removal => {
                Some(Box::new(LiveObject::new(write.key.kind, object.clone())))
            }
            _ => None,
        };
        // Nobody else writes here, so nothing is a repair that could add up to a fight.
        self.record(&Write { cause: Cause::Change, ..write.clone() }, Outcome::Done(stored), now);
    }

    /// Notes why a tenant with ManagedResource delivery has no connection, or with None that it is to have none.
    pub fn offline(&mut self, why: Option<Verdict>) {
        self.courier.iter_mut().for_each(|courier| courier.line = why.clone().map(Err));
    }

    /// False until the hub's Gardener objects are listed, and while a connection that has become due is not tried yet.
    pub fn can_plan(&self, view: &TenantView) -> bool {
        self.courier
            .as_ref()
            .is_none_or(|courier| view.seed.is_some() && courier.line.is_some() == view.wants_connection())
    }

    pub(super) fn lacks_connection(&self) -> bool {
        self.courier.as_ref().is_some_and(|courier| courier.line != Some(Ok(())))
    }

    /// The answer to [`Step::Fetch`].
    pub fn fetched(&mut self, name: &str, data: Option<Data>) {
        let Some(courier) = &mut self.courier else { return };
        courier.bodies.insert(name.to_owned(), (courier.asked.remove(name).flatten(), data));
    }

    /// What came of a write of [`Step::Ship`]: the new resourceVersion if there is one, or why it was not taken. One
    /// that only found the object changed needs no report.
    pub fn shipped(&mut self, write: &HubWrite, result: Result<Option<String>, Verdict>, now: Now) {
        let Some(courier) = &mut self.courier else { return };
        let version = match result {
            Ok(version) => version,
            Err(problem) => return courier.refusals.note(&write.set, "", problem, false, now.tick),
        };
        if let (Target::Secret, HubChange::Create(secret)) = (write.target, &write.change) {
            courier.bodies.insert(write.name.clone(), (version, serde_json::from_value(secret["data"].clone()).ok()));
        }
        let blame = || -> Verdict {
            let message = format!(
                "another writer keeps changing {} {}, or what it delivers. After {LIMIT} repairs in a minute it is now \
                 repaired once a minute. To end this, stop that writer, or set suspend",
                <&str>::from(write.target),
                write.name
            );
            Verdict::new(Reason::Contested, message)
        };
        courier.fights.note(&write.set, "", write.is_repair, blame, now.tick);
    }
}

impl Courier {
    pub(super) fn new(owner: Owner) -> Self {
        Self {
            observed: Live::new(owner),
            line: None,
            sets: BTreeSet::new(),
            is_loaded: false,
            bodies: BTreeMap::new(),
            asked: BTreeMap::new(),
            parcels: BTreeMap::new(),
            leaving: BTreeSet::new(),
            refusals: Refusals::new(),
            fights: Fights::new(),
            wake_at: None,
        }
    }

    fn owner(&self) -> &Owner {
        &self.observed.owner
    }

    pub(super) fn has_parcels(&self, set: &str) -> bool {
        self.leaving.contains(set)
    }

    /// Asks for the Secrets that decisions depend on, and the first time fills `live` from our own.
    fn load(&mut self, seed: &Seed, view: &TenantView, live: &mut Live) -> Option<Step> {
        let of_secrets = seed.secrets.keys().filter_map(|name| self.set_of_secret(seed, name));
        self.sets = seed.resources.values().filter_map(|it| self.holder(seed, it)).chain(of_secrets).cloned().collect();
        let wanted: BTreeSet<String> =
            view.sets.views.values().filter(|set| view.selected_by(set)).map(|set| set.managed_resource()).collect();
        let relevant =
            seed.resources.values().filter(|it| wanted.contains(&it.name) || self.holder(seed, it).is_some());
        let referred: BTreeSet<&String> = relevant.flat_map(|resource| &resource.secrets).collect();
        self.bodies.retain(|name, _| referred.contains(name) || seed.secrets.contains_key(name));
        let unknown: Vec<String> =
            referred.into_iter().filter(|name| self.body(seed, name).is_none()).cloned().collect();
        if !unknown.is_empty() {
            return Some(self.fetch(seed, unknown));
        }
        if !std::mem::replace(&mut self.is_loaded, true) {
            let referred =
                seed.resources.values().filter(|it| self.holder(seed, it).is_some()).flat_map(|it| &it.secrets);
            let objects = referred.flat_map(|name| self.unpack(seed, name));
            objects
                .filter(|object| object.content.annotations.contains_key(marks::SET))
                .for_each(|object| live.changed(object));
        }
        None
    }

    /// What a Secret holds, if it is ours and intact.
    fn unpack(&self, seed: &Seed, name: &str) -> Vec<LiveObject> {
        let data = self.set_of_secret(seed, name).and_then(|_| self.body(seed, name)?);
        let objects =
            data.filter(|data| Payload::is_intact(name, data)).and_then(gardener::decode).into_iter().flatten();
        objects.filter_map(LiveObject::from_json).collect()
    }

    fn fetch(&mut self, seed: &Seed, names: Vec<String>) -> Step {
        self.asked =
            names.iter().map(|name| (name.clone(), seed.secrets.get(name).map(|it| it.version.clone()))).collect();
        Step::Fetch(names)
    }

    /// None if it must be fetched. One that the watch does not show is asked for too, since the watch may lag.
    fn body(&self, seed: &Seed, name: &str) -> Option<Option<&Data>> {
        let (version, data) = self.bodies.get(name)?;
        (version.as_ref() == seed.secrets.get(name).map(|secret| &secret.version)).then_some(data.as_ref())
    }

    /// An entry may claim a revision, a CA or an override only once the payload with it has arrived.
    pub(super) fn temper(&self, entry: SetStatus, old: Option<&SetStatus>) -> SetStatus {
        let is_gone = entry.objects.is_empty() && !self.sets.contains(&entry.name);
        if is_gone || self.parcels.get(&entry.name).is_some_and(|parcel| parcel.has_arrived) {
            return entry;
        }
        let ca_hash = entry.ca_hash.clone().filter(|hash| old.is_some_and(|old| old.ca_hash.as_ref() == Some(hash)));
        let revision = entry.revision.as_ref().and(old.and_then(|old| old.revision.clone()));
        let wanted_revision = entry.subject().filter(|id| revision.as_ref() != Some(id)).cloned();
        let (overrides, override_hashes) =
            old.map(|old| (old.overrides.clone(), old.override_hashes.clone())).unwrap_or_default();
        SetStatus { ca_hash, revision, wanted_revision, overrides, override_hashes, ..entry }
    }

    /// What holds for the tenant whatever its sets ask for.
    pub(super) fn standing(&self, view: &TenantView) -> Option<Verdict> {
        let (reason, message) = match view.shoot() {
            _ if view.seed.iter().flatten().any(|seed| !seed.is_served) => (
                Reason::KindNotServed,
                "the hub has no ManagedResource CRD: run hookherd on a Gardener seed, or use Direct delivery",
            ),
            Shoot::Awake => return self.line.clone()?.err(),
            Shoot::Missing => (
                Reason::ShootMissing,
                "the Cluster object of this namespace is missing or holds no Shoot, so nothing is delivered: check gardenlet",
            ),
            Shoot::Hibernated => {
                (Reason::Hibernated, "the shoot is hibernated: its ManagedResources are applied when it wakes")
            }
            Shoot::Deleting => (Reason::ShootLeaving, "the shoot is being deleted, so it gets no ManagedResource"),
            Shoot::Migrating => {
                (Reason::ShootLeaving, "the shoot is migrating to another seed, and keeps the objects that it has")
            }
        };
        Some(Verdict::new(reason, message))
    }

    fn wake(&mut self, at: Duration) {
        self.wake_at = Some(self.wake_at.map_or(at, |other| other.min(at)));
    }
}
