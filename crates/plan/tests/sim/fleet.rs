//! Runs a history: the events happen, the loops take turns in a seeded order, and the invariants are checked throughout.

use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{CommandAction, marks};
use hookherd_manifest::{LiveObject, pause};
use hookherd_plan::model::SetRecord;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::backend::{Backends, issued_ca};
use crate::cluster::Writer;
use crate::history::{Delivery, Event, History, Manifest, Setup, Stored, Verb};
use crate::hub::{DEADLINE, Hub, OBJECTS, SOAK};
use crate::invariants::{self, Monitor, Violation, ensure};
use crate::resource_manager;
use crate::set_loop::SetLoop;
use crate::tenant_loop::TenantLoop;
use crate::world::World;

/// More rounds than this at one instant mean that some loop spins.
const MAX_ROUNDS: usize = 200;

/// Long enough for three waves that each wait for their deadline, and for a replaced CA to leave.
const CONVERGENCE: u64 = 3 * (DEADLINE + SOAK) + 60;

#[derive(Clone, Copy)]
enum Turn {
    Set,
    Tenant(usize),
    TenantStatus(usize),
    ResourceManager(usize),
}

pub struct Fleet {
    pub world: World,
    set_loop: SetLoop,
    tenant_loops: Vec<TenantLoop>,
    monitor: Monitor,
    backup: Option<Arc<SetRecord>>,
    hub_backup: Option<Hub>,
    dice: fastrand::Rng,
}

impl Fleet {
    pub fn new(setup: &Setup) -> Self {
        let world = World::new(setup);
        Self {
            set_loop: SetLoop::new(&world),
            tenant_loops: (0..world.clusters.len()).map(|index| TenantLoop::new(&world, index, false)).collect(),
            monitor: Monitor::new(&world),
            backup: None,
            hub_backup: None,
            dice: fastrand::Rng::with_seed(setup.schedule),
            world,
        }
    }

    /// Runs the history, and then lets the faults stop.
    pub fn run(history: &History) -> Result<(), Violation> {
        let mut fleet = Self::new(&history.setup);
        let result = fleet.play(&history.events).and_then(|()| fleet.recover());
        result.map_err(|violation| {
            let writes = &fleet.world.writes;
            format!("{violation}\nThe last writes:\n{}", writes[writes.len().saturating_sub(40)..].join("\n"))
        })
    }

    pub fn play(&mut self, events: &[Event]) -> Result<(), Violation> {
        events.iter().try_for_each(|event| self.happen(event))
    }

