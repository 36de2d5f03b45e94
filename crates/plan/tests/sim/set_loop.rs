//! Carries out what the set planner decides, as the controller's loop for a set does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::marks;
use hookherd_manifest::Override;
use hookherd_plan::ca::RotationInput;
use hookherd_plan::ca::hub::{RotationStep, advance};
use hookherd_plan::model::{SetView, Trust, Wakeup};
use hookherd_plan::set::{self, FleetView, SetAction, TenantIndex};
use serde_json::json;

use crate::world::World;

pub struct SetLoop {
    started: Duration,
    pub wake_at: Option<Duration>,
}

impl SetLoop {
    pub fn new(world: &World) -> Self {
        Self { started: world.tick, wake_at: Some(Duration::ZERO) }
    }

    pub fn wake(&mut self) {
        self.wake_at = Some(Duration::ZERO);
    }

    /// Makes at most one write, and returns whether it was due.
    pub fn step(&mut self, world: &mut World) -> bool {
        if self.wake_at.is_none_or(|at| at > world.tick) {
            return false;
        }
        let set = SetView::new(&world.hub.set).unwrap();
        let tenants = world.hub.tenants();
        let record = world.hub.record.clone();
        let overrides =
            world.hub.overriding.iter().map(Override::new).map(|it| (it.name.clone(), Arc::new(it))).collect();
        let now = world.now();
        let mut view = FleetView {
            name: &set.name,
            set: Some(&set),
            record: record.as_deref(),
            tenants: &tenants,
            omitted: 0,
            overrides: &overrides,
            cas: BTreeMap::new(),
            seen: &Default::default(),
            overdue: false,
            can_store: true,
            now: now.wall,
            running_for: (now.tick - self.started).try_into().unwrap(),
            is_quiet: true,
        };
        if finish_deletion(world, &view) {
            return true;
        }
        let mut wakeup = Wakeup::default();
        view.cas = advance_cas(world, &set, &view, &mut wakeup);
        assert_same_in_brief(world, &set, &view);
        let inherited = record.is_none().then(|| set::record_of_former_name(&view, &world.hub.sets())).flatten();
        match inherited.or_else(|| set::next_action(&view)) {
            Some(SetAction::AddFinalizer) => {
                world.hub.set.metadata.finalizers = Some(vec![marks::FINALIZER.to_owned()]);
                world.log_write("the set gets its finalizer".into());
            }
            Some(SetAction::Store(record)) => {
                world.log_write(format!("record: stable {:?}, rollout {}", record.stable, json!(record.rollout)));
                world.hub.record = Some(Arc::new(*record));
            }
            Some(other) => panic!("{other:?} for a set that is not being deleted"),
            None => {
                let old = world.hub.set.status.clone().unwrap_or_default();
                let status = set::status(&set, &view, &old, None, now.wall);
                if status != old {
                    let ready = status.conditions.ready().unwrap();
                    world.log_write(format!("the set is {}: {}", ready.reason, ready.message));
                    world.hub.set.status = Some(status);
                }
                for time in
                    view.cas.values().filter_map(|trust| trust.next_change(now.wall)).chain(set::next_timer(&view))
                {
                    wakeup.at_time(time, now);
                }
                self.wake_at = wakeup.tick();
            }
        }
        true
    }
}

/// Makes the next write for the set under its old name, and returns whether there was one.
fn finish_deletion(world: &mut World, view: &FleetView<'_>) -> bool {
    let Some((object, record)) = world.hub.former_set.clone() else { return false };
    let set = SetView::new(&object).unwrap();
    world.hub.former_set = match set::next_action(&FleetView {
        name: &set.name,
        set: Some(&set),
        record: record.as_deref(),
        ..view.clone()
    }) {
        None => return false,
        Some(SetAction::DeleteRecord) => Some((object, None)),
        Some(SetAction::Release { left }) if left.is_empty() => None,
        Some(other) => panic!("{other:?} for a set that waits for all of its tenants"),
    };
    world.log_write("a step in the deletion of the old set".into());
    true
}

/// The controller leaves out the tenants that are like another, and that must change none of its decisions.
fn assert_same_in_brief(world: &World, set: &SetView, view: &FleetView<'_>) {
    let (mut index, sets) = (TenantIndex::default(), world.hub.sets());
    for tenant in view.tenants {
        index.update_tenant(&tenant.cluster.qualified_name(), Some(tenant.clone()), &sets);
    }
    let (tenants, omitted @ 1..) = index.of_set_in_brief(&set.name, &sets) else { return };
    let old = world.hub.set.status.clone().unwrap_or_default();
    let decisions = |view: &FleetView<'_>| {
        let sources = Vec::from_iter(set::ca::wanted(set, view).into_keys());
        let action = set::next_action(view);
        let status = action.is_none().then(|| set::status(set, view, &old, None, view.now));
        (sources, action, status)
    };
    assert_eq!(
        decisions(&FleetView { tenants: &tenants, omitted, ..view.clone() }),
        decisions(&FleetView { tenants: &index.of_set(&set.name), ..view.clone() })
    );
}

fn advance_cas(world: &mut World, set: &SetView, view: &FleetView<'_>, wakeup: &mut Wakeup) -> BTreeMap<String, Trust> {
    let mut cas = BTreeMap::new();
    for (id, wanted) in set::ca::wanted(set, view).into_iter().filter(|_| set.has_finalizer) {
        let mut trust = view.record.and_then(|record| record.cas.get(&id)).cloned().unwrap_or_default();
        let is_confirmed = trust.awaits_switch() && set::ca::is_confirmed(set, view, wanted.source, &trust);
        let confirmed = is_confirmed.then(|| trust.hash());
        let input =
            RotationInput { settings: &set.ca, names: &wanted.names, confirmed: confirmed.as_deref(), now: view.now };
        loop {
            match advance(&mut trust, &world.hub.keyring, world.hub.serving.as_ref(), &input).unwrap() {
                RotationStep::Keyring(keyring) => world.hub.keyring = keyring,
                RotationStep::Serving(serving) => world.hub.serving = Some(*serving),
                RotationStep::Done(again) => break wakeup.at_time(again, world.now()),
            }
            world.log_write("a Secret of the hub's CA".into());
        }
        cas.insert(id, trust);
    }
    cas
}
