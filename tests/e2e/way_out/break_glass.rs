//! An override waits for nothing, lasts whatever becomes of its object, and ends only when that is safe.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hookherd_testbed::faults::Fault;
use hookherd_testbed::fixtures::MUTATING;

use super::*;

#[tokio::test]
async fn an_override_fits_a_full_list_of_conditions_and_takes_the_webhooks_name() {
    let mut pair = Pair::empty(json!({})).await;
    pair.good["webhooks"][0]["matchConditions"] =
        (0..64).map(|it| json!({"name": format!("c{it}"), "expression": "true // a comment"})).collect();
    pair.deliver().await;
    let before = pair.objects().await;
    for action in ["disable", "exempt --exempt-namespace default"] {
        let made = pair.cli(&format!("override {action} {} --all --for 1h --reason r", pair.webhook)).await.ok();
        assert_says(&made.stderr, &[&format!("is a webhook of WebhookSet {}", pair.name)]);
        pair.a.admits(&pair.world.id).await;
        let open = pair.world.overrides(&format!("fail-open {} --all --for 1h", pair.name)).await;
        pair.a.edit(&pair.good, |object| object["webhooks"][0]["timeoutSeconds"] = json!(1)).await;
        pair.a.has(&pair.good, TIMEOUT, json!(10)).await;
        pair.world.rest(&pair.both()).await;
        assert_says(&pair.cli("override list").await.ok().stdout, &["BY", "admin"]);
        for name in [made.stdout.trim(), &open] {
            pair.cli(&format!("override end {name}")).await.ok();
        }
        assert_eq!(pair.objects().await, before);
        pair.a.denies(&pair.world.id).await;
    }
    assert_says(
        &pair.cli("override disable typo --all --for 1h --reason r").await.stderr,
        &[&format!("It has {}", pair.name)],
    );
}

#[tokio::test]
async fn an_override_for_all_finds_its_tenants_behind_others_and_is_refused_if_there_are_none() {
    let pair = Pair::delivered(json!({})).await;
    // These are listed first, and have nothing of the set.
    for index in 0..10 {
        pair.world.hub.create(&fixtures::tenant_cluster(&pair.a.namespace, &index.to_string())).await.unwrap();
    }
    let other = pair.world.configuration(MUTATING, "other");
    pair.world.hub.create(&fixtures::webhook_set("nobodys", json!({"none": "such"}), vec![other])).await.unwrap();
    let refused = pair.cli("override disable nobodys --all --for 1h --reason r").await;
    assert_says(&refused.stderr, &["no such tenant has anything of WebhookSet nobodys"]);

    pair.cli("override disable SET --all --for 1h --reason r").await.ok();
    for tenant in pair.both() {
        tenant.admits(&pair.world.id).await;
    }
}

#[tokio::test]
async fn an_override_goes_past_another_sets_write_that_hangs() {
    let pair = Pair::empty(json!({})).await;
    let saboteur = Saboteur::default();
    let _front = pair.front(&saboteur).await;
    pair.deliver().await;
    let other = pair.world.configuration(MUTATING, "other");
    let set = pair.world.set("other", &[&other], json!({})).await;
    pair.world.ready(&set, 2).await;

    let hung = Arc::<AtomicUsize>::default();
    let (count, path) = (hung.clone(), pair.a.object_path(&other));
    saboteur.follow(move |call| {
        (call.is_write() && call.uri.path() == path).then(|| count.fetch_add(1, Ordering::Relaxed)).map(|_| Fault::Hang)
    });
    pair.world.set("other", &[&with(&other, TIMEOUT, json!(12))], json!({})).await;
    eventually("the write", async || check!(hung.load(Ordering::Relaxed) > 0)).await;
    pair.world.overrides(&format!("disable {} --all --for 1h", pair.name)).await;
    pair.a.admits(&pair.world.id).await;
    // The write that hung has neither timed out nor cost the connection.
    assert!(!pair.world.log().contains("no answer in time"), "{}", pair.world.log());
    saboteur.relent();
    pair.a.has(&other, TIMEOUT, json!(12)).await;
}

