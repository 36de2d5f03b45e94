//! Only what is ours is changed.

use hookherd_testbed::fixtures::MUTATING;
use serde_json::{Value, json};

use crate::world::*;

/// Puts the object of `configuration` into the tenant by hand, with another timeout.
async fn plant(tenant: &Tenant, configuration: &Value, labels: Value) -> Value {
    let mut object = configuration.clone();
    let name = object["metadata"]["name"].as_str().unwrap().replace("${tenant.name}", &tenant.name);
    object["metadata"] = json!({"name": name, "labels": labels});
    object["webhooks"][0]["timeoutSeconds"] = json!(1);
    tenant.api.create(&object).await.unwrap()
}

#[tokio::test]
async fn an_unowned_object_is_untouched_until_adopted_in_place() {
    let mut world = World::new().await;
    let (a, configuration) = (world.tenant("a", 0).await, world.validating());
    let theirs = plant(&a, &configuration, json!({"theirs": "1"})).await;
    let set = world.set("policy", &[&configuration], json!({})).await;
    assert_says(&world.verdict(&a.path(), "False", "Conflict").await, &["-hooks-a", "adopt: true"]);
    world.rests_across_restart(&[&a]).await;
    world.hub.delete(&set).await.unwrap();
    gone(&world.hub, &set).await;
    assert_eq!((a.writes(), a.object(&configuration).await), (vec![], Some(theirs.clone())));

    world.set("policy", &[&configuration], json!({"adopt": true})).await;
    world.ready(&set, 1).await;
    let adopted = a.has(&configuration, "/webhooks/0/timeoutSeconds", json!(10)).await;
    assert_eq!(adopted["metadata"]["uid"], theirs["metadata"]["uid"]);
    assert_eq!(adopted["metadata"]["labels"]["theirs"], "1");
}

#[tokio::test]
async fn another_owners_object_is_never_adopted_and_its_name_is_taken_once_free() {
    let world = World::new().await;
    let (a, configuration) = (world.tenant("a", 0).await, world.validating());
    plant(&a, &configuration, json!({"hookherd.dev/owner": "0123456789abcdef0123456789abcdef"})).await;
    let set = world.set("policy", &[&configuration], json!({"adopt": true})).await;
    world.verdict_saying(&a.path(), "False", "Conflict", "another TenantCluster or hookherd instance").await;
    world.rest(&[&a]).await;
    assert_eq!(a.writes(), []);

    // No watch shows this. The periodic read does.
    a.api.delete(&a.object_path(&configuration)).await.unwrap();
    world.ready(&set, 1).await;
    a.denies(&world.id).await;
}

#[tokio::test]
async fn the_holder_keeps_an_object_that_two_sets_want_and_hands_it_over_in_place() {
    let mut world = World::new().await;
    let (a, configuration) = (world.tenant("a", 0).await, world.validating());
    let (mut rival, own) = (configuration.clone(), world.configuration(MUTATING, "own"));
    rival["webhooks"][0]["timeoutSeconds"] = json!(2);
    let older = world.set("a-older", &[&own], json!({})).await;
    let holder = world.set("b-holder", &[&configuration], json!({})).await;
    world.ready(&holder, 1).await;
    let held = a.object(&configuration).await.unwrap();

    world.set("a-older", &[&own, &rival], json!({"adopt": true})).await;
    assert_says(&world.verdict(&older, "False", "Conflict").await, &["WebhookSet b-holder"]);
    world.rests_across_restart(&[&a]).await;
    world.ready(&holder, 1).await;
    assert_eq!(a.object(&configuration).await.as_ref(), Some(&held));

    world.hub.delete(&holder).await.unwrap();
    gone(&world.hub, &holder).await;
    world.ready(&older, 1).await;
    let taken = a.has(&configuration, "/webhooks/0/timeoutSeconds", json!(2)).await;
    assert_eq!(taken["metadata"]["uid"], held["metadata"]["uid"]);
}

#[tokio::test]
async fn another_object_that_takes_our_name_is_not_ours() {
    let (mut world, a, configuration, set) = World::delivered().await;
    world.stop().await;
    a.api.delete(&a.object_path(&configuration)).await.unwrap();
    let theirs = plant(&a, &configuration, json!({})).await;
    world.start(&[]).await;
    world.verdict(&a.path(), "False", "Conflict").await;
    world.hub.delete(&set).await.unwrap();
    gone(&world.hub, &set).await;
    assert_eq!((a.writes().len(), a.object(&configuration).await), (1, Some(theirs)));
}

#[tokio::test]
async fn a_change_that_brings_a_conflict_is_held_back_whole() {
    let (mut world, a, good, set) = World::delivered().await;
    let (mut emptied, taken) = (good.clone(), world.configuration(MUTATING, "taken"));
    emptied["webhooks"] = json!([]);
    plant(&a, &taken, json!({})).await;
    for configurations in [[&emptied, &taken].as_slice(), &[&taken]] {
        world.set("policy", configurations, json!({})).await;
        world.verdict_saying(&set, "False", "Conflict", "stays at revision").await;
        world.rests_across_restart(&[&a]).await;
        a.api.delete(&a.object_path(&good)).await.unwrap();
        a.has(&good, "/webhooks/0/failurePolicy", json!("Fail")).await;
        a.denies(&world.id).await;
    }
    world.patch_spec(&set, json!({"adopt": true})).await;
    world.ready(&set, 1).await;
    a.loses(&good).await;
}
