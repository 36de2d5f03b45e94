//! Sets reach the tenants that they select, rendered for each.

use hookherd_testbed::fixtures::MUTATING;
use serde_json::{Value, json};

use crate::world::*;

#[tokio::test]
async fn labelling_a_namespace_delivers_and_unlabelling_removes() {
    let mut world = World::new().await;
    let (a, b) = (world.tenant("a", 0).await, world.tenant("b", 1).await);
    world.label(&b.namespace_path(), "test", None).await;
    let (validating, mutating) = (world.validating(), world.configuration(MUTATING, "hooks"));
    let set = world.set("policy", &[&validating, &mutating], json!({})).await;
    world.ready(&set, 1).await;
    world.verdict_saying(&b.path(), "True", "Synced", "no WebhookSet").await;
    b.admits(&world.id).await;

    world.label(&b.namespace_path(), "test", Some(&world.id)).await;
    let ready = world.ready(&set, 2).await;
    assert_says(condition(&ready, "Ready")["message"].as_str().unwrap(), &["applied, not probed"]);
    for tenant in [&a, &b] {
        tenant.denies(&world.id).await;
        tenant.mutates(&world.id).await;
        let status = world.hub.get(&tenant.path()).await.unwrap()["status"].take();
        assert_eq!(status["sets"][0]["revision"], ready["status"]["revision"]);
        assert_eq!(status["sets"][0]["objects"].as_array().unwrap().len(), 2);
        assert_eq!(status["kubernetesVersion"], tenant.api.get("/version").await.unwrap()["gitVersion"]);
    }
    world.rests_across_restart(&[&a, &b]).await;

    world.label(&b.namespace_path(), "test", None).await;
    b.loses(&validating).await;
    b.loses(&mutating).await;
    b.admits(&world.id).await;
    world.ready(&set, 1).await;
    world.rest(&[&a, &b]).await;
    assert_eq!((a.writes().len(), b.writes().len()), (2, 4));
    a.denies(&world.id).await;
}

#[tokio::test]
async fn a_change_costs_each_tenant_one_write_there_and_one_on_the_hub() {
    let (world, a, mut configuration, set) = World::delivered().await;
    let b = world.tenant("b", 1).await;
    world.ready(&set, 2).await;
    let before = world.rest(&[&a, &b]).await;
    configuration["webhooks"][0]["timeoutSeconds"] = json!(3);
    world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 2).await;
    let after = world.rest(&[&a, &b]).await;
    let more = |part: &str| {
        let count =
            |writes: &[hookherd_testbed::Request]| writes.iter().filter(|write| write.uri.contains(part)).count();
        count(&after) - count(&before)
    };
    assert_eq!([more("webhookconfigurations"), more("tenantclusters"), more("events")], [2, 2, 0]);
    b.has(&configuration, "/webhooks/0/timeoutSeconds", json!(3)).await;
}

#[tokio::test]
async fn the_cluster_selector_narrows_and_dropped_parts_of_a_manifest_leave() {
    let world = World::new().await;
    let (a, b) = (world.tenant("a", 0).await, world.tenant("b", 0).await);
    world.label(&a.path(), "tier", Some("canary")).await;
    let (mut kept, dropped) = (world.validating(), world.configuration(MUTATING, "hooks"));
    kept["metadata"]["labels"] = json!({"old": "1", "both": "1"});
    kept["metadata"]["annotations"] = json!({"old": "1"});
    let canaries = json!({"matchExpressions": [{"key": "tier", "operator": "In", "values": ["canary"]}]});
    let spec = json!({"tenants": {"namespaceSelector": {}, "clusterSelector": canaries}});
    let set = world.set("policy", &[&kept, &dropped], spec.clone()).await;
    world.ready(&set, 1).await;

    a.edit(&kept, |object| object["metadata"]["labels"]["theirs"] = json!("1")).await;
    kept["metadata"]["labels"] = json!({"both": "2"});
    kept["metadata"]["annotations"] = json!({});
    world.set("policy", &[&kept], spec).await;
    a.loses(&dropped).await;
    let metadata = a.object(&kept).await.unwrap()["metadata"].take();
    assert_eq!([&metadata["labels"]["old"], &metadata["annotations"]["old"]], [&Value::Null; 2]);
    assert_eq!([&metadata["labels"]["both"], &metadata["labels"]["theirs"]], ["2", "1"]);
    world.rest(&[&a, &b]).await;
    assert_eq!(b.writes(), []);
}

