//! `cargo fanout [TENANTS]`: how long one change takes to reach every tenant, beside bare parallel writes.
//!
//! Each tenant is a real API server. A run is timed from just before the write until the last tenant's watch shows it.
//! The floor writes the same object straight to each tenant over warm connections of hookherd's own HTTP stack.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use hookherd_reconciler::client::{self, Fence};
use hookherd_testbed::fixtures::{self, VALIDATING};
use hookherd_testbed::{
    Api, Backend, Cluster, Controller, Etcd, Mode, Relay, Request, Scratch, build_hookherd, check, install_crds, path,
    wait,
};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration as Configuration;
use kube::api::{PostParams, WatchEvent, WatchParams};
use kube::config::Kubeconfig;
use serde_json::{Value, json};

const RUNS: i32 = 20;

/// Lets status writes and caches finish between runs.
const PAUSE: Duration = Duration::from_millis(1200);

type Watch = BoxStream<'static, kube::Result<WatchEvent<Configuration>>>;

struct Tenant {
    cluster: Cluster,
    api: kube::Api<Configuration>,
    watch: Watch,
    /// The floor's own copy, as last stored.
    bare: Configuration,
}

struct Fleet {
    hub: Api,
    set: Value,
    tenants: Vec<Tenant>,
}

/// Waits until every tenant's watch has shown `name` with this timeout.
async fn shown<'a>(watches: impl Iterator<Item = &'a mut Watch>, name: &str, timeout: i32) -> Result<()> {
    let one = async |watch: &mut Watch| -> Result<()> {
        loop {
            if let WatchEvent::Modified(object) = watch.try_next().await?.context("a watch ended")?
                && object.metadata.name.as_deref() == Some(name)
                && object.webhooks.iter().flatten().any(|webhook| webhook.timeout_seconds == Some(timeout))
            {
                return Ok(());
            }
        }
    };
    tokio::time::timeout(wait::PATIENCE, try_join_all(watches.map(one))).await?.map(drop)
}

impl Fleet {
    /// Until the last tenant has it, and until the hub has answered the write.
    async fn through_hookherd(&mut self, timeout: i32) -> Result<(Duration, Duration)> {
        self.set["spec"]["configurations"][0]["webhooks"][0]["timeoutSeconds"] = json!(timeout);
        let (started, set): (Instant, String) = (Instant::now(), path(&self.set));
        let patch: Value = json!({"spec": self.set["spec"]});
        let watches = self.tenants.iter_mut().map(|tenant| &mut tenant.watch);
        let write = async { self.hub.merge(&set, &patch).await.map(|_| started.elapsed()) };
        let (answered, ()) = tokio::try_join!(write, shown(watches, "managed", timeout))?;
        Ok((started.elapsed(), answered))
    }

    async fn bare(&mut self, timeout: i32) -> Result<Duration> {
        let started: Instant = Instant::now();
        let (writes, watches): (Vec<_>, Vec<_>) = (self.tenants.iter_mut())
            .map(|Tenant { api, watch, bare, .. }| {
                bare.webhooks.iter_mut().flatten().for_each(|webhook| webhook.timeout_seconds = Some(timeout));
                bare.metadata.managed_fields = None;
                (
                    async {
                        api.replace("bare", &PostParams::default(), bare)
                            .await
                            .map(|stored| *bare = stored)
                            .context("a bare write")
                    },
                    watch,
                )
            })
            .unzip();
        let seen = async { shown(watches.into_iter(), "bare", timeout).await.map(|()| started.elapsed()) };
        Ok(tokio::try_join!(try_join_all(writes), seen)?.1)
    }

    /// The medians of hookherd, of the write to the hub within that, and of the floor, over interleaved runs.
    async fn measure(&mut self) -> Result<[Duration; 3]> {
        let mut times: [Vec<Duration>; 3] = Default::default();
        for timeout in 11..11 + RUNS {
            tokio::time::sleep(PAUSE).await;
            let (delivered, answered): (Duration, Duration) = self.through_hookherd(timeout).await?;
            times[0].push(delivered);
            times[1].push(answered);
            tokio::time::sleep(PAUSE).await;
            times[2].push(self.bare(timeout).await?);
        }
        Ok(times.map(|mut times| {
            times.sort();
            times[times.len() / 2]
        }))
    }

    async fn onboard(&self, name: &str, kubeconfig: &Value) -> Result<()> {
        self.hub.create(&fixtures::namespace(name, json!({"env": "bench"}))).await?;
        self.hub.create(&fixtures::secret(name, name, json!({"kubeconfig": kubeconfig.to_string()}))).await?;
        self.hub.create(&fixtures::tenant_cluster(name, name)).await.map(drop)
    }

