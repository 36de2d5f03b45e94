//! What is measured.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use hookherd_testbed::{Mode, check, fixtures, path, wait};
use serde_json::json;
use tokio::time::sleep;

use crate::change::{Changes, Floor, SET, Timing, Watches};
use crate::fleet::{Fleet, PATIENCE, Tenant};
use crate::plot::Plot;
use crate::times::{median, quantile, ratio};
use crate::usage::{cpu, memory, total, writes};

#[derive(Default)]
struct Runs {
    answered: Vec<Duration>,
    delivered: Vec<Duration>,
    ready: Vec<Duration>,
    cpu: Vec<Duration>,
    writes: f64,
}

impl Runs {
    async fn add(&mut self, fleet: &Fleet, changes: &mut Changes, tenants: &[&Tenant]) -> Result<()> {
        let wrote = writes(&fleet.controller).await?;
        let used = cpu(&fleet.controller)?;
        let Timing { answered, delivered, ready } = changes.by_hookherd(fleet, tenants).await?;
        self.cpu.push(cpu(&fleet.controller)?.saturating_sub(used));
        self.writes += (writes(&fleet.controller).await? - wrote) / tenants.len() as f64;
        self.answered.push(answered);
        self.delivered.push(delivered);
        self.ready.push(ready);
        Ok(())
    }

    fn report(&self, floor: &[Duration], concurrency: usize) {
        println!("  the floor: {} ms, {concurrency} at a time", median(floor).as_millis());
        println!(
            "  hookherd: {}, of which the write to the hub {:.0?}",
            ratio(&self.delivered, floor),
            median(&self.answered)
        );
        println!("  until the set is Ready: {}", ratio(&self.ready, floor));
        println!("  writes per tenant per change: {:.2}", self.writes / self.ready.len() as f64);
        println!("  controller CPU per change: {} ms", median(&self.cpu).as_millis());
    }
}

/// Each tenant is an API server of its own.
pub async fn servers(binary: &Path, count: usize, plot: &mut Plot) -> Result<()> {
    let mut fleet = Fleet::start(binary, 16).await?;
    let mut changes = Changes::default();
    fleet.grow(16).await?;
    fleet.add_set(SET).await?;
    for tenant in &fleet.tenants {
        fleet.servers[tenant.server].admin.create(&fleet.configuration("kubectl", &tenant.name, 10)).await?;
    }
    let mut floor = Floor::new(&fleet, &mut changes).await?;
    let mut ours = Runs::default();
    let mut bare = Vec::new();
    let mut kubectl = Vec::new();
    for _ in 0..count {
        ours.add(&fleet, &mut changes, &Vec::from_iter(&fleet.tenants)).await?;
        bare.push(floor.run(&fleet, &mut changes).await?);
        kubectl.push(changes.by_kubectl(&fleet).await?);
    }
    println!("16 API servers");
    ours.report(&bare, floor.concurrency);
    println!("  kubectl apply: {}\n  memory: {:.0} MiB", ratio(&kubectl, &bare), memory(&fleet.controller)?);
    plot.0.push((
        "One change to 16 API servers",
        vec![("the floor", bare), ("hookherd", ours.delivered), ("kubectl apply", kubectl)],
    ));
    Ok(())
}

/// 1,000 tenants share four servers.
pub async fn fleet(binary: &Path, count: usize, plot: &mut Plot) -> Result<()> {
    let mut fleet = Fleet::start(binary, 4).await?;
    let mut changes = Changes::default();
    let mut small = Runs::default();
    let mut ours = Runs::default();
    let mut hung = Runs::default();
    let mut bare = Vec::new();
    fleet.grow(100).await?;
    fleet.add_set(SET).await?;
    for _ in 0..count {
        small.add(&fleet, &mut changes, &Vec::from_iter(&fleet.tenants)).await?;
    }
    println!("100 tenants on 4 API servers: {:.0?}", median(&small.delivered));
    fleet.grow(1000).await?;
    fleet.ready(SET, 1000).await?;
    let mut floor = Floor::new(&fleet, &mut changes).await?;
    for _ in 0..count {
        ours.add(&fleet, &mut changes, &Vec::from_iter(&fleet.tenants)).await?;
        bare.push(floor.run(&fleet, &mut changes).await?);
    }
    println!("1,000 tenants on 4 API servers");
    ours.report(&bare, floor.concurrency);
    println!("  that CPU against 100 tenants' {:.0?}: {}", median(&small.cpu), ratio(&ours.cpu, &small.cpu));

    for server in &fleet.servers {
        server.relay.set(Mode::Hang);
    }
    for _ in 0..count {
        hung.add(&fleet, &mut changes, &Vec::from_iter(fleet.tenants.iter().filter(|tenant| !tenant.is_relayed)))
            .await?;
        // So that these runs have the same neighbours as the others.
        floor.run(&fleet, &mut changes).await?;
    }
    for server in &fleet.servers {
        server.relay.set(Mode::Pass);
    }
    fleet.ready(SET, 1000).await?;
    println!("  the rest, with a tenth hung: {}", ratio(&hung.delivered, &ours.delivered));
    let rows = vec![
        ("the floor", bare),
        ("hookherd", ours.delivered),
        ("hookherd, a tenth hung", hung.delivered),
        ("hookherd, until Ready", ours.ready),
    ];
    plot.0.push(("One change to 1,000 tenants on 4 API servers", rows));
    floor.remove().await?;

    drift(&fleet).await?;
    rest_and_restart(&mut fleet).await?;
    size(&fleet).await
}

