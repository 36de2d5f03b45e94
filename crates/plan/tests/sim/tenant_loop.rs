//! Carries out what the tenant planner decides, as the controller's task for a tenant does.

use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{Kind, ObjectRef, Reason, TenantCluster, TenantClusterStatus, Verdict};
use hookherd_manifest::LiveObject;
use hookherd_plan::ca::SecretWrite;
use hookherd_plan::delivery;
use hookherd_plan::model::{
    HubChange, HubEvent, HubWrite, ManagedResource, SecretMeta, Seed, Sets, Shoot, TenantView, WatchEvent,
};
use hookherd_plan::tenant::{
    Batch, Cause, Connection, Event, Outcome, Planner, SecretOutcome, Step, Write, WriteAction,
};
use serde_json::{Value, json};

use crate::backend;
use crate::cluster::{Change, Cluster, Writer};
use crate::history::{Delivery, Manifest};
use crate::resource_manager::bump_version;
use crate::world::World;

const KIND: Kind = Kind::ValidatingWebhookConfiguration;

pub struct TenantLoop {
    index: usize,
    /// The loop is that of a TenantCluster which is being deleted, after a rename.
    pub is_former: bool,
    planner: Planner,
    is_connected: bool,
    /// How many of the cluster's changes the watch has shown.
    watched: usize,
    watched_secret: Option<ObjectRef>,
    /// The latest verdict, which is written to the hub in a turn of its own.
    status: Option<TenantClusterStatus>,
    view: Option<Arc<Sets>>,
    pub wake_at: Option<Duration>,
}

fn live(object: &Value) -> LiveObject {
    LiveObject::from_json(object.clone()).unwrap()
}

impl TenantLoop {
    pub fn new(world: &World, index: usize, is_former: bool) -> Self {
        let cluster = if is_former { &world.hub.former_clusters[&index] } else { &world.hub.clusters[index] };
        let planner = delivery::planner("default", cluster);
        Self {
            index,
            is_former,
            planner,
            is_connected: false,
            watched: 0,
            watched_secret: None,
            status: None,
            view: None,
            wake_at: Some(Duration::ZERO),
        }
    }

    pub fn wake(&mut self) {
        self.view = None;
        self.wake_at = Some(Duration::ZERO);
    }