    fn happen(&mut self, event: &Event) -> Result<(), Violation> {
        let world = &mut self.world;
        let size = world.clusters.len();
        match *event {
            Event::Wait(seconds) => return self.wait(seconds),
            Event::Steps(count) => {
                self.monitor.has_work_in_flight = true;
                return (0..count).try_for_each(|_| self.round().map(drop));
            }
            Event::Apply(manifest) => world.hub.apply(manifest),
            Event::Suspend(suspend) => world.hub.edit(|spec| spec.suspend = suspend),
            Event::MoveCanary(to) => world.hub.move_canary(to.map(|index| index % size)),
            Event::Override(action, only) => world.hub.start_override(action, only.map(|index| index % size)),
            Event::EndOverride => world.hub.overriding = None,
            Event::RotateCa => {
                world.hub.set.annotations_mut().insert(marks::ROTATE_CA.into(), format!("{:?}", world.tick));
            }
            Event::BackendDown(backend) => _ = world.backends.dead.insert(backend),
            Event::BackendUp(backend) => _ = world.backends.dead.remove(&backend),
            Event::StopReloading => {
                let cas = (0..size).map(|index| issued_ca(world, index)).collect();
                world.backends.stale_cas.get_or_insert(cas);
            }
            Event::Reload => world.backends.stale_cas = None,
            Event::Disconnect(index) => world.clusters[index % size].is_disconnected = true,
            Event::Reconnect(index) => world.clusters[index % size].is_disconnected = false,
            Event::BlockSecrets(index) => world.clusters[index % size].blocks_secrets = true,
            Event::Tamper(index) => edit_by_hand(world, index % size, "timeoutSeconds", json!(1)),
            Event::OpenByHand(index) => edit_by_hand(world, index % size, "failurePolicy", json!("Ignore")),
            Event::Rescue(index, seconds) => rescue(world, index % size, seconds),
            Event::Rollback => {
                if let Some(to) = world.hub.rollback_target() {
                    self.monitor.before_rollback(world.hub.manifest_of(&to).unwrap());
                    world.hub.command(CommandAction::Rollback { to }, world.now().wall);
                }
            }
            Event::Rollout(verb) => {
                let wave = world.hub.set.status.as_ref().and_then(|it| it.rollout.as_ref()).map_or(0, |it| it.wave);
                let action = match verb {
                    Verb::Pause => CommandAction::Pause,
                    Verb::Resume => CommandAction::Resume,
                    Verb::Promote => CommandAction::Promote { wave, full: false, enforce: false },
                    Verb::Retry => CommandAction::Retry,
                };
                world.hub.command(action, world.now().wall);
            }
            Event::DeleteObject(index) => _ = world.clusters[index % size].store(Writer::Person, OBJECTS[0], None),
            Event::StopResourceManager => world.is_resource_manager_stopped = true,
            Event::StartResourceManager => world.is_resource_manager_stopped = false,
            Event::Restart => self.restart(),
            Event::LoseRecord => world.hub.record = None,
            Event::BackUpRecord => self.backup = world.hub.record.clone(),
            Event::RestoreRecord | Event::RestoreSet => {
                world.hub.set.status.take_if(|_| matches!(event, Event::RestoreSet));
                world.hub.record = self.backup.clone();
                self.restart();
            }
            Event::RebuildHub => {
                (world.hub.record, world.hub.set.status, self.backup) = (None, None, None);
                world.hub.set.annotations_mut().remove(marks::COMMAND);
                for cluster in &mut world.hub.clusters {
                    Arc::make_mut(cluster).status = None;
                }
                self.restart();
            }
            Event::BackUpHub => self.hub_backup = Some(world.hub.clone()),
            Event::RestoreHub => {
                self.hub_backup.iter().for_each(|backup| world.hub.restore(backup));
                self.restart();
            }
            Event::Lose(stored) => {
                match stored {
                    Stored::SetStatus => world.hub.set.status = None,
                    Stored::TenantStatus(index) => Arc::make_mut(&mut world.hub.clusters[index % size]).status = None,
                    Stored::Keyring => world.hub.keyring = Default::default(),
                    Stored::CheckObject(index) => world.clusters[index % size].check_objects.clear(),
                }
                self.restart();
            }
            Event::RenameSet if world.hub.may_rename() => {
                world.hub.rename_set(world.now().wall);
                (self.set_loop, self.backup) = (SetLoop::new(world), None);
            }
            Event::RenameTenant(index) if world.hub.may_rename() => {
                world.hub.rename_tenant(index % size, world.now().wall);
                self.tenant_loops.truncate(size);
                let mut former = std::mem::replace(
                    &mut self.tenant_loops[index % size],
                    TenantLoop::new(world, index % size, false),
                );
                former.is_former = true;
                self.tenant_loops.push(former);
            }
            Event::RenameSet | Event::RenameTenant(_) => return Ok(()),
        }
        self.monitor.after_event(event, &self.world);
        self.wake_all();
        Ok(())
    }

    fn restart(&mut self) {
        self.set_loop = SetLoop::new(&self.world);
        let hub = &self.world.hub;
        let all =
            (0..hub.clusters.len()).map(|index| (index, false)).chain(hub.former_clusters.keys().map(|it| (*it, true)));
        self.tenant_loops = all.map(|(index, is_former)| TenantLoop::new(&self.world, index, is_former)).collect();
    }

    fn wake_all(&mut self) {
        self.set_loop.wake();
        for tenant_loop in &mut self.tenant_loops {
            tenant_loop.wake();
        }
    }

    /// Gives every loop one turn, and returns whether any of them had something to do.
    fn round(&mut self) -> Result<bool, Violation> {
        let size = self.world.clusters.len();
        self.tenant_loops.truncate(size + self.world.hub.former_clusters.len());
        let of_loops = (0..self.tenant_loops.len()).flat_map(|index| [Turn::Tenant(index), Turn::TenantStatus(index)]);
        let mut turns: Vec<_> = of_loops.chain((0..size).map(Turn::ResourceManager)).chain([Turn::Set]).collect();
        self.dice.shuffle(&mut turns);
        let mut has_worked = false;
        for turn in turns {
            if self.take(turn) {
                has_worked = true;
                self.monitor.after_step(&self.world)?;
            }
        }
        Ok(has_worked)
    }

