//! `hookherd audit`.

use hookherd_testbed::fixtures::{self, VALIDATING};
use hookherd_testbed::{Authority, Mode};
use serde_json::{Value, json};

use crate::diff::only_reading;
use crate::world::*;

/// The row of a configuration, and its findings as `level rule`.
fn row(ran: &Ran, name: &str) -> (Value, Vec<String>) {
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let row = report["webhooks"].as_array().unwrap().iter().find(|row| row["configuration"] == name).unwrap().clone();
    let words = |it: &Value| format!("{} {}", it["level"].as_str().unwrap(), it["rule"].as_str().unwrap());
    let findings =
        row["findings"].as_array().unwrap().iter().map(words).filter(|it| it != "warning loopback-url").collect();
    (row, findings)
}

#[tokio::test]
async fn it_lists_the_webhooks_of_a_hubs_tenants_ours_or_not_and_writes_nothing() {
    let world = World::new().await;
    let (a, b) = (world.tenant("a", 0).await, world.tenant("b", 1).await);
    let set = world
        .set(
            "policy",
            &[&world.validating()],
            unchecked(json!({"ca": world.managed(json!({"validity": "240h"}), "1h")})),
        )
        .await;
    world.ready(&set, 2).await;
    let name = format!("{}-foreign", world.id);
    let mut foreign = fixtures::configuration(VALIDATING, &name, &world.backend, &world.id);
    foreign["webhooks"][0]["clientConfig"] =
        json!({"service": {"namespace": "none", "name": "gone"}, "caBundle": Authority::expired().unwrap().base64()});
    a.api.create(&foreign).await.unwrap();
    b.relay.set(Mode::Fail);

    let ran = only_reading(&world, &[&a, &b], "audit -o json").await;
    assert_eq!(ran.code, Some(1));
    let (ours, findings) = row(&ran, &format!("{}-hooks-a", world.id));
    assert_eq!((&ours["set"], findings), (&json!("policy"), vec!["warning expiring-ca".to_owned()]));
    let (theirs, findings) = row(&ran, &name);
    assert_eq!(findings, ["error expired-ca", "error dead-service"]);
    assert_eq!((&theirs["set"], &theirs["caExpires"]), (&Value::Null, &json!("2020-01-01T00:00:00Z")));
    assert_says(&ran.stderr, &[&format!("not reached: {}/b: Unreachable", b.namespace)]);
    assert!(a.requests().iter().all(|it| !it.uri.contains("dryRun")));
    assert_says(&only_reading(&world, &[&a], "audit").await.stdout, &["CA EXPIRES", "expired-ca,dead-service"]);
    assert_says(&only_reading(&world, &[&a], "audit -o csv").await.stdout, &["\"not-reached: Unreachable"]);
}

#[tokio::test]
async fn it_needs_only_a_kubeconfig() {
    let (world, cluster) = (World::idle().await, servers::start("audit".to_owned(), &[]).await);
    let api = cluster.admin().unwrap();
    let mut kubeconfig =
        cluster.kubeconfig(&cluster.url(), &api.account("auditor", &fixtures::tenant_rules()).await.unwrap());
    kubeconfig["contexts"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "=1+1", "context": {"cluster": "it", "user": "it"}}));
    let file = world.dir.write("contexts", kubeconfig.to_string()).unwrap();
    let audit = async |flags: &str| run(world.cli(&format!("audit --kubeconfig {}{flags}", file.display()))).await;
    let mut configuration = fixtures::configuration(VALIDATING, "007", &world.backend, &world.id);
    api.create(&configuration).await.unwrap();

    let sheet = audit(" --all-contexts -o csv").await.ok().stdout;
    assert_says(&sheet, &[&format!("\n\"'=1+1\",\"{VALIDATING}\",\"'007\",\"deny.example.com\""), "\n\"it\","]);
    assert_eq!(audit(" --contexts it --strict").await.code, Some(1));
    assert_says(&audit("").await.ok().stderr, &["is no hub", "1 webhook in 1 cluster"]);
    assert_says(&audit(" --contexts nope").await.stderr, &["no context nope"]);

    configuration["webhooks"][0]["objectSelector"] = json!({});
    configuration["webhooks"][0]["rules"][0]["resources"] = json!(["pods"]);
    api.edit(&hookherd_testbed::path(&configuration), |it| it["webhooks"] = configuration["webhooks"].clone())
        .await
        .unwrap();
    let ran = audit(" --contexts it -o json").await;
    assert_eq!((ran.code, row(&ran, "007").1[0].as_str()), (Some(1), "error intercepts-kube-system"));
    assert!(
        cluster.requests("default", "auditor").unwrap().iter().all(|it| ["get", "list"].contains(&it.verb.as_str()))
    );
}
