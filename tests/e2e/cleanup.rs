//! Deletion cleans up, ends in bounded time, and never takes more than was meant.

use hookherd_testbed::{Mode, path};
use serde_json::{Value, json};

use crate::world::*;

async fn orphaned(tenant: &Tenant, configuration: &Value, before: &Value) {
    let object = tenant.has(configuration, "/metadata/labels", Value::Null).await;
    assert_eq!(object["metadata"]["annotations"], Value::Null);
    assert_eq!((&object["metadata"]["uid"], &object["webhooks"]), (&before["metadata"]["uid"], &before["webhooks"]));
}

async fn records(world: &World) -> usize {
    world.hub.list(&format!("/api/v1/namespaces/{}/configmaps", world.id)).await.unwrap().len()
}

#[tokio::test]
async fn deleting_a_tenant_or_a_set_cleans_up_before_it_goes() {
    let (world, a, configuration, set) = World::delivered().await;
    let b = world.tenant("b", 1).await;
    world.ready(&set, 2).await;
    for (deleted, tenant) in [(b.path(), &b), (set, &a)] {
        tenant.denies(&world.id).await;
        world.hub.delete(&deleted).await.unwrap();
        gone(&world.hub, &deleted).await;
        assert_eq!(tenant.object(&configuration).await, None);
        tenant.admits(&world.id).await;
    }
    reaches(&world.hub, &a.path(), "/status/sets", json!([])).await;
    world.rest(&[&a, &b]).await;
    assert_eq!(records(&world).await, 0);
}

#[tokio::test]
async fn orphan_on_either_object_takes_only_our_marks() {
    let (world, a, configuration, set) = World::delivered().await;
    let (b, c) = (world.tenant("b", 1).await, world.tenant("c", 1).await);
    world.ready(&set, 3).await;
    let orphan = json!({"deletionPolicy": "Orphan"});

    let before = b.object(&configuration).await.unwrap();
    world.patch_spec(&b.path(), orphan.clone()).await;
    world.hub.delete(&b.path()).await.unwrap();
    orphaned(&b, &configuration, &before).await;

    let before = c.object(&configuration).await.unwrap();
    world.patch_spec(&set, orphan).await;
    world.ready(&set, 2).await;
    world.label(&c.namespace_path(), "test", None).await;
    orphaned(&c, &configuration, &before).await;

    let before = a.object(&configuration).await.unwrap();
    world.hub.delete(&set).await.unwrap();
    gone(&world.hub, &set).await;
    orphaned(&a, &configuration, &before).await;
    world.rest(&[&a, &b, &c]).await;
    a.denies(&world.id).await;
}

#[tokio::test]
async fn a_deletion_that_asks_to_orphan_keeps_the_webhooks_even_if_the_controller_restarts() {
    let (mut world, a, configuration, set) = World::delivered().await;
    let b = world.tenant("b", 1).await;
    world.ready(&set, 2).await;
    for (deleted, tenant, restarts) in [(b.path(), &b, false), (set, &a, true)] {
        let before = tenant.object(&configuration).await.unwrap();
        tenant.relay.set(if restarts { Mode::Fail } else { Mode::Pass });
        world.hub.delete(&format!("{deleted}?propagationPolicy=Orphan")).await.unwrap();
        // This is the garbage collector's part.
        let collect = |object: &mut Value| {
            object["metadata"]["finalizers"].as_array_mut().unwrap().retain(|name| name != "orphan");
        };
        world.hub.edit(&deleted, collect).await.unwrap();
        if restarts {
            reaches(&world.hub, &deleted, "/spec/deletionPolicy", json!("Orphan")).await;
            world.start(&[]).await;
            tenant.relay.set(Mode::Pass);
        }
        gone(&world.hub, &deleted).await;
        orphaned(tenant, &configuration, &before).await;
    }
    world.rest(&[&a, &b]).await;
    a.denies(&world.id).await;
}

