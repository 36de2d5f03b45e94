//! There is always a way out: a rescue, break-glass, a rollback, and a rollout that watches real traffic.

mod break_glass;
mod incident;
mod rescue;
mod rollback;
mod rollouts;
mod status;
mod traffic;

use std::path::PathBuf;

use hookherd_testbed::faults::{Front, Saboteur};
use hookherd_testbed::{Mode, Relay, Traffic, check, fixtures};
use serde_json::{Value, json};

use crate::check::{CONDITIONS, POLICY, URL, no_request_failed, with};
use crate::world::*;

const TIMEOUT: &str = "/webhooks/0/timeoutSeconds";
const PAUSED_UNTIL: &str = "hookherd.dev/paused-until";

/// The canary `a` and the tenant `b`, on servers of their own. A rescue and an API server's metrics go by names, and other
/// tests share those servers, so the set and its webhook are named after the test.
struct Pair {
    world: World,
    a: Tenant,
    b: Tenant,
    /// The way to the backend.
    way: Relay,
    good: Value,
    name: String,
    webhook: String,
    set: String,
    /// What every version of the set has in its spec.
    spec: Value,
}

impl Pair {
    async fn empty(spec: Value) -> Self {
        let world = World::new().await;
        let (a, b) = (world.tenant("a", 0).await, world.tenant("b", 1).await);
        world.label(&a.path(), "tier", Some("canary")).await;
        let way = Relay::start(world.backend.port).await.unwrap();
        let name = world.id.clone();
        let webhook = format!("{name}.example.com");
        let good = with(&world.validating(), URL, json!(format!("{}/deny", way.url())));
        let good = with(&good, "/webhooks/0/name", json!(webhook));
        Self { set: format!("{SETS}/{name}"), world, a, b, way, good, name, webhook, spec }
    }

    async fn delivered(spec: Value) -> Self {
        let pair = Self::empty(spec).await;
        pair.deliver().await;
        pair
    }

    /// The good revision becomes stable, with no rollout.
    async fn deliver(&self) -> String {
        let mut spec = self.spec.clone();
        spec.as_object_mut().unwrap().remove("rollout");
        self.world.set(&self.name, &[&self.good], spec).await;
        let revision = self.stable().await;
        for tenant in self.both() {
            tenant.denies(&self.world.id).await;
        }
        revision
    }

    fn both(&self) -> [&Tenant; 2] {
        [&self.a, &self.b]
    }

    async fn put(&self, configuration: &Value) {
        self.world.set(&self.name, &[configuration], self.spec.clone()).await;
    }

    /// Waits until the spec's revision is Ready and stable, and returns it.
    async fn stable(&self) -> String {
        let revision = self.world.ready(&self.set, 2).await["status"]["revision"].take();
        reaches(&self.world.hub, &self.set, "/status/stableRevision", revision.clone()).await;
        revision.as_str().unwrap().to_owned()
    }

    /// The good configuration, calling this path of the backend with no relay between.
    fn calling(&self, path: &str) -> Value {
        with(&self.good, URL, json!(self.world.backend.url(path)))
    }

    async fn both_have(&self, configuration: &Value, pointer: &str) {
        for tenant in self.both() {
            tenant.has(configuration, pointer, configuration.pointer(pointer).cloned().unwrap_or_default()).await;
        }
    }

    fn traffic(&self) -> Traffic {
        Traffic::start(self.both().map(|tenant| (tenant.api.clone(), fixtures::subject(&self.world.id, "allow"))))
    }

    /// Runs `hookherd`, with SET standing for the set's name.
    async fn cli(&self, arguments: &str) -> Ran {
        run(self.world.cli(&arguments.replace("SET", &self.name))).await
    }

    /// A kubeconfig with the contexts `a`, `b` and `hub`. The last is current, and goes the controller's way.
    fn contexts(&self) -> PathBuf {
        let admin = |cluster: &hookherd_testbed::Cluster| -> Value {
            serde_json::from_slice(&std::fs::read(cluster.admin_kubeconfig().unwrap()).unwrap()).unwrap()
        };
        let mut hub = admin(self.world.hub_cluster());
        hub["clusters"][0]["cluster"]["server"] = json!(self.world.hub_relay.url());
        let all = [("a", admin(self.a.cluster)), ("b", admin(self.b.cluster)), ("hub", hub)];
        let each =
            |entry: &dyn Fn(&str, &Value) -> Value| all.iter().map(|(name, file)| entry(name, file)).collect::<Value>();
        let file = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "hub",
            "clusters": each(&|name, file| json!({"name": name, "cluster": file["clusters"][0]["cluster"]})),
            "users": each(&|name, file| json!({"name": name, "user": file["users"][0]["user"]})),
            "contexts": each(&|name, _| json!({"name": name, "context": {"cluster": name, "user": name}})),
        });
        self.world.dir.write("contexts", file.to_string()).unwrap()
    }

    async fn rescue(&self, arguments: &str) -> Ran {
        self.cli(&format!("rescue {arguments} --kubeconfig {}", self.contexts().display())).await
    }

    /// Both tenants' objects, without what changes with every write.
    async fn objects(&self) -> Vec<Value> {
        let mut objects = Vec::new();
        for tenant in self.both() {
            let object = tenant.object(&self.good).await.unwrap();
            objects.push(json!([object["webhooks"], object["metadata"]["labels"], object["metadata"]["annotations"]]));
        }
        objects
    }

    async fn objects_return_to(&self, before: &[Value]) {
        eventually("the objects", async || {
            let objects = self.objects().await;
            check!(objects == before, "{objects:?}")
        })
        .await;
    }

    /// Puts a front between the controller and the canary.
    async fn front(&self, saboteur: &Saboteur) -> Front {
        let front = Front::start("a", self.a.cluster, saboteur).await.unwrap();
        let kubeconfig = self.a.cluster.kubeconfig(&format!("https://127.0.0.1:{}", front.port), &self.a.token);
        self.world.onboard(&self.a, json!({"kubeconfig": kubeconfig.to_string()}), json!({})).await;
        front
    }
}

fn canary_first(soak: &str) -> Value {
    json!({"rollout": {"waves": [{"clusterSelector": {"matchLabels": {"tier": "canary"}}}], "soak": soak}})
}

fn in_seconds(seconds: i64) -> String {
    (jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds)).to_string()
}
