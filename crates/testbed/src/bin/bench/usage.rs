//! What the controller has used, by the kernel's account and by its own metrics.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use hookherd_testbed::Controller;

/// Resident, in MiB.
pub fn memory(controller: &Controller) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", controller.process.id()))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

/// Of the threads that it has now.
pub fn cpu(controller: &Controller) -> Result<Duration> {
    let threads = fs::read_dir(format!("/proc/{}/task", controller.process.id()))?;
    let nanos = threads.filter_map(|thread| {
        fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    });
    Ok(Duration::from_nanos(nanos.sum()))
}

/// The sum of the series that start with `prefix`.
pub async fn total(controller: &Controller, prefix: &str) -> Result<f64> {
    let scrape = controller.metrics().await?;
    Ok(scrape
        .lines()
        .filter(|line| line.starts_with(prefix))
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
        .fold(0.0, |sum, it| sum + it))
}

/// To the hub and to tenants, failed ones included.
pub async fn writes(controller: &Controller) -> Result<f64> {
    total(controller, "hookherd_writes_total").await
}
