use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::Context;
use clap::ArgAction;
use hookherd_api::selector;
use hookherd_client::credentials::{AllowedCommand, Providers};
use hookherd_metrics::Metrics;
use hookherd_plan::discovery::{SOURCES, Source, SourceKind};
use hookherd_reconciler::{Controller, Settings, Shard};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use tokio::runtime::Handle;
use tracing::info;

use crate::cli::{namespace_name, object_name};
use crate::cluster::ClusterArgs;
use crate::logging::{self, LogFormat};
use crate::server::{self, Observable};

/// Run the controller
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  hookherd run --namespace hookherd-system --namespace-selector hookherd=on\n\nRUST_LOG sets the log level."
)]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// The controller's own namespace, for revisions and the Lease [default: the kubeconfig's, or the pod's]
    #[arg(long, short, value_name = "NAME", value_parser = namespace_name)]
    namespace: Option<String>,
    /// Manage only the TenantClusters in these hub namespaces, as for `kubectl -l` [default: all]
    #[arg(long, value_name = "SELECTOR", value_parser = selector::parse)]
    namespace_selector: Option<LabelSelector>,
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDRESS", default_value = ":8080")]
    listen: String,
    /// Write only while holding the Lease. Turn it off only if no second process can ever run
    #[arg(long, value_name = "BOOL", default_value_t = true, num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    leader_elect: bool,
    /// Keep only the I-th of N parts of the tenants, counting from 0. Every part needs a process
    #[arg(long, value_name = "I/N", default_value = "0/1")]
    shard: Shard,
    /// How many tenants are written to at once, and a quarter as many are dialled. A slow tenant does not count
    #[arg(long, value_name = "N", default_value = "256")]
    concurrency: NonZeroUsize,
    /// Tells this hub's objects from another hub's in a shared tenant. Changing it disowns all that was delivered
    #[arg(long, value_name = "NAME", default_value = "default", value_parser = object_name)]
    instance: String,
    /// How long a deletion waits for tenants that cannot be cleaned up
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    cleanup_timeout: humantime::Duration,
    /// A whole command line that a Secret may name as its exec plugin; {} stands for one plain value. Repeatable
    #[arg(long, value_name = "COMMAND")]
    allow_exec: Vec<AllowedCommand>,
    /// Read Secrets only in these namespaces [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = namespace_name)]
    secret_namespaces: Vec<String>,
    #[arg(long, value_name = "TOOLS", value_delimiter = ',', value_parser = tool)]
    #[arg(help = format!("Make TenantClusters for these tools' clusters: {}", tools()))]
    discover: Vec<&'static Source>,
    /// The exec plugins with which clusters are reached through their ClusterProfiles, in SIG Multicluster's JSON format
    #[arg(long, value_name = "FILE", value_parser = crate::reach::providers)]
    clusterprofile_provider_file: Option<Providers>,
    /// Consult the hub's Karmada interpreter webhooks: Retain before an update, InterpretHealth for readiness
    #[arg(long)]
    interpreters: bool,
    /// Apply Redirect overrides, with which `hookherd debug` sends a tenant's requests, Secrets included, elsewhere
    #[arg(long)]
    allow_redirect: bool,
    /// Stop repairing an object while it has the annotation hookherd.dev/paused-until, as `hookherd rescue` needs
    #[arg(long, value_name = "BOOL", default_value_t = true, num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    allow_tenant_pause: bool,
    #[arg(long, value_name = "FORMAT", value_enum, default_value = "text")]
    log_format: LogFormat,
}

impl Observable for Controller {
    fn scrape(&self) -> Result<String, hookherd_metrics::Error> {
        self.scrape()
    }

    fn live(&self) -> Result<(), String> {
        self.live()
    }

    async fn ready(&self) -> Result<(), String> {
        self.ready()
    }
}

pub async fn run(args: Args, workers: Handle) -> anyhow::Result<()> {
    anyhow::ensure!(
        args.leader_elect || args.shard == Shard::ALL,
        "--shard needs --leader-elect: the shards agree through Leases"
    );
    anyhow::ensure!(
        args.clusterprofile_provider_file.is_some()
            || args.discover.iter().all(|it| it.kind != SourceKind::ClusterProfile),
        "--discover cluster-profile needs --clusterprofile-provider-file, which names the plugins that reach the clusters"
    );
    logging::init(args.log_format);
    let shutdown = server::shutdown()?;
    let config = args.cluster.load().await?;
    let settings = Settings {
        namespace: args.namespace.unwrap_or_else(|| config.namespace().to_owned()),
        namespace_selector: args.namespace_selector.unwrap_or_default().try_into()?,
        instance: args.instance,
        candidate: args.leader_elect.then(identity),
        concurrency: args.concurrency.get(),
        shard: args.shard,
        cleanup_timeout: args.cleanup_timeout.into(),
        allowed_commands: args.allow_exec,
        providers: args.clusterprofile_provider_file.unwrap_or_default(),
        secret_namespaces: args.secret_namespaces,
        discover: args.discover,
        interpreters: args.interpreters,
        allow_redirect: args.allow_redirect,
        allow_tenant_pause: args.allow_tenant_pause,
    };
    let listener = server::bind(&args.listen).await?;
    let version = env!("CARGO_PKG_VERSION");
    info!(version, namespace = settings.namespace, listen = %listener.local_addr()?, "starting");

    let controller = Arc::new(Controller::new(config, settings, Metrics::new(version)?, workers));
    tokio::spawn(server::serve(listener, controller.clone()));
    controller.run(shutdown).await.context("cannot use the hub's kubeconfig")?;
    info!("stopped");
    Ok(())
}

fn tool(name: &str) -> Result<&'static Source, String> {
    Source::named(name).ok_or_else(|| format!("the tools are {}", tools()))
}

fn tools() -> String {
    SOURCES.map(|source| source.name).join(", ")
}

/// The random part keeps a restarted pod from taking its predecessor's Lease for its own.
fn identity() -> String {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "hookherd".to_owned());
    format!("{host:.100}_{:016x}", fastrand::u64(..))
}
