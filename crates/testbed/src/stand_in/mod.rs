//! A stand-in for thousands of tenants' API servers, for the benchmark only. Each bearer token is a tenant of its own.
//!
//! It keeps webhook configurations in memory, serves their lists and watches, and answers the endpoint check as an API server
//! does whose webhooks all work. It validates nothing and calls no webhook, so no test may use it.

mod tenant;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures::StreamExt;
use http::header::AUTHORIZATION;
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

use self::tenant::Tenant;
use crate::Authority;
use crate::listen::{Listener, listen};

pub struct StandIn {
    /// The `cluster` of a kubeconfig.
    pub cluster: Value,
    _listener: Listener,
}

impl StandIn {
    pub async fn start() -> Result<Self> {
        let ca = Authority::new("stand-in")?;
        let mut tls = Arc::unwrap_or_clone(ca.issue("stand-in", &["127.0.0.1"])?.server_config()?);
        tls.alpn_protocols = vec![b"h2".to_vec()];
        let tls = TlsAcceptor::from(Arc::new(tls));
        let tenants = Arc::<Mutex<BTreeMap<_, Tenant>>>::default();
        let (port, _listener) = listen(move |client| {
            let handshake = tls.accept(client);
            let tenants = tenants.clone();
            let service = service_fn(move |request: Request<Incoming>| {
                let tenants = tenants.clone();
                async move {
                    let (head, body) = request.into_parts();
                    let body = serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default();
                    let token = head.headers.get(AUTHORIZATION).cloned();
                    let (code, reply) = tenants.lock().entry(token).or_default().answer(&head, body);
                    let frames = reply.map(|bytes: Bytes| Ok::<_, Infallible>(Frame::data(bytes)));
                    anyhow::Ok(Response::builder().status(code).body(StreamBody::new(frames))?)
                }
            });
            async move {
                Ok(Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(handshake.await?), service).await?)
            }
        })
        .await?;
        let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": ca.base64()});
        Ok(Self { cluster, _listener })
    }
}
