//! A hub and a tenant as plain values, and a loop that applies plans to them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{Kind, TenantCluster, WebhookSet};
use hookherd_manifest::{LiveObject, ObjectKey, Revision};
use hookherd_plan::delivery;
use hookherd_plan::model::{Now, SetRecord, SetView, Sets, TenantView, WatchEvent};
use hookherd_plan::tenant::{
    AccessResult, BackendResult, CheckRequest, CheckResult, Connection, Event, Outcome, Planner, Step, Write,
    WriteAction,
};
use serde_json::{Value, json};

pub fn at(seconds: u64) -> Now {
    Now { wall: jiff::Timestamp::from_second(seconds as i64).unwrap(), tick: Duration::from_secs(seconds) }
}

pub fn configuration(kind: Kind, name: &str, webhooks: Vec<Value>) -> Value {
    json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "webhooks": webhooks})
}

pub fn set(name: &str, mut spec: Value) -> WebhookSet {
    if spec["tenants"].is_null() {
        spec["tenants"] = json!({"namespaceSelector": {}});
    }
    let metadata = json!({"name": name, "generation": 1, "finalizers": ["hookherd.dev/cleanup"]});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

pub fn cluster(name: &str, spec: Value) -> TenantCluster {
    let metadata = json!({"namespace": "n", "name": name, "generation": 1, "finalizers": ["hookherd.dev/cleanup"]});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn connected(cluster: &TenantCluster) -> Planner {
    let mut planner = delivery::planner("default", cluster);
    planner.observe(Event::Connection(Connection::Up { kubernetes_version: None, cluster_id: None }), at(0));
    planner
}

pub struct Model {
    pub cluster: TenantCluster,
    pub sets: Sets,
    pub objects: BTreeMap<ObjectKey, Value>,
    pub planner: Planner,
    pub wake_at: Option<Duration>,
    version: u64,
}

impl Model {
    pub fn new(cluster: TenantCluster) -> Self {
        let planner = connected(&cluster);
        Self { cluster, sets: Sets::default(), objects: BTreeMap::new(), planner, wake_at: None, version: 0 }
    }

    /// Puts the set on the hub, with its revision stored.
    pub fn put_set(&mut self, set: &WebhookSet) {
        let view = SetView::new(set).unwrap();
        let record: &mut SetRecord = Arc::make_mut(self.sets.records.entry(view.name.clone()).or_default());
        record.removals.released.insert("n/t".to_owned(), None);
        record.revisions.push(Arc::new(Revision::of(&set.spec)));
        self.sets.views.insert(view.name.clone(), Arc::new(view));
    }

    fn live(&self, key: &ObjectKey) -> Option<LiveObject> {
        self.objects.get(key).map(|object| LiveObject::new(key.kind, serde_json::from_value(object.clone()).unwrap()))
    }

    fn watched(&self, key: &ObjectKey) -> Option<LiveObject> {
        let owner = self.planner.owner().as_str();
        self.live(key)
            .filter(|object| object.content.labels.get("hookherd.dev/owner").is_some_and(|label| label == owner))
    }

    /// Stores or removes an object, and tells the planner what a watch on its label would.
    pub fn store(&mut self, key: &ObjectKey, object: Option<Value>) {
        let before = self.watched(key).map(|_| self.objects[key].clone());
        self.version += 1;
        let version = json!(self.version.to_string());
        match object {
            Some(mut object) => {
                object["metadata"]["resourceVersion"] = version.clone();
                object["metadata"]["uid"] =
                    self.objects.get(key).map_or(&version, |old| &old["metadata"]["uid"]).clone();
                self.objects.insert(key.clone(), object)
            }
            None => self.objects.remove(key),
        };
        match (self.watched(key), before) {
            (Some(object), _) => self.show(key.kind, WatchEvent::Changed(object)),
            (None, Some(mut last)) => {
                last["metadata"]["resourceVersion"] = version;
                self.show(
                    key.kind,
                    WatchEvent::Deleted(LiveObject::new(key.kind, serde_json::from_value(last).unwrap())),
                );
            }
            (None, None) => {}
        }
    }

    /// A new planner that knows only the stored status.
    pub fn restart(&mut self) {
        self.cluster.status = serde_json::from_value(json!(self.planner.status())).unwrap();
        self.planner = connected(&self.cluster);
        for kind in Kind::all().filter(|kind| kind.is_built_in()) {
            let objects: Vec<_> =
                self.objects.keys().filter(|key| key.kind == kind).filter_map(|key| self.watched(key)).collect();
            self.show(kind, WatchEvent::Listed(objects));
        }
    }

    pub fn view(&self) -> TenantView {
        TenantView {
            cluster: Arc::new(self.cluster.clone()),
            namespace_labels: Arc::default(),
            sets: Arc::new(self.sets.clone()),
            uninstalling: false,
            seed: None,
            peers: Vec::new(),
        }
    }

    pub fn show(&mut self, kind: Kind, event: WatchEvent<LiveObject>) {
        self.planner.observe(Event::Objects(kind, event), at(0));
    }

    pub fn record(&mut self, write: &Write, outcome: Outcome, now: Now) {
        self.planner.observe(Event::Written(Box::new(write.clone()), outcome), now);
    }

    /// Applies plans until one is settled, and returns each write that took effect, with what it replaced.
    pub fn settle(&mut self, now: Now) -> Vec<(Write, Option<Value>)> {
        let view = self.view();
        let mut done = Vec::new();
        for _ in 0..16 {
            match self.planner.plan(&view, now) {
                Step::Read(keys) => {
                    for key in keys {
                        let object = self.live(&key);
                        self.planner.observe(Event::Read(key, object), now);
                    }
                }
                Step::Write(batches) => {
                    for write in batches.into_iter().flat_map(|batch| batch.writes) {
                        let before = self.objects.get(&write.key).cloned();
                        let (expected, object) = match &write.action {
                            WriteAction::Create(object) => (None, Some(json!(object))),
                            WriteAction::Update(object) => {
                                (object.metadata.resource_version.clone(), Some(json!(object)))
                            }
                            WriteAction::Delete(preconditions) => (preconditions.resource_version.clone(), None),
                        };
                        if json!(expected)
                            != before.as_ref().map_or(Value::Null, |it| it["metadata"]["resourceVersion"].clone())
                        {
                            self.record(&write, Outcome::Stale, now);
                            continue;
                        }
                        self.store(&write.key, object);
                        self.record(&write, Outcome::Done(self.live(&write.key).map(Box::new)), now);
                        done.push((write, before));
                    }
                }
                // This tenant cannot be checked, and each of its Services is ready. The simulation has checked ones.
                Step::Check(checks) => {
                    for check in checks {
                        let result = match check.request {
                            CheckRequest::Access => CheckResult::Access(AccessResult::Denied),
                            _ => CheckResult::Backend(BackendResult::Ready),
                        };
                        self.planner.observe(Event::Checked(check.id, result), now);
                    }
                }
                Step::Settled { wake_at } => {
                    self.wake_at = wake_at;
                    return done;
                }
                other => panic!("{other:?} for a Direct tenant without a CA"),
            }
        }
        panic!("the plan does not settle: {done:#?}");
    }
}
