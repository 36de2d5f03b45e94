//! A tenant's status, from a settled plan or from a failure to connect.

use hookherd_api::{ObjectStatus, Reason, SetStatus, State, TenantClusterStatus, Verdict};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::Tenant;
use super::converge::Work;
use super::intent::{Delivery, Intent};
use super::order::Order;
use crate::Now;
use crate::hub::{SetView, TenantView};

const PROBED: &str = "applied and probed";
const UNPROBED: &str = "applied, not probed";

impl Tenant {
    /// Records that nothing can be said about the tenant's objects. Generations and revisions stay as they were.
    pub fn disconnected(&mut self, view: &TenantView, problem: &Verdict, now: Now) {
        let entry = |name: String| -> Option<SetStatus> {
            let set = view.sets.views.get(&name).map(AsRef::as_ref);
            let old = self.status.set(&name);
            if let Some(done) = old.filter(|old| old.reason == Reason::Removed) {
                match set {
                    Some(set) if set.terminating => return Some(done.clone()),
                    Some(_) => {}
                    None => return None,
                }
            }
            let matters = set.is_some_and(|set| view.selected_by(set) || set.terminating)
                || view.sets.tombstone(&name).is_some()
                || self.held_by(&name).next().is_some();
            matters.then(|| self.entry(&name, old.and_then(|old| old.set_generation), problem.clone(), now))
        };
        let sets: Vec<SetStatus> = self.set_names(view).into_iter().filter_map(entry).collect();
        self.conclude(view, sets, problem, now);
    }

    /// Records the verdicts of a plan with nothing left to read or write.
    pub(super) fn settle(&mut self, view: &TenantView, verdicts: Vec<(&String, &Intent, Work)>, now: Now) {
        let sets: Vec<SetStatus> = verdicts
            .into_iter()
            .filter_map(|(name, intent, work)| {
                let set = view.sets.views.get(name).map(AsRef::as_ref);
                let verdict = self.verdict(name, set, intent, &work, view)?;
                let entry = self.entry(name, set.and_then(|set| set.generation), verdict, now);
                let order = intent.delivery().map(|delivery| &delivery.order);
                let wanted = order.and_then(|order| order.revision.as_ref()).map(|revision| &revision.id);
                let entry = SetStatus {
                    ca_hash: self.confirmed_ca(view, name),
                    overrides: work.override_names(),
                    override_hashes: work.overrides.iter().map(|it| it.hash.clone()).collect(),
                    wanted_revision: wanted.filter(|id| entry.revision.as_ref() != Some(id)).cloned(),
                    proof: order.and_then(|order| self.proof(order, &entry, &work)),
                    ..entry
                };
                Some(self.courier.iter().fold(entry, |entry, courier| courier.temper(entry, self.status.set(name))))
            })
            .collect();
        let unready: Vec<Verdict> =
            (sets.iter().filter(|set| set.reason.state() != State::Ready && set.reason != Reason::Skipped))
                .map(|set| Verdict::new(set.reason, format!("WebhookSet {}: {}", set.name, set.message)))
                .collect();
        let overall = if view.cluster.spec.suspend && !view.terminating() {
            suspended("TenantCluster")
        } else {
            let of_tenant = || self.courier.as_ref().and_then(|courier| courier.standing(view));
            Verdict::worst(&unready)
                .or_else(of_tenant)
                .unwrap_or_else(|| Verdict::new(Reason::Synced, summary(&sets, self.lacks_connection())))
        };
        self.conclude(view, sets, &overall, now);
    }

    /// None if the set has nothing more to do with this tenant.
    fn verdict(
        &self,
        name: &str,
        set: Option<&SetView>,
        intent: &Intent,
        work: &Work,
        view: &TenantView,
    ) -> Option<Verdict> {
        let held: Vec<String> = self.held_by(name).map(ToString::to_string).collect();
        match intent {
            Intent::Deliver(delivery) => Some(self.delivered(delivery, work, view)),
            Intent::Remove(_) => Verdict::worst(&work.problems)
                .or_else(|| set.filter(|set| set.terminating).map(|_| Verdict::new(Reason::Removed, "cleaned up"))),
            Intent::Suspended | Intent::Missing if !work.problems.is_empty() => Verdict::worst(&work.problems),
            Intent::Suspended => (!held.is_empty() || set.is_some_and(|set| view.selected_by(set)))
                .then(|| suspended(if view.cluster.spec.suspend { "TenantCluster" } else { "WebhookSet" })),
            Intent::Missing => (!held.is_empty()).then(|| {
                let message = format!(
                    "the hub does not have this set, so {} is left alone: restore the set, or delete that in the tenant",
                    held.join(", ")
                );
                Verdict::new(Reason::SetMissing, message)
            }),
        }
    }

