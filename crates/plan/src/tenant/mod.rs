//! The planner for one tenant.
//!
//! Feed [`Tenant::live`] from the watch, and call [`Tenant::plan`]. Carry out the step that it returns, report what
//! came of it, and plan again, until it is [`Step::Settled`].
//!
//! Both deliveries are planned alike. With ManagedResources, the objects that are read and written are the payloads
//! in memory, and `courier` then ships those through the hub.

mod backends;
mod blame;
mod bundles;
mod converge;
mod courier;
mod errands;
mod fights;
mod intent;
mod interpret;
mod live;
mod order;
mod overlays;
mod ownership;
mod probe;
mod refusals;
mod status;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{
    DeletionPolicy, Delivery, Hashes, Kind, Reason, SetStatus, TenantCluster, TenantClusterStatus, Verdict,
};
use hookherd_manifest::render::{Rendering, TenantVariables};
use hookherd_manifest::{ObjectKey, Owner};
use kube::ResourceExt;

use self::converge::Work;
use self::courier::Courier;
use self::fights::Fights;
use self::intent::{Inputs, Intent};
use self::overlays::Overlays;
use self::ownership::Intents;
use self::refusals::Refusals;
use crate::Now;
use crate::gardener::HubWrite;
use crate::hub::TenantView;

pub use self::bundles::{Duty, LocalCa};
pub use self::errands::{Answer, Errand, Errands, Ticket, Topic};
pub use self::live::Live;
pub use self::write::{Action, Batch, Cause, Outcome, Write};

#[derive(Debug)]
pub enum Step {
    /// Get these objects, and pass each answer to [`Live::answered`].
    Read(Vec<ObjectKey>),
    /// Send these, and pass each result to [`Tenant::record`].
    Write(Vec<Batch>),
    /// Get these Secrets from the tenant's hub namespace, and pass each to [`Tenant::fetched`].
    Fetch(Vec<String>),
    /// Send these to the hub, and pass each result to [`Tenant::shipped`].
    Ship(Vec<HubWrite>),
    /// [`Tenant::status`] is current. Plan again when anything changes, and at `wake_at`.
    Settled { wake_at: Option<Duration> },
}

#[derive(Debug)]
struct Held {
    set: String,
    uid: Option<String>,
    hashes: Hashes,
    /// What its mark last said.
    created_in: Option<order::Origin>,
}

#[derive(Debug)]
pub struct Tenant {
    pub live: Live,
    pub errands: Errands,
    /// Only with ManagedResource delivery.
    courier: Option<Box<Courier>>,
    status: TenantClusterStatus,
    /// The objects that are ours even without their label.
    inventory: BTreeMap<ObjectKey, Held>,
    /// By set, the revision that is in force.
    revisions: BTreeMap<String, String>,
    /// By set, the rendering that is in force. It outlives the values that it was made from.
    last_good: BTreeMap<String, Arc<Rendering>>,
    /// The sets whose stored status told of a refused write, until the first verdict.
    refused_at_start: BTreeSet<String>,
    refusals: Refusals<ObjectKey>,
    fights: Fights<ObjectKey>,
    overlays: Overlays,
}

impl Tenant {
    /// Picks up from the cluster's stored status.
    pub fn new(instance: &str, cluster: &TenantCluster) -> Self {
        let status = cluster.status.clone().unwrap_or_default();
        let held = status.sets.iter().flat_map(|set| {
            set.objects.iter().map(|object| {
                let key = ObjectKey { kind: object.kind, name: object.name.clone() };
                (
                    key,
                    Held {
                        set: set.name.clone(),
                        uid: object.uid.clone(),
                        hashes: object.hashes.clone(),
                        created_in: None,
                    },
                )
            })
        });
        let refused = status
            .sets
            .iter()
            .filter(|set| matches!(set.reason, Reason::Rejected | Reason::Forbidden | Reason::InterpreterFailed));
        let owner = Owner::new(instance, &cluster.namespace().unwrap_or_default(), &cluster.name_any());
        Self {
            courier: (cluster.spec.delivery == Delivery::ManagedResource)
                .then(|| Box::new(Courier::new(owner.clone()))),
            live: Live::new(owner),
            errands: Errands::default(),
            inventory: held.collect(),
            revisions: status.sets.iter().filter_map(|set| Some((set.name.clone(), set.revision.clone()?))).collect(),
            last_good: BTreeMap::new(),
            refused_at_start: refused.map(|set| set.name.clone()).collect(),
            refusals: Refusals::new(),
            fights: Fights::new(),
            overlays: Overlays::new(),
            status,
        }
    }