    fn take(&mut self, turn: Turn) -> bool {
        let world = &mut self.world;
        let writes = world.writes.len();
        match turn {
            Turn::Set => {
                let has_worked = self.set_loop.step(world);
                if world.writes.len() > writes {
                    self.wake_all();
                }
                has_worked
            }
            Turn::Tenant(index) => {
                let has_worked = self.tenant_loops[index].step(world);
                // Two TenantClusters for one cluster see each other's writes.
                if world.writes.len() > writes && self.tenant_loops.len() > world.clusters.len() {
                    self.wake_all();
                }
                has_worked
            }
            Turn::TenantStatus(index) => {
                let has_worked = self.tenant_loops[index].write_status(world);
                if has_worked {
                    self.set_loop.wake();
                }
                has_worked
            }
            Turn::ResourceManager(index) => {
                let has_worked = !world.is_resource_manager_stopped
                    && resource_manager::step(&mut world.hub.namespaces[index], &mut world.clusters[index]);
                if has_worked {
                    self.tenant_loops[index].wake();
                    self.tenant_loops[world.clusters.len()..].iter_mut().for_each(TenantLoop::wake);
                }
                has_worked
            }
        }
    }

    /// The clock jumps from one timer to the next, so a loop that forgets to ask for one is never woken.
    fn wait(&mut self, seconds: u64) -> Result<(), Violation> {
        let end = self.world.tick + Duration::from_secs(seconds);
        loop {
            let mut rounds = 0;
            while self.round()? {
                rounds += 1;
                ensure!(rounds < MAX_ROUNDS, "the controller never comes to rest");
            }
            self.monitor.at_rest(&self.world)?;
            if self.world.tick == end {
                return Ok(());
            }
            let timers = self.tenant_loops.iter().map(|it| it.wake_at).chain([self.set_loop.wake_at]);
            self.world.tick = timers.flatten().min().map_or(end, |next| next.min(end));
        }
    }

    /// When the faults stop, the fleet converges, stays there without writes, and every status agrees with the tenants.
    fn recover(&mut self) -> Result<(), Violation> {
        let world = &mut self.world;
        world.backends = Backends::default();
        for cluster in &mut world.clusters {
            (cluster.is_disconnected, cluster.blocks_secrets) = (false, false);
        }
        let canary = world.setup.tenants.iter().position(|it| *it != Delivery::ManagedResourceWithoutConnection);
        self.play(&[
            Event::StartResourceManager,
            Event::EndOverride,
            Event::Suspend(false),
            Event::Wait(1),
            Event::Rollout(Verb::Resume),
            Event::MoveCanary(canary.or(Some(0))),
            Event::Wait(CONVERGENCE),
        ])?;
        self.stays()?;
        if !invariants::can_converge(&self.world.setup) {
            return Ok(());
        }
        // A failed rollout and a refused revision wait for a person, who applies something else.
        let manifest = self.world.hub.manifest();
        let is_rolled_back = self.world.hub.set.status.as_ref().is_some_and(|status| status.rollback.is_some());
        if manifest.is_invalid || is_rolled_back || self.world.hub.stage().is_object() {
            let next = Manifest { backend: (manifest.backend + 1) % 2, is_invalid: false, ..manifest };
            self.play(&[Event::Apply(next), Event::Wait(CONVERGENCE)])?;
            self.stays()?;
        }
        invariants::has_converged(&self.world)
    }

    fn stays(&mut self) -> Result<(), Violation> {
        let writes = self.world.writes.len();
        self.play(&[Event::Wait(35), Event::Restart, Event::Wait(5)])?;
        ensure!(self.world.writes.len() == writes, "there were writes at rest: {:#?}", &self.world.writes[writes..]);
        invariants::statuses_are_true(&self.world)
    }
}

fn edit_by_hand(world: &mut World, tenant: usize, field: &str, value: Value) {
    // Without a connection nobody can see drift.
    let can_be_seen = world.setup.tenants[tenant] != Delivery::ManagedResourceWithoutConnection;
    let cluster = &mut world.clusters[tenant];
    if let Some(mut object) = cluster.objects.get(OBJECTS[0]).cloned().filter(|_| can_be_seen) {
        object["webhooks"][0][field] = value;
        cluster.store(Writer::Person, OBJECTS[0], Some(object));
    }
}

fn rescue(world: &mut World, tenant: usize, seconds: u8) {
    let until = world.now().wall + Duration::from_secs(seconds.into());
    let can_be_seen = world.setup.tenants[tenant] != Delivery::ManagedResourceWithoutConnection;
    let cluster = &mut world.clusters[tenant];
    for (name, object) in cluster.objects.clone().into_iter().filter(|_| can_be_seen) {
        let live = LiveObject::from_json(object).unwrap();
        let mut content = live.stored().clone();
        pause::rescue(&mut content, until, "incident");
        cluster.store(Writer::Person, &name, Some(json!(LiveObject::request(&live.key, content, Some(&live)))));
    }
}
