//! Sends one request: with the present credentials, past the fence and the throttle, and with a reply within the limits.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::Body;
use parking_lot::Mutex;
use tower::BoxError;

use super::dial::{Dialer, dialer};
use super::limits::{Limits, Meter};
use super::throttle::{Scope, Throttle, wait_asked_for};
use super::{CallError, Fence, managed_fields, proxy_for, tls};
use crate::config::{Config, Invalid, TlsMaterial, malformed};

/// A hung server is noticed within twice this.
const PING: Duration = Duration::from_secs(10);

/// A request that the server turns away for its load is sent again, if it waits no longer than this in all.
const LONGEST_RETRY: Duration = Duration::from_secs(3);

pub(super) type Pool = legacy::Client<HttpsConnector<Dialer>, Body>;
type ReplyBody = UnsyncBoxBody<Bytes, BoxError>;

/// A request with this extension reads its reply piece by piece, so that may have any size.
#[derive(Clone)]
pub(crate) struct Streamed;

pub(super) struct Transport {
    config: Config,
    fence: Fence,
    limits: Limits,
    under_way: Arc<AtomicUsize>,
    throttle: Throttle,
    /// It is replaced when a CA or a client certificate is.
    pool: Mutex<Option<(TlsMaterial, Arc<Pool>)>>,
}

impl Transport {
    pub(super) fn new(config: Config, fence: Fence, limits: Limits) -> Self {
        Self { config, fence, limits, under_way: Arc::default(), throttle: Throttle::default(), pool: Mutex::default() }
    }

    pub(super) async fn send(self: Arc<Self>, mut request: Request<Body>) -> Result<Response<ReplyBody>, BoxError> {
        let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        let scope = Scope::of(&request);
        let is_streamed = request.extensions().get::<Streamed>().is_some();
        self.throttle.admit(&scope)?;
        let login = self.config.login().await.map_err(CallError::Credentials)?;
        let pool = self.pool(login.tls).map_err(CallError::Credentials)?;
        let headers = request.headers_mut();
        headers.insert(USER_AGENT, HeaderValue::from_static(concat!("hookherd/", env!("CARGO_PKG_VERSION"))));
        headers.extend(login.authorization.map(|value| (AUTHORIZATION, value)));

        let (head, body) = self.exchange(&pool, request, scope).await?.into_parts();
        if head.status == StatusCode::UNAUTHORIZED {
            self.config.expire_login();
        }
        let meter = Meter::new(self.limits, self.under_way.clone());
        let body = match head.status.is_success() {
            true if is_streamed => body.map_err(BoxError::from).boxed_unsync(),
            true if is_watch => lines(body, meter),
            _ => whole(body, meter).await?,
        };
        Ok(Response::from_parts(head, body))
    }

    async fn exchange(
        &self,
        pool: &Pool,
        request: Request<Body>,
        scope: Scope,
    ) -> Result<Response<Incoming>, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let mut waited = Duration::ZERO;
        loop {
            self.fence.admit(&head.method)?;
            let response = pool.request(Request::from_parts(head.clone(), body.clone().into())).await?;
            let Some(wait) = wait_asked_for(&response) else { return Ok(response) };
            waited += wait;
            if waited > LONGEST_RETRY || scope == Scope::DryRuns {
                return Err(self.throttle.hold(wait, scope).into());
            }
            tokio::time::sleep(wait).await;
        }
    }

    fn pool(&self, material: TlsMaterial) -> Result<Arc<Pool>, Invalid> {
        let mut kept = self.pool.lock();
        if let Some((_, pool)) = kept.as_ref().filter(|(old, _)| *old == material) {
            return Ok(pool.clone());
        }
        let pool = Arc::new(new_pool(&self.config, &material)?);
        *kept = Some((material, pool.clone()));
        Ok(pool)
    }
}

pub(super) fn new_pool(config: &Config, material: &TlsMaterial) -> Result<Pool, Invalid> {
    let settings = tls::settings(config, material)?;
    let dialer = dialer(proxy_for(config)?, &settings);
    let mut https = HttpsConnectorBuilder::new().with_tls_config(settings).https_or_http();
    if let Some(name) = &config.cluster().server_name {
        let name = name.clone().try_into().map_err(|_| malformed("tls-server-name is not a host name"))?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    Ok(legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .http2_keep_alive_interval(PING)
        .http2_keep_alive_timeout(PING)
        .http2_keep_alive_while_idle(true)
        // The pool takes a connection that carries only watches for idle, and would open a second one.
        .pool_idle_timeout(None)
        .pool_max_idle_per_host(4)
        .build(https.enable_all_versions().wrap_connector(dialer)))
}

fn lines(body: Incoming, mut meter: Meter) -> ReplyBody {
    let frames = body.into_data_stream().map(move |data| {
        let data = data?;
        meter.add_lines(&data)?;
        Ok(Frame::data(data))
    });
    StreamBody::new(frames).boxed_unsync()
}

async fn whole(body: Incoming, mut meter: Meter) -> Result<ReplyBody, BoxError> {
    let mut frames = body.into_data_stream();
    let mut reply = Vec::new();
    while let Some(data) = frames.next().await.transpose()? {
        meter.add(&data)?;
        reply.extend_from_slice(&data);
    }
    let reply = managed_fields::mend(&reply).map_or(reply, String::into_bytes);
    Ok(Full::from(reply).map_err(BoxError::from).boxed_unsync())
}
