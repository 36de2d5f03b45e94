//! What must hold in every history. The monitor keeps its own account of the truth, which no fault can take away.

use std::time::Duration;

use hookherd_api::{Location, OverrideAction, Reason, marks};
use serde_json::Value;

use crate::backend::{backend_of, fails_requests};
use crate::cluster::{Change, Writer, is_disarmed, is_rescued, override_on};
use crate::history::{Delivery, Event, Manifest, Setup, Stored, Verb};
use crate::world::World;

pub type Violation = String;

macro_rules! ensure {
    ($condition:expr, $($words:tt)+) => {
        if !$condition {
            return Err(format!($($words)+));
        }
    };
}
pub(crate) use ensure;

/// How long after the last event an override may still be on its way.
const OVERRIDE_DELAY: Duration = Duration::from_secs(1);

/// How long an outage may go unreported.
const OUTAGE_DELAY: Duration = Duration::from_secs(80);

pub struct Monitor {
    /// The manifests that a person has applied since the stable one, which is first if there is one.
    applied: Vec<Manifest>,
    stable: Option<Manifest>,
    /// The record's stable revision when it was last looked at.
    recorded_stable: Option<String>,
    /// The manifests to which a person has rolled back.
    rolled_back_to: Vec<Manifest>,
    /// The manifest that the set's status has called rolled back, until a person does something about it.
    withdrawn: Option<Manifest>,
    /// A person has given a command or a spec that the set's status does not follow yet.
    awaits_status: bool,
    /// For each tenant, how many of its changes have been checked.
    checked: Vec<usize>,
    /// For each tenant, whether an override may still be in its payload.
    was_overridden: Vec<bool>,
    /// Whether anything that may fail a rollout has been wrong since the manifest was applied.
    rollout_may_fail: bool,
    has_failed: bool,
    last_event: Duration,
    /// The loops have been stopped in the middle of their work.
    pub has_work_in_flight: bool,
    /// A backend has failed meanwhile, perhaps between a check and its write.
    is_racing: bool,
}

impl Monitor {
    pub fn new(world: &World) -> Self {
        Self {
            applied: vec![world.hub.manifest()],
            stable: None,
            recorded_stable: None,
            rolled_back_to: Vec::new(),
            withdrawn: None,
            awaits_status: false,
            checked: vec![0; world.clusters.len()],
            was_overridden: vec![false; world.clusters.len()],
            rollout_may_fail: has_reason_to_fail(world),
            has_failed: false,
            last_event: Duration::ZERO,
            has_work_in_flight: false,
            is_racing: false,
        }
    }

    pub fn before_rollback(&mut self, to: Manifest) {
        self.rolled_back_to.push(to);
    }

    pub fn after_event(&mut self, event: &Event, world: &World) {
        let is_other_manifest = self.withdrawn.is_some_and(|withdrawn| withdrawn != world.hub.manifest());
        let forgets = matches!(
            event,
            Event::RestoreSet
                | Event::RebuildHub
                | Event::RestoreHub
                | Event::RenameSet
                | Event::Lose(Stored::SetStatus)
        );
        // The restored record says which revisions tenants may be brought to.
        if let Some(record) = world.hub.record.as_ref().filter(|_| matches!(event, Event::RestoreHub)) {
            self.rolled_back_to.extend(record.revisions.iter().map(|it| Manifest::of(&it.spec.configurations[0])));
            self.rollout_may_fail = true;
        }
        if is_other_manifest || forgets || matches!(event, Event::Rollout(Verb::Retry)) {
            self.withdrawn = None;
        }
        self.awaits_status |= matches!(event, Event::Apply(_) | Event::Rollout(Verb::Retry));
        self.is_racing |= self.has_work_in_flight && matches!(event, Event::BackendDown(_));
        if self.applied.last() != Some(&world.hub.manifest()) {
            self.applied.push(world.hub.manifest());
            // Until the controller has seen the edit, the earlier manifest's trouble may still be held against it.
            self.rollout_may_fail &= self.applied.iter().filter(|it| **it == world.hub.manifest()).count() > 1;
        }
        self.rollout_may_fail |= has_reason_to_fail(world);
        for (index, was_overridden) in self.was_overridden.iter_mut().enumerate() {
            *was_overridden |= world.hub.override_in(index).is_some();
        }
        self.recorded_stable = world.hub.record.as_ref().and_then(|record| record.stable.clone());
        self.has_failed = world.hub.stage().is_object();
        self.last_event = world.tick;
    }

