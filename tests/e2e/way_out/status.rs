//! A status says what is so, and a message what to do.

use hookherd_testbed::fixtures::MUTATING;

use super::*;

#[tokio::test]
async fn status_says_when_no_controller_is_running_or_an_answer_is_to_an_old_spec() {
    let mut pair = Pair::delivered(json!({})).await;
    pair.cli("status --check").await.ok();
    let detail = pair.cli(&format!("status --tenant {}/a", pair.a.namespace)).await.ok().stdout;
    assert_says(
        &detail,
        &["Kubernetes:   v1.", "Endpoints:    they answer", "Object:       ValidatingWebhookConfiguration/"],
    );
    assert_eq!(pair.cli("status --tenant no/such").await.code, Some(2));

    // With an election or without, and after a crash as after a stop.
    for elects in [false, true] {
        pair.world.kill();
        let checked = pair.cli("status --check").await;
        assert_eq!(checked.code, Some(1));
        assert!(
            checked.stdout.starts_with("No controller is running") && !checked.stdout.contains("Synced"),
            "{checked:?}"
        );
        if !elects {
            let mut command = pair.world.command(&pair.name, &pair.world.hub_relay).await;
            pair.world.launch(&mut command).await;
            eventually("a controller", async || check!(pair.cli("status --check").await.code == Some(0))).await;
        }
    }
    pair.put(&with(&pair.good, TIMEOUT, json!(9))).await;
    let data: Value = serde_json::from_str(&pair.cli("status -o json").await.ok().stdout).unwrap();
    assert_eq!((&data["controllerRunning"], &data["tenants"][0]["reason"]), (&json!(false), &json!("Progressing")));

    pair.world.hub_relay.set(Mode::Fail);
    let refused = pair
        .cli(&format!("override disable SET --all --for 1h --reason r --kubeconfig {}", pair.contexts().display()))
        .await;
    assert_says(&refused.stderr, &[&pair.world.hub_relay.url(), "hookherd rescue"]);
}

#[tokio::test]
async fn an_override_is_counted_only_where_it_is_known_to_be_in_force() {
    let mut pair = Pair::empty(json!({})).await;
    pair.spec["probe"] = pair.world.probe();
    pair.deliver().await;
    let name = pair.world.overrides(&format!("disable {} --all --for 1h", pair.name)).await;
    let it = format!("{OVERRIDES}/{name}");
    let message =
        pair.world.verdict_saying(&pair.set, "True", "Synced", &format!("overridden in 2 of them by {name}")).await;
    assert!(!message.contains("probed") && !pair.cli("status").await.ok().stdout.contains("applied and probed"));

    let c = pair.world.account("c", 0).await;
    let foreign = with(&pair.good, "/metadata/name", json!(format!("{}-hooks-c", pair.name)));
    c.api.create(&with(&foreign, "/webhooks/0/rules", json!([]))).await.unwrap();
    pair.world.onboard(&c, json!({"kubeconfig": c.kubeconfig().to_string()}), json!({})).await;
    pair.b.relay.set(Mode::Fail);
    reaches(&pair.world.hub, &it, "/status/tenants", json!({"matched": 3, "ready": 1, "failed": 1, "unknown": 1}))
        .await;
    assert_eq!(pair.cli("status --check").await.code, Some(1));

    pair.world.patch_spec(&it, json!({"expiresAt": in_seconds(-1)})).await;
    pair.world
        .verdict_saying(
            &it,
            "False",
            "Expired",
            &format!("still in force in 1 tenants, such as {}/b", pair.b.namespace),
        )
        .await;
    assert_says(&pair.cli("override list").await.ok().stdout, &[&name, "overdue"]);
    pair.b.relay.set(Mode::Pass);
    pair.world.verdict_saying(&it, "False", "Expired", "has ended").await;
    assert_eq!(pair.cli("override list").await.ok().stdout, "");
}

#[tokio::test]
async fn a_probe_that_another_webhook_denies_says_so() {
    let mut pair = Pair::empty(json!({})).await;
    let other = fixtures::configuration(MUTATING, &pair.name, &pair.world.backend, &pair.world.id);
    pair.a.api.create(&with(&other, URL, json!(pair.world.backend.url("/deny-all")))).await.unwrap();
    pair.spec["probe"] = pair.world.probe();
    pair.put(&pair.good).await;
    pair.world
        .verdict_saying(&pair.a.path(), "False", "ProbeFailed", "mutate.example.com is not one of this set's")
        .await;
}
