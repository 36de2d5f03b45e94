//! `hookherd purge`.

use hookherd_manifest::Owner;
use hookherd_testbed::fixtures::{self, VALIDATING};
use hookherd_testbed::{Mode, gardener, path};
use serde_json::{Value, json};

use crate::diff::{allow_secrets, fail_open, only_reading};
use crate::world::*;

const POLICY: &str = "/webhooks/0/failurePolicy";

async fn is_finalized(world: &World, path: &str) -> bool {
    world.hub.get(path).await.unwrap()["metadata"]["finalizers"].to_string().contains("hookherd.dev/cleanup")
}

#[tokio::test]
async fn it_deletes_or_orphans_what_is_ours_and_keeps_the_finalizers_of_what_it_missed() {
    let mut world = World::idle().await;
    let mut command = world.command(&world.id, &world.hub_relay).await;
    world.launch(command.args(["--instance", "blue"])).await;
    let (a, kept, away) = (world.tenant("a", 0).await, world.tenant("kept", 1).await, world.tenant("away", 1).await);
    world.patch_spec(&kept.path(), json!({"deletionPolicy": "Orphan"})).await;
    world.label(&a.path(), "ca", Some("own")).await;
    allow_secrets(&world, &a).await;
    let (configuration, second) = (world.validating(), world.configuration(VALIDATING, "second"));
    let set = world.set("policy", &[&configuration], json!({})).await;
    let tenants = json!({"namespaceSelector": {}, "clusterSelector": {"matchLabels": {"ca": "own"}}});
    let ca = world.managed(json!({"location": "Tenant"}), "1h");
    let only_a = world.set("local", &[&second], unchecked(json!({"ca": ca, "tenants": tenants}))).await;
    world.ready(&set, 3).await;
    world.ready(&only_a, 1).await;
    let original = kept.object(&configuration).await.unwrap();
    fail_open(&world).await;
    for tenant in [&a, &kept, &away] {
        tenant.has(&configuration, POLICY, json!("Ignore")).await;
    }
    let mut foreign = fixtures::configuration(VALIDATING, &format!("{}-foreign", world.id), &world.backend, &world.id);
    foreign["metadata"]["labels"] = json!({"hookherd.dev/owner": "0".repeat(32)});
    let foreign = a.api.create(&foreign).await.unwrap();

    let refused = only_reading(&world, &[&a, &kept, &away], "purge --confirm").await;
    assert_eq!(refused.code, Some(2));
    assert_says(&refused.stderr, &["a controller is running", "--ignore-controller"]);
    let mistyped = only_reading(&world, &[&a, &kept, &away], "purge --confirm --namespace nope").await;
    assert_eq!(mistyped.code, Some(2));
    assert_says(&mistyped.stderr, &["warning: --namespace is nope", "a controller is running"]);
    // Its Lease still names it.
    world.kill();
    let dry = only_reading(&world, &[&a, &kept, &away], "purge").await.ok();
    assert_says(&dry.stderr, &["dry run: 13 changes to make"]);
    let wrong = only_reading(&world, &[&a, &kept, &away], "purge --confirm --ignore-controller --instance green").await;
    assert_eq!(wrong.code, Some(1));
    assert_says(&wrong.stderr, &["check --instance", "3 clusters missed"]);

    away.relay.set(Mode::Fail);
    world
        .hub
        .merge(&a.path(), &json!({"metadata": {"finalizers": ["example.com/other", "hookherd.dev/cleanup"]}}))
        .await
        .unwrap();
    let ran = run(world.cli("purge --confirm --ignore-controller -o json")).await;
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!((ran.code, &report["missed"][0]["tenant"]), (Some(1), &json!(format!("{}/away", away.namespace))));
    assert_eq!(
        report["finalizersKept"],
        json!([format!("TenantCluster {}/away", away.namespace), "WebhookSet policy"])
    );
    assert_eq!((a.object(&configuration).await, a.object(&second).await), (None, None));
    let check_objects = a
        .api
        .list(&format!(
            "{}?labelSelector=hookherd.dev/owner={}",
            stored::configurations()[1],
            Owner::new("blue", &a.namespace, "a").as_str()
        ))
        .await;
    assert_eq!(check_objects.unwrap(), [Value::Null; 0]);
    assert_eq!(a.api.find(&world.serving_path()).await.unwrap(), None);
    assert_eq!(a.api.get(&path(&foreign)).await.unwrap(), foreign);
    let orphan = kept.object(&configuration).await.unwrap();
    assert_eq!(
        (&orphan["webhooks"], &orphan["metadata"]["uid"]),
        (&original["webhooks"], &original["metadata"]["uid"])
    );
    assert!(orphan["metadata"]["labels"].is_null() && orphan["metadata"]["annotations"].is_null(), "{orphan}");
    assert_eq!(world.hub.get(&a.path()).await.unwrap()["metadata"]["finalizers"], json!(["example.com/other"]));
    for (path, expected) in [(&kept.path(), false), (&only_a, false), (&away.path(), true), (&set, true)] {
        assert_eq!(is_finalized(&world, path).await, expected, "{path}");
    }

    away.relay.set(Mode::Pass);
    world.erase(&set).await;
    let unknown = run(world.cli("purge --confirm --ignore-controller")).await;
    assert_says(&unknown.stderr, &["the hub has no WebhookSet \"policy\""]);
    run(world.cli("purge --confirm --ignore-controller --abandon-missed")).await;
    assert!(!is_finalized(&world, &away.path()).await && away.object(&configuration).await.is_some());
    run(world.cli("purge --confirm --ignore-controller --delete-unknown")).await.ok();
    assert_eq!(away.object(&configuration).await, None);
}

