//! `cargo demo`: a hub, three tenants and the real controller on this machine, with a short tour.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use hookherd_api::json::text;
use hookherd_testbed::fixtures::{self, VALIDATING};
use hookherd_testbed::tools::Tool;
use hookherd_testbed::{
    Api, ApiError, Backend, Cluster, Controller, Etcd, Scratch, Tally, Traffic, build_hookherd, free_port,
    install_crds, path, wait,
};
use serde_json::json;

const TENANTS: [&str; 3] = ["alpha", "bravo", "charlie"];

#[tokio::main]
async fn main() -> Result<()> {
    let once = match std::env::args().skip(1).collect::<Vec<String>>().as_slice() {
        [] => false,
        [flag] if flag == "--once" => true,
        _ => bail!("usage: cargo demo [--once]"),
    };
    let binary = build_hookherd()?;
    tokio::select! {
        result = tour(binary, once) => result,
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}

async fn tour(binary: PathBuf, once: bool) -> Result<()> {
    println!("1. Starting four real API servers on loopback: a hub, and the tenants {}.", TENANTS.join(", "));
    let etcd = Etcd::start().await?;
    let dir = Scratch::new()?;
    let backend = Backend::start().await?;
    let start = |name: &'static str| Cluster::start(&etcd, name, &[]);
    let (hub_cluster, a, b, c) =
        tokio::try_join!(start("hub"), start(TENANTS[0]), start(TENANTS[1]), start(TENANTS[2]))?;
    let hub = hub_cluster.admin()?;
    let tenants = [a, b, c];

    println!("2. Installing the CRDs, and starting `hookherd run`.");
    install_crds(&binary, &hub).await?;
    let log = dir.path().join("hookherd.log");
    let mut run = Command::new(&binary);
    let controller =
        Controller::spawn(run.arg("run").arg("--kubeconfig").arg(hub_cluster.admin_kubeconfig()?), log.clone())?;
    controller.ready().await?;

    println!("3. Onboarding each tenant: a namespace labelled env=demo, a Secret and a TenantCluster.");
    for (name, cluster) in TENANTS.into_iter().zip(&tenants) {
        let namespace = format!("tenant-{name}");
        let token = cluster.admin()?.account("hookherd", &fixtures::tenant_rules()).await?;
        let kubeconfig = cluster.kubeconfig(&cluster.url(), &token).to_string();
        hub.create(&fixtures::namespace(&namespace, json!({"env": "demo"}))).await?;
        hub.create(&fixtures::secret(&namespace, name, json!({"kubeconfig": kubeconfig}))).await?;
        hub.create(&fixtures::tenant_cluster(&namespace, name)).await?;
    }

    println!("4. Creating one WebhookSet for env=demo, whose webhook refuses ConfigMaps labelled verdict=deny.");
    let configuration = fixtures::configuration(VALIDATING, "demo", &backend, "demo");
    let set = hub.create(&fixtures::webhook_set("demo", json!({"env": "demo"}), vec![configuration.clone()])).await?;
    wait::until("the set to reach every tenant", async || {
        let status = hub.get(&path(&set)).await?["status"].take();
        ensure!(status["tenants"]["ready"] == TENANTS.len(), "{status}");
        Ok(())
    })
    .await?;
    for (name, cluster) in TENANTS.into_iter().zip(&tenants) {
        println!("   {name}: {}", denial(&cluster.admin()?).await?);
    }

    println!("5. Tampering with {}: a matchCondition of `false` turns its webhook off.", TENANTS[0]);
    let victim = tenants[0].admin()?;
    let off = json!([{"name": "off", "expression": "false"}]);
    victim.edit(&path(&configuration), |object| object["webhooks"][0]["matchConditions"] = off.clone()).await?;
    let repair = wait::until("the repair", async || {
        ensure!(victim.get(&path(&configuration)).await?["webhooks"][0]["matchConditions"].is_null(), "still off");
        let line = controller.process.log().lines().find(|line| line.contains("Drift")).map(str::to_owned);
        line.ok_or_else(|| anyhow::anyhow!("not logged yet"))
    })
    .await?;
    println!("   repaired: {repair}\n   {}: {}", TENANTS[0], denial(&victim).await?);

    println!("6. Pushing a broken change, with a wrong port, while requests flow in every tenant.");
    broken_change(&hub, &tenants, &path(&set)).await?;
    if once {
        return Ok(());
    }

    println!("\nEverything stays up until Ctrl-C. Kubeconfigs:");
    for (name, cluster) in [("hub", &hub_cluster)].into_iter().chain(TENANTS.into_iter().zip(&tenants)) {
        println!("  {name:<8} {}", cluster.admin_kubeconfig()?.display());
    }
    println!("Log      {}\nMetrics  http://127.0.0.1:{}/metrics", log.display(), controller.port);
    let kubectl = Tool::Kubectl.path()?;
    let kubeconfig = hub_cluster.admin_kubeconfig()?;
    println!("Try      {} --kubeconfig {} get hookherd -A", kubectl.display(), kubeconfig.display());
    std::future::pending().await
}

/// Points the set at a port where nothing listens, shows that no request fails, and takes the change back.
async fn broken_change(hub: &Api, tenants: &[Cluster], set: &str) -> Result<()> {
    let apis = tenants.iter().map(Cluster::admin).collect::<Result<Vec<_>>>()?;
    let traffic = Traffic::start(apis.into_iter().map(|api| (api, fixtures::subject("demo", "allow"))));
    let wrong = json!({"mode": "URL", "url": format!("https://127.0.0.1:{}", free_port()?)});
    let all_are = async |state: &str| {
        let status = hub.get(set).await?["status"].take();
        ensure!(status["tenants"][state] == TENANTS.len(), "{status}");
        Ok(status)
    };
    hub.merge(set, &json!({"spec": {"endpoint": wrong}})).await?;
    let problem = wait::until("the hold", async || all_are("failed").await).await?["problems"][0].take();
    println!("   {} is {}: {}", text(&problem["tenant"]), text(&problem["reason"]), text(&problem["message"]));
    tokio::time::sleep(Duration::from_secs(2)).await;
    hub.merge(set, &json!({"spec": {"endpoint": null}})).await?;
    wait::until("the set to be ready again", async || all_are("ready").await).await?;
    let Tally { sent, failures } = traffic.tally().await?;
    ensure!(failures.is_empty(), "requests failed: {failures:?}");
    println!("   The change is taken back. None of {sent} requests failed.");
    Ok(())
}

/// The tenant's own words as it refuses a real request.
async fn denial(tenant: &Api) -> Result<String> {
    wait::until("a denial", async || match tenant.try_create(&fixtures::subject("demo", "deny")).await {
        Ok(_) => bail!("the request was admitted"),
        Err(error) => {
            let message = error.downcast::<ApiError>()?.message;
            ensure!(message.contains("denied the request"), "{message}");
            Ok(message)
        }
    })
    .await
}
