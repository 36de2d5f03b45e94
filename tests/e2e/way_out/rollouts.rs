//! `hookherd rollout`.

use super::*;

#[tokio::test]
async fn a_rollout_is_paused_resumed_promoted_and_retried_with_no_edit_to_the_spec() {
    let mut pair = Pair::empty(canary_first("4s")).await;
    pair.spec["probe"] = pair.world.probe();
    pair.deliver().await;
    let generation = async |pair: &Pair| pair.world.hub.get(&pair.set).await.unwrap()["metadata"]["generation"].take();
    for (verb, words) in [("pause", "no rollout under way"), ("retry", "neither a failed rollout")] {
        assert_says(&pair.cli(&format!("rollout {verb} SET")).await.stderr, &[words]);
    }

    // A canary that is suspended gives no success, and the message says what to do.
    pair.world.patch_spec(&pair.a.path(), json!({"suspend": true})).await;
    let slower = with(&pair.good, TIMEOUT, json!(9));
    pair.put(&slower).await;
    assert_says(
        &pair.world.verdict_saying(&pair.set, "Unknown", "Progressing", "/a is suspended").await,
        &["rollout promote"],
    );
    let before = generation(&pair).await;
    assert_says(&pair.cli("rollout pause SET").await.ok().stderr, &["paused by admin"]);
    pair.world.patch_spec(&pair.a.path(), json!({"suspend": false})).await;
    pair.a.has(&slower, TIMEOUT, json!(9)).await;
    pair.b.edit(&pair.good, |object| object["webhooks"][0]["timeoutSeconds"] = json!(1)).await;
    pair.b.has(&pair.good, TIMEOUT, json!(10)).await;
    pair.world.verdict_saying(&pair.a.path(), "True", "Synced", "probed").await;
    pair.world.rests_across_restart(&[&pair.a, &pair.b]).await;
    assert_says(&pair.cli("status").await.ok().stdout, &["wave 1/2 Paused"]);
    let wave = format!("hookherd_rollout_wave{{set=\"{}\"}}", pair.name);
    assert_eq!(pair.world.controller().metric(&wave).await.unwrap(), Some(1.0));
    pair.cli("rollout resume SET").await.ok();
    pair.stable().await;
    assert_eq!(generation(&pair).await, before);

    // The backend of the next revision is not there in time.
    let late = Relay::start(pair.world.backend.port).await.unwrap();
    late.set(Mode::Fail);
    pair.spec["rollout"] = json!({"waves": [{"percent": 1}, {"percent": 50}], "soak": "1h", "deadline": "8s"});
    let moved = with(&pair.good, URL, json!(format!("{}/deny", late.url())));
    pair.put(&moved).await;
    pair.world.verdict_saying(&pair.set, "False", "RolledBack", "hookherd rollout retry").await;
    let before = generation(&pair).await;
    assert_says(&pair.cli("rollout promote SET").await.stderr, &["has failed"]);
    late.set(Mode::Pass);
    pair.cli("rollout retry SET").await.ok();
    let message = pair.world.verdict_saying(&pair.set, "Unknown", "Progressing", "soaking until").await;
    let end = pair.world.hub.get(&pair.set).await.unwrap()["status"]["rollout"]["soakEndsAt"].take();
    assert_says(&message, &[end.as_str().unwrap()]);
    assert_says(&pair.cli("status").await.ok().stdout, &[&format!("Soaking until {}", end.as_str().unwrap())]);

    // A command waits for a controller that is down.
    pair.world.stop().await;
    assert_eq!(pair.cli("rollout promote SET --full --timeout 1s").await.code, Some(1));
    pair.world.start(&[]).await;
    pair.stable().await;
    pair.both_have(&moved, URL).await;
    assert_eq!(generation(&pair).await, before);
}

#[tokio::test]
async fn a_rescue_fails_no_rollout() {
    let mut pair = Pair::empty(canary_first("1s")).await;
    pair.spec["rollout"]["deadline"] = json!("5s");
    pair.deliver().await;
    pair.way.set(Mode::Fail);
    pair.rescue("SET --context a,b --for 1h --reason outage").await.ok();
    pair.world.verdict(&pair.set, "False", "PausedInTenant").await;
    let fix = pair.calling("/deny");
    pair.put(&fix).await;
    pair.world.verdict_saying(&pair.set, "Unknown", "Progressing", "the deadline does not run").await;
    let traffic = pair.traffic();
    pair.world.rests_across_restart(&[&pair.a, &pair.b]).await;
    pair.rescue("SET --context a,b --for 1s --reason mended").await.ok();
    pair.stable().await;
    pair.both_have(&fix, URL).await;
    pair.b.denies(&pair.world.id).await;
    no_request_failed(&traffic).await;
}
