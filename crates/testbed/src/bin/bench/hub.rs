//! A real hub, and the controller on it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hookherd_testbed::{Api, Cluster, Controller, Etcd, Scratch, check, fixtures, install_crds, path, wait};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::sets::{self, CHANGED, NAMES, Sets};
use crate::usage::{cpu, memory, total, writes};

/// For what takes as long as the fleet is large.
pub const PATIENCE: Duration = Duration::from_secs(1200);

/// This is one `checkInterval`, so any stretch of this length has the same checks.
pub const REST: Duration = Duration::from_secs(60);

pub struct Hub {
    pub api: Api,
    pub etcd: Arc<Etcd>,
    pub dir: Scratch,
    pub controller: Controller,
    pub sets: Sets,
    /// The number of the last change. Each is a new revision.
    changes: u32,
    binary: PathBuf,
    _cluster: Cluster,
}

fn command(binary: &Path, dir: &Scratch, arguments: &[&str]) -> Command {
    let mut command = Command::new(binary);
    command.args(arguments).arg("--kubeconfig").arg(dir.path().join("hub"));
    command
}

fn spawn(binary: &Path, dir: &Scratch) -> Result<Controller> {
    Controller::spawn(&mut command(binary, dir, &["run"]), dir.path().join("log"))
}

impl Hub {
    pub async fn start(binary: &Path) -> Result<Self> {
        let etcd = Etcd::start().await?;
        let dir = Scratch::new()?;
        let cluster = Cluster::start(&etcd, "hub", &[]).await?;
        let api = cluster.admin()?;
        install_crds(binary, &api).await?;
        let token = api.account("hookherd", &json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}])).await?;
        dir.write("hub", cluster.kubeconfig(&cluster.url(), &token).to_string())?;
        let controller = spawn(binary, &dir)?;
        let sets = Sets::start().await?;
        Ok(Self { api, etcd, dir, controller, sets, changes: 0, binary: binary.to_owned(), _cluster: cluster })
    }

    pub fn command(&self, arguments: &[&str]) -> tokio::process::Command {
        command(&self.binary, &self.dir, arguments).into()
    }

    /// Creates a tenant's namespace and Secret, and returns its TenantCluster, which is not created yet.
    pub async fn prepare(&self, name: &str, kubeconfig: &Value) -> Result<Value> {
        self.api.create(&fixtures::namespace(name, json!({"env": "bench"}))).await?;
        self.api.create(&fixtures::secret(name, name, json!({"kubeconfig": kubeconfig.to_string()}))).await?;
        Ok(fixtures::tenant_cluster(name, name))
    }

    pub async fn add_sets(&self) -> Result<()> {
        for name in NAMES {
            self.api.create(&self.sets.get(name, 0)).await?;
        }
        Ok(())
    }

    pub fn next_change(&mut self) -> u32 {
        self.changes += 1;
        self.changes
    }

    pub async fn edit(&self, set: &str, spec: &Value) -> Result<()> {
        self.api.merge(&path(&sets::of(set, Vec::new())), &json!({"spec": spec})).await.map(drop)
    }

    pub async fn change(&self, change: u32) -> Result<()> {
        self.edit(CHANGED, &self.sets.get(CHANGED, change)["spec"]).await
    }

    /// Waits until the set's present spec is reported ready in `count` tenants.
    pub async fn ready(&self, name: &str, count: usize) -> Result<()> {
        let is_ready = async || -> Result<()> {
            let set = self.api.get(&path(&sets::of(name, Vec::new()))).await?;
            let status = &set["status"];
            check!(
                status["observedGeneration"] == set["metadata"]["generation"] && status["tenants"]["ready"] == count,
                "{status}"
            )
        };
        wait::within(PATIENCE, "the set", is_ready).await.with_context(|| self.controller.process.log_tail())
    }

    pub async fn all_ready(&self, count: usize) -> Result<()> {
        for name in NAMES {
            self.ready(name, count).await?;
        }
        Ok(())
    }

    pub fn report_memory(&self, when: &str) -> Result<()> {
        let peak = self.controller.process.peak_memory()?;
        println!("  memory {when}: {:.0} MiB, and {peak} at its peak", memory(&self.controller)?);
        Ok(())
    }

    /// Returns the CPU time that was used.
    pub async fn report_rest(&self) -> Result<Duration> {
        sleep(Duration::from_secs(3)).await;
        let checks = async || total(&self.controller, "hookherd_check_duration_seconds_count").await;
        let (wrote, checked) = (writes(&self.controller).await?, checks().await?);
        let used = cpu(&self.controller)?;
        sleep(REST).await;
        let used = cpu(&self.controller)?.saturating_sub(used);
        let share = used.div_duration_f64(REST);
        let (wrote, checked) = (writes(&self.controller).await? - wrote, checks().await? - checked);
        println!("  a minute at rest: {wrote} writes, {checked} checks, {:.1}% of a core", share * 100.0);
        Ok(used)
    }

    pub async fn report_restart(&mut self, tenants: usize) -> Result<()> {
        self.controller.stop().await?;
        self.controller = spawn(&self.binary, &self.dir)?;
        let started = Instant::now();
        wait::within(PATIENCE, "each endpoint's first check", async || {
            sleep(Duration::from_millis(500)).await;
            let checks = total(&self.controller, "hookherd_check_duration_seconds_count").await?;
            check!(checks >= (tenants * NAMES.len() * 2) as f64)
        })
        .await?;
        let took = started.elapsed();
        sleep(Duration::from_secs(5)).await;
        println!("  a restart: all checked in {took:.1?}, {} writes", writes(&self.controller).await?);
        self.report_memory("after that")
    }
}