    pub fn after_step(&mut self, world: &World) -> Result<(), Violation> {
        for (index, cluster) in world.clusters.iter().enumerate() {
            for change in &cluster.changes[self.checked[index]..] {
                self.keeps_what_is_stable(world, index, change)?;
                self.fails_no_request(world, index, change)?;
                self.undoes_no_way_out(world, index, change)?;
            }
            self.checked[index] = cluster.changes.len();
        }
        let stable = world.hub.record.as_ref().and_then(|record| record.stable.clone());
        if stable != self.recorded_stable
            && stable.as_ref().and_then(|id| world.hub.manifest_of(id)) == Some(world.hub.manifest())
        {
            self.stable = Some(world.hub.manifest());
            self.applied = vec![world.hub.manifest()];
        }
        self.recorded_stable = stable;
        if !self.awaits_status && world.hub.set.status.as_ref().is_some_and(|status| status.rollback.is_some()) {
            self.withdrawn = Some(world.hub.manifest());
        }

        // A working revision is never rolled back, which keeps an operator's fix from being undone.
        let stage = world.hub.stage();
        let had_failed = std::mem::replace(&mut self.has_failed, stage.is_object());
        ensure!(
            had_failed || !self.has_failed || self.rollout_may_fail,
            "a working revision failed its rollout: {stage}"
        );
        Ok(())
    }

    /// A wanted policy is never absent: nothing that was stable is deleted or weakened unless a person asked for it, and
    /// neither a rename nor a restore is such a request.
    fn keeps_what_is_stable(&self, world: &World, tenant: usize, change: &Change) -> Result<(), Violation> {
        let Change { writer, name, before, after, .. } = change;
        let Some(stable) = self.stable.filter(|_| *writer != Writer::Person) else { return Ok(()) };
        // A resource manager may still be applying a payload from before.
        let is_late =
            *writer == Writer::ResourceManager && before.as_ref().is_none_or(|old| Manifest::of(old) != stable);
        let Some(after) = after else {
            let was_dropped = self
                .applied
                .iter()
                .chain(&self.rolled_back_to)
                .any(|manifest| !manifest.objects().contains(&name.as_str()));
            ensure!(was_dropped || is_late, "t{tenant} lost {name}, which was stable");
            return Ok(());
        };
        let manifest = Manifest::of(after);
        let had_it = before.as_ref().is_none_or(|old| Manifest::of(old) == manifest);
        ensure!(
            had_it || is_late || self.applied.contains(&manifest) || self.rolled_back_to.contains(&manifest),
            "t{tenant} was taken back to {manifest:?}, from before the stable {stable:?}"
        );
        let effect = override_on(after);
        let was_asked_for = match writer {
            Writer::ResourceManager => self.was_overridden[tenant],
            _ => effect == world.hub.override_in(tenant),
        };
        let was_so = effect == Some(OverrideAction::FailOpen) && before.as_ref().is_some_and(is_open);
        ensure!(
            effect.is_none() || was_asked_for || was_so,
            "{name} in t{tenant} got {effect:?}, which nobody asked for"
        );
        Ok(())
    }

    /// No write by hookherd makes a call fail that would have succeeded, and none disarms a webhook that is in force.
    fn fails_no_request(&self, world: &World, tenant: usize, change: &Change) -> Result<(), Violation> {
        let Change { writer: Writer::Controller, name, before, after: Some(after), .. } = change else { return Ok(()) };
        ensure!(!is_disarmed(after) || before.as_ref().is_none_or(is_disarmed), "{name} in t{tenant} was disarmed");
        let ends_override =
            before.as_ref().is_some_and(|old| displaced(old).is_some() && override_on(old) != override_on(after));
        if !world.setup.waits_for_backend || !world.setup.is_checked(tenant) || ends_override || self.is_racing {
            return Ok(());
        }
        let did_fail = before.as_ref().is_some_and(|old| fails_requests(world, tenant, old));
        ensure!(
            did_fail || !fails_requests(world, tenant, after),
            "a write to {name} makes requests fail in t{tenant}"
        );
        Ok(())
    }

