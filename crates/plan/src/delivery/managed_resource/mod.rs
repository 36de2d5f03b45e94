//! ManagedResource delivery. The planner reads and writes each set's payload as if that were the tenant. This module
//! loads the payloads from the hub, writes back what has become of them, and reports what gardener-resource-manager says.

mod drift;
mod namespace;
mod obstacles;
mod payload;
mod publish;
mod resource;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hookherd_api::{DeletionPolicy, Reason, SetStatus, Verdict, marks};
use hookherd_manifest::{LiveObject, ObjectKey, Owner};
use kube::ResourceExt;

use self::namespace::{Namespace, SecretCache};
pub(crate) use self::payload::{Payload, decode};
use self::publish::{Publisher, ResourceState};
pub(crate) use self::resource::WantedResource;
use self::store::Pending;
use crate::model::{HubChange, HubEvent, HubKind, HubWrite, Now, SetView, TenantView, Wakeup, WatchEvent};
use crate::tenant::backoff::{Schedule, WriteBackoff};
use crate::tenant::checks::Checks;
use crate::tenant::delivery::Delivery;
use crate::tenant::inputs::Inputs;
use crate::tenant::repair_limiter::{LIMIT, RepairLimiter};
use crate::tenant::set_plan::SetPlan;
use crate::tenant::state::{ObjectCache, TenantState};
use crate::tenant::step::{Flow, Next, stop_for_any};
use crate::tenant::target::{SetTarget, Targets};
use crate::tenant::{Batch, Cause, Connection, Outcome, Step, Write, record};

/// The resource manager notes here which ManagedResource has applied an object, as `[cluster:]namespace/name`.
const ORIGIN: &str = "resources.gardener.cloud/origin";

pub(super) struct ManagedResources {
    /// The tenant's real objects, while there is a connection.
    tenant_objects: ObjectCache,
    secrets: SecretCache,
    is_loaded: bool,
    /// The hub namespace cannot be seen, so any set may have something left in it.
    is_blind: bool,
    /// The sets that have a ManagedResource or a Secret here.
    sets: BTreeSet<String>,
    /// By set, what is known of its ManagedResource.
    resources: BTreeMap<String, ResourceState>,
    backoff: WriteBackoff<String>,
    repairs: RepairLimiter<String>,
    wakeup: Wakeup,
}

impl ManagedResources {
    pub(super) fn new(owner: Owner) -> Self {
        Self {
            tenant_objects: ObjectCache::new(owner),
            secrets: SecretCache::default(),
            is_loaded: false,
            is_blind: false,
            sets: BTreeSet::new(),
            resources: BTreeMap::new(),
            backoff: WriteBackoff::default(),
            repairs: RepairLimiter::default(),
            wakeup: Wakeup::default(),
        }
    }

    fn namespace<'a>(&'a self, view: &'a TenantView) -> Option<Namespace<'a>> {
        Namespace::new(view, &self.tenant_objects.owner, &self.secrets)
    }

    fn record_write(&mut self, write: &HubWrite, version: Option<String>, now: Now) {
        if let (HubKind::Secret, HubChange::Create(secret)) = (write.kind, &write.change) {
            self.secrets.insert(&write.name, version, serde_json::from_value(secret["data"].clone()).ok());
        }
        let explain = || {
            let message = format!(
                "another writer keeps changing {} {}, or what it delivers. After {LIMIT} repairs in a minute it is now \
                 repaired once a minute. To end this, stop that writer, or set suspend",
                <&str>::from(write.kind),
                write.name
            );
            Verdict::new(Reason::Contested, message)
        };
        self.repairs.record(&write.set, "", write.is_repair, explain, now.tick);
    }
}

impl Delivery for ManagedResources {
    fn uses_payloads(&self) -> bool {
        true
    }

