//! Waves, soaking and rollback.

use hookherd_testbed::faults::{Front, Saboteur};
use hookherd_testbed::fixtures::{self, MUTATING};
use hookherd_testbed::{Authority, Mode, Relay, Traffic, check, webhook_routes};
use serde_json::{Value, json};

use crate::world::fleet::Fleet;
use crate::world::*;

const TIMEOUT: &str = "/webhooks/0/timeoutSeconds";

#[tokio::test]
async fn a_broken_revision_reaches_only_the_canary_and_is_rolled_back() {
    let mut fleet = Fleet::new(&["a", "b", "c"], json!({"soak": "1s"})).await;
    fleet.spec = unchecked(fleet.spec);
    let plain = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let plain_url = format!("https://{}/deny", plain.local_addr().unwrap());
    tokio::spawn(async { axum::serve(plain, webhook_routes()).await });
    let faults = [
        (
            fleet.with("/webhooks/0/clientConfig/caBundle", json!(Authority::new("wrong").unwrap().base64())),
            "unknown authority",
        ),
        (fleet.dead(), "connection refused"),
        (fleet.with("/webhooks/0/clientConfig/url", json!(plain_url)), "HTTP response to HTTPS client"),
    ];
    let mut sent = 0;
    let traffic = async {
        loop {
            for index in [1, 2] {
                fleet.tenants[index].api.try_create(&fixtures::subject(&fleet.scope(index), "allow")).await.unwrap();
                sent += 1;
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    let attempts = async {
        for (mut broken, cause) in faults {
            for (policy, words) in [("Fail", cause), ("Ignore", "admitted, and not denied")] {
                broken["webhooks"][0]["failurePolicy"] = json!(policy);
                fleet.put(&[&broken]).await;
                fleet.world.verdict_saying(&fleet.set, "False", "RolledBack", words).await;
                fleet.tenants[0].denies(&fleet.scope(0)).await;
            }
        }
    };
    tokio::select! { () = traffic => {}, () = attempts => {} }
    assert!(sent > 50);
    fleet.world.verdict(&fleet.tenants[0].path(), "False", "RolledBack").await;
    fleet.world.rests_across_restart(&fleet.tenants.iter().collect::<Vec<_>>()).await;
    assert_eq!(fleet.writes(), [13, 1, 1]);

    // Going back to the stable revision does not soak.
    fleet.spec["rollout"]["soak"] = json!("1h");
    fleet.put(&[&fleet.good]).await;
    assert_eq!(fleet.world.ready(&fleet.set, 3).await["status"]["rollout"], Value::Null);
}

#[tokio::test]
async fn waves_open_in_turn_and_only_after_a_fresh_probe() {
    let waves = json!([{"clusterSelector": {"matchLabels": {"tier": "canary"}}}, {"percent": 25}, {"percent": 50}]);
    let fleet = Fleet::new(&["a", "b", "c", "d"], json!({"waves": waves, "soak": "1h"})).await;
    let (world, way) = (&fleet.world, Relay::start(fleet.world.backend.port).await.unwrap());
    let next = fleet.with("/webhooks/0/clientConfig/url", json!(format!("{}/deny", way.url())));
    fleet.put(&[&next]).await;
    fleet.stage(1, "Soaking").await;
    world.rest(&fleet.all()).await;
    assert_eq!(fleet.writes(), [2, 1, 1, 1]);
    fleet.tenants[1].api.delete(&fleet.tenants[1].object_path(&next)).await.unwrap();
    fleet.tenants[1].has(&next, "/webhooks/0/clientConfig/url", json!(world.backend.url("/deny"))).await;

    // The backend dies during the soak, and the last probe had passed.
    way.set(Mode::Fail);
    world.patch_spec(&fleet.set, json!({"rollout": {"soak": "1s"}})).await;
    world.verdict(&fleet.set, "False", "RolledBack").await;
    way.set(Mode::Pass);
    world.verdict(&fleet.tenants[0].path(), "False", "RolledBack").await;
    world.rest(&fleet.all()).await;
    assert_eq!(fleet.writes(), [3, 2, 1, 1]);

    world.patch_spec(&fleet.set, json!({"rollout": {"soak": "3s"}})).await;
    fleet.stage(3, "Soaking").await;
    assert_eq!(fleet.writes().iter().sum::<usize>(), 9, "the canary is a quarter already, and one more makes half");
    let status = world.ready(&fleet.set, 4).await["status"].take();
    assert_eq!((&status["stableRevision"], &status["rollout"]), (&status["revision"], &Value::Null));
    assert_eq!(fleet.writes(), [4, 3, 2, 2]);
}

#[tokio::test]
async fn a_held_canary_fails_its_rollout_at_the_deadline_and_no_request() {
    let mut fleet = Fleet::empty(&["a", "b"], json!({"soak": "1s", "deadline": "4s"})).await;
    let flows = [0, 1].map(|index| (fleet.tenants[index].api.clone(), fixtures::subject(&fleet.scope(index), "allow")));
    let traffic = Traffic::start(flows);
    fleet.put(&[&fleet.dead()]).await;
    fleet.world.verdict_saying(&fleet.set, "False", "RolledBack", "BackendNotReady").await;
    fleet.tenants[0].loses(&fleet.good).await;

    fleet.spec["rollout"]["deadline"] = json!("10m");
    fleet.put(&[&fleet.good]).await;
    fleet.world.ready(&fleet.set, 2).await;
    let writes = fleet.writes();
    fleet.spec["rollout"]["deadline"] = json!("4s");
    fleet.put(&[&fleet.dead()]).await;
    fleet.world.verdict_saying(&fleet.set, "False", "RolledBack", "BackendNotReady").await;
    fleet.world.verdict(&fleet.tenants[0].path(), "False", "RolledBack").await;
    assert_eq!(fleet.writes(), writes);
    assert_eq!(traffic.tally().await.unwrap().failures, [""; 0]);
}

#[tokio::test]
async fn a_kill_at_any_stage_skips_no_wave_and_loses_no_rollback() {
    let mut fleet = Fleet::new(&["a", "b"], json!({"soak": "2s"})).await;
    fleet.spec = unchecked(fleet.spec);
    let saboteur = Saboteur::default();
    let front = Front::start("hub", fleet.world.hub_cluster(), &saboteur).await.unwrap();
    fleet.world.hub_relay = Relay::start(front.port).await.unwrap();
    fleet.world.start(&[]).await;
    for (revision, end, changes) in
        [(fleet.dead(), "RolledBack", [3, 1]), (fleet.with(TIMEOUT, json!(3)), "Synced", [4, 2])]
    {
        // Each life makes exactly one write to the hub, so there is a kill in every stage.
        saboteur.allow_writes(Some(1));
        fleet.put(&[&revision]).await;
        let mut stages = Vec::new();
        loop {
            let has_ended = eventually("a write", async || {
                let set = fleet.world.hub.get(&fleet.set).await?;
                let ready = condition(&set, "Ready");
                let has_ended = ready["reason"] == end && ready["observedGeneration"] == set["metadata"]["generation"];
                check!(saboteur.is_spent() || has_ended && saboteur.pardon()).map(|()| has_ended)
            })
            .await;
            fleet.world.kill();
            let stage = fleet.world.record("policy").await["rollout"].take();
            assert!(fleet.writes()[1] == 1 || stage["wave"] == 1 || stage.is_null(), "{stage}");
            stages.push(stage["stage"].to_string());
            saboteur.allow_writes((!has_ended).then_some(1));
            fleet.world.start(&[]).await;
            if has_ended {
                break;
            }
            assert!(stages.len() < 80, "{stages:?}");
        }
        assert!(
            end == "RolledBack"
                || stages.iter().any(|it| it.contains("Soaking")) && stages.iter().any(|it| it.contains("Proving")),
            "{stages:?}"
        );
        fleet.tenants[0].denies(&fleet.scope(0)).await;
        fleet.world.rest(&fleet.all()).await;
        // A write that a kill cuts off is sent again, so the changes are counted and not the requests.
        for (tenant, changes) in fleet.tenants.iter().zip(changes) {
            assert_eq!(tenant.object(&revision).await.unwrap()["metadata"]["generation"], changes);
        }
    }
}

#[tokio::test]
async fn without_a_stable_revision_only_what_the_rollout_created_is_taken_away() {
    let mut fleet = Fleet::empty(&["a", "b"], json!({"soak": "1s"})).await;
    fleet.spec = unchecked(fleet.spec);
    let (broken, a) = (fleet.dead(), &fleet.tenants[0]);
    fleet.put(&[&broken]).await;
    fleet.world.verdict_saying(&fleet.set, "False", "RolledBack", "taken away").await;
    a.loses(&broken).await;
    fleet.world.verdict(&a.path(), "False", "RolledBack").await;

    let theirs = fixtures::configuration(MUTATING, &fleet.scope(0), &fleet.world.backend, "none");
    a.api.create(&theirs).await.unwrap();
    fleet.spec["adopt"] = json!(true);
    fleet.put(&[&broken, &theirs]).await;
    fleet.world.verdict_saying(&fleet.set, "False", "RolloutHalted", "no stable revision").await;
    fleet.world.rests_across_restart(&fleet.tenants.iter().collect::<Vec<_>>()).await;
    assert!(a.object(&theirs).await.is_some() && a.object(&broken).await.is_none());
    assert_eq!(fleet.writes()[1], 0);
}

#[tokio::test]
async fn an_unreachable_tenant_is_no_success_and_holds_a_wave_only_until_the_deadline() {
    let mut fleet = Fleet::new(&["a", "b", "c"], json!({"soak": "1s", "deadline": "6s", "onFailure": "Halt"})).await;
    fleet.tenants[0].relay.set(Mode::Fail);
    fleet.world.verdict(&fleet.tenants[0].path(), "Unknown", "Unreachable").await;
    let next = fleet.with(TIMEOUT, json!(3));
    fleet.put(&[&next]).await;
    fleet.world.verdict_saying(&fleet.set, "False", "RolloutHalted", "cannot reach").await;
    assert_eq!(fleet.writes(), [1, 1, 1]);

    fleet.world.label(&fleet.tenants[1].path(), "tier", Some("canary")).await;
    fleet.spec["rollout"]["deadline"] = json!("8s");
    fleet.put(&[&next]).await;
    fleet.world.verdict_saying(&fleet.set, "Unknown", "Progressing", "wave 1 of 2: cannot reach").await;
    assert_eq!(fleet.writes(), [1, 2, 1]);
    fleet.tenants[2].has(&next, TIMEOUT, json!(3)).await;
    fleet.tenants[0].relay.set(Mode::Pass);
    fleet.world.ready(&fleet.set, 3).await;
}
