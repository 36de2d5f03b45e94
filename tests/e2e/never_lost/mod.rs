//! No rename, restore or typo takes a policy away, and nothing is deleted that hookherd has not made.

mod foreign;
mod renames;
mod restores;
mod typos;

use hookherd_testbed::fixtures::{self, MUTATING, VALIDATING};
use hookherd_testbed::{Traffic, check, path};
use serde_json::{Value, json};

use crate::check::{POLICY, URL, with};
use crate::world::*;

const BUNDLE: &str = "/webhooks/0/clientConfig/caBundle";
const TIMEOUT: &str = "/webhooks/0/timeoutSeconds";
const SET_MARK: &str = "/metadata/annotations/hookherd.dev~1set";

/// Requests that the policy must deny. One that is admitted shows its absence, and any other error a failed call.
struct Sentry(Traffic);

impl Sentry {
    async fn post(world: &World, tenants: &[&Tenant]) -> Self {
        for tenant in tenants {
            tenant.denies(&world.id).await;
        }
        Self(Traffic::start(tenants.iter().map(|tenant| (tenant.api.clone(), fixtures::subject(&world.id, "deny")))))
    }

    async fn saw_no_gap(&self) {
        let tally = self.0.tally().await.unwrap();
        let other = tally.failures.iter().find(|failure| !failure.contains("denied the request"));
        assert_eq!(other, None);
        assert!(tally.failures.len() >= tally.sent, "{} of {} were denied", tally.failures.len(), tally.sent);
    }
}

/// A configuration whose name does not depend on the tenant's.
fn named(world: &World) -> Value {
    fixtures::configuration(VALIDATING, &world.id, &world.backend, &world.id)
}

fn waves(soak: &str) -> Value {
    json!({"waves": [{"clusterSelector": {"matchLabels": {"tier": "canary"}}}], "soak": soak})
}

async fn uid(tenant: &Tenant, configuration: &Value) -> Value {
    tenant.object(configuration).await.unwrap()["metadata"]["uid"].take()
}

/// Has the tenant fill in the backend's CA, as an injector does.
async fn inject(world: &World, tenant: &Tenant, configuration: &Value) -> Value {
    tenant.has(configuration, "/webhooks/0/name", json!("deny.example.com")).await;
    let bundle = json!(world.backend.ca.base64());
    tenant.edit(configuration, |object| object["webhooks"][0]["clientConfig"]["caBundle"] = bundle.clone()).await;
    bundle
}

fn without_bundle(configuration: &Value) -> Value {
    let mut bare = configuration.clone();
    bare["webhooks"][0]["clientConfig"].as_object_mut().unwrap().remove("caBundle");
    bare
}

fn record_path(world: &World, set: &str) -> String {
    format!("/api/v1/namespaces/{}/configmaps/hookherd-set-{set}", world.id)
}

fn selecting(label: &str, value: &str) -> Value {
    json!({"tenants": {"namespaceSelector": {"matchLabels": {label: value}}}})
}

fn only_canary(world: &World) -> Value {
    with(&selecting("test", &world.id)["tenants"], "/clusterSelector", json!({"matchLabels": {"tier": "canary"}}))
}