    /// Asks for the Secrets that decisions depend on, and the first time loads the payloads from our own.
    fn prepare(&mut self, state: &mut TenantState, view: &TenantView) -> Flow {
        // A connection that has become due is tried before anything is said.
        let is_tried = match state.connection {
            Connection::Pending => false,
            Connection::NotWanted => !view.wants_connection(),
            Connection::Up { .. } | Connection::Down(_) => view.wants_connection(),
        };
        let Some(seed) = view.seed.as_ref().filter(|_| is_tried) else { return Flow::Break(Next::Step(Step::Idle)) };
        self.is_blind = seed.is_err();
        let seed = match seed {
            Ok(seed) => seed,
            Err(why) => return Flow::Break(Next::Step(Step::Disconnected(why.clone()))),
        };
        let namespace = Namespace { seed, owner: &state.objects.owner, secrets: &self.secrets };
        self.sets = namespace.sets().cloned().collect();
        let needed = namespace.needed_secrets(view);
        self.secrets.retain(|name| needed.contains(name) || seed.secrets.contains_key(name));
        stop_for_any(self.secrets.request(seed, &needed), Step::ReadHubSecrets)?;

        if !std::mem::replace(&mut self.is_loaded, true) {
            let namespace = Namespace { seed, owner: &self.tenant_objects.owner, secrets: &self.secrets };
            let ours = seed.resources.values().filter(|resource| namespace.holder(resource).is_some());
            for object in ours.flat_map(|resource| namespace.payload_of(resource)) {
                if object.content.annotations.contains_key(marks::SET) {
                    state.objects.observe(object.key.kind, WatchEvent::Changed(object));
                }
            }
        }
        Flow::Continue(())
    }

    /// The payloads are all in memory, so an object that is not known is not in them. Its name may be taken in the tenant.
    fn read(&mut self, keys: Vec<ObjectKey>, targets: &Targets, state: &mut TenantState, now: Now) -> Flow {
        for key in &keys {
            state.objects.store_reply(key, None, now.tick);
        }
        if !keys.is_empty() {
            return Flow::Break(Next::Replan);
        }
        let claimed = targets.values().filter_map(SetTarget::selection).flat_map(|selection| &selection.claims);
        let new: BTreeSet<_> =
            claimed.filter(|key| state.connection.is_up() && state.inventory.get(key).is_none()).collect();
        self.tenant_objects.retain(|key| new.contains(key), |_| false);
        let unread = new.into_iter().filter(|key| self.tenant_objects.needs_read(key, now.tick));
        stop_for_any(unread.cloned().collect(), Step::Read)
    }

    fn write(&self, batches: Vec<Batch>, state: &mut TenantState, checks: &mut Checks, now: Now) -> Flow {
        let writes: Vec<_> = batches.into_iter().flat_map(|batch| batch.writes).collect();
        for write in &writes {
            // An orphan leaves the payload just as a deleted object does.
            let outcome = match write.assumed_outcome() {
                Outcome::Done(Some(object)) if !state.objects.owner.marked(&object) => Outcome::Done(None),
                outcome => outcome,
            };
            // Nobody else writes a payload, so no write to one is a repair.
            let mut change = Write::clone(write);
            change.cause = Cause::Change;
            record::write(&change, outcome, state, checks, now);
        }
        stop_for_any(writes, Step::Staged)
    }

