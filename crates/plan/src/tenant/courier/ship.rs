//! The writes that bring each set's Secret and ManagedResource to its payload, or take them away.

use std::time::Duration;

use hookherd_api::{DeletionPolicy, Reason, marks};
use kube::core::DynamicObject;

use super::{Courier, Parcel};
use crate::Problem;
use crate::gardener::{HubChange, HubWrite, ManagedResource, Payload, Progress, Seed, Shoot, Target, Wanted};
use crate::hub::{SetView, TenantView};
use crate::tenant::converge::Work;
use crate::tenant::intent::{Delivery, Intent};
use crate::tenant::{Live, Step};

/// How long a failure must outlast a new generation to be taken for that generation's.
const DOUBT: Duration = Duration::from_secs(5);

/// Why a set's ManagedResource is not at rest.
enum Next {
    Fetch(String),
    Write(HubWrite),
}

impl From<HubWrite> for Next {
    fn from(write: HubWrite) -> Self {
        Self::Write(write)
    }
}

fn write_secret(seed: &Seed, set: &str, name: &str, change: HubChange) -> HubWrite {
    let version: Option<String> = seed.secrets.get(name).map(|secret| secret.version.clone());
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
        let mut writes: Vec<HubWrite> = Vec::new();
        for (set, intent, work) in verdicts {
            let result: Result<(), Next> = match intent {
                Intent::Deliver(delivery) => self.deliver(seed, delivery, payloads, view, work, now),
                Intent::Remove(policy) => self.remove(seed, set, *policy, view, work),
                Intent::Suspended | Intent::Missing => Ok(()),
            };
            let refusal: Option<Problem> = self.refusals.in_force(set, "", now).map(|refusal| refusal.problem.clone());
            let truce: Option<Problem> = self.fights.truce(set, "", now).cloned();
            match result {
                Ok(()) => work.problems.extend(truce.filter(|_| matches!(intent, Intent::Deliver(_)))),
                Err(Next::Fetch(name)) => return self.fetch(seed, vec![name]),
                // New settings would be shipped twice: with the old revision now, and with their own in a moment.
                Err(Next::Write(write))
                    if !write.is_repair && matches!(intent, Intent::Deliver(it) if it.awaits_revision()) => {}
                Err(Next::Write(write)) => match refusal.or(truce.filter(|_| write.is_repair)) {
                    Some(problem) => work.problems.push(problem),
                    None => writes.push(write),
                },
            }
        }
        if !writes.is_empty() {
            return Step::Ship(writes);
        }
        let timers: [Option<Duration>; 3] = [self.wake_at, self.refusals.next_retry(now), self.fights.next_end(now)];
        Step::Settled { wake_at: timers.into_iter().flatten().min() }
    }

    fn parcel(&mut self, set: &str) -> &mut Parcel {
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
        let (set, name): (&str, String) = (&delivery.set.name, delivery.set.managed_resource());
        let of_set =
            payloads.objects().filter(|object| object.content.annotations.get(marks::SET).is_some_and(|it| it == set));
        let mut objects: Vec<DynamicObject> =
            of_set.map(|object| object.content.clone().into_object(&object.key, None)).collect();
        self.parcel(set).has_arrived = false;
        // An empty payload would delete whatever the tenant has.
        if objects.is_empty() || self.obstacle(seed, delivery, view).is_some() {
            return Ok(());
        }
        let parcel: &mut Parcel = self.parcel(set);
        parcel.orphans.retain(|key, _| payloads.get(key).is_none());
        objects.extend(parcel.orphans.values().cloned());

        // One under an earlier name is brought up to date first, so that it deletes what the set has dropped.
        let former: Vec<&ManagedResource> =
            self.held(seed, set).into_iter().filter(|it| it.name != name && !it.terminating).collect();
        let first: Option<&str> =
            former.first().map(|it| it.name.as_str()).filter(|_| !seed.resources.contains_key(&name));
        let mut current: Option<&ManagedResource> = None;
        for name in first.into_iter().chain([name.as_str()]) {
            current = self.store(seed, delivery, name, &objects)?;
            if !current.is_some_and(|resource| resource.progress.is_applied()) {
                break;
            }
        }
        let Some(resource) = current else {
            let message: String = format!("ManagedResource {name} was deleted, and is made anew once it is gone");
            work.problems.push(Problem::new(Reason::Progressing, message));
            return Ok(());
        };

        self.parcel(set).has_arrived = resource.progress.is_applied() || seed.shoot == Shoot::Hibernated;
        self.judge(resource, set, view, work, now);
        work.notes.extend(self.limits(delivery, view));
        if !resource.progress.is_applied() {
            return Ok(());
        }
        if !std::mem::take(&mut self.parcel(set).orphans).is_empty() {
            return self.deliver(seed, delivery, payloads, view, work, now);
        }
        former.iter().try_for_each(|old| self.retire(seed, old, set, Some(&delivery.set), true))?;
        self.sweep(seed, set, false)?;
        self.check_drift(resource, delivery, work, now).map_or(Ok(()), |trigger| Err(trigger.into()))
    }

    /// The ManagedResource `name`, once it holds `objects`. None while it is terminating.
    fn store<'a>(
        &mut self,
        seed: &'a Seed,
        delivery: &Delivery,
        name: &str,
        objects: &[DynamicObject],
    ) -> Result<Option<&'a ManagedResource>, Next> {
        let (set, live): (&SetView, Option<&ManagedResource>) =
            (&delivery.set, seed.resources.get(name).map(AsRef::as_ref));
        let payload: Payload = Payload::new(name, objects, set.gardener.compress);
        let is_own: bool = live.is_none_or(|live| self.is_own(live, Some(set)));
        let keep_objects: Option<bool> = is_own.then_some(delivery.policy == DeletionPolicy::Orphan);
        let goal: String = format!("{} {keep_objects:?}", payload.name);
        let is_repair: bool = self.parcel(&set.name).shipped.as_ref() == Some(&goal);
        let send = |write: HubWrite| Err(Next::Write(HubWrite { is_repair, ..write }));
        let secret = |change: HubChange| send(write_secret(seed, &set.name, &payload.name, change));

        let Some(stored) = seed.secrets.get(&payload.name) else {
            return secret(HubChange::Create(payload.secret(self.owner(), &set.name)));
        };
        let data = self.body(seed, &payload.name).ok_or_else(|| Next::Fetch(payload.name.clone()))?;
        if data.is_some_and(|data| !payload.is_in(data)) && !stored.terminating {
            return secret(HubChange::Delete);
        } else if self.set_of_secret(seed, &payload.name) != Some(&set.name) {
            return secret(HubChange::Merge(Payload::marks(Some((self.owner(), &set.name)))));
        }
        let wanted: Wanted<'_> = Wanted { owner: self.owner(), set: &set.name, secret: &payload.name, keep_objects };
        match live {
            None => send(wanted.create(name)),
            Some(live) if live.terminating => Ok(None),
            Some(live) => wanted.update(live).map_or_else(
                || {
                    self.parcel(&set.name).shipped = Some(goal);
                    Ok(Some(live))
                },
                send,
            ),
        }
    }

    fn judge(&mut self, resource: &ManagedResource, set: &str, view: &TenantView, work: &mut Work, now: Duration) {
        let waiting: String = format!("ManagedResource {} waits for gardener-resource-manager", resource.name);
        let doubted: Option<(Option<i64>, Duration)> = self.parcel(set).doubted.take();
        match &resource.progress {
            _ if !view.is_awake() => work.problems.extend(self.standing(view)),
            Progress::Done => work.problems.extend(self.standing(view)),
            Progress::Waiting | Progress::Applied(None) => {
                work.problems.push(Problem::new(Reason::Progressing, waiting))
            }
            Progress::Failed(problem) | Progress::Applied(Some(problem)) => work.problems.push(problem.clone()),
            Progress::MayHaveFailed(problem) => {
                let since: Duration =
                    doubted.filter(|(of, _)| *of == resource.generation).map_or(now, |(_, since)| since);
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
        view: &TenantView,
        work: &mut Work,
    ) -> Result<(), Next> {
        let set: Option<&SetView> = view.sets.views.get(name).map(AsRef::as_ref);
        self.parcels.remove(name);
        self.leaving.insert(name.to_owned());
        let held: Vec<&ManagedResource> = self.held(seed, name);
        let keep: bool =
            policy == DeletionPolicy::Orphan || set.is_some_and(|set| set.policy == DeletionPolicy::Orphan);
        held.iter().try_for_each(|resource| self.retire(seed, resource, name, set, keep))?;
        // A hibernated shoot's resource manager finishes the deletion when it wakes, and needs no Secret for that.
        if let Some(resource) = held.first().filter(|_| seed.shoot != Shoot::Hibernated) {
            let message: String =
                format!("ManagedResource {} is deleted, and waits for gardener-resource-manager", resource.name);
            work.problems.push(Problem::new(Reason::Progressing, message));
            return Ok(());
        }
        self.sweep(seed, name, true)?;
        self.leaving.remove(name);
        if let Some(set) = set.filter(|set| view.selected_by(set) && !set.terminating && !view.terminating()) {
            let skipped = || -> Problem {
                let message: String = format!(
                    "there is no ManagedResource {}, and gardener.createIfNotExists is false",
                    set.managed_resource()
                );
                Problem::new(Reason::Skipped, message)
            };
            let is_leaving: bool = matches!(seed.shoot, Shoot::Deleting | Shoot::Migrating);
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
        let change: HubChange = if !self.is_own(resource, set) {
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
