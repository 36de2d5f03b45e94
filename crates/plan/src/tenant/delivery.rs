//! The seam between the planner and the way in which objects reach a tenant. The defaults are those of a delivery that
//! adds nothing, and the implementations are in `crate::delivery`.

use std::collections::BTreeSet;
use std::time::Duration;

use hookherd_api::{DeletionPolicy, SetStatus, Verdict};
use hookherd_manifest::{LiveObject, ObjectKey};

use super::checks::Checks;
use super::inputs::Inputs;
use super::set_plan::SetPlan;
use super::state::{ObjectCache, TenantState};
use super::step::Flow;
use super::target::Targets;
use super::write::Batch;
use crate::model::{HubEvent, Now, SetView, TenantView};

pub(crate) trait Delivery: Send + Sync {
    /// Whether the objects that the planner reads and writes are a payload, which somebody else applies to the tenant.
    fn uses_payloads(&self) -> bool;

    /// Ends the pass unless the objects can be planned on.
    fn prepare(&mut self, state: &mut TenantState, view: &TenantView) -> Flow;

    /// Ends the pass if there is anything to read.
    fn read(&mut self, keys: Vec<ObjectKey>, targets: &Targets, state: &mut TenantState, now: Now) -> Flow;

    /// Ends the pass if there is anything to write.
    fn write(&self, batches: Vec<Batch>, state: &mut TenantState, checks: &mut Checks, now: Now) -> Flow;

    /// Sends the written objects on their way, and adds to each set's plan what has become of them.
    fn publish(
        &mut self,
        _plans: &mut [SetPlan<'_>],
        _state: &TenantState,
        _inputs: &Inputs<'_>,
        _checks: &mut Checks,
    ) -> Flow {
        Flow::Continue(())
    }

    fn observe(&mut self, _event: HubEvent, _now: Now) {}

    fn next_timer(&self, _now: Now) -> Option<Duration> {
        None
    }

    /// The tenant's real objects, where those are not the ones that are planned on.
    fn tenant_objects(&self) -> Option<&ObjectCache> {
        None
    }

    fn tenant_objects_mut(&mut self) -> Option<&mut ObjectCache> {
        None
    }

    /// The sets for which the delivery has objects of its own.
    fn sets(&self) -> Vec<&String> {
        Vec::new()
    }

    /// Whether the removal of a set still waits for some of those objects.
    fn has_leftovers(&self, _set: &str) -> bool {
        false
    }

    /// How a set must leave the tenant whatever its spec says, if it must. `delivered` is the set, if it would otherwise
    /// be delivered.
    fn forced_removal(&self, _set: &str, _delivered: Option<&SetView>, _view: &TenantView) -> Option<DeletionPolicy> {
        None
    }

    /// Why no revision of a set with these objects can be delivered.
    fn obstacle(&self, _set: &SetView, _claims: &BTreeSet<ObjectKey>, _view: &TenantView) -> Option<Verdict> {
        None
    }

    /// Whether an object that the planner creates for this set is really new to the tenant.
    fn creates_objects(&self, _set: &SetView, _view: &TenantView) -> bool {
        true
    }

    /// The object in the tenant that a set would take over by writing this one.
    fn occupant<'a>(
        &'a self,
        _set: &SetView,
        key: &ObjectKey,
        state: &'a TenantState,
        _view: &TenantView,
    ) -> Option<&'a LiveObject> {
        state.objects.get(key).map(AsRef::as_ref)
    }

    /// Takes out of a status entry whatever has not reached the tenant yet.
    fn cap_to_applied(&self, entry: SetStatus, _old: Option<&SetStatus>) -> SetStatus {
        entry
    }

    /// What holds for the tenant whatever its sets ask for.
    fn tenant_verdict(&self, _state: &TenantState, _view: &TenantView) -> Option<Verdict> {
        None
    }
}
