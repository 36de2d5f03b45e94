//! The scenarios whose tenants are on real API servers nearby.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hookherd_testbed::{Mode, check, fixtures, path, wait};
use serde_json::json;
use tokio::time::sleep;

use crate::change::{Floor, Timing, by_hookherd, by_kubectl, copy, names, watch};
use crate::fleet::{Fleet, Tenant};
use crate::hub::Hub;
use crate::plot::Plot;
use crate::sets::CHANGED;
use crate::times::{median, quantile, ratio};
use crate::usage::{cpu, memory, writes};
use crate::watches::{Webhook, has_change};

#[derive(Default)]
struct Runs {
    delivered: Vec<Duration>,
    ready: Vec<Duration>,
    cpu: Vec<Duration>,
    writes: f64,
}

impl Runs {
    async fn add(&mut self, hub: &mut Hub, fleet: &Fleet, tenants: &[&Tenant]) -> Result<()> {
        let wrote = writes(&hub.controller).await?;
        let used = cpu(&hub.controller)?;
        let Timing { delivered, ready } = by_hookherd(hub, fleet, tenants).await?;
        self.cpu.push(cpu(&hub.controller)?.saturating_sub(used));
        self.writes += (writes(&hub.controller).await? - wrote) / tenants.len() as f64;
        self.delivered.push(delivered);
        self.ready.push(ready);
        Ok(())
    }

    fn report(&self, floor: &[Duration], concurrency: usize) {
        println!("  the floor: {} ms, {concurrency} at a time", median(floor).as_millis());
        println!("  hookherd: {}", ratio(&self.delivered, floor));
        println!("  until the set is Ready: {}", ratio(&self.ready, floor));
        println!("  writes per tenant per change: {:.2}", self.writes / self.ready.len() as f64);
        println!("  controller CPU per change: {} ms", median(&self.cpu).as_millis());
    }
}

async fn start(binary: &Path, servers: usize, tenants: usize) -> Result<(Hub, Fleet)> {
    let mut hub = Hub::start(binary).await?;
    // An API server passes over all of its webhooks for each check, so one that has hundreds of tenants' cannot keep up.
    hub.sets.are_checked = tenants / servers <= 50;
    let mut fleet = Fleet::start(&hub, servers).await?;
    hub.add_sets().await?;
    fleet.grow(&hub, tenants).await?;
    Ok((hub, fleet))
}

/// Each tenant is an API server of its own.
pub async fn servers(binary: &Path, count: usize, plot: &mut Plot) -> Result<()> {
    let (mut hub, fleet) = start(binary, 16, 16).await?;
    for tenant in &fleet.tenants {
        fleet.servers[tenant.server].admin.create(&copy(&hub, "kubectl", &tenant.name, 0)).await?;
    }
    let mut floor = Floor::new(&mut hub, &fleet, count.div_ceil(4)).await?;
    let mut ours = Runs::default();
    let mut bare = Vec::new();
    let mut kubectl = Vec::new();
    for _ in 0..count {
        ours.add(&mut hub, &fleet, &Vec::from_iter(&fleet.tenants)).await?;
        bare.push(floor.run(&mut hub, &fleet).await?);
        kubectl.push(by_kubectl(&mut hub, &fleet).await?);
    }
    println!("16 API servers");
    ours.report(&bare, floor.concurrency);
    println!("  kubectl apply: {}", ratio(&kubectl, &bare));
    hub.report_memory("then")?;
    let rows = vec![("the floor", bare), ("hookherd", ours.delivered), ("kubectl apply", kubectl)];
    plot.0.push(("One change to 16 API servers", rows));
    Ok(())
}

/// 1,000 tenants share four servers, and so have no endpoint checks.
pub async fn fleet(binary: &Path, count: usize, plot: &mut Plot) -> Result<()> {
    let started = Instant::now();
    let (mut hub, fleet) = start(binary, 4, 1000).await?;
    println!("1,000 tenants on 4 API servers, onboarded in {:.0?}", started.elapsed());
    let mut floor = Floor::new(&mut hub, &fleet, count.div_ceil(4)).await?;
    let mut ours = Runs::default();
    let mut bare = Vec::new();
    for _ in 0..count {
        ours.add(&mut hub, &fleet, &Vec::from_iter(&fleet.tenants)).await?;
        bare.push(floor.run(&mut hub, &fleet).await?);
    }
    ours.report(&bare, floor.concurrency);
    hub.report_memory("after those changes")?;
    drift(&mut hub, &fleet).await?;
    let overridden = fail_open(&mut hub, &fleet).await?;
    println!("  override fail-open --all during a change: {}", ratio(&[overridden], &bare));

    let mut hung = Runs::default();
    for server in &fleet.servers {
        server.relay.set(Mode::Hang);
    }
    for _ in 0..count {
        hung.add(&mut hub, &fleet, &Vec::from_iter(fleet.tenants.iter().filter(|tenant| !tenant.is_relayed))).await?;
    }
    println!("  the rest, with a tenth hung: {}", ratio(&hung.delivered, &ours.delivered));
    let rows = vec![
        ("the floor", bare),
        ("hookherd", ours.delivered),
        ("hookherd, a tenth hung", hung.delivered),
        ("hookherd, until Ready", ours.ready),
    ];
    plot.0.push(("One change to 1,000 tenants on 4 API servers", rows));
    floor.remove().await
}