    /// Asks for at most one write for each set.
    fn publish(
        &mut self,
        plans: &mut [SetPlan<'_>],
        state: &TenantState,
        inputs: &Inputs<'_>,
        checks: &mut Checks,
    ) -> Flow {
        let Inputs { view, now, .. } = *inputs;
        let Some(Ok(seed)) = &view.seed else { return Flow::Continue(()) };
        let namespace = Namespace { seed, owner: &state.objects.owner, secrets: &self.secrets };
        let publisher =
            Publisher { namespace, view, inputs, state, tenant_objects: &self.tenant_objects, now: now.tick };
        self.wakeup = Wakeup::default();
        self.resources.retain(|set, _| plans.iter().any(|plan| plan.set == set));
        let mut unread = Vec::new();
        let mut writes = Vec::new();
        for plan in plans {
            let set = plan.set.to_owned();
            let selection = plan.target.selection();
            let failure = self.backoff.in_force(&set, "", now.tick).map(|failure| &failure.verdict);
            let contested = self.repairs.throttled(&set, "", now.tick);
            match publisher.publish(plan, self.resources.entry(set.clone()).or_default(), &mut self.wakeup, checks) {
                Ok(()) => plan.problems.extend(contested.filter(|_| selection.is_some()).cloned()),
                Err(Pending::Read(name)) => unread.push(name),
                // New settings would be written twice: with the old revision now, and with their own in a moment.
                Err(Pending::Write(write))
                    if !write.is_repair
                        && selection.is_some_and(|it| it.awaits_revision())
                        && !namespace.resources_of(&set).any(|it| {
                            namespace.owes_override(it, &state.objects) || namespace.owes_ca(it, &state.objects)
                        }) => {}
                Err(Pending::Write(write)) => match failure.or(contested.filter(|_| write.is_repair)) {
                    Some(why) => plan.problems.push(why.clone()),
                    None => writes.push(write),
                },
            }
        }
        stop_for_any(self.secrets.request(seed, &unread), Step::ReadHubSecrets)?;
        stop_for_any(writes, Step::WriteHub)?;
        self.backoff.forget_expired(now.tick);
        self.repairs.forget_expired(now.tick);
        Flow::Continue(())
    }

    fn observe(&mut self, event: HubEvent, now: Now) {
        match event {
            HubEvent::Secret(name, data) => self.secrets.store_reply(&name, data),
            HubEvent::Written(write, Ok(version)) => self.record_write(&write, version, now),
            HubEvent::Written(write, Err(why)) => {
                self.backoff.record(&write.set, "", why, Schedule::AFTER_FAILURE, now.tick)
            }
        }
    }

    fn next_timer(&self, now: Now) -> Option<Duration> {
        let next_read = self.tenant_objects.next_read();
        Wakeup::from_iter([
            self.wakeup.tick(),
            self.backoff.next_retry(now.tick),
            self.repairs.next_end(now.tick),
            next_read,
        ])
        .tick()
    }

    fn tenant_objects(&self) -> Option<&ObjectCache> {
        Some(&self.tenant_objects)
    }

    fn tenant_objects_mut(&mut self) -> Option<&mut ObjectCache> {
        Some(&mut self.tenant_objects)
    }

    fn sets(&self) -> Vec<&String> {
        self.sets.iter().collect()
    }

    fn has_leftovers(&self, set: &str) -> bool {
        self.is_blind || self.resources.get(set).is_some_and(|resource| resource.is_being_removed)
    }

    fn forced_removal(&self, set: &str, delivered: Option<&SetView>, view: &TenantView) -> Option<DeletionPolicy> {
        obstacles::forced_removal(self.namespace(view)?, set, delivered, view)
    }

    fn obstacle(&self, set: &SetView, claims: &BTreeSet<ObjectKey>, view: &TenantView) -> Option<Verdict> {
        obstacles::of_set(self.namespace(view)?, set, claims)
    }

    /// What somebody else's ManagedResource held before was not created by our rollout.
    fn creates_objects(&self, set: &SetView, view: &TenantView) -> bool {
        let resource = self.namespace(view).and_then(|it| it.seed.resources.get(&set.managed_resource()));
        resource.is_none_or(|resource| resource.is_marked_created() && !set.adopt)
    }

    /// What a ManagedResource of the set's name has applied is the set's to write, whoever made that ManagedResource.
    fn occupant<'a>(
        &'a self,
        set: &SetView,
        key: &ObjectKey,
        _: &'a TenantState,
        view: &TenantView,
    ) -> Option<&'a LiveObject> {
        let object = self.tenant_objects.get(key).filter(|_| self.creates_objects(set, view))?;
        let own_origin = format!("{}/{}", view.cluster.namespace().unwrap_or_default(), set.managed_resource());
        let origin = object.content.annotations.get(ORIGIN).and_then(|origin| origin.rsplit(':').next());
        (origin != Some(&own_origin)).then_some(object)
    }

    /// An entry may claim a revision, a CA or an override only once the payload with it has arrived.
    fn cap_to_applied(&self, entry: SetStatus, old: Option<&SetStatus>) -> SetStatus {
        let is_gone = entry.objects.is_empty() && !self.sets.contains(&entry.name);
        if is_gone || self.resources.get(&entry.name).is_some_and(|resource| resource.has_arrived) {
            return entry;
        }
        let revision = entry.revision.as_ref().and(old.and_then(|old| old.revision.clone()));
        SetStatus {
            ca_hash: entry.ca_hash.clone().filter(|hash| old.is_some_and(|old| old.ca_hash.as_ref() == Some(hash))),
            certificates: old.map(|old| old.certificates.clone()).unwrap_or_default(),
            wanted_revision: entry.subject().filter(|id| revision.as_ref() != Some(id)).cloned(),
            revision,
            overrides: old.map(|old| old.overrides.clone()).unwrap_or_default(),
            override_hashes: old.map(|old| old.override_hashes.clone()).unwrap_or_default(),
            ..entry
        }
    }

    fn tenant_verdict(&self, state: &TenantState, view: &TenantView) -> Option<Verdict> {
        obstacles::of_tenant(self.namespace(view)?.seed, &state.connection)
    }
}