    fn resource<'a>(&self, world: &'a mut World) -> Option<&'a mut Arc<TenantCluster>> {
        match self.is_former {
            true => world.hub.former_clusters.get_mut(&self.index),
            false => world.hub.clusters.get_mut(self.index),
        }
    }

    pub fn write_status(&mut self, world: &mut World) -> bool {
        let Some(stored) = self.resource(world) else { return false };
        let Some(status) = self.status.as_ref().filter(|status| stored.status.as_ref() != Some(status)) else {
            return false;
        };
        Arc::make_mut(stored).status = serde_json::from_value(json!(status)).unwrap();
        let ready = status.conditions.ready().unwrap();
        world.log_write(format!("t{} is {}: {}", self.index, ready.reason, ready.message));
        true
    }

    /// Takes one step of the planner, and returns whether one was due.
    pub fn step(&mut self, world: &mut World) -> bool {
        let is_due = self.wake_at.is_some_and(|at| at <= world.tick);
        let Some(cluster) = self.resource(world).filter(|_| is_due).cloned() else { return false };
        let now = world.now();
        for event in self.watch(world) {
            self.planner.observe(event, now);
        }
        let view = self.view(cluster, world);
        let step = self.planner.plan(&view, now);
        if matches!(step, Step::Settled { .. } | Step::Disconnected(_)) && self.planner.is_cleaned_up(&view) {
            world.hub.former_clusters.remove(&self.index);
            world.log_write(format!("t{}: the old TenantCluster is gone", self.index));
        }
        for event in self.execute(step, world) {
            self.planner.observe(event, now);
        }
        true
    }

    /// What the connection and its watch have to tell.
    fn watch(&mut self, world: &World) -> Vec<Event> {
        let cluster = &world.clusters[self.index];
        let unseen = &cluster.changes[std::mem::replace(&mut self.watched, cluster.changes.len())..];
        if world.setup.tenants[self.index] == Delivery::ManagedResourceWithoutConnection {
            return vec![Event::Connection(Connection::NotWanted)];
        }
        let was_connected = std::mem::replace(&mut self.is_connected, !cluster.is_disconnected);
        if cluster.is_disconnected {
            return vec![Event::Connection(Connection::Down(Verdict::new(Reason::Unreachable, "no answer")))];
        }
        let is_ours = |object: &LiveObject| self.planner.owner().marked(object);
        if !was_connected {
            let listed = WatchEvent::Listed(cluster.objects.values().map(live).filter(is_ours).collect());
            return vec![
                Event::Connection(Connection::Up {
                    kubernetes_version: Some("v1".into()),
                    cluster_id: Some(self.index.to_string()),
                }),
                Event::Objects(KIND, listed),
                Event::Objects(
                    Kind::MutatingWebhookConfiguration,
                    WatchEvent::Listed(cluster.check_objects.values().map(live).filter(is_ours).collect()),
                ),
            ];
        }
        let event = |change: &Change| match change.after.as_ref().map(live).filter(is_ours) {
            Some(object) => Some(WatchEvent::Changed(object)),
            None => {
                let mut last = change.before.clone()?;
                last["metadata"]["resourceVersion"] = json!(change.version.to_string());
                Some(live(&last)).filter(is_ours).map(WatchEvent::Deleted)
            }
        };
        let secret = cluster.serving_secret.as_ref().map(|it| serde_json::from_value(it.clone()).unwrap());
        let of_secret =
            self.watched_secret.clone().zip(secret).map(|(at, it)| Event::Secret(at, Ok(WatchEvent::Changed(it))));
        unseen.iter().filter_map(event).map(|event| Event::Objects(KIND, event)).chain(of_secret).collect()
    }

    fn execute(&mut self, step: Step, world: &mut World) -> Vec<Event> {
        let cluster = &world.clusters[self.index];
        match step {
            Step::Watch(watches) => {
                self.watched_secret = watches.secrets.first().cloned();
                let list =
                    || cluster.serving_secret.iter().map(|it| serde_json::from_value(it.clone()).unwrap()).collect();
                watches.secrets.into_iter().map(|place| Event::Secret(place, Ok(WatchEvent::Listed(list())))).collect()
            }
            Step::Read(keys) => {
                keys.into_iter().map(|key| Event::Read(key.clone(), cluster.objects.get(&key.name).map(live))).collect()
            }
            Step::Write(batches) => batches.into_iter().flat_map(|batch| self.send_batch(world, batch)).collect(),
            Step::WriteSecrets(writes) => {
                writes.iter().map(|it| Event::SecretWritten(it.place.clone(), self.send_secret(world, it))).collect()
            }
            Step::Check(checks) => checks
                .into_iter()
                .map(|it| Event::Checked(it.id, backend::check(it.request, world, self.index)))
                .collect(),
            Step::Staged(_) => Vec::new(),
            Step::ReadHubSecrets(names) => {
                let read = |name: String| {
                    let secret = world.hub.namespaces[self.index].get(&("Secret".to_owned(), name.clone()));
                    HubEvent::Secret(name, secret.map(|it| serde_json::from_value(it["data"].clone()).unwrap()))
                };
                names.into_iter().map(read).map(Event::Hub).collect()
            }
            Step::WriteHub(writes) => {
                let write = |it: HubWrite| HubEvent::Written(Box::new(it.clone()), Ok(self.write_hub(world, &it)));
                writes.into_iter().map(write).map(Event::Hub).collect()
            }
            Step::Settled { wake_at } => self.rest(wake_at),
            Step::Disconnected(_) => self.rest(None),
            Step::Idle => panic!("the planner has all that it needs"),
        }
    }

    fn rest(&mut self, wake_at: Option<Duration>) -> Vec<Event> {
        self.status = Some(self.planner.status().clone());
        self.wake_at = wake_at;
        Vec::new()
    }

    fn send_batch(&self, world: &mut World, batch: Batch) -> Vec<Event> {
        if let [write @ Write { cause: Cause::Check, .. }] = &batch.writes[..] {
            world.log_write(format!("t{}: {} the check object", self.index, write.action.verb()));
            let objects = &mut world.clusters[self.index].check_objects;
            objects.remove(&write.key.name);
            objects.extend(sent_object(write).map(|object| (write.key.name.clone(), object)));
            return vec![Event::Written(Box::new(write.clone()), write.assumed_outcome())];
        }
        let refusals: Vec<_> = batch.writes.iter().map(|write| refusal(&world.clusters[self.index], write)).collect();
        let is_withheld = batch.dry_run_first && refusals.iter().any(Option::is_some);
        let event = |(write, refusal): (Write, Option<Outcome>)| {
            let outcome = refusal.or_else(|| (!is_withheld).then(|| self.send(world, &write)))?;
            Some(Event::Written(Box::new(write), outcome))
        };
        batch.writes.into_iter().zip(refusals).filter_map(event).collect()
    }

    fn send_secret(&self, world: &mut World, write: &SecretWrite) -> SecretOutcome {
        if world.clusters[self.index].blocks_secrets {
            return SecretOutcome::Failed("failed calling webhook".into());
        }
        world.log_write(format!("t{}: {write:?}", self.index));
        let mut secret = write.change.secret().map(|secret| json!(secret));
        let stored = &mut world.clusters[self.index].serving_secret;
        let version = |secret: &Option<Value>| secret.as_ref().map(|it| it["metadata"]["resourceVersion"].clone());
        if secret.is_some() && version(&secret).unwrap_or_default() != version(stored).unwrap_or_default() {
            return SecretOutcome::Stale;
        }
        secret.iter_mut().for_each(bump_version);
        stored.clone_from(&secret);
        SecretOutcome::Done(secret.map(|secret| serde_json::from_value(secret).unwrap()))
    }

    fn send(&self, world: &mut World, write: &Write) -> Outcome {
        let object = sent_object(write);
        world.clusters[self.index].changed_at = world.tick;
        let manifest = object.as_ref().map(Manifest::of);
        world.log_write(format!(
            "t{}: {} {} ({:?}) {manifest:?}",
            self.index,
            write.action.verb(),
            write.key.name,
            write.cause
        ));
        let stored = world.clusters[self.index].store(Writer::Controller, &write.key.name, object);
        Outcome::Done(stored.map(|object| Box::new(live(&object))))
    }

    fn write_hub(&self, world: &mut World, write: &HubWrite) -> Option<String> {
        let key = (<&str>::from(write.kind).to_owned(), write.name.clone());
        world.log_write(format!("t{}: {} {key:?}", self.index, write.change.verb()));
        let namespace = &mut world.hub.namespaces[self.index];
        let mut object = namespace.remove(&key).unwrap_or_default();
        let spec = object["spec"].clone();
        match &write.change {
            HubChange::Create(new) => object = new.clone(),
            HubChange::Merge(patch) => json_patch::merge(&mut object, patch),
            HubChange::Delete if key.0 == "Secret" => return None,
            HubChange::Delete => object["metadata"]["deletionTimestamp"] = json!("2030-01-01T00:00:00Z"),
        }
        if object["spec"] != spec {
            object["metadata"]["generation"] = json!(object["metadata"]["generation"].as_i64().unwrap_or(0) + 1);
        }
        object["metadata"]["namespace"] = json!(format!("t{}", self.index));
        bump_version(&mut object);
        let version = object["metadata"]["resourceVersion"].as_str().map(str::to_owned);
        namespace.insert(key, object);
        version
    }

    fn view(&mut self, cluster: Arc<TenantCluster>, world: &World) -> TenantView {
        let hub = &world.hub;
        let sets = self.view.get_or_insert_with(|| Arc::new(hub.sets()));
        let of_kind = |kind| hub.namespaces[self.index].iter().filter(move |((it, _), _)| it == kind);
        let seed = || Seed {
            shoot: Shoot::Awake,
            is_served: true,
            resources: of_kind("ManagedResource")
                .map(|((_, name), it)| {
                    (name.clone(), Arc::new(ManagedResource::new(serde_json::from_value(it.clone()).unwrap())))
                })
                .collect(),
            secrets: of_kind("Secret")
                .map(|((_, name), it)| {
                    (name.clone(), SecretMeta::new(serde_json::from_value(it["metadata"].clone()).unwrap()))
                })
                .collect(),
        };
        TenantView {
            peers: hub.tenants().into_iter().filter(|it| self.is_former && it.may_succeed(&cluster)).collect(),
            cluster,
            namespace_labels: Arc::default(),
            sets: sets.clone(),
            uninstalling: false,
            seed: (world.setup.tenants[self.index] != Delivery::Direct).then(|| Ok(seed())),
        }
    }
}

fn sent_object(write: &Write) -> Option<Value> {
    match &write.action {
        WriteAction::Create(object) | WriteAction::Update(object) => Some(json!(object)),
        WriteAction::Delete(_) => None,
    }
}

/// Why the API server would not take a write.
fn refusal(cluster: &Cluster, write: &Write) -> Option<Outcome> {
    let (version, object) = match &write.action {
        WriteAction::Create(object) | WriteAction::Update(object) => {
            (&object.metadata.resource_version, Some(json!(object)))
        }
        WriteAction::Delete(preconditions) => (&preconditions.resource_version, None),
    };
    if version.as_deref() != cluster.version_of(&write.key.name) {
        return Some(Outcome::Stale);
    }
    object.filter(|object| !Cluster::accepts(object)).map(|_| Outcome::Rejected("invalid".into()))
}
