//! A rollout judges a revision by the calls that the tenants' API servers count. No set here needs a probe for that.

use hookherd_testbed::faults::Fault;

use super::*;

async fn may_read_metrics(pair: &Pair) {
    for tenant in pair.both() {
        tenant.grant("metrics", json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}])).await;
    }
}

fn readings(tenant: &Tenant) -> usize {
    tenant.requests().iter().filter(|request| request.uri == "/metrics").count()
}

/// Enough flows that even a slow backend gets twenty calls within the soak, once there is a baseline.
async fn flows(pair: &Pair) -> Traffic {
    let traffic =
        Traffic::start(std::iter::repeat_n((pair.a.api.clone(), fixtures::subject(&pair.world.id, "allow")), 4));
    eventually("a baseline", async || check!(traffic.tally().await?.sent > 100)).await;
    traffic
}

async fn is_rolled_back(path: &str, policy: &str, words: &[&str]) {
    let mut pair = Pair::empty(canary_first("1h")).await;
    pair.good["webhooks"][0]["failurePolicy"] = json!(policy);
    may_read_metrics(&pair).await;
    pair.deliver().await;
    let _traffic = flows(&pair).await;
    pair.put(&pair.calling(path)).await;
    let message = pair.world.verdict(&pair.set, "False", "RolledBack").await;
    assert_says(&message, &[&["wave 1 of 2", &pair.webhook], words].concat());
    pair.both_have(&pair.good, URL).await;
    pair.world.rest(&pair.both()).await;
    assert_eq!((pair.b.writes().len(), readings(&pair.b)), (1, 0));

    // The failed calls are in the API server's counts now, and must not excuse the next attempt.
    let analysis = async || pair.world.hub.get(&pair.a.path()).await.unwrap()["status"]["sets"][0].take();
    let baselines = analysis().await["baselinesBeforeFailure"].take();
    assert_eq!(baselines[0]["wasSlow"], false);
    pair.cli("rollout retry SET").await.ok();
    assert_says(&pair.world.verdict(&pair.set, "False", "RolledBack").await, words);
    assert_eq!(analysis().await["baselinesBeforeFailure"], baselines);
}

#[tokio::test]
async fn a_backend_that_denies_everything_is_rolled_back_at_the_canary() {
    is_rolled_back("/deny-all", "Fail", &[" real requests (", "maxDenialIncrease is 50"]).await;
}

#[tokio::test]
async fn so_is_one_that_fails_one_call_in_five() {
    is_rolled_back("/flaky", "Fail", &["real calls (", "maxErrorPercent is 5"]).await;
}

#[tokio::test]
async fn even_if_it_fails_open() {
    is_rolled_back("/flaky", "Ignore", &["real calls (", "maxErrorPercent is 5"]).await;
}

#[tokio::test]
async fn so_is_one_that_answers_too_slowly() {
    is_rolled_back("/slow/2600", "Fail", &["took over 2.5s", "maxLatency is 2s"]).await;
}

#[tokio::test]
async fn a_healthy_revision_passes_under_the_same_traffic_with_50_mb_of_metrics_in_little_memory() {
    let pair = Pair::empty(canary_first("10s")).await;
    may_read_metrics(&pair).await;
    let saboteur = Saboteur::default();
    let _front = pair.front(&saboteur).await;
    saboteur.follow(|call| (call.uri.path() == "/metrics").then_some(Fault::Pad(50_000_000)));
    pair.deliver().await;
    let peak = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", pair.world.controller().process.id())).unwrap();
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<usize>().unwrap() << 10
    };
    let before = peak();
    let traffic = flows(&pair).await;
    assert_eq!(readings(&pair.a), 0);

    // The soak lasts until the traffic has been judged, however long the readings take on a busy machine.
    pair.world.set(&pair.name, &[&pair.calling("/deny")], canary_first("1h")).await;
    reaches(&pair.world.hub, &pair.a.path(), "/status/sets/0/analysis/state", json!("Passed")).await;
    pair.put(&pair.calling("/deny")).await;
    pair.stable().await;
    assert_says(
        &pair.cli(&format!("status --tenant {}/a", pair.a.namespace)).await.ok().stdout,
        &["within the limits"],
    );
    no_request_failed(&traffic).await;
    assert!(saboteur.injected() >= 3 && peak() < before + (16 << 20), "from {before} to {} bytes", peak());

    pair.world.rest(&pair.both()).await;
    let count = readings(&pair.a);
    tokio::time::sleep(A_WHILE * 2).await;
    assert_eq!((readings(&pair.a), readings(&pair.b)), (count, 0));
}

#[tokio::test]
async fn our_own_dry_runs_are_no_traffic_and_neither_that_nor_a_missing_right_holds_a_wave() {
    let mut pair = Pair::empty(canary_first("4s")).await;
    pair.spec["rollout"]["analysis"] = json!({"minRequests": 3});
    pair.spec["probe"] = pair.world.probe();
    pair.spec["probe"]["allowed"] = json!(vec![fixtures::subject(&pair.world.id, "allow"); 8]);
    pair.deliver().await;
    pair.put(&pair.calling("/deny")).await;
    pair.stable().await;
    pair.world.verdict_saying(&pair.set, "True", "Synced", "metrics were not read in").await;
    assert_says(&pair.cli("status --all").await.ok().stdout, &["may not get the URL /metrics", "hookherd onboard"]);

    may_read_metrics(&pair).await;
    pair.world.set(&pair.name, &[&pair.calling("/slow/1")], with(&pair.spec, "/rollout/soak", json!("1h"))).await;
    pair.world.verdict_saying(&pair.set, "Unknown", "Progressing", "too little traffic to judge in").await;
    // Any write to the object calls for a new probe.
    for count in 0..3 {
        let before = pair.a.probes();
        pair.a.edit(&pair.good, |object| object["metadata"]["labels"]["touched"] = json!(count.to_string())).await;
        eventually("a probe", async || check!(pair.a.probes() >= before + 9)).await;
    }
    pair.put(&pair.calling("/slow/1")).await;
    pair.stable().await;
    pair.world.verdict_saying(&pair.set, "True", "Synced", "too little traffic to judge in").await;
}

#[tokio::test]
async fn the_calls_that_hang_on_the_old_backend_do_not_count_against_its_fix() {
    let mut pair = Pair::empty(canary_first("12s")).await;
    pair.good["webhooks"][0]["timeoutSeconds"] = json!(6);
    may_read_metrics(&pair).await;
    pair.deliver().await;
    pair.spec["rollout"]["analysis"] = json!({"maxErrorPercent": 0});
    let _traffic = flows(&pair).await;
    pair.way.set(Mode::Hang);
    tokio::time::sleep(A_WHILE * 2).await;
    pair.put(&pair.calling("/deny")).await;
    pair.stable().await;
}
