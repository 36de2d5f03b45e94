//! One tenant never slows another, and an unreachable one is never called ready.

use std::time::Duration;

use hookherd_testbed::{Mode, check, wait};
use serde_json::json;

use crate::world::*;

/// Asserts that the controller has not yet given up a connection to any of the `hung` tenants. It then waits until the
/// controller does, which proves that a call was hanging, and that the relays show when one runs out of time.
async fn assert_still_waiting(hung: &[&Tenant]) {
    let abandoned = async || {
        let mut count = 0;
        for tenant in hung {
            count += tenant.relay.abandoned().await.unwrap();
        }
        count
    };
    assert_eq!(abandoned().await, 0, "a hung call ran out of time first");
    eventually("a hung call to run out of time", async || check!(abandoned().await > 0)).await;
}

#[tokio::test]
async fn a_hung_and_a_refusing_tenant_hold_up_nobody_and_catch_up() {
    // With one slot, a hung tenant that kept it would stop all others.
    let world = World::with(&["--concurrency=1"]).await;
    let (hung, refusing, sound) = (world.tenant("a", 0).await, world.tenant("b", 0).await, world.tenant("c", 1).await);
    let mut configuration = world.validating();
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 3).await;
    hung.relay.set(Mode::Hang);
    refusing.relay.set(Mode::Fail);

    for timeout in 1..=3 {
        configuration["webhooks"][0]["timeoutSeconds"] = json!(timeout);
        world.set("policy", &[&configuration], json!({})).await;
        sound.has(&configuration, "/webhooks/0/timeoutSeconds", json!(timeout)).await;
    }
    // The order of events, not a stopwatch: all three changes arrived before the first hung call ran out of time.
    assert_still_waiting(&[&hung]).await;

    for tenant in [&hung, &refusing] {
        assert_says(&world.verdict(&tenant.path(), "Unknown", "Unreachable").await, &[&tenant.relay.url()]);
        tenant.edit(&configuration, |object| object["webhooks"][0]["failurePolicy"] = json!("Ignore")).await;
    }
    reaches(&world.hub, &set, "/status/tenants", json!({"matched": 3, "ready": 1, "failed": 0, "unknown": 2})).await;
    world.verdict(&set, "Unknown", "TenantsNotReady").await;
    // The cause may change from one attempt to the next. The status may not.
    let writes = world.rest(&[&sound]).await;
    hung.relay.set(Mode::Fail);
    world.no_writes(&writes, &[&sound], A_WHILE * 2).await.unwrap();

    for tenant in [&hung, &refusing] {
        tenant.relay.set(Mode::Pass);
        let object = tenant.has(&configuration, "/webhooks/0/failurePolicy", json!("Fail")).await;
        assert_eq!(object["webhooks"][0]["timeoutSeconds"], 3);
    }
    world.ready(&set, 3).await;
    world.rest(&[&hung, &refusing, &sound]).await;
}

#[tokio::test]
async fn after_a_restart_no_sound_tenant_queues_behind_those_that_were_unreachable() {
    let mut world = World::with(&["--concurrency=1"]).await;
    let configuration = world.validating();
    let (set, mut hung) = (world.set("policy", &[&configuration], json!({})).await, Vec::new());
    // Each holds the one slot for a second, so together they outlast a deadline.
    for index in 0..14 {
        hung.push(world.tenant(&format!("a{index}"), 0).await);
    }
    let sound = world.tenant("z", 1).await;
    world.ready(&set, 15).await;
    for tenant in &hung {
        tenant.relay.set(Mode::Fail);
    }
    reaches(&world.hub, &set, "/status/tenants/unknown", json!(14)).await;

    world.kill();
    for tenant in &hung {
        tenant.relay.set(Mode::Hang);
    }
    sound.edit(&configuration, |object| object["webhooks"][0]["failurePolicy"] = json!("Ignore")).await;
    world.start(&["--concurrency=1"]).await;
    sound.has(&configuration, "/webhooks/0/failurePolicy", json!("Fail")).await;
    assert_still_waiting(&hung.iter().collect::<Vec<_>>()).await;
}

#[tokio::test]
async fn a_tenant_that_hangs_at_rest_is_unknown_within_30_seconds() {
    let (world, a, configuration, set) = World::delivered().await;
    a.relay.set(Mode::Hang);
    let unknown = async || {
        let tenant = world.hub.get(&a.path()).await?;
        check!(condition(&tenant, "Ready")["status"] == "Unknown", "{}", tenant["status"])
    };
    wait::within(Duration::from_secs(30), "Unknown", unknown).await.unwrap();
    a.api.delete(&a.object_path(&configuration)).await.unwrap();
    a.relay.set(Mode::Pass);
    world.ready(&set, 1).await;
    a.has(&configuration, "/webhooks/0/failurePolicy", json!("Fail")).await;
}

#[tokio::test]
async fn a_cut_connection_is_made_again_without_a_write() {
    let (world, a, configuration, _) = World::delivered().await;
    let writes = world.rest(&[&a]).await;
    a.relay.cut();
    world.hub_relay.cut();
    world.no_writes(&writes, &[&a], A_WHILE * 2).await.unwrap();
    a.edit(&configuration, |object| object["webhooks"][0]["failurePolicy"] = json!("Ignore")).await;
    a.has(&configuration, "/webhooks/0/failurePolicy", json!("Fail")).await;
}

#[tokio::test]
async fn a_cut_into_a_hang_is_reported_before_a_whole_deadline_has_passed() {
    let (world, a, ..) = World::delivered().await;
    // The first call to another tenant hangs from before the cut, and so measures a whole deadline.
    let hung = world.account("b", 0).await;
    hung.relay.set(Mode::Hang);
    world.onboard(&hung, json!({"kubeconfig": hung.kubeconfig().to_string()}), json!({})).await;
    eventually("the first call", async || check!(hung.relay.connections() > 0)).await;

    a.relay.set(Mode::Hang);
    a.relay.cut();
    world.verdict(&a.path(), "Unknown", "Unreachable").await;
    assert_still_waiting(&[&hung]).await;
}
