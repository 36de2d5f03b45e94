//! Objects that hookherd cannot read. Each affects only itself.

use hookherd_testbed::{Api, check, fixtures, path};
use serde_json::{Value, json};

use crate::world::*;

const LAST_DAY: &str = "9999-12-31T23:59:59Z";

/// Any client may write an object's managedFields.
async fn give_odd_managed_fields(api: &Api, path: &str) {
    let object = api.get(path).await.unwrap();
    let fields = json!({"f:metadata": {"f:name": {}}});
    let entry = json!({"manager": "odd", "operation": "Update", "apiVersion": object["apiVersion"], "time": LAST_DAY, "fieldsType": "FieldsV1", "fieldsV1": fields});
    let stored = api.merge(path, &json!({"metadata": {"managedFields": [entry]}})).await.unwrap();
    assert_says(&stored["metadata"]["managedFields"].to_string(), &[LAST_DAY]);
}

/// Changes a CRD as another version of hookherd might have it. The next test's CRDs replace it.
async fn loosen(world: &World, plural: &str, pointer: &str, schema: Value) {
    let crd = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.hookherd.dev");
    let pointer = format!("/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties{pointer}");
    world.hub.edit(&crd, |crd| *crd.pointer_mut(&pointer).unwrap() = schema.clone()).await.unwrap();
}

#[tokio::test]
async fn a_time_in_the_year_9999_on_anybodys_object_has_no_effect() {
    let (mut world, a, mut configuration, set) = World::delivered().await;
    let unrelated = path(&world.hub.create(&fixtures::secret(&world.id, "unrelated", json!({}))).await.unwrap());
    let record = format!("/api/v1/namespaces/{}/configmaps/hookherd-set-policy", world.id);
    for object in [unrelated, path(&a.secret(json!({}))), a.namespace_path(), record, a.path(), set.clone()] {
        give_odd_managed_fields(&world.hub, &object).await;
    }
    give_odd_managed_fields(&a.api, &a.object_path(&configuration)).await;
    // First the watches bring them, and then the lists.
    for timeout in [3, 4] {
        configuration["webhooks"][0]["timeoutSeconds"] = json!(timeout);
        world.patch_spec(&set, json!({"configurations": [configuration]})).await;
        a.has(&configuration, "/webhooks/0/timeoutSeconds", json!(timeout)).await;
        world.ready(&set, 1).await;
        world.rests_across_restart(&[&a]).await;
    }
    for command in ["status --check", "audit", "history policy"] {
        let ran = run(world.cli(command)).await;
        assert!(
            ran.code != Some(2) && ran.stdout.contains("policy") || command == "history policy" && ran.code == Some(0),
            "{ran:?}"
        );
    }
    assert!(!world.log().contains("ERROR"), "{}", world.log());
}

#[tokio::test]
async fn an_override_that_never_ends_is_refused_and_one_that_is_stored_says_so_on_itself() {
    let (world, a, configuration, set) = World::delivered().await;
    let name = world.overrides("fail-open policy --all --for 1h").await;
    let mut stored = world.hub.get(&format!("{OVERRIDES}/{name}")).await.unwrap();
    stored["metadata"] = json!({"name": "for-ever"});
    stored["spec"]["expiresAt"] = json!(LAST_DAY);
    assert_says(&format!("{:#}", world.hub.create(&stored).await.unwrap_err()), &["expiresAt is too far away"]);

    loosen(&world, "webhookoverrides", "/expiresAt", json!({"type": "string"})).await;
    eventually("the looser schema", async || world.hub.create(&stored).await).await;
    world.verdict_saying(&path(&stored), "Unknown", "Unreadable", "spec.expiresAt").await;
    let listed = run(world.cli("override list")).await.ok();
    assert!(listed.stdout.contains(&name) && listed.stderr.contains("for-ever cannot be read"), "{listed:?}");
    assert_says(&run(world.cli("override end for-ever")).await.stderr, &["spec.expiresAt", "kubectl"]);
    a.has(&configuration, "/webhooks/0/failurePolicy", json!("Ignore")).await;
    world.ready(&set, 1).await;
    world.hub.delete(&path(&stored)).await.unwrap();
}

#[tokio::test]
async fn an_unreadable_tenant_is_unknown_and_an_unreadable_set_is_left_in_place() {
    let (mut world, a, configuration, set) = World::delivered().await;
    let b = world.tenant("b", 1).await;
    world.ready(&set, 2).await;
    loosen(&world, "tenantclusters", "/deletionPolicy", json!({"type": "string"})).await;
    eventually("the looser schema", async || {
        world.hub.merge(&b.path(), &json!({"spec": {"deletionPolicy": "Archive"}})).await
    })
    .await;
    world.verdict_saying(&b.path(), "Unknown", "Unreadable", "spec.deletionPolicy").await;
    world.verdict_saying(&set, "Unknown", "TenantsNotReady", "/b is Unreadable").await;
    reaches(&world.hub, &set, "/status/tenants", json!({"matched": 2, "ready": 1, "unknown": 1, "failed": 0})).await;
    assert_says(&run(world.cli("status")).await.ok().stdout, &["Unreadable", "Archive"]);
    world.rests_across_restart(&[&a]).await;
    world.patch_spec(&b.path(), json!({"deletionPolicy": "Delete"})).await;
    world.ready(&set, 2).await;

    let mut deep = configuration.clone();
    deep["nested"] = (0..200).fold(json!(1), |inner, _| json!([inner]));
    // The reply is too deep for the test's own client too.
    let merge = async |configuration: &Value| world.patch_spec(&set, json!({"configurations": [configuration]})).await;
    merge(&deep).await;
    eventually("the report", async || {
        check!(world.events("default", "Unreadable").await.concat().contains("nested too deeply"))
    })
    .await;
    world.verdict(&a.path(), "False", "SetMissing").await;
    let status: Value = serde_json::from_str(&run(world.cli("status -o json")).await.ok().stdout).unwrap();
    assert_eq!(status["sets"][0]["reason"], "Unreadable");
    a.denies(&world.id).await;
    merge(&configuration).await;
    world.ready(&set, 2).await;
    assert_eq!((a.writes().len(), b.writes().len()), (1, 1));
}

#[tokio::test]
async fn a_status_with_an_unknown_value_loses_only_that() {
    let (mut world, a, configuration, set) = World::delivered().await;
    world.stop().await;
    let status = world.hub.get(&a.path()).await.unwrap()["status"].take();
    let mut odd = status.clone();
    odd["sets"][0]["objects"].as_array_mut().unwrap().push(json!({"kind": "KindOfALaterVersion", "name": "x"}));
    world.hub.merge(&format!("{}/status", a.path()), &json!({"status": odd})).await.unwrap();
    run(world.cli("status")).await.ok();

    world.start(&[]).await;
    reaches(&world.hub, &a.path(), "/status", status).await;
    eventually("the Event", async || {
        check!(world.events(&a.namespace, "Unreadable").await.concat().contains("KindOfALaterVersion"))
    })
    .await;
    a.api.delete(&a.object_path(&configuration)).await.unwrap();
    a.has(&configuration, "/webhooks/0/failurePolicy", json!("Fail")).await;
    world.ready(&set, 1).await;
}