#[tokio::test]
async fn a_tenant_whose_cluster_is_gone_is_deleted_after_the_timeout_and_says_what_is_left() {
    let (mut world, a, configuration, _) = World::delivered().await;
    world.start(&["--cleanup-timeout=2s"]).await;
    a.relay.set(Mode::Hang);
    world.hub.delete(&a.path()).await.unwrap();
    gone(&world.hub, &a.path()).await;
    assert_says(&world.events(&a.namespace, "CleanupIncomplete").await.concat(), &[&format!("{}-hooks-a", world.id)]);
    assert!(a.object(&configuration).await.is_some());
}

#[tokio::test]
async fn a_tenant_that_was_never_reached_is_deleted_without_waiting() {
    let world = World::new().await;
    let a = world.account("a", 0).await;
    world.hub.create(&a.resource()).await.unwrap();
    world.verdict(&a.path(), "False", "SecretMissing").await;
    world.hub.delete(&a.path()).await.unwrap();
    gone(&world.hub, &a.path()).await;
}

#[tokio::test]
async fn a_tenant_is_cleaned_up_even_if_its_secret_goes_first() {
    let (world, a, configuration, _) = World::delivered().await;
    world.hub.delete(&path(&a.secret(json!({})))).await.unwrap();
    world.verdict(&a.path(), "False", "SecretMissing").await;
    world.hub.delete(&a.path()).await.unwrap();
    gone(&world.hub, &a.path()).await;
    assert_eq!(a.object(&configuration).await, None);
}

#[tokio::test]
async fn a_returning_tenant_obeys_the_tombstone_of_a_set_that_was_deleted_meanwhile() {
    let (mut world, a, configuration, set) = World::delivered().await;
    world.start(&["--cleanup-timeout=2s"]).await;
    a.relay.set(Mode::Fail);
    world.verdict(&a.path(), "Unknown", "Unreachable").await;
    world.hub.delete(&set).await.unwrap();
    gone(&world.hub, &set).await;
    world.rest(&[&a]).await;
    assert_says(&world.events("default", "CleanupIncomplete").await.concat(), &[&a.namespace]);

    world.start(&[]).await;
    assert!(a.object(&configuration).await.is_some());
    a.relay.set(Mode::Pass);
    a.loses(&configuration).await;
    world.verdict(&a.path(), "True", "Synced").await;
    world.rest(&[&a]).await;
    assert_eq!(records(&world).await, 0);
}

#[tokio::test]
async fn somebody_elses_finalizer_keeps_an_object_listed_and_is_not_removed() {
    let (world, a, configuration, set) = World::delivered().await;
    a.edit(&configuration, |object| object["metadata"]["finalizers"] = json!(["example.com/hold"])).await;
    world.hub.delete(&set).await.unwrap();
    world.verdict_saying(&a.path(), "Unknown", "Progressing", "example.com/hold").await;
    world.verdict_saying(&set, "Unknown", "Progressing", &a.namespace).await;
    world.rest(&[&a]).await;
    a.edit(&configuration, |object| object["metadata"]["finalizers"] = json!([])).await;
    gone(&world.hub, &set).await;
}

#[tokio::test]
async fn a_hub_restored_with_its_tenants_before_its_sets_deletes_nothing() {
    let (mut world, a, configuration, set) = World::delivered().await;
    let before = a.object(&configuration).await;
    world.stop().await;
    for object in [&set, &a.path(), &format!("/api/v1/namespaces/{}/configmaps/hookherd-set-policy", world.id)] {
        world.erase(object).await;
    }
    world.start(&[]).await;
    world.hub.create(&a.resource()).await.unwrap();
    assert_says(&world.verdict(&a.path(), "False", "SetMissing").await, &["policy", "left alone"]);
    world.rests_across_restart(&[&a]).await;

    world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 1).await;
    world.rest(&[&a]).await;
    assert_eq!((a.writes().len(), a.object(&configuration).await), (1, before));
}

#[tokio::test]
async fn deleting_either_crd_orphans_everything() {
    for plural in ["webhooksets", "tenantclusters"] {
        let (world, a, configuration, _) = World::delivered().await;
        let before = a.object(&configuration).await.unwrap();
        let crd = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.hookherd.dev");
        world.hub.delete(&crd).await.unwrap();
        gone(&world.hub, &crd).await;
        orphaned(&a, &configuration, &before).await;
        a.denies(&world.id).await;
    }
}
