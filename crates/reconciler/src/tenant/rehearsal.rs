//! A tenant's loop run once, with each write sent only as a dry run and the planner told that it happened.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hookherd_api::{Kind, ObjectRef, Reason, TenantClusterStatus, Verdict};
use hookherd_manifest::{LiveObject, ObjectKey};
use hookherd_plan::Now;
use hookherd_plan::gardener::HubWrite;
use hookherd_plan::hub::TenantView;
use hookherd_plan::tenant::{Action, Answer, Batch, Errand, Outcome, Step, Tenant, Topic, Write};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt};

use super::session::unlisted;
use super::visit::Visit;
use crate::ca::ImaginedCas;
use crate::client::{CallError, call};

/// A change takes a handful. More mean that the tenant keeps changing meanwhile.
const MAX_STEPS: usize = 100;

pub enum DryRunResult {
    Accepted,
    Refused(Verdict),
    /// It passed, but is not sent because another write of its change is refused.
    Withheld,
    /// It is a change to a payload, or to an object that only an earlier dry run has made.
    NotAsked,
}

pub struct Deed {
    pub write: Write,
    pub verdict: DryRunResult,
    /// A Retain hook would be asked about it first. Here it counts as changing nothing.
    pub is_retained: bool,
}

#[derive(Default)]
pub struct Rehearsal {
    /// In their order.
    pub deeds: Vec<Deed>,
    /// The first write to the hub of each set with ManagedResource delivery.
    pub shipments: Vec<HubWrite>,
    /// The verb, set and place of each write to a serving Secret in the tenant.
    pub secrets: Vec<(&'static str, String, ObjectRef)>,
    /// The bundle of each of those, before and after. What is new in it stands in for a CA that would be issued.
    pub bundles: Vec<(String, String)>,
    /// What the tenant would then report.
    pub status: TenantClusterStatus,
}

impl Rehearsal {
    /// `visit` is the connection or why there is none, if the view wants one.
    pub async fn run(
        hub: &Client,
        instance: &str,
        mut view: TenantView,
        visit: Option<Result<Visit, Verdict>>,
    ) -> Result<Self, Verdict> {
        let mut tenant = Tenant::new(instance, &view.cluster);
        let visit = match visit.transpose() {
            Ok(visit) => visit,
            Err(problem) if !tenant.is_indirect() => return Err(problem),
            Err(problem) => {
                tenant.offline(Some(problem));
                None
            }
        };
        if let Some(visit) = &visit {
            tenant.connected(None);
            list(visit, &view, &mut tenant).await?;
        }
        // The clock stands, so that no refusal is retried and no probe falls due.
        let now = Now { wall: Timestamp::now(), tick: Duration::ZERO };
        let mut cas = visit.as_ref().map(|visit| (visit, ImaginedCas::new(visit.client(), visit.metrics.clone())));
        let mut stage = Stage {
            tenant,
            visit: visit.as_ref(),
            now,
            retained: BTreeSet::new(),
            imagined: BTreeSet::new(),
            result: Self::default(),
        };
        for _ in 0..MAX_STEPS {
            if let Some((visit, cas)) = &mut cas {
                cas.advance(&mut view, &stage.tenant, now.wall).await.map_err(|error| visit.problem(error))?;
            }
            if stage.step(hub, &view).await? {
                let (secrets, bundles) = cas.map(|(_, cas)| (cas.writes, cas.bundles)).unwrap_or_default();
                return Ok(Self { secrets, bundles, status: stage.tenant.status().clone(), ..stage.result });
            }
        }
        Err(Verdict::new(Reason::Contested, "its objects keep changing: try again"))
    }
}

async fn list(visit: &Visit, view: &TenantView, tenant: &mut Tenant) -> Result<(), Verdict> {
    let custom = tenant.custom_kinds(view);
    for kind in Kind::all().filter(|kind| kind.is_built_in()).chain(custom.clone()) {
        match visit.list(kind, Some(tenant.owner())).await {
            Ok(objects) => tenant.watched().listed(kind, objects.into_iter().map(|it| LiveObject::new(kind, it))),
            Err(CallError::Api { code: code @ 402.., .. }) if custom.contains(&kind) => {
                tenant.watched().unlisted(kind, unlisted(kind, code, &visit.link.diagnoser))
            }
            Err(error) => return Err(visit.problem(error)),
        }
    }
    Ok(())
}

struct Stage<'a> {
    tenant: Tenant,
    visit: Option<&'a Visit>,
    now: Now,
    retained: BTreeSet<ObjectKey>,
    /// The objects that were created or deleted in a dry run, so that the tenant knows nothing of it.
    imagined: BTreeSet<ObjectKey>,
    result: Rehearsal,
}

