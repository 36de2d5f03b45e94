//! An error never deletes or weakens anything.

use hookherd_testbed::fixtures::MUTATING;
use hookherd_testbed::{Mode, check, fixtures, http};
use serde_json::{Value, json};

use crate::world::*;

async fn still_repairs(tenant: &Tenant, configuration: &Value) {
    tenant.api.delete(&tenant.object_path(configuration)).await.unwrap();
    tenant.has(configuration, "/webhooks/0/timeoutSeconds", json!(10)).await;
}

#[tokio::test]
async fn after_a_bad_edit_and_a_restart_tenants_are_held_at_the_last_good_revision() {
    let (mut world, a, good, set) = World::delivered().await;
    let revision = world.hub.get(&set).await.unwrap()["status"]["revision"].take();
    let edits = [
        ("matchConditions", json!([{"name": "c", "expression": "1 +"}]), "Rejected", "compilation failed"),
        // The server lists these in a random order.
        ("objectSelector", json!({"matchLabels": {"a": "x y", "b": "x z", "c": "x w"}}), "Rejected", "matchLabels"),
        ("failurPolicy", json!("Ignore"), "Rejected", "unknown field"),
        ("sideEffects", json!("${values.absent}"), "RenderFailed", "${values.absent}"),
        ("sideEffects", json!("${typo}"), "RenderFailed", "${typo} is not a variable"),
    ];
    for (field, value, reason, words) in edits {
        let mut bad = good.clone();
        bad["webhooks"][0]["timeoutSeconds"] = json!(1);
        bad["webhooks"][0][field] = value;
        world.set("policy", &[&bad], json!({})).await;
        let message = world.verdict_saying(&a.path(), "False", reason, words).await;
        assert_says(&message, &[&format!("stays at revision {}", revision.as_str().unwrap())]);
        world.verdict_saying(&set, "False", reason, words).await;
        assert_eq!(condition(&world.hub.get(&set).await.unwrap(), "Stalled")["status"], "True");
        world.rests_across_restart(&[&a]).await;
        still_repairs(&a, &good).await;
        a.denies(&world.id).await;
    }

    let newcomer = world.tenant("b", 1).await;
    reaches(&world.hub, &newcomer.path(), "/status/sets/0/revision", revision.clone()).await;
    newcomer.denies(&world.id).await;
    let before = world.rest(&[&a, &newcomer]).await.len() - world.writes(&[]).len();
    world.set("policy", &[&good], json!({})).await;
    assert_eq!(world.ready(&set, 2).await["status"]["revision"], revision);
    assert_eq!(world.rest(&[&a, &newcomer]).await.len() - world.writes(&[]).len(), before);
}

#[tokio::test]
async fn no_part_of_a_revision_is_applied_while_another_part_is_rejected() {
    let (world, a, good, _) = World::delivered().await;
    let (mut emptied, mut replacement) = (good.clone(), world.configuration(MUTATING, "new"));
    emptied["webhooks"] = json!([]);
    replacement["webhooks"][0]["timeoutSeconds"] = json!(99);
    world.set("policy", &[&emptied, &replacement], json!({})).await;
    world.verdict_saying(&a.path(), "False", "Rejected", "timeoutSeconds").await;
    world.rest(&[&a]).await;
    assert_eq!(a.writes().len(), 1);

    replacement["webhooks"][0]["timeoutSeconds"] = json!(98);
    world.set("policy", &[&replacement], json!({})).await;
    world.verdict_saying(&a.path(), "False", "Rejected", "98").await;
    world.rest(&[&a]).await;
    assert!(a.writes().iter().all(|write| write.verb == "create"));
    a.denies(&world.id).await;
}

#[tokio::test]
async fn nothing_is_delivered_that_could_not_be_stored() {
    let mut world = World::idle().await;
    let absent = format!("{}-absent", world.id);
    let mut command = world.command(&world.id, &world.hub_relay).await;
    let arguments: Vec<_> =
        command.get_args().map(|it| if *it == *world.id { absent.clone().into() } else { it.to_owned() }).collect();
    command = std::process::Command::new(binary());
    world.launch(command.args(arguments).arg("--leader-elect=false")).await;
    let (a, configuration) = (world.tenant("a", 0).await, world.validating());
    let set = world.set("policy", &[&configuration], json!({})).await;
    assert_says(&world.verdict(&set, "False", "StoreFailed").await, &[&absent, "not found", "--namespace"]);
    world.verdict_saying(&a.path(), "Unknown", "Progressing", "not stored").await;
    assert_eq!(a.writes(), []);

    world.hub.create(&fixtures::namespace(&absent, json!({}))).await.unwrap();
    world.ready(&set, 1).await;
}

#[tokio::test]
async fn a_record_of_a_later_format_is_left_alone_and_a_lost_one_is_made_anew() {
    let (world, a, configuration, set) = World::delivered().await;
    let record = format!("/api/v1/namespaces/{}/configmaps/hookherd-set-policy", world.id);
    world.rest(&[&a]).await;
    let later = world.hub.merge(&record, &json!({"data": {"format": "2"}})).await.unwrap();
    world.verdict_saying(&set, "False", "StoreFailed", "format 2").await;
    still_repairs(&a, &configuration).await;
    assert_eq!(world.hub.get(&record).await.unwrap(), later);

    world.hub.delete(&record).await.unwrap();
    reaches(&world.hub, &record, "/data/format", json!("1")).await;
    world.ready(&set, 1).await;
    world.rest(&[&a]).await;
    assert_eq!(a.writes().len(), 2);
}

#[tokio::test]
async fn while_the_hub_is_down_tenants_are_kept_as_they_were() {
    let (world, a, mut configuration, set) = World::delivered().await;
    let before = world.rest(&[&a]).await.len();
    world.hub_relay.set(Mode::Fail);
    let port = world.controller().port;
    eventually("readiness to fail", async || check!(http::get(port, "/readyz").await?.0 == 503)).await;
    a.relay.cut();
    still_repairs(&a, &configuration).await;
    assert_eq!(http::get(port, "/healthz").await.unwrap().0, 200);
    world.hub_relay.set(Mode::Pass);
    world.controller().ready().await.unwrap();
    assert_eq!(world.rest(&[&a]).await.len(), before + 2, "the repair, and its new UID to the hub");

    // What changes while no watch runs is found by the next list, deletions included.
    let b = world.tenant("b", 1).await;
    world.ready(&set, 2).await;
    world.hub_relay.set(Mode::Fail);
    world.erase(&b.path()).await;
    configuration["webhooks"][0]["timeoutSeconds"] = json!(5);
    world.set("policy", &[&configuration], json!({})).await;
    world.hub_relay.set(Mode::Pass);
    world.ready(&set, 1).await;
    a.has(&configuration, "/webhooks/0/timeoutSeconds", json!(5)).await;
}