    async fn ready(&self, count: usize) -> Result<()> {
        wait::until("the set", async || {
            check!(self.hub.get(&path(&self.set)).await?["status"]["tenants"]["ready"] == count)
        })
        .await
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let count: usize =
        std::env::args().nth(1).map_or(Ok(16), |text| text.parse()).context("usage: cargo fanout [TENANTS]")?;
    let (binary, etcd, dir, backend): (_, Arc<Etcd>, Scratch, Backend) =
        (build_hookherd()?, Etcd::start().await?, Scratch::new()?, Backend::start().await?);
    let hub: Cluster = Cluster::start(&etcd, "hub", &[]).await?;
    let set: Value = fixtures::webhook_set(
        "bench",
        json!({"env": "bench"}),
        vec![fixtures::configuration(VALIDATING, "managed", &backend, "bench")],
    );
    let mut fleet: Fleet = Fleet { hub: hub.admin()?, set, tenants: Vec::new() };
    install_crds(&binary, &fleet.hub).await?;
    let mut clusters: Vec<(Cluster, Value)> = Vec::new();
    for name in (0..count).map(|index| format!("tenant{index}")) {
        let cluster: Cluster = Cluster::start(&etcd, &name, &[]).await?;
        let kubeconfig = async |account: &str| -> Result<Value> {
            Ok(cluster.kubeconfig(&cluster.url(), &cluster.admin()?.account(account, &fixtures::tenant_rules()).await?))
        };
        fleet.onboard(&name, &kubeconfig("hookherd").await?).await?;
        let floor: Value = kubeconfig("floor").await?;
        clusters.push((cluster, floor));
    }
    for (cluster, kubeconfig) in clusters {
        let config: kube::Config = serde_json::from_value::<Kubeconfig>(kubeconfig)?.try_into()?;
        let api: kube::Api<Configuration> = kube::Api::all(client::build(&config, Fence::open())?);
        let bare: Configuration =
            serde_json::from_value(fixtures::configuration(VALIDATING, "bare", &backend, "bench"))?;
        let bare: Configuration = api.create(&PostParams::default(), &bare).await?;
        fleet.tenants.push(Tenant {
            watch: api.watch(&WatchParams::default(), "0").await?.boxed(),
            cluster,
            api,
            bare,
        });
    }

    let token: String =
        fleet.hub.account("hookherd", &json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}])).await?;
    let mut run: Command = Command::new(&binary);
    run.args(["run", "--kubeconfig"]).arg(dir.write("hub", hub.kubeconfig(&hub.url(), &token).to_string())?);
    let controller: Controller = Controller::spawn(&mut run, dir.path().join("log"))?;
    fleet.hub.create(&fleet.set).await?;
    fleet.ready(count).await?;
    tokio::time::sleep(PAUSE).await;

    let writes = |cluster: &Cluster| -> Result<f64> {
        Ok(cluster.requests("default", "hookherd")?.into_iter().filter(Request::is_write).count() as f64)
    };
    let all_writes = |fleet: &Fleet| -> Result<[f64; 2]> {
        Ok([fleet.tenants.iter().map(|tenant| writes(&tenant.cluster)).sum::<Result<f64>>()?, writes(&hub)?])
    };
    let report = |title: &str, [ours, hub, floor]: [Duration; 3]| {
        println!(
            "{title}: hookherd {ours:.1?} (the write to the hub {hub:.1?}), floor {floor:.1?}, ratio {:.2}",
            ours.div_duration_f64(floor)
        );
    };
    let before: [f64; 2] = all_writes(&fleet)?;
    report(&format!("{count} tenants"), fleet.measure().await?);
    let (after, changes): ([f64; 2], f64) = (all_writes(&fleet)?, f64::from(RUNS) * count as f64);
    println!(
        "writes per tenant per change: {:.2} there, {:.2} on the hub",
        (after[0] - before[0]) / changes,
        (after[1] - before[1]) / changes
    );
    let memory: f64 = controller.metric("process_resident_memory_bytes").await?.unwrap_or(f64::NAN);
    println!("resident memory: {:.1} MiB", memory / f64::from(1 << 20));

    let mut relays: Vec<Relay> = Vec::new();
    for (name, mode) in [("hung", Mode::Hang), ("refusing", Mode::Fail)] {
        let relay: Relay = Relay::start(hub.port).await?;
        relay.set(mode);
        fleet.onboard(name, &hub.kubeconfig(&relay.url(), &token)).await?;
        relays.push(relay);
    }
    report("with one more tenant hung and one refusing", fleet.measure().await?);
    Ok(())
}
