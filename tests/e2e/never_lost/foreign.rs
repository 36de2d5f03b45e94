//! A mark is no proof that hookherd has made an object.

use super::*;

#[tokio::test]
async fn an_adopted_object_is_orphaned_when_its_tenant_leaves_and_one_that_was_created_is_deleted() {
    let world = World::new().await;
    let (a, theirs, ours) = (world.account("a", 0).await, named(&world), world.configuration(MUTATING, "ours"));
    let set = world.set("policy", &[&theirs, &ours], json!({"adopt": true})).await;
    let before = a.api.create(&theirs).await.unwrap()["metadata"]["uid"].take();
    let sentry = Sentry::post(&world, &[&a]).await;
    world.onboard(&a, json!({"kubeconfig": a.kubeconfig().to_string()}), json!({})).await;
    world.ready(&set, 1).await;

    world.label(&a.namespace_path(), "test", Some("wrong")).await;
    a.loses(&ours).await;
    assert_eq!(a.has(&theirs, "/metadata/labels", Value::Null).await["metadata"]["annotations"], Value::Null);
    world.label(&a.namespace_path(), "test", Some(&world.id)).await;
    world.ready(&set, 1).await;
    assert_eq!(uid(&a, &theirs).await, before);
    sentry.saw_no_gap().await;
}

#[tokio::test]
async fn a_copy_under_another_name_is_left_alone_by_the_controller_and_by_purge() {
    let (mut world, a, configuration, set) = World::delivered().await;
    let mut copy = a.object(&configuration).await.unwrap();
    copy["metadata"]["name"] = json!(format!("{}-copy", world.id));
    copy["metadata"]["resourceVersion"].take();
    copy["metadata"]["uid"].take();
    let copy = a.api.create(&copy).await.unwrap();
    world.rests_across_restart(&[&a]).await;
    world.ready(&set, 1).await;
    let purge = run(world.cli("purge")).await;
    assert!(!purge.stdout.contains("-copy") && purge.stdout.contains("-hooks-a"), "{}", purge.stdout);
    assert_says(&purge.stderr, &["-copy has hookherd's marks"]);

    world.hub.delete(&set).await.unwrap();
    gone(&world.hub, &set).await;
    a.loses(&configuration).await;
    world.verdict(&a.path(), "True", "Synced").await;
    assert_eq!(a.api.get(&path(&copy)).await.unwrap(), copy);
}

#[tokio::test]
async fn a_misspelt_field_is_rejected_before_it_is_packed() {
    let world = World::new().await;
    let (a, good) = (world.indirect("a", json!({})).await, world.validating());
    let _manager = world.manager(&a);
    let mut misspelt = good.clone();
    let selector = misspelt["webhooks"][0].as_object_mut().unwrap().remove("objectSelector").unwrap();
    misspelt["webhooks"][0]["objectSelecter"] = selector;
    let set = world.set("policy", &[&misspelt], json!({})).await;
    world.verdict_saying(&set, "False", "Rejected", "objectSelecter").await;
    world.payloads(&a, 0).await;

    world.set("policy", &[&good], json!({})).await;
    world.ready(&set, 1).await;
    let (before, payloads) = (a.object(&good).await, world.payloads(&a, 1).await);
    world.set("policy", &[&misspelt], json!({})).await;
    world.verdict_saying(&set, "False", "Rejected", "stays at revision").await;
    world.rest(&[&a]).await;
    assert_eq!((a.object(&good).await, world.payloads(&a, 1).await), (before, payloads));
}

#[tokio::test]
async fn a_managed_resource_takes_over_no_foreign_object_unless_it_may_adopt() {
    let mut world = World::new().await;
    let (a, configuration) = (world.indirect("a", json!({"secretRef": {"name": "a"}})).await, named(&world));
    let _manager = world.manager(&a);
    let theirs = a.api.create(&with(&configuration, TIMEOUT, json!(3))).await.unwrap();
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.verdict_saying(&set, "False", "Conflict", "adopt: true").await;
    world.rests_across_restart(&[&a]).await;
    world.payloads(&a, 0).await;
    assert_eq!(a.object(&configuration).await, Some(theirs));

    world.patch_spec(&set, json!({"adopt": true})).await;
    world.ready(&set, 1).await;
    world.label(&a.namespace_path(), "test", Some("wrong")).await;
    gone(&world.hub, &a.managed_resource("hookherd-policy")).await;
    a.has(&configuration, TIMEOUT, json!(10)).await;
}
