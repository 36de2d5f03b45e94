//! The controller's own cost in fleets of growing size. The hub is real, and the tenants are a stand-in in a process of its own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use hookherd_testbed::{Process, StandIn, fixtures, path, wait};
use serde_json::{Value, json};
use tokio::time::{interval, sleep};

use crate::hub::{Hub, REST};
use crate::sets::{CHANGED, NAMES};
use crate::times::median;
use crate::usage::cpu;

/// The argument that makes this program the stand-in.
pub const STAND_IN: &str = "stand-in";

/// Writes the stand-in's address and CA to a file, and serves until the process is ended.
pub async fn serve(file: PathBuf) -> Result<()> {
    let stand_in = StandIn::start().await?;
    std::fs::write(file, stand_in.cluster.to_string())?;
    std::future::pending().await
}

pub async fn large(binary: &Path, sizes: &[usize], runs: usize) -> Result<()> {
    let mut hub = Hub::start(binary).await?;
    let file = hub.dir.path().join("stand-in.json");
    let log = hub.dir.path().join("stand-in.log");
    let _stand_in = Process::spawn(Command::new(std::env::current_exe()?).arg(STAND_IN).arg(&file), log)?;
    let cluster = wait::until("the stand-in", async || Ok(serde_json::from_slice(&std::fs::read(&file)?)?)).await?;
    hub.add_sets().await?;
    let mut onboarded = 0;
    for &size in sizes {
        let started = Instant::now();
        grow(&hub, &cluster, onboarded..size).await?;
        onboarded = size;
        println!("{size} stand-in tenants, onboarded in {:.0?}", started.elapsed());
        changes(&mut hub, size, runs.min(3000 / size).max(1)).await?;
        hub.report_memory("after those changes")?;
        flap(&hub, hub.report_rest().await?).await?;
    }
    hub.report_restart(onboarded).await
}

async fn grow(hub: &Hub, cluster: &Value, indices: std::ops::Range<usize>) -> Result<()> {
    let onboard = async |index| {
        let name = format!("t{index}");
        let tenant = hub.prepare(&name, &fixtures::kubeconfig(cluster.clone(), json!({"token": name}))).await?;
        hub.api.create(&tenant).await.map(drop)
    };
    stream::iter(indices.clone()).map(Ok).try_for_each_concurrent(8, onboard).await?;
    hub.all_ready(indices.end).await
}

async fn changes(hub: &mut Hub, size: usize, runs: usize) -> Result<()> {
    let mut times = Vec::new();
    let mut used = Vec::new();
    for _ in 0..runs {
        sleep(Duration::from_secs(1)).await;
        let change = hub.next_change();
        let before = cpu(&hub.controller)?;
        let started = Instant::now();
        hub.change(change).await?;
        hub.ready(CHANGED, size).await?;
        times.push(started.elapsed());
        used.push(cpu(&hub.controller)?.saturating_sub(before).div_f64(size as f64));
    }
    println!(
        "  a change, median of {runs}: Ready in {:.1?}, CPU for each tenant {:.2?}",
        median(&times),
        median(&used)
    );
    Ok(())
}

/// One tenant is suspended and resumed in turn, which changes its status in all sets. What the same time at rest costs is
/// subtracted.
async fn flap(hub: &Hub, at_rest: Duration) -> Result<()> {
    const FLAPS: u32 = 100;
    let tenant = path(&fixtures::tenant_cluster("t0", "t0"));
    let mut beat = interval(REST / FLAPS);
    beat.tick().await;
    let before = cpu(&hub.controller)?;
    for index in 0..FLAPS {
        hub.api.merge(&tenant, &json!({"spec": {"suspend": index % 2 == 0}})).await?;
        beat.tick().await;
    }
    let each = cpu(&hub.controller)?.saturating_sub(before + at_rest) / FLAPS;
    println!("  one tenant flapping in {} sets: {each:.1?} of CPU for each flap", NAMES.len());
    Ok(())
}
