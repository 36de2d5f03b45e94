//! Several tenants, and one set with a probe and a rollout.

use hookherd_testbed::fixtures::{self, VALIDATING};
use hookherd_testbed::{check, free_port};
use serde_json::{Value, json};

use super::{SETS, Tenant, World, eventually};

/// Tenants share servers, so each has a scope of its own, and only its own webhook judges its requests.
pub struct Fleet {
    pub world: World,
    pub tenants: Vec<Tenant>,
    pub good: Value,
    pub spec: Value,
    pub set: String,
}

impl Fleet {
    /// The first tenant is the canary. The good revision is stable, and had no rollout.
    pub async fn new(names: &[&str], rollout: Value) -> Self {
        let mut fleet = Self::empty(names, rollout).await;
        fleet.set = fleet.world.set("policy", &[&fleet.good], json!({"probe": fleet.spec["probe"]})).await;
        fleet.world.ready(&fleet.set, names.len()).await;
        fleet
    }

    pub async fn empty(names: &[&str], mut rollout: Value) -> Self {
        let world = World::new().await;
        let mut tenants = Vec::new();
        for (index, name) in names.iter().enumerate() {
            tenants.push(world.tenant(name, index % 2).await);
        }
        world.label(&tenants[0].path(), "tier", Some("canary")).await;
        let scope = format!("{}-${{tenant.name}}", world.id);
        let good = fixtures::configuration(VALIDATING, &scope, &world.backend, &scope);
        if rollout["waves"].is_null() {
            rollout["waves"] = json!([{"clusterSelector": {"matchLabels": {"tier": "canary"}}}]);
        }
        let spec =
            json!({"probe": {"object": fixtures::subject(&scope, "deny"), "expect": "Denied"}, "rollout": rollout});
        Self { world, tenants, good, spec, set: format!("{SETS}/policy") }
    }

    pub fn with(&self, pointer: &str, value: Value) -> Value {
        let mut changed = self.good.clone();
        changed["webhooks"][0]["timeoutSeconds"] = json!(10);
        *changed.pointer_mut(pointer).unwrap() = value;
        changed
    }

    pub fn dead(&self) -> Value {
        self.with("/webhooks/0/clientConfig/url", json!(format!("https://127.0.0.1:{}/deny", free_port().unwrap())))
    }

    pub async fn put(&self, configurations: &[&Value]) {
        self.world.set("policy", configurations, self.spec.clone()).await;
    }

    pub fn scope(&self, index: usize) -> String {
        format!("{}-{}", self.world.id, self.tenants[index].name)
    }

    pub fn all(&self) -> Vec<&Tenant> {
        self.tenants.iter().collect()
    }

    pub fn writes(&self) -> Vec<usize> {
        self.tenants.iter().map(|tenant| tenant.writes().len()).collect()
    }

    pub async fn stage(&self, wave: u8, stage: &str) {
        eventually(stage, async || {
            let rollout = self.world.hub.get(&self.set).await?["status"]["rollout"].take();
            check!(rollout["wave"] == wave && rollout["stage"] == stage, "{rollout}")
        })
        .await;
    }
}
