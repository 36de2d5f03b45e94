//! Brings one set's ManagedResource to its target, and adds to the set's plan what the resource manager says of it.

use std::time::Duration;

use hookherd_api::{DeletionPolicy, Reason, Verdict};
use hookherd_manifest::LiveObject;

use super::namespace::Namespace;
use super::store::{Pending, SetPayload, retire, sweep};
use super::{drift, obstacles};
use crate::model::{ApplyState, ManagedResource, SetView, Shoot, TenantView, Wakeup};
use crate::tenant::checks::Checks;
use crate::tenant::endpoints::Prover;
use crate::tenant::hand_over;
use crate::tenant::inputs::Inputs;
use crate::tenant::set_plan::SetPlan;
use crate::tenant::state::{ObjectCache, TenantState};
use crate::tenant::target::{Selection, SetTarget};

/// How long a failure must outlast a new generation to be taken for that generation's.
const FAILURE_GRACE: Duration = Duration::from_secs(5);

/// What is known about one set's ManagedResource.
#[derive(Debug, Default)]
pub(super) struct ResourceState {
    /// This identifies what it last held as it should.
    stored: Option<String>,
    /// Whether the tenant has the payload, or will as it wakes.
    pub(super) has_arrived: bool,
    pub(super) is_being_removed: bool,
    /// The generation that shows a failure which may be an older one's, and since when it has.
    failing_since: Option<(Option<i64>, Duration)>,
    /// When to ask the resource manager for a run, unless the drift is gone by then.
    trigger_at: Option<Duration>,
}

#[derive(Clone, Copy)]
pub(super) struct Publisher<'a> {
    pub(super) namespace: Namespace<'a>,
    pub(super) view: &'a TenantView,
    pub(super) inputs: &'a Inputs<'a>,
    pub(super) state: &'a TenantState,
    pub(super) tenant_objects: &'a ObjectCache,
    pub(super) now: Duration,
}

impl<'a> Publisher<'a> {
    pub(super) fn publish(
        self,
        plan: &mut SetPlan<'_>,
        known: &mut ResourceState,
        wakeup: &mut Wakeup,
        checks: &mut Checks,
    ) -> Result<(), Pending> {
        known.is_being_removed = false;
        match plan.target {
            SetTarget::Deliver(selection) => self.deliver(selection, plan, known, wakeup, checks),
            SetTarget::Remove(policy) => self.remove(*policy, plan, known),
            SetTarget::Suspended(_) => self.publish_suspended(plan.set, known),
            SetTarget::Missing => Ok(()),
        }
    }

