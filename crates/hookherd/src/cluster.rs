//! Finding the cluster that a command talks to.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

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
        let from_file = load(self.kubeconfig.as_ref(), self.context.clone()).await;
        match from_file {
            Err(error) if !is_asked_for => {
                Config::incluster().map_err(|_| error.context("no cluster found: pass --kubeconfig"))
            }
            result => result,
        }
    }

    pub async fn contexts(&self, names: &[String]) -> anyhow::Result<Contexts> {
        contexts(self.kubeconfig.as_ref(), names).await
    }
}

/// By name, each context's settings or why it cannot be used.
pub type Contexts = Vec<(String, anyhow::Result<Config>)>;

pub fn current_context(path: Option<&PathBuf>) -> anyhow::Result<String> {
    let file = read(path).map_err(without_source_text).context("cannot use the kubeconfig")?;
    file.current_context.context("the kubeconfig has no current-context: name a context")
}

/// Loads the named contexts of the kubeconfig, or all of them if `names` is empty.
pub async fn contexts(path: Option<&PathBuf>, names: &[String]) -> anyhow::Result<Contexts> {
    let file = read(path).map_err(without_source_text).context("cannot use the kubeconfig")?;
    let all: Vec<_> = file.contexts.iter().map(|context| context.name.clone()).collect();
    if let Some(unknown) = names.iter().find(|name| !all.contains(name)) {
        bail!("the kubeconfig has no context {unknown}");
    }
    let mut configs = Vec::new();
    for name in all.into_iter().filter(|name| names.is_empty() || names.contains(name)) {
        let options = KubeConfigOptions { context: Some(name.clone()), ..KubeConfigOptions::default() };
        configs.push((name, Config::from_custom_kubeconfig(file.clone(), &options).await.map_err(without_source_text)));
    }
    Ok(configs)
}

pub async fn load(path: Option<&PathBuf>, context: Option<String>) -> anyhow::Result<Config> {
    let config = async {
        let file = read(path)?;
        Config::from_custom_kubeconfig(file, &KubeConfigOptions { context, ..KubeConfigOptions::default() }).await
    };
    let name = path.map_or("the kubeconfig".to_owned(), |path| format!("the kubeconfig {}", path.display()));
    config.await.map_err(without_source_text).with_context(|| format!("cannot use {name}"))
}

fn read(path: Option<&PathBuf>) -> Result<Kubeconfig, KubeconfigError> {
    let path = path.map(|path| if path.as_os_str() == "-" { Path::new("/dev/stdin") } else { path });
    path.map_or_else(Kubeconfig::read, Kubeconfig::read_from)
}

/// A YAML error quotes the lines around it, and they may hold a credential.
fn without_source_text(error: KubeconfigError) -> anyhow::Error {
    match error {
        KubeconfigError::Parse(error) => {
            anyhow!(
                "it is not valid{}",
                error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default()
            )
        }
        KubeconfigError::CurrentContextNotSet => anyhow!("it has no current-context: name a context"),
        other => anyhow!("{other}"),
    }
}