#[tokio::test]
async fn variables_stay_text_and_a_missing_one_fails_only_its_tenant() {
    let world = World::new().await;
    let (a, b) = (world.tenant("a", 0).await, world.tenant("b", 1).await);
    let hostile = "x' || true || \"/?#\\ ${tenant.name}\n";
    world.patch_spec(&a.path(), json!({"values": {"v": hostile}})).await;
    let mut configuration = world.validating();
    configuration["metadata"]["annotations"] = json!({"note": "${namespace.labels.test} ${tenant.namespace} $${kept}"});
    let mut second = configuration["webhooks"][0].clone();
    second["name"] = json!("second.example.com");
    second["clientConfig"]["url"] = json!("https://localhost:1/${values.v}");
    // If the value escaped its string, this would be true, and the dead URL would fail the request.
    second["matchConditions"] = json!([{"name": "c", "expression": "object.metadata.name == '${values.v}'"}]);
    configuration["webhooks"].as_array_mut().unwrap().push(second);
    let set = world.set("policy", &[&configuration], unchecked(json!({}))).await;

    let note = json!(format!("{} {} ${{kept}}", world.id, a.namespace));
    let object = a.has(&configuration, "/metadata/annotations/note", note).await;
    let url = "https://localhost:1/x%27%20%7C%7C%20true%20%7C%7C%20%22%2F%3F%23%5C%20%24%7Btenant.name%7D%0A";
    assert_eq!(object["webhooks"][1]["clientConfig"]["url"], url);
    a.denies(&world.id).await;
    a.api.try_create(&hookherd_testbed::fixtures::subject(&world.id, "allow")).await.unwrap();
    assert_says(&world.verdict(&b.path(), "False", "RenderFailed").await, &["${values.v}", "spec.values"]);
    let status =
        reaches(&world.hub, &set, "/status/tenants", json!({"matched": 2, "ready": 1, "failed": 1, "unknown": 0}))
            .await;
    assert_eq!(status["status"]["problems"][0]["tenant"], format!("{}/b", b.namespace));
    assert_eq!(condition(&status, "Ready")["reason"], "TenantsNotReady");

    world.patch_spec(&b.path(), json!({"values": {"v": "1"}})).await;
    world.ready(&set, 2).await;
    world.rest(&[&a, &b]).await;
}

#[tokio::test]
async fn suspending_either_object_stops_writes_but_not_the_cleanup() {
    let (world, a, configuration, set) = World::delivered().await;
    for suspended in [a.path(), set.clone()] {
        world.patch_spec(&suspended, json!({"suspend": true})).await;
        world.verdict(&suspended, "True", "Suspended").await;
        world.verdict(&a.path(), "True", "Suspended").await;
        let before = a.writes();
        a.edit(&configuration, |object| object["webhooks"][0]["failurePolicy"] = json!("Ignore")).await;
        world.label(&a.namespace_path(), "test", None).await;
        world.rest(&[&a]).await;
        assert_eq!(a.writes(), before);
        world.label(&a.namespace_path(), "test", Some(&world.id)).await;
        reaches(&world.hub, &set, "/status/tenants/matched", json!(1)).await;
        world.patch_spec(&suspended, json!({"suspend": false})).await;
        a.has(&configuration, "/webhooks/0/failurePolicy", json!("Fail")).await;
        world.ready(&set, 1).await;
    }
    world.patch_spec(&a.path(), json!({"suspend": true})).await;
    world.hub.delete(&set).await.unwrap();
    a.loses(&configuration).await;
    gone(&world.hub, &set).await;
}

#[tokio::test]
async fn leaving_the_controllers_selector_only_releases_the_finalizer() {
    let world = World::with(&["--namespace-selector", "managed in (yes)"]).await;
    let (a, configuration) = (world.tenant("a", 0).await, world.validating());
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 0).await;
    world.rest(&[&a]).await;
    assert_eq!(a.requests(), []);

    world.label(&a.namespace_path(), "managed", Some("yes")).await;
    world.ready(&set, 1).await;
    world.label(&a.namespace_path(), "managed", None).await;
    reaches(&world.hub, &a.path(), "/metadata/finalizers", Value::Null).await;
    world.ready(&set, 0).await;
    world.rest(&[&a]).await;
    assert_eq!(a.writes().len(), 1);
    a.denies(&world.id).await;
}