    fn payload(self, set: &'a SetView, policy: DeletionPolicy) -> SetPayload<'a> {
        SetPayload {
            namespace: self.namespace,
            set,
            payloads: &self.state.objects,
            policy,
            prune_policy: policy,
            served: &self.state.versions,
            can_connect: self.view.cluster.spec.secret_ref.is_some(),
        }
    }

    fn deliver(
        self,
        selection: &Selection,
        plan: &mut SetPlan<'_>,
        known: &mut ResourceState,
        wakeup: &mut Wakeup,
        checks: &mut Checks,
    ) -> Result<(), Pending> {
        let Self { namespace, view, .. } = self;
        let set = &*selection.set;
        let name = set.managed_resource();
        let payload = SetPayload { prune_policy: selection.prune_policy(), ..self.payload(set, selection.policy) };
        let is_empty = payload.objects().next().is_none();
        known.has_arrived = false;
        if is_empty && selection.assignment.undo.is_some() {
            return self.remove(DeletionPolicy::Delete, plan, known);
        }
        // An empty payload would delete whatever the tenant has.
        if is_empty || obstacles::of_set(namespace, set, &selection.claims).is_some() {
            return Ok(());
        }

        // A ManagedResource under an earlier name is brought up to date first, so that it deletes what the set has dropped.
        let former: Vec<_> =
            namespace.resources_of(&set.name).filter(|it| it.name != name && !it.terminating).collect();
        let first = former.first().map(|it| &it.name).filter(|_| !namespace.seed.resources.contains_key(&name));
        let mut current = None;
        for name in first.into_iter().chain([&name]) {
            current = payload.store(name, &mut known.stored)?;
            if !current.is_some_and(ManagedResource::is_applied) {
                break;
            }
        }
        let Some(resource) = current else {
            let message = format!("ManagedResource {name} was deleted, and is made anew once it is gone");
            let asleep = obstacles::of_shoot(namespace.seed).filter(|_| !view.is_awake());
            plan.problems.push(asleep.unwrap_or(Verdict::new(Reason::Progressing, message)));
            return Ok(());
        };

        known.has_arrived = self.has_arrived(resource);
        self.report(resource, plan, known, wakeup);
        plan.notes.extend(drift::limitations(selection, &self.state.connection, view));
        // After a restart, an unused Secret may hold the very change that is being checked again.
        if !resource.is_applied() || selection.awaits_check {
            return Ok(());
        }
        for old in former {
            retire(namespace, old, &set.name, Some(set), true)?;
        }
        sweep(namespace, &set.name, false)?;
        let Self { state, inputs, tenant_objects, .. } = self;
        let rendering = selection.rendering.as_deref();
        let mut prover = Prover { set, rendering, state, inputs, tenant_objects: Some(tenant_objects), checks };
        let drifted = state.connection.is_up().then(|| drift::find(selection, state, tenant_objects)).flatten();
        let drifted = drifted.filter(|_| drift::is_repair_proven(&mut prover, tenant_objects, plan));
        drift::repair(drifted, resource, plan, &mut known.trigger_at, wakeup, self.now)
    }

    fn has_arrived(self, resource: &ManagedResource) -> bool {
        resource.is_applied() || self.namespace.seed.shoot == Shoot::Hibernated
    }

    /// A suspended set's ManagedResource is written only for an override, a new CA, or objects from a set that is deleted.
    fn publish_suspended(self, name: &str, known: &mut ResourceState) -> Result<(), Pending> {
        let Some(set) = self.view.sets.views.get(name) else { return Ok(()) };
        let Some(resource) = self.namespace.resources_of(name).last() else {
            let keys = self.state.inventory.of_set(name).cloned().collect();
            known.has_arrived = false;
            if self.state.live_objects(name).next().is_some() && obstacles::of_set(self.namespace, set, &keys).is_none()
            {
                self.payload(set, self.view.policy(set.policy)).store(&set.managed_resource(), &mut known.stored)?;
            }
            return Ok(());
        };
        let payloads = &self.state.objects;
        let is_owed = self.namespace.owes_override(resource, payloads) || self.namespace.owes_ca(resource, payloads);
        known.has_arrived = !is_owed && self.has_arrived(resource);
        if is_owed {
            self.payload(set, self.view.policy(set.policy)).store(&resource.name, &mut known.stored)?;
        }
        Ok(())
    }

    fn report(
        self,
        resource: &ManagedResource,
        plan: &mut SetPlan<'_>,
        known: &mut ResourceState,
        wakeup: &mut Wakeup,
    ) {
        let waiting = format!("ManagedResource {} waits for gardener-resource-manager", resource.name);
        let of_tenant = || obstacles::of_tenant(self.namespace.seed, &self.state.connection);
        let failing_since = known.failing_since.take();
        match &resource.state {
            _ if !self.view.is_awake() => plan.problems.extend(of_tenant()),
            ApplyState::Done => plan.problems.extend(of_tenant()),
            ApplyState::Waiting | ApplyState::Applied(None) => {
                plan.problems.push(Verdict::new(Reason::Progressing, waiting))
            }
            ApplyState::Failed(why) | ApplyState::Applied(Some(why)) => plan.problems.push(why.clone()),
            ApplyState::MayHaveFailed(why) => {
                let since =
                    failing_since.filter(|(of, _)| *of == resource.generation).map_or(self.now, |(_, since)| since);
                known.failing_since = Some((resource.generation, since));
                if self.now < since + FAILURE_GRACE {
                    wakeup.at(since + FAILURE_GRACE);
                    plan.await_result(waiting);
                } else {
                    plan.problems.push(why.clone());
                }
            }
        }
    }

    fn remove(self, policy: DeletionPolicy, plan: &mut SetPlan<'_>, known: &mut ResourceState) -> Result<(), Pending> {
        let Self { namespace, view, .. } = self;
        let seed = namespace.seed;
        let set = view.sets.views.get(plan.set).map(AsRef::as_ref);
        *known = ResourceState { is_being_removed: true, ..ResourceState::default() };
        // Its objects wait for somebody to take them over.
        if self.state.inventory.has_any(plan.set) {
            return Ok(());
        }
        let resources: Vec<_> = namespace.resources_of(plan.set).collect();
        let is_inherited = |old: &LiveObject| hand_over::heir_of_object(&old.key, view).is_some();
        let has_heir =
            view.terminating() && resources.iter().any(|it| namespace.payload_of(it).iter().any(is_inherited));
        let policy = if has_heir { DeletionPolicy::Orphan } else { policy };
        let keep_objects = policy == DeletionPolicy::Orphan;
        let mut wait = |resource: &ManagedResource, what: &str| {
            plan.problems.push(Verdict::new(Reason::Progressing, format!("ManagedResource {} {what}", resource.name)));
            Ok(())
        };
        // What another set takes over is let go of first, or the deletion would take it along.
        let deleting = resources.iter().find(|it| !keep_objects && !it.terminating && seed.shoot == Shoot::Awake);
        if let Some((resource, set)) = deleting.zip(set) {
            let payload = self.payload(set, policy);
            if !payload.objects_leaving(resource).is_empty()
                && !payload.store(&resource.name, &mut known.stored)?.is_some_and(ManagedResource::is_applied)
            {
                return wait(resource, "waits to let go of what another set takes over");
            }
        }
        for resource in &resources {
            retire(namespace, resource, plan.set, set, keep_objects)?;
        }
        // A hibernated shoot's resource manager finishes the deletion when it wakes, and needs no Secret for that.
        if let Some(resource) = resources.first().filter(|_| seed.shoot != Shoot::Hibernated) {
            return wait(resource, "is deleted, and waits for gardener-resource-manager");
        }
        sweep(namespace, plan.set, true)?;
        known.is_being_removed = false;

        let Some(set) = set.filter(|set| view.selected_by(set) && !set.terminating && !view.terminating()) else {
            return Ok(());
        };
        if matches!(seed.shoot, Shoot::Deleting | Shoot::Migrating) {
            plan.problems.extend(obstacles::of_shoot(seed));
        } else if obstacles::is_skipped(seed, set) {
            let message = format!(
                "there is no ManagedResource {}, and gardener.createIfNotExists is false",
                set.managed_resource()
            );
            plan.problems.push(Verdict::new(Reason::Skipped, message));
        }
        Ok(())
    }
}
