//! The real `hookherd` binary.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::Value;

use crate::{Api, Process, Signal, free_port, http, wait};

/// Cargo, in the repository's root.
pub(crate) fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` sets these for us. Build scripts watch them, so passing them on would rebuild half of the tree.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    cargo
}

/// Builds the binary in the profile of the running program, and returns its path.
pub fn build_hookherd() -> Result<PathBuf> {
    let output = cargo()
        .args(["build", "--bin", "hookherd", "--message-format=json-render-diagnostics"])
        .args((!cfg!(debug_assertions)).then_some("--release"))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "hookherd does not build");
    let messages =
        output.stdout.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Value>(line).ok());
    messages
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from))
        .next_back()
        .context("cargo built no binary")
}

/// Applies what `hookherd crds` prints, and waits until it is served.
pub async fn install_crds(binary: &Path, hub: &Api) -> Result<()> {
    let printed = Command::new(binary).arg("crds").output()?.stdout;
    let crds = serde_saphyr::from_multiple(std::str::from_utf8(&printed)?)?;
    ensure!(!crds.is_empty(), "`hookherd crds` printed nothing");
    try_join_all(crds.iter().map(|crd| crate::crds::install(hub, crd))).await.map(drop)
}

pub struct Controller {
    pub process: Process,
    pub port: u16,
}

impl Controller {
    /// Spawns `command`, which is `hookherd run` with all arguments but `--listen`.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let port = free_port()?;
        Ok(Self { process: Process::spawn(command.arg(format!("--listen=127.0.0.1:{port}")), log)?, port })
    }

    pub async fn ready(&self) -> Result<()> {
        let ready = async || -> Result<()> {
            let (code, why) = http::get(self.port, "/readyz").await?;
            ensure!(code == 200, "{why}");
            Ok(())
        };
        wait::until("the controller to be ready", ready).await.with_context(|| self.process.log_tail())
    }

    pub async fn metrics(&self) -> Result<String> {
        Ok(http::get(self.port, "/metrics").await?.1)
    }

    /// The value of one series, written as in a scrape.
    pub async fn metric(&self, series: &str) -> Result<Option<f64>> {
        Ok(self.metrics().await?.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok()))
    }

    /// Sends SIGTERM, and waits for the end.
    pub async fn stop(&mut self) -> Result<ExitStatus> {
        self.process.signal(Signal::TERM)?;
        wait::until("the controller to stop", async || self.process.exited()?.context("still running")).await
    }
}