/// From just before an edit in a tenant until its watch shows the repair.
async fn drift(fleet: &Fleet) -> Result<()> {
    let right =
        fleet.hub.get(&path(&fleet.set(SET, 1))).await?["spec"]["configurations"][0]["webhooks"][0]["timeoutSeconds"]
            .take();
    let mut watches = Watches::open(fleet).await?;
    let mut times = Vec::new();
    for tenant in &fleet.tenants[..300] {
        let wrong = fleet.configuration(SET, &tenant.name, 1);
        let started = Instant::now();
        fleet.servers[tenant.server].admin.merge(&path(&wrong), &json!({"webhooks": wrong["webhooks"]})).await?;
        times.push(watches.show(SET, [tenant], serde_json::from_value(right.clone())?).await? - started);
    }
    println!(
        "  drift repair, with the edit, over 300: median {:.0?}, p99 {:.0?}",
        median(&times),
        quantile(&times, 0.99)
    );
    Ok(())
}

async fn rest_and_restart(fleet: &mut Fleet) -> Result<()> {
    const REST: Duration = Duration::from_secs(60);
    sleep(Duration::from_secs(3)).await;
    let wrote = writes(&fleet.controller).await?;
    let used = cpu(&fleet.controller)?;
    sleep(REST).await;
    let share = cpu(&fleet.controller)?.saturating_sub(used).div_duration_f64(REST);
    println!(
        "  a minute at rest: {} writes, {:.1}% of a core",
        writes(&fleet.controller).await? - wrote,
        share * 100.0
    );

    fleet.restart().await?;
    let started = Instant::now();
    wait::within(PATIENCE, "every tenant's first verdict", async || {
        sleep(Duration::from_millis(200)).await;
        check!(total(&fleet.controller, "hookherd_reconcile_duration_seconds_count").await? >= 1000.0)
    })
    .await?;
    let took = started.elapsed();
    sleep(Duration::from_secs(5)).await;
    println!("  a restart: all verified in {took:.1?}, {} writes", writes(&fleet.controller).await?);
    Ok(())
}

async fn size(fleet: &Fleet) -> Result<()> {
    println!("  memory with 1 set: {:.0} MiB", memory(&fleet.controller)?);
    for index in 2..=5 {
        fleet.add_set(&format!("set{index}")).await?;
    }
    println!("  memory with 5 sets: {:.0} MiB", memory(&fleet.controller)?);
    let data = json!({"data": "x".repeat(512 << 10)});
    for index in 0..1000 {
        fleet.hub.create(&fixtures::secret(&format!("t{index}"), "unrelated", data.clone())).await?;
    }
    println!("  and with 500 MiB of unrelated Secrets: {:.0} MiB", memory(&fleet.controller)?);
    Ok(())
}

/// For half an hour, over and over: a change, drift, a tenant and a set that go and come back, and cut connections.
pub async fn churn(binary: &Path) -> Result<()> {
    let mut fleet = Fleet::start(binary, 1).await?;
    let mut changes = Changes::default();
    fleet.grow(50).await?;
    fleet.add_set(SET).await?;
    let started = Instant::now();
    let mut samples = Vec::new();
    let mut rounds = 0;
    while samples.len() < 6 {
        let name = &fleet.tenants[rounds % 50].name;
        let passing = format!("passing{rounds}");
        changes.by_hookherd(&fleet, &Vec::from_iter(&fleet.tenants)).await?;
        fleet.servers[0].admin.delete(&path(&fleet.configuration(SET, name, 1))).await?;
        fleet.servers[0].relay.cut();
        fleet.add_set(&passing).await?;
        for object in [fleet.set(&passing, 1), fixtures::tenant_cluster(name, name)].map(|object| path(&object)) {
            fleet.hub.delete(&object).await?;
            wait::until("a deletion", async || check!(fleet.hub.find(&object).await?.is_none())).await?;
        }
        fleet.hub.create(&fixtures::tenant_cluster(name, name)).await?;
        fleet.ready(SET, 50).await?;
        rounds += 1;
        sleep(Duration::from_secs(5)).await;
        if started.elapsed().as_secs() / 300 > samples.len() as u64 {
            samples.push(format!("{:.1}", memory(&fleet.controller)?));
        }
    }
    println!("50 tenants, {rounds} rounds of churn\n  memory every 5 minutes: {} MiB", samples.join(", "));
    Ok(())
}