#[tokio::test]
async fn with_orphan_every_webhook_stays_in_force_without_our_marks() {
    let (mut world, a, configuration, set) = World::delivered().await;
    let before = a.object(&configuration).await.unwrap();
    world.stop().await;
    run(world.cli("purge --confirm --orphan")).await.ok();
    let after = a.object(&configuration).await.unwrap();
    assert_eq!((&after["webhooks"], &after["metadata"]["uid"]), (&before["webhooks"], &before["metadata"]["uid"]));
    assert!(after["metadata"]["labels"].is_null() && after["metadata"]["annotations"].is_null(), "{after}");
    assert!(!is_finalized(&world, &set).await && !is_finalized(&world, &a.path()).await);
    a.denies(&world.id).await;
}

#[tokio::test]
async fn it_takes_back_managed_resources_and_never_deletes_a_borrowed_one() {
    let mut world = World::new().await;
    let (a, kept) =
        (world.indirect("a", json!({})).await, world.indirect("kept", json!({"deletionPolicy": "Orphan"})).await);
    let _managers = [world.manager(&a), world.manager(&kept)];
    let metadata = json!({"namespace": a.namespace, "name": "theirs"});
    let theirs = json!({"apiVersion": "resources.gardener.cloud/v1alpha1", "kind": "ManagedResource", "metadata": metadata, "spec": {"secretRefs": []}});
    world.hub.create(&theirs).await.unwrap();
    let (configuration, lent) = (world.validating(), world.configuration(VALIDATING, "lent"));
    let set = world.set("policy", &[&configuration], json!({})).await;
    world
        .set("lent", &[&lent], json!({"gardener": {"managedResourceName": "theirs", "createIfNotExists": false}}))
        .await;
    world.ready(&set, 2).await;
    fail_open(&world).await;
    a.has(&lent, POLICY, json!("Fail")).await;
    for tenant in [&a, &kept] {
        tenant.has(&configuration, POLICY, json!("Ignore")).await;
    }
    world.stop().await;

    assert_says(&only_reading(&world, &[], "purge").await.ok().stdout, &["end overrides", "ManagedResource/theirs"]);
    run(world.cli("purge --confirm")).await.ok();
    assert_eq!(a.object(&configuration).await, None);
    assert_eq!(kept.object(&configuration).await.unwrap().pointer(POLICY).unwrap(), "Fail");
    assert!(world.hub.list(&gardener::managed_resources(&kept.namespace)).await.unwrap().is_empty());
    world.payloads(&kept, 0).await;
    let left = [world.hub.list(&gardener::managed_resources(&a.namespace)).await.unwrap(), world.payloads(&a, 1).await]
        .concat();
    assert_eq!((left.len(), &left[0]["spec"]["secretRefs"][0]["name"]), (2, &left[1]["metadata"]["name"]));
    assert!(left.iter().all(|it| it["metadata"]["labels"]["hookherd.dev/owner"].is_null()));
    assert!(a.object(&lent).await.is_some() && !is_finalized(&world, &set).await);
    assert_says(&run(world.cli("purge --confirm")).await.ok().stderr, &["0 changes made"]);
}
