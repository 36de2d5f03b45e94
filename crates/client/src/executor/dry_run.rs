//! A tenant's loop run once. Each write is sent only as a dry run, and the planner is told that it happened.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hookherd_api::{ObjectRef, Reason, TenantClusterStatus, Verdict};
use hookherd_manifest::ObjectKey;
use hookherd_plan::ca::local::LocalCa;
use hookherd_plan::ca::{Data, SecretWrite, secret_data};
use hookherd_plan::delivery;
use hookherd_plan::model::{HubEvent, HubWrite, Now, TenantView};
use hookherd_plan::tenant::{
    Batch, Check, CheckKey, CheckRequest, CheckResult, Connection, Event, Outcome, ProbeResult, SecretOutcome, Step,
    Write, WriteAction,
};
use jiff::Timestamp;
use kube::{Client, ResourceExt};

use super::{Executor, Mode, StepError, checks};
use crate::tenant::{ConnectionError, Session, TenantClient};

/// A change takes a handful of steps. More mean that the tenant keeps changing meanwhile.
const MAX_STEPS: usize = 100;

pub enum DryRunResult {
    Accepted,
    Refused(Verdict),
    /// It passed, but is not sent because another write of its change is refused.
    Withheld,
    /// It is a change to a payload, or to an object that only an earlier dry run has made.
    NotAsked,
}

pub struct PlannedWrite {
    pub write: Write,
    pub result: DryRunResult,
    /// A Retain hook would be asked about it first. Here that counts as changing nothing.
    pub is_retained: bool,
}

/// A write to a serving Secret in the tenant. It is never sent, since it holds a key.
pub struct PlannedSecretWrite {
    pub verb: &'static str,
    pub set: String,
    pub place: ObjectRef,
    pub old_bundle: String,
    /// What is new in this stands in for a CA that would be issued.
    pub new_bundle: String,
}

pub struct DryRun {
    /// These are in their order.
    pub writes: Vec<PlannedWrite>,
    pub secret_writes: Vec<PlannedSecretWrite>,
    /// The first write to the hub of each set with ManagedResource delivery.
    pub hub_writes: Vec<HubWrite>,
    /// What the tenant would then report.
    pub status: TenantClusterStatus,
    /// By set, the names of the objects that would then have a webhook without a CA.
    pub without_ca: BTreeMap<String, BTreeSet<String>>,
    /// The clock stands, so that no refusal is retried and no probe falls due.
    pub(super) now: Now,
    /// The objects that a Retain hook would be asked about.
    retained: BTreeSet<ObjectKey>,
    /// The objects that were created or deleted in a dry run, so that the tenant knows nothing of it.
    unknown_to_tenant: BTreeSet<ObjectKey>,
}

impl DryRun {
    /// `connection` is the connection or why there is none, if the view wants one.
    pub async fn run(
        hub: &Client,
        instance: &str,
        view: &TenantView,
        connection: Option<Result<TenantClient, Verdict>>,
    ) -> Result<Self, Verdict> {
        let now = Now { wall: Timestamp::now(), tick: Duration::ZERO };
        let mut planner = delivery::planner(instance, &view.cluster).for_preview();
        let (mut session, events) = match connection {
            None => (None, vec![Event::Connection(Connection::NotWanted)]),
            Some(Err(why)) => (None, vec![Event::Connection(Connection::Down(why))]),
            Some(Ok(client)) => {
                let (session, events) =
                    Session::open(client, planner.owner()).await.map_err(ConnectionError::for_command)?;
                (Some(session), events)
            }
        };
        for event in events {
            planner.observe(event, now);
        }
        let mut executor =
            Executor::new(hub.clone(), &view.cluster.namespace().unwrap_or_default(), &view.cluster.name_any());
        let mut dry_run = Self {
            writes: Vec::new(),
            secret_writes: Vec::new(),
            hub_writes: Vec::new(),
            status: TenantClusterStatus::default(),
            without_ca: BTreeMap::new(),
            now,
            retained: BTreeSet::new(),
            unknown_to_tenant: BTreeSet::new(),
        };
        for _ in 0..MAX_STEPS {
            let step = match planner.plan(view, now) {
                Step::Settled { .. } | Step::Idle => {
                    let status = planner.status().clone();
                    let names = |set: &str| planner.objects_without_ca(set).map(|key| key.name.clone()).collect();
                    let without_ca = status.sets.iter().map(|set| (set.name.clone(), names(&set.name))).collect();
                    return Ok(Self { status, without_ca, ..dry_run });
                }
                Step::Disconnected(why) => return Err(why),
                step => step,
            };
            match executor.execute(step, Mode::DryRun(&mut dry_run), session.as_mut(), &mut planner).await {
                Ok(()) => {}
                Err(StepError::Connection(error)) => return Err(error.for_command()),
                Err(StepError::HubSecret(name, error)) => {
                    let reason = if error.code() == Some(403) { Reason::Forbidden } else { Reason::Unreachable };
                    return Err(Verdict::new(reason, format!("Secret {name} cannot be read from the hub: {error}")));
                }
            }
        }
        Err(Verdict::new(Reason::Contested, "its objects keep changing: try again"))
    }

