//! `run --interpreters`.

use std::time::Duration;

use hookherd_testbed::fixtures::{MUTATING, VALIDATING};
use hookherd_testbed::karmada::{self, Answer, Interpreter};
use hookherd_testbed::{check, crds, path};
use serde_json::{Value, json};

use crate::world::*;

const TIMEOUT: &str = "/webhooks/0/timeoutSeconds";

/// A controller that consults one hook about validating configurations, and that hook's path.
async fn consulting(operation: &str) -> (World, Interpreter, String) {
    let (mut world, interpreter) = (World::idle().await, Interpreter::start().await.unwrap());
    crds::install(&world.hub, &karmada::crd().unwrap()).await.unwrap();
    let hook = karmada::configuration("hooks", &interpreter, &[operation], "admissionregistration.k8s.io", VALIDATING);
    world.hub.create(&hook).await.unwrap();
    world.start(&["--interpreters"]).await;
    (world, interpreter, path(&hook))
}

fn keep_timeout(request: &Value) -> Answer {
    let timeout = request["observedObject"].pointer(TIMEOUT);
    Answer::patch(
        json!([{"op": "replace", "path": TIMEOUT, "value": timeout}, {"op": "add", "path": "/status", "value": {}}]),
    )
}

#[tokio::test]
async fn retain_shapes_each_update_and_costs_nothing_at_rest() {
    let (mut world, interpreter, hook) = consulting("Retain").await;
    interpreter.answer(keep_timeout);
    let (tenant, mut configuration) = (world.tenant("a", 0).await, world.validating());
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 1).await;
    assert_eq!(interpreter.requests().len(), 0, "a creation retains nothing");

    tenant.edit(&configuration, |object| object["webhooks"][0]["timeoutSeconds"] = json!(4)).await;
    eventually("a call", async || check!(interpreter.requests().len() == 1)).await;
    configuration["webhooks"][0]["matchPolicy"] = json!("Exact");
    world.set("policy", &[&configuration], json!({})).await;
    assert_eq!(
        tenant.has(&configuration, "/webhooks/0/matchPolicy", json!("Exact")).await.pointer(TIMEOUT).unwrap(),
        4
    );
    world.ready(&set, 1).await;
    let writes = world.rest(&[&tenant]).await;
    assert_eq!(
        world
            .controller()
            .metric(r#"hookherd_interpreter_call_duration_seconds_count{operation="Retain",result="ok"}"#)
            .await
            .unwrap(),
        Some(2.0)
    );
    world.stop().await;
    world.start(&["--interpreters"]).await;
    world.no_writes(&writes, &[&tenant], A_WHILE * 2).await.unwrap();
    assert_eq!((interpreter.requests().len(), tenant.writes().len()), (2, 2));

    configuration["webhooks"][0]["matchPolicy"] = json!("Equivalent");
    let key = json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "LS0tLS1CRUdJTiBQUklWQVRFIEtFWS0tLS0t"}]);
    for (answer, words) in [
        (Answer::failure("out of order"), "out of order"),
        (Answer::patch(key), "private key"),
        (Answer::patch(json!([{"op": "add", "path": "/spec", "value": {}}])), "unknown field"),
        (
            Answer::patch(
                json!([{"op": "add", "path": "/webhooks/0/rules/0/resources/-", "value": "pods"}, {"op": "remove", "path": "/webhooks/0/objectSelector"}]),
            ),
            "intercepts-kube-system",
        ),
    ] {
        interpreter.answer(move |_| answer.clone());
        world.set("policy", &[&configuration], json!({})).await;
        world.verdict_saying(&tenant.path(), "False", "InterpreterFailed", words).await;
    }
    world.rest(&[&tenant]).await;
    assert_eq!(tenant.writes().len(), 2);
    world.hub.delete(&hook).await.unwrap();
    tenant.has(&configuration, TIMEOUT, json!(10)).await;
    world.ready(&set, 1).await;
}

#[tokio::test]
async fn a_hook_that_hangs_delays_only_the_objects_that_need_it() {
    let (world, interpreter, hook) = consulting("Retain").await;
    world.hub.edit(&hook, |hook| hook["webhooks"][0]["timeoutSeconds"] = json!(30)).await.unwrap();
    interpreter.answer(|request| {
        let is_slow = request["name"].as_str().unwrap().ends_with("-a");
        Answer::with(json!({})).after(Duration::from_secs(if is_slow { 100 } else { 0 }))
    });
    let (a, b) = (world.tenant("a", 0).await, world.tenant("b", 1).await);
    let (mut validating, mutating) = (world.validating(), world.configuration(MUTATING, "other"));
    world.ready(&world.set("policy", &[&validating], json!({})).await, 2).await;
    validating["webhooks"][0]["timeoutSeconds"] = json!(3);
    world.set("policy", &[&validating], json!({})).await;
    b.has(&validating, TIMEOUT, json!(3)).await;
    world.ready(&world.set("other", &[&mutating], json!({})).await, 2).await;
    world.verdict_saying(&a.path(), "Unknown", "Progressing", "waits for its Retain hook").await;
    assert_eq!(a.object(&validating).await.unwrap().pointer(TIMEOUT).unwrap(), 10);
}

#[tokio::test]
async fn interpret_health_decides_readiness() {
    let (mut world, interpreter, _) = consulting("InterpretHealth").await;
    interpreter.answer(|_| Answer::with(json!({"healthy": false})));
    let tenant = world.tenant("a", 0).await;
    let set = world.set("policy", &[&world.validating()], json!({})).await;
    world.verdict_saying(&tenant.path(), "False", "Unhealthy", "hooks/interpreter.example.com").await;
    interpreter.answer(|_| Answer::raw(500, "no"));
    world.verdict_saying(&tenant.path(), "Unknown", "HealthUnknown", "500").await;
    interpreter.answer(|_| Answer::with(json!({"healthy": true})).after(Duration::from_millis(2500)));
    world.ready(&set, 1).await;
    let writes = world.rest(&[&tenant]).await;
    world.stop().await;
    world.start(&["--interpreters"]).await;
    world.no_writes(&writes, &[&tenant], A_WHILE * 3).await.unwrap();
}
