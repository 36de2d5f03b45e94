//! The writes that bring one set's objects to what its intent asks for.

use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{DeletionPolicy, Hashes, Reason, Verdict};
use hookherd_manifest::diff::{Change, diff};
use hookherd_manifest::merge::{merge, unmark};
use hookherd_manifest::render::{Desired, Rendering};
use hookherd_manifest::{Content, LiveObject, ObjectKey, Override, hash};

use super::intent::{Delivery, Intent};
use super::interpret::retention;
use super::order::Origin;
use super::ownership::{Intents, Writers};
use super::{Action, Batch, Cause, Held, Tenant, Topic, Write, blame};

/// One set's share of a plan.
#[derive(Default)]
pub(super) struct Work {
    writes: Vec<Write>,
    pub(super) problems: Vec<Verdict>,
    /// What an errand has yet to find out. Until it has, an earlier verdict on the same objects stands.
    pub(super) pending: Option<String>,
    /// What is worth saying even when all is well.
    pub(super) notes: Vec<String>,
    pub(super) is_probed: bool,
    /// The overrides that are in force.
    pub(super) overrides: Vec<Arc<Override>>,
    /// A write that is needed has to wait after a refusal or a failure.
    stuck: bool,
    /// So does part of a change.
    change_stuck: bool,
    /// Some wanted object is not ours to write.
    incomplete: bool,
}

impl Work {
    pub(super) fn await_answer(&mut self, what: String) {
        self.pending.get_or_insert(what);
    }

    pub(super) fn override_names(&self) -> Vec<String> {
        self.overrides.iter().map(|it| it.name.clone()).collect()
    }

    fn stall(&mut self, cause: Cause) {
        self.stuck = true;
        self.change_stuck |= cause == Cause::Change;
    }
}

impl Tenant {
    pub(super) fn converge(
        &mut self,
        set: &str,
        intents: &Intents,
        writers: &Writers,
        mut work: Work,
        now: Duration,
    ) -> Work {
        match intents.get(set) {
            Some(Intent::Deliver(delivery)) => self.deliver(delivery, intents, writers, &mut work, now),
            Some(Intent::Remove(policy)) => self.remove(set, *policy, writers, &mut work, now),
            Some(Intent::Suspended) => {}
            Some(Intent::Missing) | None => {
                self.inventory.retain(|key, held| {
                    held.set != set || self.live.get(key).is_some() || self.live.is_hidden(key.kind)
                });
            }
        }
        work
    }

    fn deliver(&mut self, delivery: &Delivery, intents: &Intents, writers: &Writers, work: &mut Work, now: Duration) {
        let set: &str = &delivery.set.name;
        let Some(rendering): Option<&Arc<Rendering>> = delivery.rendering.as_ref() else {
            if delivery.order.undo.is_some() {
                self.remove(set, DeletionPolicy::Delete, writers, work, now);
            }
            if !work.writes.is_empty() {
                return;
            }
            return delivery.bundle.iter().for_each(|bundle| self.renew_bundles(set, bundle, work, now));
        };
        for desired in &rendering.objects {
            if let Some(problem) = self.live.obstacle(desired.key.kind) {
                work.problems.push(problem.clone());
                self.inventory.retain(|key, _| *key != desired.key || self.live.is_hidden(key.kind));
                continue;
            }
            match self.conflict(delivery, &desired.key, intents, writers) {
                Some(conflict) => {
                    work.problems.push(conflict);
                    work.incomplete = true;
                }
                None if delivery.waiting.contains_key(&desired.key) => {
                    work.problems.extend(delivery.waiting.get(&desired.key).cloned());
                    work.stall(Cause::Change);
                }
                None => self.apply(desired, delivery, work, now),
            }
        }
        if work.stuck || !work.writes.is_empty() {
            return;
        }
        if rendering.objects.iter().any(|desired| self.inventory.get(&desired.key).is_some_and(|held| held.set == set))
        {
            self.revisions.insert(set.to_owned(), rendering.revision.clone());
            self.last_good.insert(set.to_owned(), rendering.clone());
        }
        for key in self.held_by(set).cloned().collect::<Vec<ObjectKey>>() {
            delivery.hooks.health.get(&key.kind).into_iter().for_each(|hook| self.check_health(hook, &key, work, now));
        }
        // What a revision drops may be what it replaces, so that goes last, and not at all after an error.
        if delivery.setback.is_none() && !work.incomplete {
            self.remove(set, delivery.removal(), writers, work, now);
        }
    }

