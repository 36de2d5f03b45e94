//! The planner for one tenant.
//!
//! Feed [`Tenant::live`] from the watch, and call [`Tenant::plan`]. Carry out the step that it returns, report what
//! came of it, and plan again, until it is [`Step::Settled`].

mod blame;
mod bundles;
mod converge;
mod fights;
mod intent;
mod live;
mod ownership;
mod refusals;
mod status;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{DeletionPolicy, Hashes, Reason, TenantCluster, TenantClusterStatus};
use kube::ResourceExt;

pub use self::bundles::{Duty, LocalCa};
use self::converge::Work;
use self::fights::Fights;
use self::intent::{Inputs, Intent};
pub use self::live::Live;
use self::ownership::{Intents, Writers};
use self::refusals::Refusals;
pub use self::write::{Action, Batch, Cause, Outcome, Write};
use crate::hub::TenantView;
use crate::render::{Facts, Rendering};
use crate::{Now, ObjectKey, Owner, Problem};

#[derive(Debug)]
pub enum Step {
    /// Get these objects, and pass each answer to [`Live::answered`].
    Read(Vec<ObjectKey>),
    /// Send these, and pass each result to [`Tenant::record`].
    Write(Vec<Batch>),
    /// [`Tenant::status`] is current. Plan again when anything changes, and at `wake_at`.
    Settled { wake_at: Option<Duration> },
}

#[derive(Debug)]
struct Held {
    set: String,
    uid: Option<String>,
    hashes: Hashes,
}

#[derive(Debug)]
pub struct Tenant {
    pub live: Live,
    status: TenantClusterStatus,
    /// The objects that are ours even without their label.
    inventory: BTreeMap<ObjectKey, Held>,
    /// By set, the revision that is in force.
    revisions: BTreeMap<String, String>,
    /// By set, the rendering that is in force. It outlives the values that it was made from.
    last_good: BTreeMap<String, Arc<Rendering>>,
    /// The sets whose stored status told of a refused write, until the first verdict.
    refused_at_start: BTreeSet<String>,
    refusals: Refusals,
    fights: Fights,
}

impl Tenant {
    /// Picks up from the cluster's stored status.
    pub fn new(instance: &str, cluster: &TenantCluster) -> Self {
        let status: TenantClusterStatus = cluster.status.clone().unwrap_or_default();
        let held = status.sets.iter().flat_map(|set| {
            set.objects.iter().map(|object| {
                let key: ObjectKey = ObjectKey { kind: object.kind, name: object.name.clone() };
                (key, Held { set: set.name.clone(), uid: object.uid.clone(), hashes: object.hashes.clone() })
            })
        });
        let refused = status.sets.iter().filter(|set| matches!(set.reason, Reason::Rejected | Reason::Forbidden));
        Self {
            live: Live::new(Owner::new(instance, &cluster.namespace().unwrap_or_default(), &cluster.name_any())),
            inventory: held.collect(),
            revisions: status.sets.iter().filter_map(|set| Some((set.name.clone(), set.revision.clone()?))).collect(),
            last_good: BTreeMap::new(),
            refused_at_start: refused.map(|set| set.name.clone()).collect(),
            refusals: Refusals::default(),
            fights: Fights::default(),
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

    /// Notes a new connection. It may come with other rights, so refused writes get a dry run at once.
    pub fn connected(&mut self, kubernetes_version: Option<String>) {
        self.status.kubernetes_version = kubernetes_version;
        self.refusals.expire();
    }

    /// Whether, for a terminating tenant, the last settled plan left nothing to wait for.
    pub fn cleaned_up(&self) -> bool {
        self.status.sets.iter().all(|set| set.objects.is_empty() || set.reason == Reason::SetMissing)
    }

    /// Whether a terminating tenant that cannot be reached because of `problem` may go without its clean-up timeout.
    pub fn has_nothing_to_wait_for(&self, view: &TenantView, problem: &Problem) -> bool {
        let never_reached: bool = self.status.kubernetes_version.is_none() && self.inventory.is_empty();
        let only_marks: bool = view.policy(DeletionPolicy::Delete) == DeletionPolicy::Orphan;
        view.terminating() && (never_reached || (only_marks && problem.reason == Reason::SecretMissing))
    }

    pub fn plan(&mut self, view: &TenantView, now: Now) -> Step {
        self.take_stock();
        let inputs: Inputs<'_> = Inputs { view, facts: Arc::new(Facts::new(&view.cluster, &view.namespace_labels)) };
        let mut intents: Intents =
            self.set_names(view).into_iter().map(|set| (set.clone(), self.intent(&set, &inputs, now.tick))).collect();

        // What is not read yet can only add to the objects that matter, and then this is planned again.
        let writers: Writers = self.arbitrate(&mut intents, &inputs);
        let mut relevant: BTreeSet<ObjectKey> = self.inventory.keys().cloned().collect();
        for intent in intents.values() {
            if let Intent::Deliver(delivery) = intent {
                relevant.extend(delivery.claims.iter().cloned());
            }
        }
        self.live.retain(|key| relevant.contains(key));
        relevant.retain(|key| self.live.needs_read(key, now.tick));
        if !relevant.is_empty() {
            return Step::Read(relevant.into_iter().collect());
        }

        let held: Vec<ObjectKey> = self.held().cloned().collect();
        let mut batches: Vec<Batch> = Vec::new();
        let mut verdicts: Vec<(&String, &Intent, Vec<Problem>)> = Vec::new();
        for (set, intent) in &intents {
            let mut work: Work = self.converge(set, &intents, &writers, now.tick);
            batches.extend(self.batch(set, &mut work));
            verdicts.push((set, intent, work.problems));
        }
        // What one set has just let go of changes what the others may do.
        if !held.iter().all(|key| self.inventory.contains_key(key)) {
            return self.plan(view, now);
        }
        if !batches.is_empty() {
            return Step::Write(batches);
        }

        self.refused_at_start.clear();
        self.settle(view, verdicts, now);
        let timers: [Option<Duration>; 3] =
            [self.live.next_read(), self.refusals.next_retry(now.tick), self.fights.next_end(now.tick)];
        Step::Settled { wake_at: timers.into_iter().flatten().min() }
    }

    /// Learns from a write, or from a dry run that did not pass.
    pub fn record(&mut self, write: &Write, outcome: Outcome, now: Now) {
        match outcome {
            Outcome::Done(stored) => {
                self.live.answered(&write.key, stored.map(|object| *object), now.tick);
                self.fights.note(write, now.tick);
                match &write.desired {
                    Some(desired) => self.hold(desired, &self.compare(desired).1),
                    None => self.refusals.clear(&write.key, write.goal()),
                }
            }
            Outcome::Stale => self.live.doubt(&write.key),
            Outcome::Refused(problem) => self.refusals.note(&write.key, write.goal(), problem, true, now.tick),
            Outcome::Failed(problem) => self.refusals.note(&write.key, write.goal(), problem, false, now.tick),
        }
    }

    /// The sets that select this tenant, hold something in it, or are in its status.
    fn set_names(&self, view: &TenantView) -> BTreeSet<String> {
        let selecting = view.sets.views.values().filter(|set| view.selected_by(set)).map(|set| &set.name);
        let holding = self.inventory.values().map(|held| &held.set);
        selecting.chain(holding).chain(self.status.sets.iter().map(|set| &set.name)).cloned().collect()
    }

    fn held_by<'a>(&'a self, set: &'a str) -> impl Iterator<Item = &'a ObjectKey> {
        self.inventory.iter().filter(move |(_, held)| held.set == set).map(|(key, _)| key)
    }
}
