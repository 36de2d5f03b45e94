//! Ready means that the webhook works.

use hookherd_testbed::fixtures::{self, MUTATING};
use hookherd_testbed::{Authority, Mode, Relay, check};
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn a_tenant_is_ready_only_while_our_own_webhook_denies_the_probe() {
    let mut world = World::new().await;
    let (a, mut configuration, way) =
        (world.tenant("a", 0).await, world.validating(), Relay::start(world.backend.port).await.unwrap());
    configuration["webhooks"][0]["clientConfig"]["url"] = json!(format!("{}/deny", way.url()));
    let set = world.set("policy", &[&configuration], unchecked(json!({"probe": world.probe()}))).await;
    world.verdict_saying(&set, "True", "Synced", "1 of 1 tenants ready: applied and probed").await;
    world.verdict_saying(&a.path(), "True", "Synced", "applied and probed").await;
    world.rests_across_restart(&[&a]).await;

    // Nothing changes but the backend, so only the periodic probe can tell.
    let before = a.probes();
    way.set(Mode::Fail);
    world.verdict_saying(&a.path(), "False", "ProbeFailed", r#"failed calling webhook "deny.example.com""#).await;
    assert!(a.probes() >= before + 3);
    world.verdict(&set, "False", "ProbeFailed").await;
    let writes = world.rest(&[&a]).await;
    world.restart(&[&a]).await;
    world.no_writes(&writes, &[&a], A_WHILE * 4).await.unwrap();
    way.set(Mode::Pass);
    world.ready(&set, 1).await;
    assert_eq!(a.writes().len(), 1, "a probe stores nothing");

    // Somebody else's denial proves nothing.
    let mut foreign =
        fixtures::configuration(fixtures::VALIDATING, &format!("{}-foreign", world.id), &world.backend, &world.id);
    foreign["webhooks"][0]["name"] = json!("foreign.example.com");
    a.api.create(&foreign).await.unwrap();
    configuration["webhooks"][0]["rules"][0]["operations"] = json!(["UPDATE"]);
    world.set("policy", &[&configuration], unchecked(json!({"probe": world.probe()}))).await;
    world.verdict_saying(&a.path(), "False", "ProbeFailed", "foreign.example.com").await;
}

#[tokio::test]
async fn a_backend_that_is_down_in_another_way_costs_no_write() {
    let world = World::new().await;
    let (a, mut configuration, way) =
        (world.tenant("a", 0).await, world.validating(), Relay::start(world.backend.port).await.unwrap());
    configuration["webhooks"][0]["clientConfig"]["url"] = json!(format!("{}/deny", way.url()));
    configuration["webhooks"][0]["timeoutSeconds"] = json!(1);
    way.set(Mode::Fail);
    let set = world.set("policy", &[&configuration], unchecked(json!({"probe": world.probe()}))).await;
    world.verdict(&set, "False", "ProbeFailed").await;
    let writes = world.rest(&[&a]).await;
    way.set(Mode::Hang);
    let before = a.probes();
    eventually("two more probes", async || check!(a.probes() >= before + 2)).await;
    world.no_writes(&writes, &[&a], A_WHILE).await.unwrap();
}

#[tokio::test]
async fn a_mutation_is_looked_for_in_the_reply_and_each_miss_says_why() {
    let world = World::new().await;
    let (a, good) = (world.tenant("a", 0).await, world.configuration(MUTATING, "hooks"));
    let mut object = fixtures::subject(&world.id, "${tenant.name}");
    object["metadata"] = json!({"labels": object["metadata"]["labels"]});
    let probe =
        json!({"object": object, "expect": "Mutated", "result": {"metadata": {"annotations": {"mutated": "yes"}}}});
    let set = world.set("policy", &[&good], json!({"probe": probe})).await;
    world.ready(&set, 1).await;

    let mut silent = good.clone();
    silent["webhooks"][0]["failurePolicy"] = json!("Ignore");
    silent["webhooks"][0]["clientConfig"]["caBundle"] = json!(Authority::new("wrong").unwrap().base64());
    world.set("policy", &[&silent], unchecked(json!({"probe": probe}))).await;
    world.verdict_saying(&a.path(), "False", "ProbeFailed", "admitted without probe.result").await;
    for (pointer, value, reason, words) in [
        ("/object/kind", json!("Secret"), "ProbeFailed", "--probe-namespace"),
        ("/object/kind", json!("Nonsense"), "ProbeFailed", "serves no kind Nonsense"),
        ("/result", json!({"kind": "ConfigMap"}), "RenderFailed", "would prove nothing"),
    ] {
        let mut probe = probe.clone();
        *probe.pointer_mut(pointer).unwrap() = value;
        world.set("policy", &[&good], json!({"probe": probe})).await;
        world.verdict_saying(&a.path(), "False", reason, words).await;
    }
    let error = world.hub.merge(&set, &json!({"spec": {"probe": {"result": null}}})).await.unwrap_err();
    assert_says(&format!("{error:#}"), &["Mutated needs result"]);
}