/// From just before an edit in a tenant until its watch shows the repair.
async fn drift(hub: &mut Hub, fleet: &Fleet) -> Result<()> {
    let right = hub.next_change();
    hub.change(right).await?;
    hub.ready(CHANGED, fleet.tenants.len()).await?;
    let mut watches = watch(fleet).await?;
    let mut times = Vec::new();
    for tenant in &fleet.tenants[..100] {
        let wrong = copy(hub, CHANGED, &tenant.name, 0);
        let started = Instant::now();
        fleet.servers[tenant.server].admin.merge(&path(&wrong), &json!({"webhooks": wrong["webhooks"]})).await?;
        times.push(watches.show(names(CHANGED, [tenant]), has_change(right)).await? - started);
    }
    let (median, p99) = (median(&times), quantile(&times, 0.99));
    println!("  drift repair, with the edit, over 100: median {median:.0?}, p99 {p99:.0?}");
    Ok(())
}

/// From the start of the command, once a change has reached its first tenant, until all tenants' watches show the override.
async fn fail_open(hub: &mut Hub, fleet: &Fleet) -> Result<Duration> {
    let mut watches = watch(fleet).await?;
    let change = hub.next_change();
    let first = watches.show_any(has_change(change));
    tokio::try_join!(hub.change(change), first)?;
    let mut command = hub.command(&["override", "fail-open", CHANGED, "--all", "--for=1h", "--reason=benchmark"]);
    command.args(["--name=benchmark", "--timeout=10m"]).stdout(Stdio::null());
    let started = Instant::now();
    let is_open = |webhook: &Webhook| webhook.failure_policy.as_deref() == Some("Ignore");
    let run = async { Ok(command.status().await?) };
    let (status, shown) = tokio::try_join!(run, watches.show(names(CHANGED, &fleet.tenants), is_open))?;
    ensure!(status.success(), "the override has failed");
    hub.api.delete("/apis/hookherd.dev/v1alpha1/webhookoverrides/benchmark").await?;
    // The set is Ready under the override too, so only a further change shows that all tenants are past it.
    let change = hub.next_change();
    hub.change(change).await?;
    hub.ready(CHANGED, fleet.tenants.len()).await?;
    Ok(shown - started)
}

/// For half an hour, over and over: a change, drift, a tenant and a set that go and come back, and cut connections.
pub async fn churn(binary: &Path) -> Result<()> {
    let (mut hub, fleet) = start(binary, 1, 50).await?;
    let started = Instant::now();
    let mut samples = Vec::new();
    let mut rounds = 0;
    while samples.len() < 6 {
        let name = &fleet.tenants[rounds % 50].name;
        let passing = format!("passing{rounds}");
        by_hookherd(&mut hub, &fleet, &Vec::from_iter(&fleet.tenants)).await?;
        fleet.servers[0].admin.delete(&path(&copy(&hub, CHANGED, name, 0))).await?;
        fleet.servers[0].relay.cut();
        let set = hub.api.create(&hub.sets.get(&passing, 0)).await?;
        hub.ready(&passing, 50).await?;
        for object in [set, fixtures::tenant_cluster(name, name)].map(|object| path(&object)) {
            hub.api.delete(&object).await?;
            wait::until("a deletion", async || check!(hub.api.find(&object).await?.is_none())).await?;
        }
        hub.api.create(&fixtures::tenant_cluster(name, name)).await?;
        hub.all_ready(50).await?;
        rounds += 1;
        sleep(Duration::from_secs(5)).await;
        if started.elapsed().as_secs() / 300 > samples.len() as u64 {
            samples.push(format!("{:.1}", memory(&hub.controller)?));
        }
    }
    println!("50 tenants, {rounds} rounds of churn\n  memory every 5 minutes: {} MiB", samples.join(", "));
    Ok(())
}