    fn delivered(&self, delivery: &Delivery, work: &Work, view: &TenantView) -> Verdict {
        let name = &delivery.set.name;
        let order = &delivery.order;
        let problem = delivery
            .setback
            .clone()
            .or_else(|| Verdict::worst(&work.problems))
            .or_else(|| self.local_ca_problem(view, name));
        let is_open = problem
            .as_ref()
            .map_or(work.pending.is_some(), |it| delivery.is_asking && it.reason == Reason::Progressing);
        let old = self.standing_verdict(delivery, work);
        if let Some(old) = old.as_ref().filter(|_| is_open) {
            return old.clone();
        }
        let in_force = self.revisions.get(name);
        let Some(problem) = problem.or_else(|| {
            work.pending
                .as_ref()
                .filter(|_| order.standing.is_none())
                .map(|what| Verdict::new(Reason::Progressing, what))
        }) else {
            let overridden =
                (!work.overrides.is_empty()).then(|| format!("Overridden by {}", work.override_names().join(", ")));
            let behind = in_force
                .filter(|id| **id != delivery.set.target.id)
                .map(|_| "The set's rollout has not brought its newest revision here");
            let parts = [if work.is_probed { PROBED } else { UNPROBED }]
                .into_iter()
                .chain(overridden.as_deref())
                .chain(behind)
                .chain(work.notes.iter().map(String::as_str));
            return order
                .standing
                .clone()
                .unwrap_or_else(|| Verdict::new(Reason::Synced, parts.collect::<Vec<&str>>().join(". ")));
        };
        let problem = match in_force.filter(|id| order.revision.as_ref().is_some_and(|wanted| wanted.id != **id)) {
            Some(revision) => {
                Verdict::new(problem.reason, format!("{}. The tenant stays at revision {revision}", problem.message))
            }
            None => problem,
        };
        old.filter(|old| old.has_cause_of(&problem)).unwrap_or(problem)
    }

    /// The last verdict, if it took an errand and the set and its objects are what they were then. So neither a restart
    /// nor a repair makes the status flicker while the errand runs again.
    fn standing_verdict(&self, delivery: &Delivery, work: &Work) -> Option<Verdict> {
        use Reason::*;
        let old = self.status.set(&delivery.set.name)?;
        let mut wanted = delivery.rendering.iter().flat_map(|rendering| &rendering.objects);
        let holds = match old.reason {
            Synced | Unhealthy | HealthUnknown | ProbeFailed | RolledBack | RemovalHeld => {
                (old.overrides.is_empty() || work.overrides.iter().map(|it| &it.hash).eq(&old.override_hashes))
                    && old.wanted_revision.is_none()
                    && wanted.all(|object| old.objects.iter().any(|it| it.hashes.desired == object.hash))
            }
            InterpreterFailed | Rejected | BackendNotReady => old.set_generation == delivery.set.generation,
            reason => {
                delivery.is_asking
                    && reason.state() == State::Failed
                    && !reason.is_of_connection()
                    && old.set_generation == delivery.set.generation
            }
        };
        (holds && old.subject() == delivery.order.revision.as_ref().map(|revision| &revision.id))
            .then(|| Verdict::new(old.reason, &old.message))
    }

    /// The rollout's request, once a probe that was sent for it has passed.
    fn proof(&self, order: &Order, entry: &SetStatus, work: &Work) -> Option<String> {
        let was_given = self.status.set(&entry.name).is_some_and(|old| old.proof == order.proof);
        order.proof.clone().filter(|_| entry.reason == Reason::Synced && (work.pending.is_none() || was_given))
    }

    fn entry(&self, name: &str, set_generation: Option<i64>, verdict: Verdict, now: Now) -> SetStatus {
        let revision = self.revisions.get(name).cloned();
        let since =
            self.status.set(name).filter(|old| old.revision == revision).and_then(|old| old.ready_since.clone());
        let second = Timestamp::from_second(now.wall.as_second()).ok().map(Time);
        let objects = self.inventory.iter().filter(|(_, held)| held.set == name);
        SetStatus {
            name: name.to_owned(),
            set_generation,
            revision,
            ca_hash: None,
            wanted_revision: None,
            proof: None,
            unapplied_overrides: Vec::new(),
            cause_hash: None,
            overrides: self.status.set(name).map(|old| old.overrides.clone()).unwrap_or_default(),
            override_hashes: self.status.set(name).map(|old| old.override_hashes.clone()).unwrap_or_default(),
            ready_since: since.or(second).filter(|_| verdict.reason == Reason::Synced),
            reason: verdict.reason,
            message: verdict.message,
            objects: objects
                .map(|(key, held)| ObjectStatus {
                    kind: key.kind,
                    name: key.name.clone(),
                    uid: held.uid.clone(),
                    hashes: held.hashes.clone(),
                })
                .collect(),
        }
    }

    fn conclude(&mut self, view: &TenantView, sets: Vec<SetStatus>, overall: &Verdict, now: Now) {
        let generation = view.cluster.metadata.generation;
        let Verdict { reason, message, .. } = overall;
        self.status = TenantClusterStatus {
            conditions: self.status.conditions.next(reason.state(), *reason, message, generation, now.wall),
            observed_generation: generation,
            kubernetes_version: self.status.kubernetes_version.take(),
            sets,
        };
    }
}

fn summary(sets: &[SetStatus], lacks_connection: bool) -> String {
    let synced = || sets.iter().filter(|set| set.reason == Reason::Synced);
    let count = synced().count();
    let probed = synced().filter(|set| set.message.starts_with(PROBED)).count();
    let proof = match probed {
        0 => UNPROBED.to_owned(),
        _ if probed == count => PROBED.to_owned(),
        _ => format!("applied, {probed} probed"),
    };
    match count {
        0 if sets.iter().any(|set| set.reason == Reason::Skipped) => "no ManagedResource to update".to_owned(),
        0 if lacks_connection => "no WebhookSet selects this tenant".to_owned(),
        0 => "connected; no WebhookSet selects this tenant".to_owned(),
        1 => format!("1 set {proof}"),
        count => format!("{count} sets {proof}"),
    }
}

fn suspended(kind: &str) -> Verdict {
    Verdict::new(Reason::Suspended, format!("nothing is delivered or repaired until suspend is false on the {kind}"))
}
