use std::num::NonZeroUsize;
use std::path::PathBuf;

use hookherd_metrics::ProxyMetrics;
use hookherd_proxy::{Files, Limits, Proxy, Upstream};
use tracing::info;

use crate::logging::{self, LogFormat};
use crate::server::{self, Observable};

/// Put TLS in front of a plain-HTTP webhook
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  hookherd proxy --listen :8443 --cert tls.crt --key tls.key --to http://127.0.0.1:8080"
)]
pub struct Args {
    /// Where to serve TLS
    #[arg(long, value_name = "ADDRESS", default_value = ":8443")]
    listen: String,
    /// The certificate chain, in PEM. It is reloaded when it changes
    #[arg(long, value_name = "FILE")]
    cert: PathBuf,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The webhook. Each request's path is appended
    #[arg(long, value_name = "URL")]
    to: Upstream,
    /// Where to serve /metrics, /healthz and /readyz, in plain HTTP [default: nowhere]
    #[arg(long, value_name = "ADDRESS")]
    metrics_listen: Option<String>,
    /// The longest that one request may take
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    timeout: humantime::Duration,
    /// The largest request or answer. The default holds two objects of the largest size, as an update has
    #[arg(long, value_name = "BYTES", default_value = "8388608")]
    max_body: NonZeroUsize,
    /// The most that all requests and answers in memory may take together [default: 8 times --max-body, and at least 64 MiB]
    #[arg(long, value_name = "BYTES")]
    max_buffered: Option<NonZeroUsize>,
    /// The most callers' connections. At the limit, a new one takes the place of an idle one
    #[arg(long, value_name = "N", default_value = "512")]
    max_connections: NonZeroUsize,
    #[arg(long, value_name = "FORMAT", value_enum, default_value = "text")]
    log_format: LogFormat,
}

impl Observable for Proxy {
    fn scrape(&self) -> Result<String, hookherd_metrics::Error> {
        self.metrics().encode()
    }

    fn live(&self) -> Result<(), String> {
        Ok(())
    }

    async fn ready(&self) -> Result<(), String> {
        self.ready().await
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    anyhow::ensure!(!args.timeout.is_zero(), "--timeout must be longer than zero");
    logging::init(args.log_format);
    let shutdown = server::shutdown()?;
    let metrics = ProxyMetrics::new(env!("CARGO_PKG_VERSION"))?;
    let body = args.max_body.get();
    let buffered = args.max_buffered.map_or(body.saturating_mul(8).max(64 << 20), NonZeroUsize::get);
    anyhow::ensure!(buffered / 2 >= body.max(1 << 20), "--max-buffered must be at least twice --max-body, and 2 MiB");
    let limits = Limits { body, buffered, connections: args.max_connections.get(), deadline: args.timeout.into() };
    let proxy = Proxy::new(Files { certificate: args.cert, key: args.key }, args.to, limits, metrics)?;
    let listener = server::bind(&args.listen).await?;
    if let Some(address) = &args.metrics_listen {
        tokio::spawn(server::serve(server::bind(address).await?, proxy.clone()));
    }
    info!(listen = %listener.local_addr()?, "starting");
    proxy.serve(listener, shutdown).await;
    info!("stopped");
    Ok(())
}
