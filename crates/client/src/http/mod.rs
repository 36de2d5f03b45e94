//! The HTTP stack under every connection, to the hub and to tenants alike.
//!
//! kube's stock client speaks HTTP/1, retries writes silently, takes minutes to notice a hung server, and reads replies of any
//! size. This one needs one socket per cluster, pings it, and gives every request a deadline and every reply a limit. It repeats a
//! request only if the server has turned it away with `Retry-After`.

mod dial;
mod error;
mod fence;
mod limits;
mod managed_fields;
mod proxy;
mod throttle;
mod tls;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use hookherd_api::marks;
use hookherd_metrics::WriteResult;
use kube::api::{DeleteParams, DynamicObject, PostParams, Preconditions};
use kube::client::ConfigExt;
use kube::{Api, Client};
use tower::ServiceBuilder;

pub use self::error::CallError;
pub use self::fence::Fence;
pub(crate) use self::limits::DecodedSize;
pub use self::limits::Limits;
pub(crate) use self::managed_fields::without_managed_fields;
pub use self::proxy::proxy_for;
pub(crate) use self::transport::Streamed;
use self::transport::Transport;
use crate::config::{Config, Invalid, malformed};

pub const DEADLINE: Duration = Duration::from_secs(10);

/// Finds what is wrong with `config` before any request does. An exec plugin runs here, where it has the time that it needs.
pub async fn check(config: &Config) -> Result<(), Invalid> {
    transport::new_pool(config, &config.log_in().await?.tls).map(drop)
}

pub fn build(config: &Config, fence: Fence, limits: Limits) -> Result<Client, Invalid> {
    let mut bare = kube::Config::new(config.server().clone());
    bare.auth_info = config.user().impersonation.as_deref().cloned().unwrap_or_default();
    let impersonation = bare.extra_headers_layer().map_err(|_| malformed("`as` settings cannot be sent as headers"))?;
    let transport = Arc::new(Transport::new(config.clone(), fence, limits));
    let service = ServiceBuilder::new()
        // For a watch this ends with the head of the response, because its body has no end.
        .timeout(DEADLINE)
        .layer(bare.base_uri_layer())
        .layer(impersonation)
        .service_fn(move |request| transport.clone().send(request));
    Ok(Client::new(service, config.namespace()))
}

/// A client for the hub that no Lease governs.
pub fn unfenced(config: &Config) -> Result<Client, Invalid> {
    build(config, Fence::open(), Limits::HUB)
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
