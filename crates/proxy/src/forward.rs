//! Forwards one request. Both bodies are read whole, so that an upstream that dies midway gives an error and not half
//! an answer.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hookherd_metrics::ProxyResult;
use http::header::{self, HeaderName};
use http::{HeaderMap, Request, Response, StatusCode, Version};
use http_body_util::Full;
use hyper::body::Incoming;
use tracing::warn;

use crate::Proxy;
use crate::buffers::ReadError;
use crate::connections::Caller;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A request or an answer may have at most this many bytes.
    pub body: usize,
    /// All bodies together may take at most this many bytes.
    pub buffered: usize,
    pub connections: usize,
    /// A whole exchange may take at most this long.
    pub deadline: Duration,
}

type Failure = (ProxyResult, String);

pub(crate) async fn answer(proxy: &Proxy, caller: &Arc<Caller>, request: Request<Incoming>) -> Response<Full<Bytes>> {
    let started = Instant::now();
    let deadline = proxy.limits.deadline;
    let outcome = tokio::time::timeout(deadline, exchange(proxy, caller, request))
        .await
        .unwrap_or_else(|_| Err((ProxyResult::Timeout, format!("no answer within {deadline:?}"))));
    let result = outcome.as_ref().map_or_else(|(result, _)| *result, |_| ProxyResult::Answered);
    proxy.metrics.answered(result, started.elapsed());
    outcome.unwrap_or_else(|(result, why)| {
        warn!("{why}");
        let status = match result {
            ProxyResult::Timeout => StatusCode::GATEWAY_TIMEOUT,
            ProxyResult::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ProxyResult::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
            ProxyResult::BadRequest => StatusCode::BAD_REQUEST,
            ProxyResult::UpstreamError | ProxyResult::Answered => StatusCode::BAD_GATEWAY,
        };
        // An API server quotes the body of a 502, and not its code.
        let mut response = Response::new(format!("hookherd proxy: {why} ({status})\n").into());
        *response.status_mut() = status;
        response
    })
}

async fn exchange(
    proxy: &Proxy,
    caller: &Arc<Caller>,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Failure> {
    let limit = proxy.limits.body;
    let (mut head, body) = request.into_parts();
    head.uri = proxy
        .pool
        .upstream
        .target(&head.uri)
        .ok_or_else(|| (ProxyResult::BadRequest, "the request has no path".to_owned()))?;
    head.version = Version::HTTP_11;
    drop_hop_headers(&mut head.headers);
    let too_large =
        |result: ProxyResult, what: &str| (result, format!("{what} is larger than the limit of {limit} bytes"));
    let no_room = || {
        (ProxyResult::Overloaded, format!("the bodies in memory are at the limit of {} bytes", proxy.limits.buffered))
    };
    let body = proxy.buffers.read(body, limit, None).await.map_err(|error| match error {
        ReadError::TooLarge => too_large(ProxyResult::TooLarge, "the request"),
        ReadError::NoRoom => no_room(),
        ReadError::Broken(error) => (ProxyResult::BadRequest, format!("the request broke off: {error}")),
    })?;
    let _forwarding = caller.forward();

    let failed = |error: &dyn Error| {
        let root = std::iter::successors(Some(error), |error| (*error).source().map(|it| it as &dyn Error))
            .last()
            .unwrap_or(error);
        (ProxyResult::UpstreamError, format!("the upstream failed: {root}"))
    };
    let (response, connection) =
        proxy.pool.send(Request::from_parts(head, body.clone().into())).await.map_err(|error| failed(&*error))?;
    // The request keeps its room until it is answered, so that a slow webhook does not collect requests without end.
    drop(body);
    let (mut head, body) = response.into_parts();
    drop_hop_headers(&mut head.headers);
    // The upstream's HTTP/1.0 must not close the caller's connection.
    head.version = Version::HTTP_11;
    let body = proxy.buffers.read(body, limit, Some(caller)).await.map_err(|error| match error {
        ReadError::TooLarge => too_large(ProxyResult::UpstreamError, "the upstream's answer"),
        ReadError::NoRoom => no_room(),
        ReadError::Broken(error) => failed(&error),
    })?;
    proxy.pool.keep(connection);
    Ok(Response::from_parts(head, body.into()))
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    const HOP: [HeaderName; 5] =
        [header::EXPECT, header::TE, header::TRANSFER_ENCODING, header::UPGRADE, HeaderName::from_static("keep-alive")];
    if let Some(named) = headers.remove(header::CONNECTION).filter(|named| named != "keep-alive") {
        for name in named.to_str().unwrap_or_default().split(',') {
            headers.remove(name.trim());
        }
    }
    for name in HOP {
        headers.remove(name);
    }
}