    fn apply(&mut self, desired: &Arc<Desired>, delivery: &Delivery, work: &mut Work, now: Duration) {
        let key = &desired.key;
        let live = self.live.get(key).cloned();
        let (mut content, mut changes) = self.compare(desired);
        let applied =
            self.inventory.get(key).map(|held| held.hashes.clone()).filter(|hashes| hashes.desired == desired.hash);
        let cause = if applied.is_some() { Cause::Drift } else { Cause::Change };
        if applied.as_ref().is_some_and(|hashes| hashes.altered.is_some() && hashes.altered == alteration(&changes)) {
            work.problems.push(blame::altered(key, &changes));
            return;
        }
        let hook = delivery.hooks.retain.get(&key.kind).map(String::as_str).filter(|_| live.is_some());
        if let (Some(hook), Some(live)) = (hook, live.as_ref().filter(|_| !changes.is_empty())) {
            if applied.is_some_and(|hashes| hashes.retained == retention(hook, &changes)) {
                return work.problems.extend(self.fights.truce(key, &desired.hash, now).cloned());
            }
            let Some(retained) = self.retain(hook, desired, (&content, live), work, now) else {
                return work.stall(cause);
            };
            if retained == live.content {
                return self.hold(desired, &changes, Some(hook));
            }
            (changes, content) = (diff(&live.content, &retained), retained);
        }
        if changes.is_empty() {
            self.hold(desired, &[], None);
            work.problems.extend(self.fights.truce(key, &desired.hash, now).cloned());
            return;
        }
        if live.is_none() {
            let is_assigned = delivery.rendering.as_ref().is_some_and(|it| it.revision == delivery.set.target.id);
            let first = delivery.order.origin.clone().filter(|_| is_assigned);
            if let Some(origin) = self.inventory.get(key).map_or(first, |held| held.created_in.clone()) {
                origin.mark(&mut content);
            }
        }
        let retained = hook.map(|hook| Arc::new((hook.to_owned(), content.clone())));
        let object = self.overlays.object(&desired.set, key, content, live.as_deref());
        let write = Write {
            key: key.clone(),
            set: desired.set.clone(),
            action: if live.is_some() { Action::Update(object) } else { Action::Create(object) },
            cause,
            changes,
            goal: desired.hash.clone(),
            desired: Some(desired.clone()),
            replaces: live,
            retained,
        };
        self.attempt(write, work, now);
    }

    /// Keeps the CA current in objects that cannot be rendered, since their server will move on to it regardless.
    fn renew_bundles(&self, set: &str, bundle: &str, work: &mut Work, now: Duration) {
        for live in self.held_by(set).filter_map(|key| self.live.get(key)) {
            let mut content = live.content.clone();
            content.set_bundle(bundle);
            let changes = diff(&live.content, &content);
            if !changes.is_empty() {
                let action = Action::Update(self.overlays.object(set, &live.key, content, Some(live)));
                self.attempt(Write::over(live, set, action, Cause::Drift, changes), work, now);
            }
        }
    }

