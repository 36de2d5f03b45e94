//! The HTTP stack under every connection, to the hub and to tenants alike.
//!
//! kube's stock client speaks HTTP/1, retries writes silently and takes minutes to notice a hung server. This one needs
//! one socket per cluster, pings it, never retries, and gives every request a deadline.

mod dial;
mod error;
mod fence;

use std::time::Duration;

use hookherd_api::marks;
use hookherd_metrics::WriteResult;
use http::header::USER_AGENT;
use http::{HeaderValue, Request};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::api::{DeleteParams, DynamicObject, PostParams, Preconditions};
use kube::client::{Body, ConfigExt};
use kube::{Api, Client, Config};
use rustls::client::Resumption;
use tower::{BoxError, ServiceBuilder};

pub use self::error::CallError;
pub use self::fence::Fence;

pub const DEADLINE: Duration = Duration::from_secs(10);

/// A hung server is noticed within twice this.
const PING: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error("the proxy's scheme is not http, https or socks5")]
    ProxyScheme,
    #[error("tls-server-name is not a host name")]
    ServerName,
    #[error(transparent)]
    Kube(#[from] kube::Error),
}

/// Runs and reads whatever `config` names, so a tenant's must come from [`crate::credentials`].
pub fn build(config: &Config, fence: Fence) -> Result<Client, BuildError> {
    let mut settings = config.rustls_client_config()?;
    // A client ends with its connection, so there is nothing to resume, and the cache for that is large.
    settings.resumption = Resumption::disabled();
    let mut tls = HttpsConnectorBuilder::new().with_tls_config(settings).https_or_http();
    if let Some(name) = &config.tls_server_name {
        let name = name.clone().try_into().map_err(|_| BuildError::ServerName)?;
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let http = legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .http2_keep_alive_interval(PING)
        .http2_keep_alive_timeout(PING)
        .http2_keep_alive_while_idle(true)
        // The pool takes a connection that carries only watches for idle, and would open a second one.
        .pool_idle_timeout(None)
        .pool_max_idle_per_host(4)
        .build::<_, Body>(tls.enable_all_versions().wrap_connector(dial::dialer(config)?));
    let agent = HeaderValue::from_static(concat!("hookherd/", env!("CARGO_PKG_VERSION")));
    let service = ServiceBuilder::new()
        // Up to the head of the response only, because a watch's body has no end.
        .timeout(DEADLINE)
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .filter(move |mut request: Request<Body>| -> Result<Request<Body>, BoxError> {
            fence.admit(request.method())?;
            request.headers_mut().insert(USER_AGENT, agent.clone());
            Ok(request)
        })
        .service(http);
    Ok(Client::new(service, config.default_namespace.clone()))
}

pub fn post_params() -> PostParams {
    PostParams { dry_run: false, field_manager: Some(marks::MANAGER.to_owned()) }
}

/// The parameters for a deletion of the object as it was at this resourceVersion.
pub fn only_at(resource_version: Option<String>) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { resource_version, uid: None })
}

/// How a write counts in the metrics.
pub fn write_result<T>(result: &Result<T, CallError>) -> WriteResult {
    match result {
        Ok(_) => WriteResult::Success,
        Err(error) if error.is_stale() => WriteResult::Conflict,
        Err(_) => WriteResult::Error,
    }
}

/// Returns the object if the server sends it back. kube asks for a dry run in the body only, where an audit log does
/// not look and so shows a real deletion. This says it in the URL too.
pub async fn delete(
    api: &Api<DynamicObject>,
    name: &str,
    params: &DeleteParams,
) -> kube::Result<Option<DynamicObject>> {
    let mut request =
        kube::core::Request::new(api.resource_url()).delete(name, params).map_err(kube::Error::BuildRequest)?;
    if params.dry_run {
        let marked = format!("{}?dryRun=All", request.uri().path());
        *request.uri_mut() =
            marked.parse().map_err(|error: http::uri::InvalidUri| kube::Error::HttpError(error.into()))?;
    }
    Ok(api.clone().into_client().request_status(request).await?.left())
}

/// Gives a whole call, body included, its deadline.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, CallError> {
    Ok(tokio::time::timeout(DEADLINE, request).await.map_err(|_| CallError::Timeout)??)
}
