//! Finding the cluster that a command talks to.

use std::path::PathBuf;

use anyhow::{Context, bail};
use hookherd_client::config::{Config, Invalid, Kubeconfig, in_cluster};
use hookherd_client::http;

#[derive(clap::Args)]
pub struct ClusterArgs {
    /// The hub's kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's ServiceAccount]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context to use in that kubeconfig
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl ClusterArgs {
    pub async fn load(&self) -> anyhow::Result<Config> {
        // A kubeconfig that was asked for and is broken must not fall through to another cluster.
        let is_asked_for = self.kubeconfig.is_some()
            || self.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some_and(|it| !it.is_empty());
        match config(self.kubeconfig.as_ref(), self.context.clone()) {
            Err(error) if !is_asked_for => {
                in_cluster().ok_or_else(|| error.context("no cluster found: pass --kubeconfig"))
            }
            config => checked(config?, self.kubeconfig.as_ref()).await,
        }
    }

    pub fn contexts(&self, names: &[String]) -> anyhow::Result<Contexts> {
        contexts(&read(self.kubeconfig.as_ref())?, names)
    }
}

/// By name, each context's settings or why it cannot be used.
pub type Contexts = Vec<(String, Result<Config, Invalid>)>;

/// How messages name a person's own kubeconfig as the source of credentials.
pub const KUBECONFIG: &str = "the kubeconfig";

pub fn read(path: Option<&PathBuf>) -> anyhow::Result<Kubeconfig> {
    Kubeconfig::load(path.map(PathBuf::as_path)).with_context(|| cannot_use(path))
}

/// The named contexts of the kubeconfig, or all of them if `names` is empty.
pub fn contexts(file: &Kubeconfig, names: &[String]) -> anyhow::Result<Contexts> {
    let all = file.context_names();
    if let Some(unknown) = names.iter().find(|name| !all.contains(name)) {
        bail!("the kubeconfig has no context {unknown}");
    }
    let chosen = all.into_iter().filter(|name| names.is_empty() || names.contains(name));
    Ok(chosen.map(|name| (name.clone(), file.context(&name).and_then(Config::new))).collect())
}

pub async fn load(path: Option<&PathBuf>, context: Option<String>) -> anyhow::Result<Config> {
    checked(config(path, context)?, path).await
}

fn config(path: Option<&PathBuf>, context: Option<String>) -> anyhow::Result<Config> {
    let file = read(path)?;
    let name = context.map_or_else(|| file.current_context(), Ok);
    name.and_then(|name| file.context(&name)).and_then(Config::new).with_context(|| cannot_use(path))
}

async fn checked(config: Config, path: Option<&PathBuf>) -> anyhow::Result<Config> {
    http::check(&config).await.with_context(|| cannot_use(path))?;
    Ok(config)
}

fn cannot_use(path: Option<&PathBuf>) -> String {
    format!("cannot use {KUBECONFIG}{}", path.map(|path| format!(" {}", path.display())).unwrap_or_default())
}