    pub(super) async fn try_batch(
        &mut self,
        batch: Batch,
        client: &TenantClient,
        observe: &mut impl FnMut(Event),
    ) -> Result<(), ConnectionError> {
        let mut outcomes = Vec::new();
        for write in &batch.writes {
            let is_unknown = |key: &ObjectKey| self.unknown_to_tenant.contains(key);
            outcomes.push(match is_unknown(&write.key) || write.needed_policy().as_ref().is_some_and(is_unknown) {
                true => (write.assumed_outcome(), DryRunResult::NotAsked),
                false => (client.send(write, true).await?, DryRunResult::Accepted),
            });
        }
        // The controller sends none of such a batch unless all pass.
        let any = |is: fn(&Outcome) -> bool| batch.dry_run_first && outcomes.iter().any(|(outcome, _)| is(outcome));
        let is_stale = any(|it| matches!(it, Outcome::Stale));
        let is_refused = any(|it| matches!(it, Outcome::Rejected(_) | Outcome::Forbidden(_)));
        for (write, (outcome, result)) in batch.writes.into_iter().zip(outcomes) {
            match &outcome {
                Outcome::Failed(why) => return Err(why.clone().into()),
                Outcome::Rejected(words) => self.note(write.clone(), DryRunResult::Refused(write.rejection(words))),
                Outcome::Forbidden(why) => self.note(write.clone(), DryRunResult::Refused(why.clone())),
                Outcome::Stale => {}
                Outcome::Done(_) if is_refused => {
                    self.note(write, DryRunResult::Withheld);
                    continue;
                }
                Outcome::Done(_) if is_stale => continue,
                Outcome::Done(_) => {
                    if !matches!(write.action, WriteAction::Update(_)) {
                        self.unknown_to_tenant.insert(write.key.clone());
                    }
                    self.note(write.clone(), result);
                }
            }
            observe(Event::Written(Box::new(write), outcome));
        }
        Ok(())
    }

    /// Only what the tenant has now is really looked at. A probe and the interpreters count as passed.
    pub(super) async fn check(&mut self, Check { id, request }: Check, client: Option<&TenantClient>) -> Event {
        if let CheckKey::Retain(key) = &id.key {
            self.retained.insert(key.clone());
        }
        let result = match request {
            CheckRequest::Probe(..) => CheckResult::Probe(ProbeResult::Passed),
            other => checks::of_tenant(other, client).await,
        };
        Event::Checked(id, result)
    }

    pub(super) fn note_secret(&mut self, write: &SecretWrite) -> SecretOutcome {
        let bundle = |data: &Data| LocalCa::read(data).trust.bundle();
        let secret = write.change.secret();
        self.secret_writes.push(PlannedSecretWrite {
            verb: write.change.verb(),
            set: write.set.clone(),
            place: write.place.clone(),
            old_bundle: bundle(&write.old_data),
            new_bundle: bundle(&secret_data(secret)),
        });
        SecretOutcome::Done(secret.cloned().map(Box::new))
    }

    pub(super) fn note_staged(&mut self, writes: Vec<Write>) {
        for write in writes {
            self.note(write, DryRunResult::NotAsked);
        }
    }

    /// What follows such a write is up to the resource manager, so the planner is told to wait.
    pub(super) fn note_hub_writes(&mut self, writes: Vec<HubWrite>, mut observe: impl FnMut(Event)) {
        for write in writes {
            self.hub_writes.push(write.clone());
            observe(Event::Hub(HubEvent::Written(
                Box::new(write),
                Err(Verdict::new(Reason::Progressing, "not written")),
            )));
        }
    }

    fn note(&mut self, write: Write, result: DryRunResult) {
        let is_retained = self.retained.contains(&write.key);
        self.writes.push(PlannedWrite { write, result, is_retained });
    }
}
