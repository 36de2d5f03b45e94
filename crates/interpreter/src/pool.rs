//! The connections to one hook, and an exchange over one of them. No hook can use up another's.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{Request, Uri};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use serde::de::IgnoredAny;
use tokio::net::TcpStream;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::Instant;
use tower::BoxError;
use tower::timeout::Timeout;
use tower::util::BoxCloneSyncService;

use crate::error::clip;
use crate::hook::Endpoint;
use crate::{Error, MAX_REPLY_BYTES, dial, trust};

const MAX_CALLS: usize = 64;

/// A server that closes an idle connection just as a request is sent fails that request, and some do so after 2 s.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);

/// This is longer than any call's deadline. It ends a handshake that is left running because its call found another
/// connection.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(35);

type Dialer = BoxCloneSyncService<Uri, TokioIo<TcpStream>, Error>;
type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;
type Http = legacy::Client<Connector, Full<Bytes>>;

pub(crate) struct Pool {
    pub(crate) endpoint: Endpoint,
    cluster: Option<kube::Client>,
    http: OnceCell<Http>,
    calls: Semaphore,
}

impl Pool {
    pub(crate) fn new(endpoint: Endpoint, cluster: Option<kube::Client>) -> Self {
        Self { endpoint, cluster, http: OnceCell::new(), calls: Semaphore::new(MAX_CALLS) }
    }

    /// The webhook is told of `deadline`. Enforcing it is up to the caller.
    pub(crate) async fn post(&self, body: String, deadline: Instant) -> Result<Vec<u8>, Error> {
        let http = self.http.get_or_try_init(|| self.build()).await?;
        let _permit = self.calls.acquire().await;
        let left = deadline.duration_since(Instant::now()).as_millis().div_ceil(1000).max(1);
        let request = Request::post(format!("{}?timeout={left}s", self.endpoint.url))
            // Karmada's webhooks refuse a charset here.
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "application/json, */*")
            .header(USER_AGENT, concat!("hookherd/", env!("CARGO_PKG_VERSION")))
            .body(body.into())
            .map_err(|error| Error::Malformed(format!("clientConfig.url: {error}")))?;
        let host = clip(request.uri().host().unwrap_or_default());
        let response = http.request(request).await.map_err(|error| self.explain(&error, &host))?;
        match response.status().as_u16() {
            200..300 => {}
            code @ 300..400 => return Err(Error::Redirect(code)),
            code => return Err(Error::Status(code)),
        }
        read(response.into_body()).await
    }

    async fn build(&self) -> Result<Http, Error> {
        let bundle = self.endpoint.ca_bundle.clone();
        let tls = tokio::task::spawn_blocking(move || trust::config(&bundle))
            .await
            .map_err(|_| Error::Tls("the trusted certificates cannot be loaded".to_owned()))??;
        let service = self.endpoint.service.clone();
        let cluster = self.cluster.clone();
        let dialer = Dialer::new(tower::service_fn(move |url: Uri| {
            let service = service.clone();
            let cluster = cluster.clone();
            async move { dial::dial(&url, service.as_ref(), cluster).await.map(TokioIo::new) }
        }));
        // With HTTP/1 a call that times out takes its connection with it, so a dead one is not used again.
        let https =
            HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http1().wrap_connector(dialer);
        Ok(legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(MAX_CALLS)
            .build(Connector::new(Timeout::new(https, HANDSHAKE_TIMEOUT))))
    }

    fn explain(&self, error: &(dyn std::error::Error + 'static), host: &str) -> Error {
        let mut causes = std::iter::successors(Some(error), |error| match error.downcast_ref::<std::io::Error>() {
            // The `source` of an `io::Error` would skip the error that it wraps.
            Some(io) => io.get_ref().map(|inner| inner as _),
            None => error.source(),
        });
        let known = causes.find_map(|cause| match cause.downcast_ref::<rustls::Error>() {
            Some(tls) => Some(trust::explain(tls, host, !self.endpoint.ca_bundle.is_empty())),
            None => cause.downcast_ref::<Error>().cloned(),
        });
        // Whether a server's hanging up shows as a reset, a broken pipe or an early end is a matter of timing.
        known.unwrap_or(Error::Broken)
    }
}

async fn read(body: Incoming) -> Result<Vec<u8>, Error> {
    let mut body = Limited::new(body, MAX_REPLY_BYTES);
    let mut received = Vec::new();
    while let Some(frame) = body.frame().await {
        match frame {
            Ok(frame) => received.extend_from_slice(&frame.into_data().unwrap_or_default()),
            Err(error) if error.is::<LengthLimitError>() => return Err(Error::TooLarge),
            // Python's http.server ends a reply by hanging up without closing TLS. A cut object would not parse.
            Err(_) if serde_json::from_slice::<IgnoredAny>(&received).is_ok() => break,
            Err(_) => return Err(Error::Broken),
        }
    }
    Ok(received)
}
