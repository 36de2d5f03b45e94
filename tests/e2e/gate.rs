//! What could lock a cluster out is not delivered.

use hookherd_testbed::fixtures::{self, MUTATING};
use hookherd_testbed::{Authority, path};
use serde_json::{Value, json};

use crate::world::*;

/// A lock-out that harms nobody on a shared server, where no pod is ever made in kube-system.
fn on_system_pods(configuration: &Value) -> Value {
    let mut hazard = configuration.clone();
    hazard["webhooks"][0]["rules"][0]["resources"] = json!(["pods"]);
    hazard["webhooks"][0]["objectSelector"] = json!({});
    hazard["webhooks"][0]["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}});
    hazard
}

#[tokio::test]
async fn a_lock_out_is_held_until_that_webhook_and_rule_are_acknowledged() {
    let (mut world, a, good, set) = World::delivered().await;
    let hazard = on_system_pods(&good);
    let entry = |webhook: &str, rule: &str| json!({"webhook": webhook, "rule": rule, "reason": "tested"});
    for acknowledge in [
        json!([]),
        json!([entry("other.example.com", "intercepts-kube-system"), entry("deny.example.com", "self-deadlock")]),
    ] {
        world.set("policy", &[&hazard], json!({"acknowledge": acknowledge})).await;
        assert_says(
            &world.verdict(&set, "False", "Unsafe").await,
            &["intercepts-kube-system", "deny.example.com", "acknowledge:"],
        );
        world.verdict_saying(&a.path(), "False", "Unsafe", "stays at revision").await;
    }
    assert_eq!(a.writes().len(), 1);
    world.rests_across_restart(&[&a]).await;
    a.api.delete(&a.object_path(&good)).await.unwrap();
    a.has(&good, "/webhooks/0/rules/0/resources", json!(["configmaps"])).await;
    let newcomer = world.tenant("newcomer", 1).await;
    newcomer.has(&good, "/webhooks/0/rules/0/resources", json!(["configmaps"])).await;

    world
        .set("policy", &[&hazard], json!({"acknowledge": [entry("deny.example.com", "intercepts-kube-system")]}))
        .await;
    world.ready(&set, 2).await;
    a.has(&good, "/webhooks/0/namespaceSelector", hazard["webhooks"][0]["namespaceSelector"].clone()).await;
    world.hub.delete(&set).await.unwrap();
    gone(&world.hub, &set).await;
}

#[tokio::test]
async fn the_gate_judges_what_is_rendered_for_each_tenant() {
    let world = World::new().await;
    let (a, b) = (world.tenant("a", 0).await, world.tenant("b", 1).await);
    let mut configuration = on_system_pods(&world.validating());
    configuration["webhooks"][0]["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"] =
        json!("${values.in}");
    for tenant in [&a, &b] {
        world.patch_spec(&tenant.path(), json!({"values": {"in": "shop"}})).await;
    }
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 2).await;
    world.patch_spec(&a.path(), json!({"values": {"in": "kube-system"}})).await;
    world.verdict(&a.path(), "False", "Unsafe").await;
    world.verdict(&b.path(), "True", "Synced").await;

    configuration["webhooks"][0]["clientConfig"]["caBundle"] = json!(Authority::expired().unwrap().base64());
    world.set("policy", &[&configuration], json!({})).await;
    world.verdict_saying(&b.path(), "False", "Unsafe", "expired-ca").await;
    world.rest(&[&a, &b]).await;
    assert_eq!((a.writes().len(), b.writes().len()), (1, 1));
}

#[tokio::test]
async fn a_new_webhook_that_fails_closed_waits_for_its_backend() {
    let mut world = World::new().await;
    let a = world.tenant("a", 0).await;
    let (mut waiting, other) = (world.validating(), world.configuration(MUTATING, "other"));
    let mut open = waiting["webhooks"][0].clone();
    (open["name"], open["failurePolicy"]) = (json!("open.example.com"), json!("Ignore"));
    open["clientConfig"] = json!({"service": {"namespace": world.id, "name": "absent"}});
    waiting["webhooks"][0]["clientConfig"] = json!({"service": {"namespace": world.id, "name": "hooks"}});
    waiting["webhooks"].as_array_mut().unwrap().push(open);
    let set = world.set("policy", &[&waiting, &other], json!({})).await;
    world.verdict_saying(&set, "False", "BackendNotReady", "does not exist").await;
    a.mutates(&world.id).await;

    a.api.create(&fixtures::namespace(&world.id, json!({}))).await.unwrap();
    let metadata = json!({"namespace": world.id, "name": "hooks", "labels": {"kubernetes.io/service-name": "hooks"}});
    a.api
        .create(
            &json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 443}]}}),
        )
        .await
        .unwrap();
    // The address is never dialled: an API server calls the ClusterIP, which is on loopback.
    let endpoints = |ready: bool| json!([{"addresses": ["192.0.2.1"], "conditions": {"ready": ready}}]);
    let slice = json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4", "endpoints": endpoints(false)});
    a.api.create(&slice).await.unwrap();
    world.verdict_saying(&set, "False", "BackendNotReady", "has no ready endpoint").await;
    world.rests_across_restart(&[&a]).await;
    assert_eq!(a.object(&waiting).await, None);
    a.api.merge(&path(&slice), &json!({"endpoints": endpoints(true)})).await.unwrap();
    world.ready(&set, 1).await;

    // One that is in force already is changed and repaired whatever its backend does.
    a.api.delete(&path(&slice)).await.unwrap();
    waiting["webhooks"][0]["timeoutSeconds"] = json!(3);
    world.set("policy", &[&waiting, &other], json!({})).await;
    world.ready(&set, 1).await;
    waiting["webhooks"][1]["failurePolicy"] = json!("Fail");
    world.set("policy", &[&waiting, &other], json!({})).await;
    world.verdict_saying(&a.path(), "False", "BackendNotReady", "stays at revision").await;
    a.api.delete(&a.object_path(&waiting)).await.unwrap();
    a.has(&waiting, "/webhooks/1/failurePolicy", json!("Ignore")).await;
    world.patch_spec(&set, json!({"waitForBackend": false})).await;
    a.has(&waiting, "/webhooks/1/failurePolicy", json!("Fail")).await;
}
