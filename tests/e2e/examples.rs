//! The sets in `examples/` pass the lint, become Ready on real API servers, and take effect there.

use std::fs::read_to_string;

use base64::prelude::*;
use hookherd_testbed::{check, fixtures, gardener, path};
use serde_json::{Value, json};

use crate::world::*;

/// Lints an example as it is written, and returns it with the backend's `route` in place of every address and with the backend's CA.
///
/// An API server dials whatever a webhook names, so an example must reach a controller only through this.
async fn on_loopback(world: &World, name: &str, route: &str) -> Value {
    let file = repository().join("examples").join(name);
    let mut lint = world.cli("lint");
    lint.arg(&file);
    run(lint).await.ok();

    let mut set = serde_saphyr::from_str::<Value>(&read_to_string(file).unwrap()).unwrap();
    let spec = &mut set["spec"];
    spec.as_object_mut().unwrap().remove("endpoint");
    for configuration in spec["configurations"].as_array_mut().unwrap() {
        for webhook in configuration.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
            webhook["clientConfig"] = json!({"url": world.backend.url(route)});
        }
    }
    if let Some(ca) = spec.get_mut("ca") {
        world.hub.create(&fixtures::secret(&world.id, "ca", json!({"ca.crt": world.backend.ca.pem()}))).await.unwrap();
        *ca = json!({"secretRef": {"namespace": world.id, "name": "ca"}});
    }
    for pointer in ["/rollout/soak", "/rollout/warnFor"] {
        if let Some(wait) = spec.pointer_mut(pointer) {
            *wait = json!("1s");
        }
    }
    let rest = spec.to_string().replace(&world.backend.url(route), "");
    assert!(!rest.contains("://") && !rest.contains("\"service\""), "{name} still names an address: {rest}");
    set
}

/// A tenant that the examples select, with a namespace that has the label `opt_in`.
async fn production_tenant(world: &World, opt_in: &str) -> Tenant {
    let tenant = world.tenant("a", 0).await;
    world.label(&tenant.namespace_path(), "env", Some("prod")).await;
    tenant.api.create(&fixtures::namespace(&tenant.namespace, json!({opt_in: "true"}))).await.unwrap();
    tenant
}

async fn deliver(world: &World, set: &Value) {
    world.hub.create(set).await.unwrap();
    world.ready(&path(set), 1).await;
}

fn deployment(namespace: &str, verdict: &str, replicas: u32) -> Value {
    let labels = json!({"verdict": verdict});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "web"}]}});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": "web", "labels": labels},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    })
}

/// Waits until the tenant refuses `object` with `words`, and checks that it admits the same in a namespace that has not opted in.
async fn refuses(tenant: &Tenant, mut object: Value, words: &str) {
    eventually("a denial", async || {
        let answer = format!("{:?}", tenant.api.try_create(&object).await);
        check!(answer.contains(words), "{answer}")
    })
    .await;
    object["metadata"]["namespace"] = json!("default");
    tenant.api.try_create(&object).await.unwrap();
}

#[test]
fn every_example_has_a_test_and_is_in_the_readme() {
    let folder = repository().join("examples");
    let readme = read_to_string(folder.join("README.md")).unwrap();
    for file in folder.read_dir().unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        if name != "README.md" {
            assert_says(include_str!("examples.rs"), &[&format!("on_loopback(&world, \"{name}\"")]);
            assert_says(&readme, &[&format!("]({name})")]);
        }
    }
}

#[tokio::test]
async fn the_central_webhook_denies_and_an_edge_cluster_gets_its_patch() {
    let world = World::new().await;
    let tenant = production_tenant(&world, "example.com/check-images").await;
    world.label(&tenant.path(), "tier", Some("edge")).await;
    let set = on_loopback(&world, "central-webhook.yaml", "/deny").await;
    deliver(&world, &set).await;

    tenant.has(&set["spec"]["configurations"][0], "/webhooks/0/timeoutSeconds", json!(10)).await;
    refuses(&tenant, deployment(&tenant.namespace, "deny", 1), "denied the request").await;
    tenant.api.try_create(&deployment(&tenant.namespace, "allow", 1)).await.unwrap();
}

#[tokio::test]
async fn the_vendors_webhook_is_adopted_in_place_and_keeps_its_bundle() {
    let world = World::new().await;
    let tenant = production_tenant(&world, "vendor.example.com/scan").await;
    let set = on_loopback(&world, "adopted-vendor.yaml", "/deny").await;
    let configuration = &set["spec"]["configurations"][0];
    let bundle = json!(BASE64_STANDARD.encode(world.backend.ca.pem()));
    let mut installed = configuration.clone();
    installed["webhooks"][0]["clientConfig"]["caBundle"] = bundle.clone();
    // Without rules it denies nothing, so the denial below comes from the set.
    installed["webhooks"][0]["rules"] = json!([]);
    let installed = tenant.api.create(&installed).await.unwrap();
    deliver(&world, &set).await;

    let adopted = tenant.has(configuration, "/metadata/annotations/hookherd.dev~1set", json!("scanner")).await;
    assert_eq!(adopted["metadata"]["uid"], installed["metadata"]["uid"]);
    assert_eq!(adopted["webhooks"][0]["clientConfig"]["caBundle"], bundle);
    refuses(&tenant, deployment(&tenant.namespace, "deny", 1), "denied the request").await;
}

#[tokio::test]
async fn the_gardener_extension_mutates_in_a_discovered_shoot() {
    let mut world = World::idle().await;
    gardener::install_crds(&world.hub).await.unwrap();
    world.start(&["--discover=gardener", &format!("--namespace-selector=test={}", world.id)]).await;
    let shoot = world.account("a", 0).await;
    world.label(&shoot.namespace_path(), "gardener.cloud/role", Some("shoot")).await;
    world.hub.apply(&gardener::cluster(&shoot.namespace, json!({"kind": "Shoot"}))).await.unwrap();
    let _manager = world.manager(&shoot);
    deliver(&world, &on_loopback(&world, "gardener-extension.yaml", "/mutate").await).await;

    world.hub.get(&shoot.managed_resource("extension-provider-shoot-webhooks")).await.unwrap();
    let mut subject = fixtures::subject(&world.id, "allow");
    subject["metadata"]["labels"]["provider.example.com/mutate"] = json!("true");
    eventually("a mutation", async || {
        let admitted = shoot.api.try_create(&subject).await?;
        check!(admitted["metadata"]["annotations"] == json!({"mutated": "yes"}), "{admitted}")
    })
    .await;
}

#[tokio::test]
async fn the_policy_denies_above_the_default_limit_and_then_above_the_tenants_own() {
    let world = World::new().await;
    let tenant = production_tenant(&world, "example.com/limit-replicas").await;
    tenant.allow_policies().await;
    deliver(&world, &on_loopback(&world, "admission-policy.yaml", "").await).await;

    refuses(&tenant, deployment(&tenant.namespace, "allow", 51), "at most 50 replicas").await;
    tenant.api.try_create(&deployment(&tenant.namespace, "allow", 50)).await.unwrap();
    world.patch_spec(&tenant.path(), json!({"values": {"maxReplicas": "3"}})).await;
    refuses(&tenant, deployment(&tenant.namespace, "allow", 4), "at most 3 replicas").await;
}