    /// hookherd undoes neither a rescue while its pause lasts, nor a rollback, whatever becomes of the record.
    fn undoes_no_way_out(&self, world: &World, tenant: usize, change: &Change) -> Result<(), Violation> {
        let Change { writer: Writer::Controller, name, before: Some(before), after: Some(after), .. } = change else {
            return Ok(());
        };
        let until = before["metadata"]["annotations"][marks::PAUSED_UNTIL].as_str().map(|text| text.parse().unwrap());
        let is_changed = Manifest::of(before) != Manifest::of(after);
        ensure!(
            until.is_none_or(|until| world.now().wall >= until) || (is_rescued(after) && !is_changed),
            "{name} in t{tenant} was changed while it was paused"
        );
        ensure!(
            !is_changed || self.withdrawn != Some(Manifest::of(after)),
            "t{tenant} got {:?} again, which was rolled back",
            self.withdrawn
        );
        Ok(())
    }

    /// A webhook that fails requests is reported within 80 s.
    fn reports_outages(&self, world: &World) -> Result<(), Violation> {
        for (index, cluster) in world.clusters.iter().enumerate() {
            let is_watched = world.setup.tenants[index] == Delivery::Direct
                && world.setup.is_checked(index)
                && !cluster.is_disconnected
                && world.hub.former_set.is_none()
                && !world.hub.set.spec.suspend;
            let is_failing = cluster.objects.values().any(|object| fails_requests(world, index, object));
            let entry = world.hub.entry(index);
            let is_reported = entry.is_some_and(|entry| entry.is_backend_down() && entry.reason != Reason::Synced);
            let is_late = world.tick >= self.last_event.max(cluster.changed_at) + OUTAGE_DELAY;
            ensure!(
                !is_watched || !is_failing || !is_late || is_reported,
                "requests fail in t{index}, which says {entry:#?}"
            );
        }
        Ok(())
    }

    /// An override reaches every connected tenant, whatever else is failing.
    pub fn at_rest(&mut self, world: &World) -> Result<(), Violation> {
        self.has_work_in_flight = false;
        self.is_racing = false;
        self.awaits_status = false;
        self.reports_outages(world)?;
        for (index, cluster) in world.clusters.iter().enumerate() {
            let is_connected = match world.setup.tenants[index] {
                Delivery::Direct => !cluster.is_disconnected,
                _ => !world.is_resource_manager_stopped,
            };
            let wanted = world.hub.override_in(index);
            let is_renaming = world.hub.former_set.is_some() || world.hub.former_clusters.contains_key(&index);
            if is_connected && !is_renaming && wanted.is_some() && world.tick >= self.last_event + OVERRIDE_DELAY {
                for (name, object) in &cluster.objects {
                    ensure!(override_on(object) == wanted, "{wanted:?} has not reached {name} in t{index}");
                }
            }
        }
        Ok(())
    }
}

fn displaced(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][marks::DISPLACED].as_str()
}

fn is_open(object: &Value) -> bool {
    object["webhooks"][0]["failurePolicy"] == "Ignore"
}

/// Whether a sound manifest can become Ready everywhere. A probe and a tenant's own CA both need a connection.
pub fn can_converge(setup: &Setup) -> bool {
    let needs_connection = (setup.has_probe && setup.rollout.is_some()) || setup.ca == Some(Location::Tenant);
    !needs_connection || !setup.tenants.contains(&Delivery::ManagedResourceWithoutConnection)
}

/// An override is not among these reasons.
fn has_reason_to_fail(world: &World) -> bool {
    let manifest = world.hub.manifest();
    let has_canary = world.hub.clusters.iter().any(|cluster| cluster.metadata.labels.is_some());
    manifest.is_invalid
        || world.backends.dead.contains(&manifest.backend)
        || (world.backends.stale_cas.is_some() && world.setup.ca.is_some())
        || !has_canary
        || !can_converge(&world.setup)
        || world.clusters.iter().any(|cluster| cluster.is_disconnected || cluster.blocks_secrets)
        || (world.is_resource_manager_stopped && world.setup.tenants.iter().any(|it| *it != Delivery::Direct))
}

