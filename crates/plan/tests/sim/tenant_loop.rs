//! Carries out what the tenant planner decides, as the controller's task for a tenant does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{Kind, Reason, TenantClusterStatus, Verdict};
use hookherd_manifest::{LiveObject, Override};
use hookherd_plan::gardener::{HubChange, HubWrite, ManagedResource, SecretMeta, Seed, Shoot};
use hookherd_plan::hub::{SetView, Sets, TenantView};
use hookherd_plan::tenant::{Action, Answer, Errand, Outcome, Step, Tenant, Write};
use serde_json::{Value, json};

use crate::cluster::{Cluster, Writer};
use crate::history::{Delivery, Manifest, SERVICE_BACKEND};
use crate::hub::SET;
use crate::resource_manager::bump_version;
use crate::world::World;

const KIND: Kind = Kind::ValidatingWebhookConfiguration;

pub struct TenantLoop {
    index: usize,
    planner: Tenant,
    /// None until the first attempt to connect.
    is_connected: Option<bool>,
    /// How many of the cluster's changes the watch has shown.
    watched: usize,
    /// The latest verdict, which is written to the hub in a turn of its own.
    status: Option<TenantClusterStatus>,
    view: Option<Arc<Sets>>,
    pub wake_at: Option<Duration>,
}

fn live(object: &Value) -> LiveObject {
    LiveObject::new(KIND, serde_json::from_value(object.clone()).unwrap())
}

impl TenantLoop {
    pub fn new(world: &World, index: usize) -> Self {
        let planner = Tenant::new("default", &world.hub.clusters[index]);
        Self { index, planner, is_connected: None, watched: 0, status: None, view: None, wake_at: Some(Duration::ZERO) }
    }

    pub fn wake(&mut self) {
        self.view = None;
        self.wake_at = Some(Duration::ZERO);
    }

    pub fn write_status(&mut self, world: &mut World) -> bool {
        let stored = &mut world.hub.clusters[self.index];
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
        if self.wake_at.is_none_or(|at| at > world.tick) {
            return false;
        }
        let (view, now) = (self.view(world), world.now());
        let delivery = world.setup.tenants[self.index];
        let cluster = &world.clusters[self.index];
        let unreachable = Verdict::new(Reason::Unreachable, "no answer");
        if delivery == Delivery::ManagedResourceWithoutConnection {
            self.planner.offline(None);
        } else if cluster.is_disconnected {
            self.is_connected = Some(false);
            self.planner.offline(Some(unreachable.clone()));
            if delivery == Delivery::Direct {
                self.planner.disconnected(&view, &unreachable, now);
                (self.status, self.wake_at) = (Some(self.planner.status().clone()), None);
                return true;
            }
        } else if self.is_connected.replace(true) != Some(true) {
            self.planner.connected(Some("v1".into()));
            self.planner.watched().listed(KIND, cluster.objects.values().map(live));
            self.watched = cluster.changes.len();
        } else {
            for change in &cluster.changes[self.watched..] {
                match (&change.after, change.before.clone()) {
                    (Some(object), _) => self.planner.watched().changed(live(object)),
                    (None, Some(mut last)) => {
                        last["metadata"]["resourceVersion"] = json!(change.version.to_string());
                        self.planner.watched().vanished(&live(&last));
                    }
                    (None, None) => {}
                }
            }
            self.watched = cluster.changes.len();
        }
        match self.planner.plan(&view, now) {
            Step::Read(keys) => {
                for key in keys {
                    self.planner.live.answered(&key, cluster.objects.get(&key.name).map(live), now.tick);
                }
            }
            Step::Write(batches) => {
                for batch in batches {
                    let cluster = &world.clusters[self.index];
                    let failures: Vec<_> =
                        batch.writes.iter().filter_map(|it| Some((it, refusal(cluster, it)?))).collect();
                    let is_withheld = batch.dry_run_first && !failures.is_empty();
                    for write in batch.writes.iter().filter(|_| !is_withheld) {
                        if failures.iter().all(|(failed, _)| failed.key != write.key) {
                            let outcome = self.send(world, write);
                            self.planner.record(write, outcome, now);
                        }
                    }
                    for (write, outcome) in failures {
                        self.planner.record(write, outcome, now);
                    }
                }
            }
            Step::Fetch(names) => {
                for name in names {
                    let secret = world.hub.namespaces[self.index].get(&("Secret".to_owned(), name.clone()));
                    self.planner.fetched(&name, secret.map(|it| serde_json::from_value(it["data"].clone()).unwrap()));
                }
            }
            Step::Ship(writes) => {
                for write in writes {
                    let version = self.write_hub(world, &write);
                    self.planner.shipped(&write, Ok(version), now);
                }
            }
            Step::Settled { wake_at } => (self.status, self.wake_at) = (Some(self.planner.status().clone()), wake_at),
        }
        for (ticket, errand) in self.planner.errands.take() {
            let cluster = &world.clusters[self.index];
            let answer = match errand {
                _ if cluster.is_disconnected => Answer::Error("cannot be checked".into()),
                Errand::Backend(_) if world.dead_backends.contains(&SERVICE_BACKEND) => {
                    Answer::No("has no endpoint".into())
                }
                Errand::Probe(probe) => match cluster.admission_error(&world.dead_backends) {
                    Some(words) => probe.judge(Err(&words)),
                    None => probe.judge(Ok(&probe.object)),
                }
                .map_or_else(|it| Answer::No(it.to_string()), |()| Answer::Yes),
                _ => Answer::Yes,
            };
            self.planner.errands.answered(&ticket, answer, now.tick);
            self.wake_at = Some(Duration::ZERO);
        }
        true
    }

    fn send(&self, world: &mut World, write: &Write) -> Outcome {
        let object = match &write.action {
            Action::Create(object) | Action::Update(object) => Some(json!(object)),
            Action::Delete(_) => None,
        };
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
        let key = (<&str>::from(write.target).to_owned(), write.name.clone());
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
        bump_version(&mut object);
        let version = object["metadata"]["resourceVersion"].as_str().map(str::to_owned);
        namespace.insert(key, object);
        version
    }

    fn view(&mut self, world: &World) -> TenantView {
        let hub = &world.hub;
        let sets = self.view.get_or_insert_with(|| {
            Arc::new(Sets {
                views: [(SET.to_owned(), Arc::new(SetView::new(&hub.set, false).unwrap()))].into(),
                records: hub.record.iter().map(|record| (SET.to_owned(), record.clone())).collect(),
                overrides: hub.overriding.iter().map(Override::new).map(|it| (it.name.clone(), Arc::new(it))).collect(),
                ..Sets::default()
            })
        });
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
            cluster: hub.clusters[self.index].clone(),
            namespace_labels: Arc::default(),
            sets: sets.clone(),
            uninstalling: false,
            local_cas: BTreeMap::new(),
            seed: (world.setup.tenants[self.index] != Delivery::Direct).then(|| Ok(seed())),
        }
    }
}

/// Why the API server would not take a write.
fn refusal(cluster: &Cluster, write: &Write) -> Option<Outcome> {
    let (version, object) = match &write.action {
        Action::Create(object) | Action::Update(object) => (&object.metadata.resource_version, Some(json!(object))),
        Action::Delete(preconditions) => (&preconditions.resource_version, None),
    };
    if version.as_deref() != cluster.version_of(&write.key.name) {
        return Some(Outcome::Stale);
    }
    object
        .filter(|object| !Cluster::accepts(object))
        .map(|_| Outcome::Refused(Verdict::new(Reason::Rejected, "invalid")))
}
