//! The writes that bring each set's Secret and ManagedResource to its payload, or take them away.

use std::time::Duration;

use hookherd_api::{DeletionPolicy, Reason, Verdict};

use super::pack::Consignment;
use super::{Courier, Parcel};
use crate::gardener::{HubChange, HubWrite, ManagedResource, Payload, Progress, Seed, Shoot, Target};
use crate::hub::{SetView, TenantView};
use crate::tenant::converge::Work;
use crate::tenant::intent::{Delivery, Intent};
use crate::tenant::{Live, Step};

/// How long a failure must outlast a new generation to be taken for that generation's.
const DOUBT: Duration = Duration::from_secs(5);

/// Why a set's ManagedResource is not at rest.
pub(super) enum Next {
    Fetch(String),
    Write(HubWrite),
}

impl From<HubWrite> for Next {
    fn from(write: HubWrite) -> Self {
        Self::Write(write)
    }
}

pub(super) fn write_secret(seed: &Seed, set: &str, name: &str, change: HubChange) -> HubWrite {
    let version = seed.secrets.get(name).map(|secret| secret.version.clone());
    HubWrite { set: set.to_owned(), target: Target::Secret, name: name.to_owned(), version, change, is_repair: false }
}

impl Courier {
    /// At most one write for each set. With none left, what the hub says of each set is added to its work.
    pub(in crate::tenant) fn ship(
        &mut self,
        payloads: &Live,
        verdicts: &mut [(&String, &Intent, Work)],
        view: &TenantView,
        now: Duration,
    ) -> Step {
        let Some(Ok(seed)) = &view.seed else { return Step::Settled { wake_at: None } };
        self.wake_at = None;
        self.leaving.clear();
        self.parcels.retain(|set, _| verdicts.iter().any(|(name, ..)| *name == set));
        let mut writes = Vec::new();
        for (set, intent, work) in verdicts {
            let result = match intent {
                Intent::Deliver(delivery) => self.deliver(seed, delivery, payloads, view, work, now),
                Intent::Remove(policy) => self.remove(seed, set, *policy, payloads, view, work),
                Intent::Suspended => self.override_only(seed, set, payloads, view),
                Intent::Missing => Ok(()),
            };
            let refusal = self.refusals.in_force(set, "", now).map(|refusal| refusal.problem.clone());
            let truce = self.fights.truce(set, "", now).cloned();
            match result {
                Ok(()) => work.problems.extend(truce.filter(|_| matches!(intent, Intent::Deliver(_)))),
                Err(Next::Fetch(name)) => return self.fetch(seed, vec![name]),
                // New settings would be shipped twice: with the old revision now, and with their own in a moment.
                Err(Next::Write(write))
                    if !write.is_repair
                        && matches!(intent, Intent::Deliver(it) if it.awaits_revision())
                        && !self.held(seed, set).iter().any(|it| self.owes_override(seed, payloads, it)) => {}
                Err(Next::Write(write)) => match refusal.or(truce.filter(|_| write.is_repair)) {
                    Some(problem) => work.problems.push(problem),
                    None => writes.push(write),
                },
            }
        }
        if !writes.is_empty() {
            return Step::Ship(writes);
        }
        let timers = [self.wake_at, self.refusals.next_retry(now), self.fights.next_end(now)];
        Step::Settled { wake_at: timers.into_iter().flatten().min() }
    }

    pub(super) fn parcel(&mut self, set: &str) -> &mut Parcel {
        self.parcels.entry(set.to_owned()).or_default()
    }