#[tokio::test]
async fn an_override_lasts_when_its_object_changes_hands_or_is_orphaned() {
    let mut pair = Pair::delivered(json!({})).await;
    let name = pair.world.overrides(&format!("fail-open {} --all --for 1h", pair.name)).await;
    pair.way.set(Mode::Fail);
    pair.a.admits(&pair.world.id).await;
    pair.b.admits(&pair.world.id).await;
    let traffic = pair.traffic();
    let next = pair.world.set("next", &[&pair.good], json!({"deletionPolicy": "Orphan", "checkInterval": "1s"})).await;
    pair.world.verdict(&next, "False", "Conflict").await;
    pair.world.hub.delete(&pair.set).await.unwrap();
    gone(&pair.world.hub, &pair.set).await;
    pair.world.verdict_saying(&next, "False", "BackendDown", "Do not end the override").await;
    pair.world.verdict_saying(&format!("{OVERRIDES}/{name}"), "True", "Synced", "2 of 2").await;
    pair.world.rests_across_restart(&[&pair.a, &pair.b]).await;

    // One tenant's TenantCluster goes, so nobody is left to end the override there. The other's set goes.
    pair.world.hub.delete(&pair.b.path()).await.unwrap();
    gone(&pair.world.hub, &pair.b.path()).await;
    pair.b.has(&pair.good, "/metadata/labels", Value::Null).await;
    pair.world.hub.delete(&next).await.unwrap();
    gone(&pair.world.hub, &next).await;
    pair.world.verdict_saying(&pair.a.path(), "Unknown", "Progressing", "once its override has ended").await;
    reaches(&pair.world.hub, &pair.a.path(), "/status/sets/0/setGeneration", Value::Null).await;
    pair.world.rests_across_restart(&[&pair.a]).await;
    pair.way.set(Mode::Pass);
    pair.cli(&format!("override end {name}")).await.ok();
    let orphan = pair.a.has(&pair.good, "/metadata/annotations", Value::Null).await;
    assert_eq!(orphan["webhooks"][0]["failurePolicy"], "Fail");
    no_request_failed(&traffic).await;
}

#[tokio::test]
async fn an_override_ends_only_after_a_fresh_check_unless_that_is_forced() {
    let mut pair = Pair::delivered(json!({"checkInterval": "1h"})).await;
    let name = pair.world.overrides(&format!("disable {} --all --for 1h", pair.name)).await;
    let end = format!("override end {name}");
    let refuses = async |pair: &Pair, arguments: &str, words: &str| {
        let refused = pair.cli(arguments).await;
        assert_eq!(refused.code, Some(1), "{refused:?}");
        assert_says(&refused.stderr, &["is not ended", words, "--force"]);
    };
    pair.way.set(Mode::Fail);
    let traffic = pair.traffic();
    refuses(&pair, &end, "BackendDown").await;
    pair.world.patch_spec(&pair.set, json!({"suspend": true})).await;
    pair.world.verdict(&pair.a.path(), "True", "Suspended").await;
    refuses(&pair, &end, "BackendDown").await;

    pair.way.set(Mode::Pass);
    let probe = json!({"allowed": [fixtures::subject(&pair.world.id, "deny")]});
    pair.world.patch_spec(&pair.set, json!({"suspend": false, "probe": probe})).await;
    pair.world.verdict(&pair.set, "False", "ProbeFailed").await;
    refuses(&pair, &end, "ProbeFailed").await;
    pair.world.stop().await;
    refuses(&pair, &format!("{end} --timeout 1s"), "no report").await;
    no_request_failed(&traffic).await;

    pair.world.start(&[]).await;
    pair.cli(&format!("{end} --force")).await.ok();
    pair.a.denies(&pair.world.id).await;
}

#[tokio::test]
async fn a_disabled_tenant_that_waits_for_the_fix_objects_to_the_end_of_its_override() {
    let pair = Pair::delivered(canary_first("1h")).await;
    pair.put(&pair.calling("/slow/1")).await;
    pair.world.verdict_saying(&pair.set, "Unknown", "Progressing", "soaking").await;
    let name = pair.world.overrides(&format!("disable {} --all --for 1h", pair.name)).await;
    let refused = pair.cli(&format!("override end {name}")).await;
    assert_says(&refused.stderr, &["is not ended", &pair.b.namespace, "--full"]);
    pair.cli("rollout promote SET --full").await.ok();
    pair.both_have(&pair.calling("/slow/1"), URL).await;
    pair.cli(&format!("override end {name}")).await.ok();
}

#[tokio::test]
async fn a_new_override_brings_a_check_and_a_pause_does_not_hide_failing_requests() {
    let pair = Pair::delivered(json!({"checkInterval": "1h"})).await;
    pair.way.set(Mode::Fail);
    let name = pair.world.overrides(&format!("fail-open {} --all --for 1h", pair.name)).await;
    pair.world.verdict_saying(&pair.a.path(), "False", "BackendDown", "Do not end the override").await;
    pair.a.edit(&pair.good, |object| object["metadata"]["annotations"][PAUSED_UNTIL] = json!(in_seconds(600))).await;
    pair.cli(&format!("override end {name} --force")).await;
    pair.world.verdict_saying(&pair.a.path(), "False", "PausedInTenant", "fails the requests that it matches").await;
}

#[tokio::test]
async fn a_rollback_that_waits_for_a_controller_is_not_cancelled_by_another_command() {
    let mut pair = Pair::delivered(canary_first("1h")).await;
    pair.put(&pair.calling("/slow/1")).await;
    pair.world.verdict_saying(&pair.set, "Unknown", "Progressing", "soaking").await;
    pair.world.stop().await;
    assert_says(&pair.cli("rollback SET --timeout 1s").await.stderr, &["It is stored"]);
    assert_says(&pair.cli("rollout pause SET --timeout 1s").await.stderr, &["would cancel it"]);
    pair.world.start(&[]).await;
    pair.both_have(&pair.good, URL).await;
}