    /// Takes away what the set holds and does not want.
    fn remove(&mut self, set: &str, policy: DeletionPolicy, writers: &Writers, work: &mut Work, now: Duration) {
        for key in self.held_by(set).cloned().collect::<Vec<ObjectKey>>() {
            let waiting = |why: String| -> Verdict { Verdict::new(Reason::Progressing, format!("{key} {why}")) };
            if let Some(writer) = writers.get(&key) {
                work.problems
                    .extend((writer != set).then(|| waiting(format!("waits for WebhookSet {writer} to take it over"))));
                continue;
            }
            if self.live.is_hidden(key.kind) {
                work.problems.extend(self.live.obstacle(key.kind).cloned());
                continue;
            }
            let Some(live) = self.live.get(&key).cloned() else {
                self.inventory.remove(&key);
                continue;
            };
            let rest = if policy == DeletionPolicy::Orphan { unmark(&live.content) } else { Content::default() };
            let changes = diff(&live.content, &rest);
            let action = match policy {
                DeletionPolicy::Orphan if changes.is_empty() => {
                    self.inventory.remove(&key);
                    continue;
                }
                DeletionPolicy::Orphan => Action::Update(LiveObject::request(&key, rest, Some(&live))),
                DeletionPolicy::Delete if live.metadata.deletion_timestamp.is_some() => {
                    let finalizers = live.metadata.finalizers.clone().unwrap_or_default().join(", ");
                    work.problems.push(waiting(format!("is deleted, and waits for the finalizers {finalizers}")));
                    continue;
                }
                DeletionPolicy::Delete => Action::Delete(live.preconditions()),
            };
            self.attempt(Write::over(&live, set, action, Cause::Removal, changes), work, now);
        }
    }

    fn attempt(&self, write: Write, work: &mut Work, now: Duration) {
        if let Some(refusal) = self.refusals.in_force(&write.key, &write.goal, now) {
            work.stall(write.cause);
            work.problems.push(refusal.problem.clone());
        } else if let Some(truce) = self.fights.truce(&write.key, &write.goal, now) {
            work.problems.push(truce.clone());
        } else {
            work.writes.push(write);
        }
    }

    /// Takes the writes out of `work`.
    pub(super) fn batch(&self, set: &str, work: &mut Work) -> Option<Batch> {
        let mut writes = std::mem::take(&mut work.writes);
        // Half of a change could be weaker than either whole.
        writes.retain(|write| write.cause != Cause::Change || !work.change_stuck || !self.revisions.contains_key(set));
        let changes: Vec<&Write> = writes.iter().filter(|write| write.cause == Cause::Change).collect();
        let could_tear = changes.len() > 1
            && (self.revisions.contains_key(set) || changes.iter().any(|write| write.replaces.is_some()));
        // A refused write is not repeated, not even by a restart, until a dry run says that it would now pass.
        let refused_before = self.refused_at_start.contains(set)
            || writes.iter().any(|write| self.errands.has_missed(&Topic::Retain(write.key.clone())))
            || writes.iter().any(|write| self.refusals.get(&write.key, &write.goal).is_some_and(|last| last.definite));
        (!writes.is_empty()).then_some(Batch { writes, dry_run_first: could_tear || refused_before })
    }

    /// What the tenant should store for `desired`, and how that differs from what it does.
    pub(super) fn compare(&self, desired: &Desired) -> (Content, Vec<Change>) {
        let live = self.live.get(&desired.key).map(|object| &object.content);
        let mut content = match self.courier {
            // No tenant writes into a payload, so it has no parts of theirs to keep.
            Some(_) => merge(desired, &self.live.owner, None, &[]),
            None => merge(desired, &self.live.owner, live, self.live.departed(&desired.key)),
        };
        if let Some(origin) = live.and_then(Origin::of) {
            origin.mark(&mut content);
        }
        let changes = diff(live.unwrap_or(&Content::default()), &content);
        (content, changes)
    }

    /// Notes that `desired` is applied. What still differs is the doing of the Retain `hook`, or without one of the
    /// tenant while it stored the object.
    pub(super) fn hold(&mut self, desired: &Desired, remaining: &[Change], hook: Option<&str>) {
        let hashes = Hashes {
            desired: desired.hash.clone(),
            altered: alteration(remaining).filter(|_| hook.is_none()),
            retained: hook.and_then(|hook| retention(hook, remaining)),
        };
        let uid = self.live.get(&desired.key).and_then(|object| object.metadata.uid.clone());
        let created_in = self.live.get(&desired.key).and_then(|it| Origin::of(&it.content));
        self.inventory.insert(desired.key.clone(), Held { set: desired.set.clone(), uid, hashes, created_in });
        self.refusals.clear(&desired.key, &desired.hash);
    }
}

fn alteration(changes: &[Change]) -> Option<String> {
    (!changes.is_empty()).then(|| hash(changes, 16))
}