    fn held<'a>(&self, seed: &'a Seed, set: &str) -> Vec<&'a ManagedResource> {
        let all = seed.resources.values().map(AsRef::as_ref);
        all.filter(|resource| self.holder(seed, resource).is_some_and(|holder| holder == set)).collect()
    }

    fn deliver(
        &mut self,
        seed: &Seed,
        delivery: &Delivery,
        payloads: &Live,
        view: &TenantView,
        work: &mut Work,
        now: Duration,
    ) -> Result<(), Next> {
        let set = &delivery.set.name;
        let name = delivery.set.managed_resource();
        let cargo = Consignment { set: &delivery.set, payloads, policy: delivery.policy, removal: delivery.removal() };
        let is_empty = cargo.objects().next().is_none();
        self.parcel(set).has_arrived = false;
        if is_empty && delivery.order.undo.is_some() {
            return self.remove(seed, set, DeletionPolicy::Delete, payloads, view, work);
        }
        // An empty payload would delete whatever the tenant has.
        if is_empty || self.obstacle(seed, delivery, view).is_some() {
            return Ok(());
        }

        // One under an earlier name is brought up to date first, so that it deletes what the set has dropped.
        let former: Vec<&ManagedResource> =
            self.held(seed, set).into_iter().filter(|it| it.name != name && !it.terminating).collect();
        let first = former.first().map(|it| it.name.as_str()).filter(|_| !seed.resources.contains_key(&name));
        let mut current = None;
        for name in first.into_iter().chain([name.as_str()]) {
            current = self.store(seed, cargo, name)?;
            if !current.is_some_and(|resource| resource.progress.is_applied()) {
                break;
            }
        }
        let Some(resource) = current else {
            let message = format!("ManagedResource {name} was deleted, and is made anew once it is gone");
            work.problems.push(
                self.standing(view).filter(|_| !view.is_awake()).unwrap_or(Verdict::new(Reason::Progressing, message)),
            );
            return Ok(());
        };

        self.parcel(set).has_arrived = resource.progress.is_applied() || seed.shoot == Shoot::Hibernated;
        self.judge(resource, set, view, work, now);
        work.notes.extend(self.limits(delivery, view));
        if !resource.progress.is_applied() {
            return Ok(());
        }
        former.iter().try_for_each(|old| self.retire(seed, old, set, Some(&delivery.set), true))?;
        self.sweep(seed, set, false)?;
        self.check_drift(resource, delivery, work, now).map_or(Ok(()), |trigger| Err(trigger.into()))
    }

    fn override_only(&mut self, seed: &Seed, name: &str, payloads: &Live, view: &TenantView) -> Result<(), Next> {
        let Some((set, resource)) = view.sets.views.get(name).zip(self.held(seed, name).pop()) else { return Ok(()) };
        let is_owed = self.owes_override(seed, payloads, resource);
        self.parcel(name).has_arrived = !is_owed && (resource.progress.is_applied() || seed.shoot == Shoot::Hibernated);
        if is_owed {
            let policy = view.policy(set.policy);
            self.store(seed, Consignment { set, payloads, policy, removal: policy }, &resource.name)?;
        }
        Ok(())
    }

    fn judge(&mut self, resource: &ManagedResource, set: &str, view: &TenantView, work: &mut Work, now: Duration) {
        let waiting = format!("ManagedResource {} waits for gardener-resource-manager", resource.name);
        let doubted = self.parcel(set).doubted.take();
        match &resource.progress {
            _ if !view.is_awake() => work.problems.extend(self.standing(view)),
            Progress::Done => work.problems.extend(self.standing(view)),
            Progress::Waiting | Progress::Applied(None) => {
                work.problems.push(Verdict::new(Reason::Progressing, waiting))
            }
            Progress::Failed(problem) | Progress::Applied(Some(problem)) => work.problems.push(problem.clone()),
            Progress::MayHaveFailed(problem) => {
                let since = doubted.filter(|(of, _)| *of == resource.generation).map_or(now, |(_, since)| since);
                self.parcel(set).doubted = Some((resource.generation, since));
                if now < since + DOUBT {
                    self.wake(since + DOUBT);
                    work.await_answer(waiting);
                } else {
                    work.problems.push(problem.clone());
                }
            }
        }
    }

    fn remove(
        &mut self,
        seed: &Seed,
        name: &str,
        policy: DeletionPolicy,
        payloads: &Live,
        view: &TenantView,
        work: &mut Work,
    ) -> Result<(), Next> {
        let set = view.sets.views.get(name).map(AsRef::as_ref);
        self.parcels.remove(name);
        self.leaving.insert(name.to_owned());
        let held = self.held(seed, name);
        let keep = policy == DeletionPolicy::Orphan;
        // What another set takes over is let go of first, or the deletion would take it along.
        for (resource, set) in held.iter().filter(|it| !keep && !it.terminating && seed.shoot == Shoot::Awake).zip(set)
        {
            let cargo = Consignment { set, payloads, policy, removal: policy };
            if !self.parting(seed, cargo, resource).is_empty()
                && !self.store(seed, cargo, &resource.name)?.is_some_and(|it| it.progress.is_applied())
            {
                let message =
                    format!("ManagedResource {} waits to let go of what another set takes over", resource.name);
                work.problems.push(Verdict::new(Reason::Progressing, message));
                return Ok(());
            }
        }
        held.iter().try_for_each(|resource| self.retire(seed, resource, name, set, keep))?;
        // A hibernated shoot's resource manager finishes the deletion when it wakes, and needs no Secret for that.
        if let Some(resource) = held.first().filter(|_| seed.shoot != Shoot::Hibernated) {
            let message =
                format!("ManagedResource {} is deleted, and waits for gardener-resource-manager", resource.name);
            work.problems.push(Verdict::new(Reason::Progressing, message));
            return Ok(());
        }
        self.sweep(seed, name, true)?;
        self.leaving.remove(name);
        if let Some(set) = set.filter(|set| view.selected_by(set) && !set.terminating && !view.terminating()) {
            let skipped = || -> Verdict {
                let message = format!(
                    "there is no ManagedResource {}, and gardener.createIfNotExists is false",
                    set.managed_resource()
                );
                Verdict::new(Reason::Skipped, message)
            };
            let is_leaving = matches!(seed.shoot, Shoot::Deleting | Shoot::Migrating);
            work.problems.extend(if is_leaving {
                self.standing(view)
            } else {
                Self::is_skipped(seed, set).then(skipped)
            });
        }
        Ok(())
    }

    /// Deletes a ManagedResource of our own. Somebody else's keeps its payload, and only loses our marks.
    fn retire(
        &self,
        seed: &Seed,
        resource: &ManagedResource,
        name: &str,
        set: Option<&SetView>,
        keep: bool,
    ) -> Result<(), Next> {
        let change = if !self.is_own(resource, set) {
            if resource.terminating {
                return Ok(());
            }
            match resource.secrets.iter().find(|secret| self.set_of_secret(seed, secret).is_some()) {
                Some(secret) => {
                    return Err(write_secret(seed, name, secret, HubChange::Merge(Payload::marks(None))).into());
                }
                None => ManagedResource::unmark(),
            }
        } else if resource.keeps_objects != keep && (keep || !resource.terminating) {
            ManagedResource::keep_objects(keep)
        } else if resource.terminating {
            return Ok(());
        } else {
            HubChange::Delete
        };
        Err(resource.write(name, change).into())
    }

    /// Deletes the set's Secrets that no ManagedResource refers to, or with `all` that none which is to stay does.
    fn sweep(&self, seed: &Seed, set: &str, all: bool) -> Result<(), Next> {
        let is_used =
            |name: &String| seed.resources.values().any(|it| it.secrets.contains(name) && !(all && it.terminating));
        let ours = seed.secrets.iter().filter(|(name, _)| self.set_of_secret(seed, name).is_some_and(|of| of == set));
        let mut unused = ours.filter(|(name, secret)| !secret.terminating && !is_used(name));
        unused.next().map_or(Ok(()), |(name, _)| Err(write_secret(seed, set, name, HubChange::Delete).into()))
    }
}
