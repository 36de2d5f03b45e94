//! Logs, metrics, Events, probes and exits.

use std::process::Command;

use hookherd_testbed::{Controller, Mode, check, fixtures, http};
use serde_json::{Value, json};

use crate::world::*;

#[tokio::test]
async fn each_tenant_write_is_one_log_line_with_its_diff() {
    let world = World::with(&["--log-format=json"]).await;
    let (a, configuration) = (world.tenant("a", 0).await, world.validating());
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 1).await;
    a.edit(&configuration, |object| object["webhooks"][0]["failurePolicy"] = json!("Ignore")).await;
    a.has(&configuration, "/webhooks/0/failurePolicy", json!("Fail")).await;
    world.hub.delete(&set).await.unwrap();
    gone(&world.hub, &set).await;

    let lines: Vec<Value> = world.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let writes: Vec<&Value> = lines.iter().filter(|line| line["diff"].is_string()).collect();
    assert_eq!(writes.iter().map(|line| &line["verb"]).collect::<Vec<_>>(), ["create", "update", "delete"]);
    assert_eq!(writes[1]["diff"], r#"webhooks[deny.example.com].failurePolicy: "Ignore" -> "Fail""#);
    assert_eq!([&writes[1]["tenant"], &writes[1]["set"]], [&format!("{}/a", a.namespace), "policy"]);
    assert!(!world.log().contains(&world.backend.ca.base64()));
}

#[tokio::test]
async fn metrics_and_events_follow_the_status_and_series_go_with_their_objects() {
    let (world, a, _, set) = World::delivered().await;
    let shows = async |lines: &[&str]| {
        eventually("the metrics", async || {
            let text = world.controller().metrics().await?;
            check!(lines.iter().all(|wanted| text.lines().any(|line| line.starts_with(wanted))), "{lines:?} in {text}")
        })
        .await
    };
    let ready = format!(r#"hookherd_tenant_ready{{tenant="{}/a"}}"#, a.namespace);
    shows(&[
        &format!("{ready} 1"),
        r#"hookherd_tenants{state="ready"} 1"#,
        r#"hookherd_set_tenants{set="policy",state="ready"} 1"#,
        r#"hookherd_writes_total{kind="ValidatingWebhookConfiguration",result="success",verb="create"} 1"#,
        r#"hookherd_drift_repairs_total{set="policy"} 0"#,
        "hookherd_reconcile_duration_seconds_count",
        "hookherd_leader 1",
        "hookherd_build_info{version=",
    ])
    .await;
    if cfg!(target_os = "linux") {
        shows(&["process_resident_memory_bytes"]).await;
    }

    a.relay.set(Mode::Fail);
    shows(&[&format!("{ready} 0"), r#"hookherd_tenants{state="unknown"} 1"#]).await;
    let errors = world.controller().metric(r#"hookherd_reconcile_errors_total{reason="Unreachable"}"#).await.unwrap();
    assert!(errors >= Some(1.0));
    a.relay.set(Mode::Pass);
    world.verdict(&a.path(), "True", "Synced").await;
    world.rest(&[&a]).await;
    let events =
        [world.events(&a.namespace, "Synced").await.len(), world.events(&a.namespace, "Unreachable").await.len()];
    assert_eq!(events, [2, 1], "one Event for each transition");

    for object in [set, a.path()] {
        world.hub.delete(&object).await.unwrap();
    }
    eventually("the series to go", async || {
        let text = world.controller().metrics().await?;
        check!(!text.contains("set=") && !text.contains("tenant="), "{text}")
    })
    .await;
}

#[tokio::test]
async fn without_a_hub_it_is_live_but_not_ready_and_stops_cleanly() {
    let world = World::idle().await;
    world.hub_relay.set(Mode::Hang);
    let mut command = world.command(&world.id, &world.hub_relay).await;
    let mut controller = Controller::spawn(&mut command, world.dir.path().join("log")).unwrap();
    eventually("liveness", async || check!(http::get(controller.port, "/healthz").await?.0 == 200)).await;
    assert_eq!(http::get(controller.port, "/readyz").await.unwrap().0, 503);
    assert!(controller.stop().await.unwrap().success());
}

#[test]
fn bad_arguments_exit_2_and_name_the_cause() {
    let dir = hookherd_testbed::Scratch::new().unwrap();
    let broken = dir.write("broken", "users:\n- user: {token: s3cr3t\n").unwrap().display().to_string();
    let cases = [
        (vec!["--kubeconfig", "/absent"], "/absent"),
        (vec!["--kubeconfig", &broken], "not valid YAML (line 2)"),
        (vec!["--namespace-selector", "env: prod"], "not a selector term"),
        (vec!["--cleanup-timeout", "5"], "--cleanup-timeout"),
        (vec!["--concurrency", "0"], "--concurrency"),
        (vec!["--allow-exec", "{}"], "placeholder"),
    ];
    for (arguments, words) in cases {
        let output = Command::new(binary()).arg("run").args(&arguments).env("KUBECONFIG", "/absent").output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(words) && !said.contains("s3cr3t"), "{said}");
    }
}

#[tokio::test]
async fn a_missing_right_on_the_hub_stops_only_what_needs_it() {
    let (mut world, a, mut configuration, set) = World::delivered().await;
    let doomed = world.set("doomed", &[&world.configuration(fixtures::MUTATING, "doomed")], json!({})).await;
    world.ready(&doomed, 1).await;
    world.stop().await;
    world.hub.delete(&doomed).await.unwrap();

    // No right to CRDs, and to Secrets only in the tenant's namespace.
    let rule = |groups: Value, resources: Value| json!({"apiGroups": groups, "resources": resources, "verbs": ["*"]});
    let mut rules = vec![
        rule(json!(["hookherd.dev", "events.k8s.io"]), json!(["*"])),
        rule(json!([""]), json!(["namespaces", "configmaps"])),
    ];
    let (account, rbac) = (format!("{}-narrow", world.id), "rbac.authorization.k8s.io");
    let mut command = world.command(&account, &world.hub_relay).await;
    world.hub.account(&account, &json!(rules)).await.unwrap();
    let binding = json!({
        "apiVersion": format!("{rbac}/v1"), "kind": "RoleBinding", "metadata": {"namespace": a.namespace, "name": "secrets"},
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": account}],
    });
    world.hub.create(&binding).await.unwrap();
    command.args(["--leader-elect=false", &format!("--secret-namespaces={},deleted", a.namespace)]);
    let controller = Controller::spawn(&mut command, world.dir.path().join("narrow")).unwrap();

    configuration["webhooks"][0]["timeoutSeconds"] = json!(3);
    world.set("policy", &[&configuration], json!({})).await;
    a.has(&configuration, "/webhooks/0/timeoutSeconds", json!(3)).await;
    assert!(world.hub.find(&doomed).await.unwrap().is_some());
    assert_says(&controller.process.log(), &["customresourcedefinitions", "secrets in deleted"]);

    rules.insert(0, rule(json!(["apiextensions.k8s.io"]), json!(["*"])));
    world.hub.account(&account, &json!(rules)).await.unwrap();
    gone(&world.hub, &doomed).await;
    world.ready(&set, 1).await;
    controller.ready().await.unwrap();
}