impl Stage<'_> {
    /// Returns whether all is done.
    async fn step(&mut self, hub: &Client, view: &TenantView) -> Result<bool, Verdict> {
        let direct = self.visit.filter(|_| !self.tenant.is_indirect());
        let step =
            if direct.is_some() { self.tenant.plan(view, self.now) } else { self.tenant.plan_payloads(view, self.now) };
        let has_news = self.run_errands().await;
        match (step, direct) {
            (Step::Settled { .. }, _) => return Ok(!has_news),
            (Step::Read(keys), Some(visit)) => {
                visit.link.read(keys, &mut self.tenant.live).await.map_err(|broken| visit.explain(broken))?
            }
            (Step::Write(batches), Some(visit)) => {
                for batch in batches {
                    self.try_out(visit, batch).await?;
                }
            }
            (Step::Write(batches), None) => {
                for write in batches.into_iter().flat_map(|batch| batch.writes) {
                    self.tenant.pack(&write, self.now);
                    self.note(write, DryRunResult::NotAsked);
                }
            }
            (Step::Fetch(names), _) => {
                let api: Api<Secret> = Api::namespaced(hub.clone(), &view.cluster.namespace().unwrap_or_default());
                for name in names {
                    let exists = view.seed.iter().flatten().any(|seed| seed.secrets.contains_key(&name));
                    let secret = if exists { call(api.get_opt(&name)).await } else { Ok(None) };
                    let secret = secret.map_err(|error| {
                        Verdict::new(Reason::SecretMissing, format!("Secret {name} cannot be read: {error}"))
                    })?;
                    self.tenant.fetched(&name, secret.map(|secret| secret.data.unwrap_or_default()));
                }
            }
            (Step::Ship(writes), _) if !has_news => {
                // What follows is up to the resource manager, so the planner is told to wait.
                for write in &writes {
                    self.tenant.shipped(write, Err(Verdict::new(Reason::Progressing, "not shipped")), self.now);
                }
                self.result.shipments.extend(writes);
            }
            (Step::Ship(_) | Step::Read(_), _) => {}
        }
        Ok(false)
    }

    /// Returns whether there were any.
    async fn run_errands(&mut self) -> bool {
        let errands = self.tenant.errands.take();
        let has_any = !errands.is_empty();
        for (ticket, errand) in errands {
            if let Topic::Retain(key) = &ticket.topic {
                self.retained.insert(key.clone());
            }
            let answer = match (errand, self.visit) {
                (Errand::Retain { object, .. }, _) => Answer::Object(object),
                (Errand::Backend(service), Some(visit)) => visit.backend(service).await,
                (Errand::Backend(_), None) => Answer::Error("cannot be checked without a connection".to_owned()),
                (Errand::Health { .. } | Errand::Probe(_), _) => Answer::Yes,
            };
            self.tenant.errands.answered(&ticket, answer, self.now.tick);
        }
        has_any
    }

    async fn try_out(&mut self, visit: &Visit, batch: Batch) -> Result<(), Verdict> {
        let mut outcomes = BTreeMap::new();
        for write in &batch.writes {
            let outcome = match &write.action {
                _ if !self.imagined.contains(&write.key) => (
                    visit.link.send(write, true).await.map_err(|broken| visit.explain(broken))?,
                    DryRunResult::Accepted,
                ),
                Action::Delete(_) => (Outcome::Done(None), DryRunResult::NotAsked),
                Action::Create(object) | Action::Update(object) => (
                    Outcome::Done(Some(Box::new(LiveObject::new(write.key.kind, object.clone())))),
                    DryRunResult::NotAsked,
                ),
            };
            outcomes.insert(write.key.clone(), outcome);
        }
        // The controller sends none of such a batch unless all pass.
        let any = |is: fn(&Outcome) -> bool| batch.dry_run_first && outcomes.values().any(|(outcome, _)| is(outcome));
        let is_stale = any(|it| matches!(it, Outcome::Stale));
        let is_refused = any(|it| matches!(it, Outcome::Refused(_)));
        for write in batch.writes {
            let Some((outcome, verdict)) = outcomes.remove(&write.key) else { continue };
            let verdict = match &outcome {
                Outcome::Failed(problem) => return Err(problem.clone()),
                Outcome::Refused(problem) => Some(DryRunResult::Refused(problem.clone())),
                Outcome::Stale => None,
                Outcome::Done(_) if is_refused => {
                    self.note(write, DryRunResult::Withheld);
                    continue;
                }
                Outcome::Done(_) if is_stale => continue,
                Outcome::Done(_) => {
                    self.imagined.extend((!matches!(write.action, Action::Update(_))).then(|| write.key.clone()));
                    Some(verdict)
                }
            };
            self.tenant.record(&write, outcome, self.now);
            verdict.into_iter().for_each(|verdict| self.note(write.clone(), verdict));
        }
        Ok(())
    }

    fn note(&mut self, write: Write, verdict: DryRunResult) {
        let is_retained = self.retained.contains(&write.key);
        self.result.deeds.push(Deed { write, verdict, is_retained });
    }
}
