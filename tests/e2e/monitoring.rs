//! The metrics, alerts and dashboard, with real Prometheus and promtool.

use std::collections::BTreeSet;
use std::fs::{File, read_to_string};

use hookherd_testbed::tools::Tool;
use hookherd_testbed::{Mode, Process, check, free_port, http};
use serde_json::{Value, json};

use crate::world::*;

async fn promtool() -> std::process::Command {
    tokio::task::spawn_blocking(|| Tool::Promtool.command().unwrap()).await.unwrap()
}

async fn query(port: u16, expression: &str) -> anyhow::Result<Vec<Value>> {
    let encoded: String = expression.bytes().map(|byte| format!("%{byte:02X}")).collect();
    let mut answer: Value = serde_json::from_str(&http::get(port, &format!("/api/v1/query?query={encoded}")).await?.1)?;
    anyhow::ensure!(answer["status"] == "success", "{expression}: {answer}");
    Ok(serde_json::from_value(answer["data"]["result"].take())?)
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("hookherd_") || word.starts_with("process_")).collect()
}

#[tokio::test]
async fn prometheus_scrapes_every_queried_metric_and_a_stopped_tenant_fires_its_alert() {
    let tool = tokio::task::spawn_blocking(|| Tool::Prometheus.command().unwrap());
    let (helm, mut prometheus) = (Helm::new(Tool::Helm4), tool.await.unwrap());
    let sooner = json!({"HookherdTenantUnreachable": {"for": "1s"}});
    let rules = helm.rendered("PrometheusRule", &json!({"prometheusRule": {"enabled": true, "alerts": sooner}})).await
        ["spec"]
        .take();
    let dashboard = helm.rendered("ConfigMap", &json!({"grafanaDashboard": {"enabled": true}})).await;
    let dashboard: Value = serde_json::from_str(dashboard["data"]["hookherd.json"].as_str().unwrap()).unwrap();

    let (world, a, ..) = World::delivered().await;
    let scrape = world.controller().metrics().await.unwrap();
    let mut lint = promtool().await;
    lint.args(["check", "metrics"]).stdin(File::open(world.dir.write("scrape", &scrape).unwrap()).unwrap());
    let linted = run(lint).await.ok();
    assert_eq!(linted.stdout + &linted.stderr, "");
    let exported: String = scrape.lines().filter(|line| line.starts_with("# TYPE hookherd_")).collect();
    let documented = read_to_string(repository().join("docs/reference/metrics.md")).unwrap().replace("process_*", "");
    assert_eq!(metric_names(&exported), metric_names(documented.split("## The proxy").next().unwrap()));

    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [world.dir.write("rules.yaml", rules.to_string()).unwrap()],
        "scrape_configs": [{"job_name": "hookherd", "static_configs": [{"targets": [format!("127.0.0.1:{}", world.controller().port)], "labels": {"namespace": "hub"}}]}],
    });
    let port = free_port().unwrap();
    prometheus.arg("--config.file").arg(world.dir.write("prometheus.yaml", config.to_string()).unwrap());
    prometheus
        .arg("--storage.tsdb.path")
        .arg(world.dir.path().join("tsdb"))
        .arg(format!("--web.listen-address=127.0.0.1:{port}"));
    let _prometheus = Process::spawn(&mut prometheus, world.dir.path().join("prometheus.log")).unwrap();

    let panels = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    for source in panels.chain(rules["groups"][0]["rules"].as_array().unwrap()) {
        let expression = source["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        assert!(!metric_names(&expression).is_empty(), "{expression}");
        for name in metric_names(&expression) {
            eventually(name, async || check!(!query(port, name).await?.is_empty())).await;
        }
        query(port, &expression).await.unwrap();
    }

    let firing = async |expected: Value| {
        eventually("the alerts", async || {
            let alerts = query(port, r#"ALERTS{alertstate="firing"}"#).await?;
            let alerts: Value = alerts
                .iter()
                .map(|alert| json!(["alertname", "namespace", "tenant"].map(|label| &alert["metric"][label])))
                .collect();
            check!(alerts == expected, "{alerts}")
        })
        .await
    };
    firing(json!([])).await;
    a.relay.set(Mode::Fail);
    firing(json!([["HookherdTenantUnreachable", "hub", format!("{}/a", a.namespace)]])).await;
    a.relay.set(Mode::Pass);
    firing(json!([])).await;
}

#[tokio::test]
async fn the_alerts_pass_their_unit_tests_and_each_links_to_its_runbook_entry() {
    let mut unit = promtool().await;
    unit.args(["test", "rules"]).arg(repository().join("tests/alerts.yaml"));
    run(unit).await.ok();

    let read = |file: &str| read_to_string(repository().join(file)).unwrap();
    let (helm, runbook, cases) = (Helm::new(Tool::Helm3), read("docs/runbook.md"), read("tests/alerts.yaml"));
    let rendered = helm.rendered("PrometheusRule", &json!({"prometheusRule": {"enabled": true}})).await;
    let mut expected: Value = serde_saphyr::from_str(&read("charts/hookherd/files/alerts.yaml")).unwrap();
    expected["groups"][0]["rules"][0]["labels"]["namespace"] = json!("hookherd");
    assert_eq!(rendered["spec"], expected);
    let rules = rendered["spec"]["groups"][0]["rules"].as_array().unwrap();
    for rule in rules {
        let name = rule["alert"].as_str().unwrap();
        assert_eq!(rule["annotations"]["runbook_url"], format!("docs/runbook.md#{}", name.to_lowercase()));
        assert!(
            rule["labels"]["namespace"].is_string() || rule["expr"].as_str().unwrap().contains("by (namespace, "),
            "{name}"
        );
        assert!(runbook.contains(&format!("\n## {name}\n")) && cases.contains(name), "{name}");
    }

    let changes =
        json!({"HookherdNoLeader": {"enabled": false}, "HookherdTenantUnreachable": {"labels": {"severity": "page"}}});
    let values =
        json!({"prometheusRule": {"enabled": true, "runbookUrl": "https://wiki.invalid/r", "alerts": changes}});
    let changed = helm.rendered("PrometheusRule", &values).await["spec"]["groups"][0]["rules"].take();
    assert_eq!(
        (changed.as_array().unwrap().len(), &changed[0]["labels"]),
        (rules.len() - 1, &json!({"severity": "page"}))
    );
    assert_eq!(changed[0]["annotations"]["runbook_url"], "https://wiki.invalid/r#hookherdtenantunreachable");
}