    pub fn owner(&self) -> &Owner {
        &self.live.owner
    }

    pub fn status(&self) -> &TenantClusterStatus {
        &self.status
    }

    /// The objects that we are known to have in the tenant.
    pub fn held(&self) -> impl Iterator<Item = &ObjectKey> {
        self.inventory.keys()
    }

    /// What the watches on the tenant are to feed.
    pub fn watched(&mut self) -> &mut Live {
        self.courier.as_mut().map_or(&mut self.live, |courier| &mut courier.observed)
    }

    /// Whether it is planned for even while there is no connection to it.
    pub fn is_indirect(&self) -> bool {
        self.courier.is_some()
    }

    /// The custom kinds that need a watch in this tenant.
    pub fn custom_kinds(&self, view: &TenantView) -> BTreeSet<Kind> {
        let names = self.set_names(view);
        let targets = names.iter().filter_map(|set| view.sets.views.get(set)).map(|set| &set.target);
        let stored = names.iter().filter_map(|set| view.sets.records.get(set)).flat_map(|record| &record.revisions);
        let manifests = targets.chain(stored).flat_map(|revision| &revision.spec.configurations);
        let wanted = manifests.filter_map(|manifest| manifest["kind"].as_str()?.parse().ok());
        wanted.chain(self.held().map(|key| key.kind)).filter(|kind| !kind.is_built_in()).collect()
    }

    /// Notes a new connection. It may come with other rights, so refused writes get a dry run at once.
    pub fn connected(&mut self, kubernetes_version: Option<String>) {
        self.status.kubernetes_version = kubernetes_version;
        self.refusals.expire();
        self.errands.forget();
        self.courier.iter_mut().for_each(|courier| courier.line = Some(Ok(())));
    }

    /// Whether, for a terminating tenant, the last settled plan left nothing to wait for.
    pub fn cleaned_up(&self) -> bool {
        let is_done = |set: &SetStatus| {
            set.objects.is_empty() && !self.courier.as_ref().is_some_and(|it| it.has_parcels(&set.name))
        };
        self.status.sets.iter().all(|set| is_done(set) || set.reason == Reason::SetMissing)
    }

    /// Whether a terminating tenant that cannot be reached because of `problem` may go without its clean-up timeout.
    pub fn has_nothing_to_wait_for(&self, view: &TenantView, problem: &Verdict) -> bool {
        let never_reached = self.status.kubernetes_version.is_none() && self.inventory.is_empty();
        let only_marks = view.policy(DeletionPolicy::Delete) == DeletionPolicy::Orphan;
        view.terminating()
            && !self.is_indirect()
            && (never_reached || (only_marks && problem.reason == Reason::SecretMissing))
    }

    pub fn plan(&mut self, view: &TenantView, now: Now) -> Step {
        if self.is_indirect() { self.plan_indirectly(view, now) } else { self.plan_objects(view, now) }
    }

