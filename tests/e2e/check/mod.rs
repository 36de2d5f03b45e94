//! Prove, then enforce: with default settings, no mistake in an endpoint or a CA fails a request.

mod certificates;
mod disarmed;
mod health;
mod mistakes;
mod object;

use hookherd_testbed::fixtures::{self, VALIDATING};
use hookherd_testbed::{Relay, Traffic, check, free_port};
use serde_json::{Value, json};

use crate::world::*;

pub const URL: &str = "/webhooks/0/clientConfig/url";
pub const POLICY: &str = "/webhooks/0/failurePolicy";
pub const CONDITIONS: &str = "/webhooks/0/matchConditions";

/// One tenant with requests flowing, and a webhook that reaches its backend through a relay.
struct Site {
    world: World,
    a: Tenant,
    way: Relay,
    good: Value,
    set: String,
    traffic: Traffic,
}

impl Site {
    /// Nothing is delivered yet.
    async fn empty() -> Self {
        let world = World::new().await;
        let a = world.tenant("a", 0).await;
        let way = Relay::start(world.backend.port).await.unwrap();
        let good = with(&world.validating(), URL, json!(format!("{}/deny", way.url())));
        let traffic = Traffic::start([(a.api.clone(), fixtures::subject(&world.id, "allow"))]);
        Self { world, a, way, good, set: format!("{SETS}/policy"), traffic }
    }

    async fn delivered(spec: Value) -> Self {
        let site = Self::empty().await;
        site.world.set("policy", &[&site.good], spec).await;
        site.world.ready(&site.set, 1).await;
        site.a.denies(&site.world.id).await;
        site
    }

    async fn put(&self, configuration: &Value) {
        self.world.set("policy", &[configuration], json!({})).await;
    }

    async fn is(&self, reason: &str, words: &str) -> String {
        self.world.verdict_saying(&self.a.path(), "False", reason, words).await
    }

    async fn no_request_failed(&self) {
        no_request_failed(&self.traffic).await;
    }
}

pub async fn no_request_failed(traffic: &Traffic) {
    let tally = traffic.tally().await.unwrap();
    assert!(
        tally.failures.is_empty(),
        "{} of {} requests failed: {}",
        tally.failures.len(),
        tally.sent,
        tally.failures[0]
    );
}

async fn some_request_fails(traffic: &Traffic) {
    eventually("a failed request", async || check!(!traffic.tally().await?.failures.is_empty())).await;
}

/// The configuration with one field set, whose parent must exist.
pub fn with(configuration: &Value, pointer: &str, value: Value) -> Value {
    let (parent, field) = pointer.rsplit_once('/').unwrap();
    let mut changed = configuration.clone();
    changed.pointer_mut(parent).unwrap()[field] = value;
    changed
}

fn dead_url() -> Value {
    json!(format!("https://127.0.0.1:{}/deny", free_port().unwrap()))
}

fn disarming() -> Value {
    json!([{"name": "hookherd.dev/disarmed", "expression": "false"}])
}

/// A configuration for the creation of Secrets, and a Secret that it matches.
fn on_secrets(world: &World, kind: &str, path: &str) -> (Value, Value) {
    let configuration = with(&world.configuration(kind, "secrets"), URL, json!(world.backend.url(path)));
    let mut secret = fixtures::secret("default", "subject", json!({}));
    secret["metadata"]["labels"] = json!({"scope": world.id});
    (with(&configuration, "/webhooks/0/rules/0/resources", json!(["secrets"])), secret)
}

/// Somebody else's configuration.
fn foreign(world: &World, name: &str, url: Value) -> Value {
    with(&fixtures::configuration(VALIDATING, name, &world.backend, &world.id), URL, url)
}