pub fn statuses_are_true(world: &World) -> Result<(), Violation> {
    let status = world.hub.set.status.as_ref().ok_or("the set has no status")?;
    let mut ready = 0;
    for (index, cluster) in world.clusters.iter().enumerate() {
        let entry = world.hub.entry(index).ok_or("a tenant has no status")?;
        ensure!(entry.overrides.is_empty(), "t{index} reports an override that has ended");
        // An edit by hand stays where there is no revision to repair it from, and the tenant is then not Synced.
        let is_opened_by_hand = |it| entry.reason != Reason::Synced && is_open(it) && displaced(it).is_none();
        let is_plain = |it| override_on(it).is_none() || is_opened_by_hand(it);
        ensure!(cluster.objects.values().all(is_plain), "t{index} is still overridden");
        let is_left_alone = !cluster.objects.values().any(is_rescued);
        ensure!(is_left_alone || entry.reason.state() != hookherd_api::State::Ready, "t{index} is still rescued");
        let is_stray = |name: &String| entry.objects.iter().any(|object| object.stray && object.name == *name);
        let objects = || cluster.objects.iter().filter(|(name, _)| !is_stray(name));
        let to = status.rollback.as_ref().and_then(|rollback| world.hub.manifest_of(rollback.to.as_ref()?));
        if let Some(to) = to.filter(|to| !to.is_invalid && can_converge(&world.setup)) {
            ensure!(objects().all(|(_, it)| Manifest::of(it) == to), "t{index} is not rolled back to {to:?}");
        }
        let Some(revision) = entry.revision.as_ref().filter(|_| entry.reason == Reason::Synced) else { continue };
        let manifest = world.hub.manifest_of(revision).ok_or(format!("t{index} is Synced at an unknown revision"))?;
        let listed: Vec<_> =
            entry.objects.iter().filter(|object| !object.stray).map(|object| object.name.as_str()).collect();
        ensure!(listed == manifest.objects(), "t{index} lists {listed:?} at {manifest:?}");
        ensure!(objects().map(|(name, _)| name).eq(manifest.objects()), "t{index} is Synced, and has other objects");
        for (_, object) in objects() {
            let is_right = Manifest::of(object) == manifest
                && object["webhooks"][0]["timeoutSeconds"] == 10
                && backend_of(&object["webhooks"][0]) == manifest.backend
                && !is_disarmed(object);
            ensure!(is_right, "t{index} is Synced at {manifest:?}, and has {object}");
        }
        ready += i32::from(manifest == world.hub.manifest());
    }
    ensure!(status.tenants.ready == ready, "{ready} tenants are ready, and the set says {:?}", status.tenants);
    Ok(())
}

pub fn has_converged(world: &World) -> Result<(), Violation> {
    let status = world.hub.set.status.as_ref().ok_or("the set has no status")?;
    ensure!(world.hub.may_rename(), "a rename has not ended");
    let is_ready = status.conditions.ready().is_some_and(|ready| ready.reason == Reason::Synced);
    ensure!(is_ready && status.tenants.ready == status.tenants.matched, "the set is not Ready: {status:#?}");
    ensure!(status.stable_revision == status.revision, "the revision is not stable: {status:#?}");
    for (index, cluster) in world.clusters.iter().enumerate() {
        // The bundle is exactly the CA of the serving certificate, so the rotation has ended too.
        let ca = match world.setup.ca {
            None => Value::Null,
            Some(Location::Hub) => {
                let pem = world.hub.serving.as_ref().ok_or("there is no serving certificate")?.ca.pem();
                serde_json::json!(k8s_openapi::ByteString(pem.into_bytes()))
            }
            Some(Location::Tenant) => {
                cluster.serving_secret.as_ref().ok_or("no serving Secret")?["data"]["ca.crt"].clone()
            }
        };
        for object in cluster.objects.values() {
            ensure!(object["webhooks"][0]["clientConfig"]["caBundle"] == ca, "t{index} has the wrong caBundle");
        }
    }
    Ok(())
}
