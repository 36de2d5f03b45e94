//! Carries out what the set planner decides, as the controller's loop for a set does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::marks;
use hookherd_plan::ca::hub::{Step, advance};
use hookherd_plan::ca::{Demand, Trust};
use hookherd_plan::fleet::{self, Action, FleetView, Member};
use hookherd_plan::hub::SetView;
use serde_json::json;

use crate::hub::SET;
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
        let set = SetView::new(&world.hub.set, false).unwrap();
        let member = |cluster| Member { cluster: Arc::clone(cluster), namespace_labels: Some(Arc::default()) };
        let members: Vec<_> = world.hub.clusters.iter().map(member).collect();
        let record = world.hub.record.clone();
        let overrides = world
            .hub
            .overriding
            .iter()
            .map(hookherd_manifest::Override::new)
            .map(|it| (it.name.clone(), Arc::new(it)))
            .collect();
        let now = world.now();
        let mut view = FleetView {
            name: SET,
            set: Some(&set),
            record: record.as_deref(),
            members: &members,
            overrides: &overrides,
            cas: BTreeMap::new(),
            seen: &Default::default(),
            overdue: false,
            can_store: true,
            now: now.wall,
            running_for: (now.tick - self.started).try_into().unwrap(),
            is_calm: true,
        };
        view.cas = advance_cas(world, &set, &view);
        match fleet::next_action(&view) {
            Some(Action::AddFinalizer) => {
                world.hub.set.metadata.finalizers = Some(vec![marks::FINALIZER.to_owned()]);
                world.log_write("the set gets its finalizer".into());
            }
            Some(Action::Store(record)) => {
                world.log_write(format!("record: stable {:?}, rollout {}", record.stable, json!(record.rollout)));
                world.hub.record = Some(Arc::new(*record));
            }
            Some(other) => panic!("{other:?} for a set that is not being deleted"),
            None => {
                let old = world.hub.set.status.clone().unwrap_or_default();
                let status = fleet::status(&set, &view, &old, None, now.wall);
                if status != old {
                    let ready = status.conditions.ready().unwrap();
                    world.log_write(format!("the set is {}: {}", ready.reason, ready.message));
                    world.hub.set.status = Some(status);
                }
                let ca_changes = view.cas.values().filter_map(|trust| trust.next_change(now.wall));
                let timers = ca_changes.map(|at| at.duration_since(now.wall).unsigned_abs());
                self.wake_at =
                    timers.chain(view.is_timed().then_some(Duration::from_secs(1))).min().map(|it| now.tick + it);
            }
        }
        true
    }
}

fn advance_cas(world: &mut World, set: &SetView, view: &FleetView<'_>) -> BTreeMap<String, Trust> {
    let mut cas = BTreeMap::new();
    for (id, wanted) in fleet::ca::wanted(set, view).into_iter().filter(|_| set.has_finalizer) {
        let mut trust = view.record.and_then(|record| record.cas.get(&id)).cloned().unwrap_or_default();
        let is_confirmed = trust.awaits_switch() && fleet::ca::is_confirmed(set, view, wanted.source, &trust);
        let confirmed = is_confirmed.then(|| trust.hash());
        let demand = Demand { settings: &set.ca, names: &wanted.names, confirmed: confirmed.as_deref(), now: view.now };
        loop {
            match advance(&mut trust, &world.hub.keyring, world.hub.serving.as_ref(), &demand).unwrap() {
                Step::Keyring(keyring) => world.hub.keyring = keyring,
                Step::Serving(serving) => world.hub.serving = Some(*serving),
                Step::Done(_) => break,
            }
            world.log_write("a Secret of the hub's CA".into());
        }
        cas.insert(id, trust);
    }
    cas
}