    fn plan_objects(&mut self, view: &TenantView, now: Now) -> Step {
        self.take_stock();
        self.errands.start_plan();
        self.overlays.refresh(view, now);
        let inputs = Inputs { view, facts: Arc::new(TenantVariables::new(&view.cluster, &view.namespace_labels)) };
        let mut intents: Intents =
            self.set_names(view).into_iter().map(|set| (set.clone(), self.intent(&set, &inputs, now))).collect();
        self.courier.iter().for_each(|courier| courier.restrict(&mut intents, view));

        for intent in intents.values_mut() {
            if let Intent::Deliver(delivery) = intent {
                self.await_backends(delivery, &inputs, now.tick);
            }
        }

        // What is not read yet can only add to the objects that matter, and then this is planned again.
        let writers = self.arbitrate(&mut intents, &inputs);
        let mut relevant: BTreeSet<ObjectKey> = self.inventory.keys().cloned().collect();
        relevant
            .extend(intents.values().filter_map(Intent::delivery).flat_map(|delivery| delivery.claims.iter().cloned()));
        self.live.retain(|key| relevant.contains(key));
        relevant.retain(|key| self.live.needs_read(key, now.tick));
        if !relevant.is_empty() {
            return Step::Read(relevant.into_iter().collect());
        }

        let held: Vec<ObjectKey> = self.held().cloned().collect();
        let mut batches = Vec::new();
        let mut verdicts = Vec::new();
        let mut works: Vec<Work> = intents.iter().map(|_| Work::default()).collect();
        for ((set, _), work) in
            intents.iter().zip(&mut works).filter(|((_, intent), _)| !matches!(intent, Intent::Remove(_)))
        {
            batches.extend(self.overlay(set, work, now.tick));
        }
        if !batches.is_empty() {
            return Step::Write(batches);
        }
        for ((set, intent), work) in intents.iter().zip(works) {
            let mut work = self.converge(set, &intents, &writers, work, now.tick);
            batches.extend(self.batch(set, &mut work));
            verdicts.push((set, intent, work));
        }
        // What one set has just let go of changes what the others may do.
        if !held.iter().all(|key| self.inventory.contains_key(key)) {
            return self.plan_objects(view, now);
        }
        if !batches.is_empty() {
            return Step::Write(batches);
        }

        let mut shipping = None;
        if let Some(courier) = &mut self.courier {
            match courier.ship(&self.live, &mut verdicts, view, now.tick) {
                Step::Settled { wake_at } => shipping = wake_at,
                step => return step,
            }
        }

        for (_, intent, work) in &mut verdicts {
            intent.delivery().into_iter().for_each(|delivery| self.probe(delivery, work, now.tick));
        }
        self.refused_at_start.clear();
        self.settle(view, verdicts, now);
        let timers = [
            self.live.next_read(),
            self.overlays.next_change(now),
            shipping,
            self.errands.next_due(),
            self.refusals.next_retry(now.tick),
            self.fights.next_end(now.tick),
        ];
        Step::Settled { wake_at: timers.into_iter().flatten().min() }
    }

    /// Learns from a write, or from a dry run that did not pass.
    pub fn record(&mut self, write: &Write, outcome: Outcome, now: Now) {
        match outcome {
            Outcome::Done(stored) => {
                self.live.answered(&write.key, stored.map(|object| *object), now.tick);
                let fights = if write.cause == Cause::Override { &mut self.overlays.fights } else { &mut self.fights };
                fights.note(&write.key, &write.goal, write.cause != Cause::Change, || blame::fight(write), now.tick);
                let stored = self.live.get(&write.key).map(|object| &object.content);
                let hook =
                    write.retained.as_deref().filter(|(_, sent)| Some(sent) == stored).map(|(hook, _)| hook.as_str());
                match &write.desired {
                    Some(desired) => self.hold(desired, &self.compare(desired).1, hook),
                    None => self.refusals.clear(&write.key, &write.goal),
                }
            }
            Outcome::Stale => self.live.doubt(&write.key),
            Outcome::Refused(problem) if problem.reason == Reason::Rejected && self.was_reshaped(write) => {
                let why = format!("with its changes, {}", problem.message.trim_end_matches(": correct the WebhookSet"));
                self.errands.veto(&Topic::Retain(write.key.clone()), why, now.tick)
            }
            Outcome::Refused(problem) => self.refusals.note(&write.key, &write.goal, problem, true, now.tick),
            Outcome::Failed(problem) => self.refusals.note(&write.key, &write.goal, problem, false, now.tick),
        }
    }

    /// The sets that select this tenant, hold something in it, or are in its status.
    fn set_names(&self, view: &TenantView) -> BTreeSet<String> {
        let selecting = view.sets.views.values().filter(|set| view.selected_by(set)).map(|set| &set.name);
        let holding = self.inventory.values().map(|held| &held.set);
        let shipped = self.courier.iter().flat_map(|courier| &courier.sets);
        selecting.chain(holding).chain(shipped).chain(self.status.sets.iter().map(|set| &set.name)).cloned().collect()
    }

    fn held_by<'a>(&'a self, set: &'a str) -> impl Iterator<Item = &'a ObjectKey> {
        self.inventory.iter().filter(move |(_, held)| held.set == set).map(|(key, _)| key)
    }
}
