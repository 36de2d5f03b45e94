//! TLS in front of a plain-HTTP webhook. It never answers for the webhook: without the upstream's answer there is an
//! error, and the API server applies the failure policy.

mod buffers;
mod certificate;
mod connections;
mod forward;
mod tap;
mod upstream;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hookherd_metrics::ProxyMetrics;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

use crate::buffers::Buffers;
use crate::certificate::ReloadingCertificate;
pub use crate::certificate::{CertificateError, Files};
use crate::connections::{Caller, Connections};
pub use crate::forward::Limits;
pub use crate::tap::tap;
use crate::upstream::Pool;
pub use crate::upstream::Upstream;

const HANDSHAKE: Duration = Duration::from_secs(10);

/// This is longer than the 90 s for which an API server keeps an idle connection, so that the API server closes first.
const IDLE: Duration = Duration::from_secs(120);

/// An HTTP/1 connection buffers at most this much, and so a request's head must fit.
const READ_BUFFER: usize = 64 << 10;

pub struct Proxy {
    certificate: Arc<ReloadingCertificate>,
    tls: TlsAcceptor,
    http: auto::Builder<TokioExecutor>,
    pool: Pool,
    limits: Limits,
    buffers: Arc<Buffers>,
    metrics: ProxyMetrics,
}

impl Proxy {
    pub fn new(
        files: Files,
        upstream: Upstream,
        limits: Limits,
        metrics: ProxyMetrics,
    ) -> Result<Arc<Self>, CertificateError> {
        let certificate = ReloadingCertificate::open(files, &metrics)?;
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(READ_BUFFER);
        http.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE);
        Ok(Arc::new(Self {
            tls: certificate.acceptor()?,
            certificate,
            http,
            pool: Pool::new(upstream),
            buffers: Buffers::new(limits.buffered),
            limits,
            metrics,
        }))
    }

    pub fn metrics(&self) -> &ProxyMetrics {
        &self.metrics
    }

    /// Fails, with the reason, unless the upstream takes connections.
    pub async fn ready(&self) -> Result<(), String> {
        self.pool.upstream.dial().await.map(drop).map_err(|error| format!("the upstream takes no connection: {error}"))
    }

    /// Serves until `shutdown` resolves, and then until the requests under way are answered.
    pub async fn serve(self: &Arc<Self>, listener: TcpListener, shutdown: impl Future<Output = ()>) {
        let connections = GracefulShutdown::new();
        let mut open = Connections::new(self.limits.connections);
        let upkeep = async { tokio::join!(self.certificate.follow(&self.metrics), self.pool.reap()) };
        let mut shutdown = pin!(shutdown);
        let mut upkeep = pin!(upkeep);
        loop {
            tokio::select! {
                stream = accept(&listener) => {
                    let Some(caller) = open.admit() else { continue };
                    let serving = self.clone().connection(stream, caller.clone(), connections.watcher());
                    tokio::spawn(async move { tokio::select! { () = serving => {}, () = caller.evicted() => {} } });
                    // The connection that gave way is closed before the next is accepted.
                    tokio::task::yield_now().await;
                }
                _ = &mut upkeep => {}
                () = &mut shutdown => break,
            }
        }
        drop(listener);
        info!("draining");
        _ = timeout(self.limits.deadline + Duration::from_secs(1), connections.shutdown()).await;
    }

    async fn connection(self: Arc<Self>, stream: TcpStream, caller: Arc<Caller>, drain: Watcher) {
        _ = stream.set_nodelay(true);
        let stream = match timeout(HANDSHAKE, self.tls.accept(stream)).await {
            Ok(Ok(stream)) => stream,
            // A TCP probe ends like this.
            Ok(Err(error)) if error.kind() == std::io::ErrorKind::UnexpectedEof => return,
            Ok(Err(error)) => return warn!(%error, "a TLS handshake failed: does the caBundle fit the certificate?"),
            Err(_) => return,
        };
        // The handshake has settled the protocol, so a silent client meets that protocol's own deadline.
        let is_h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        let http = if is_h2 { self.http.clone().http2_only() } else { self.http.clone().http1_only() };
        let service = service_fn(|request| {
            let proxy = self.clone();
            let caller = caller.clone();
            async move { Ok::<_, Infallible>(forward::answer(&proxy, &caller, request).await) }
        });
        _ = drain.watch(http.serve_connection(TokioIo::new(stream), service)).await;
    }
}

/// Accepts the next connection, and retries after errors. It is safe to cancel.
async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => {
                warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
