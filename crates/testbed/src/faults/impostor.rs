//! A server that answers as no real API server can be made to: without end, at once, or not at all.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

use super::Call;
use super::front::status;
use crate::listen::{Listener, listen};
use crate::{Authority, fixtures};

pub struct Reply {
    code: u16,
    retry_after: Option<u64>,
    body: BoxStream<'static, String>,
}

impl Reply {
    pub fn text(parts: impl IntoIterator<Item = String, IntoIter: Send + 'static>) -> Self {
        Self { code: 200, retry_after: None, body: stream::iter(parts).boxed() }
    }

    pub fn json(value: &Value) -> Self {
        Self::text([value.to_string() + "\n"])
    }

    pub fn refusal(code: u16, retry_after: Option<u64>) -> Self {
        Self { code, retry_after, ..Self::json(&status(code)) }
    }

    /// The line with which a server ends a watch in an error.
    pub fn watch_error(code: u16) -> Self {
        Self::json(&json!({"type": "ERROR", "object": status(code)}))
    }

    /// The reply stays open after its text.
    #[must_use]
    pub fn unfinished(self) -> Self {
        Self { body: self.body.chain(stream::pending()).boxed(), ..self }
    }

    /// What an empty cluster answers, which takes each write and forgets it.
    fn ordinary(call: &Call, body: &[u8]) -> Self {
        match call.uri.path() {
            "/version" => Self::json(&json!({"gitVersion": "v1.34.0"})),
            _ if call.asks("watch=true") => Self::text([]).unfinished(),
            path if call.method == Method::GET && path.ends_with("configurations") => {
                Self::json(&json!({"metadata": {"resourceVersion": "1"}, "items": []}))
            }
            _ => match serde_json::from_slice::<Value>(body) {
                Ok(mut object) if object["metadata"].is_object() => {
                    object["metadata"]["resourceVersion"] = json!("2");
                    Self::json(&object)
                }
                _ => Self::refusal(404, None),
            },
        }
    }
}

pub struct Impostor {
    pub kubeconfig: Value,
    calls: Arc<Mutex<Vec<(Instant, Call)>>>,
    _listener: Listener,
}

impl Impostor {
    /// `rule` is given each request and its body. Where it has no reply, the answer is an empty cluster's.
    pub async fn start(rule: impl Fn(&Call, &[u8]) -> Option<Reply> + Send + Sync + 'static) -> Result<Self> {
        let ca = Authority::new("impostor")?;
        let mut tls = Arc::unwrap_or_clone(ca.issue("impostor", &["127.0.0.1"])?.server_config()?);
        tls.alpn_protocols = vec![b"h2".to_vec()];
        let tls = TlsAcceptor::from(Arc::new(tls));
        let calls = Arc::<Mutex<Vec<_>>>::default();
        let shared = Arc::new((rule, calls.clone()));
        let (port, _listener) = listen(move |client| {
            let handshake = tls.accept(client);
            let shared = shared.clone();
            let service = service_fn(move |request: Request<Incoming>| {
                let shared = shared.clone();
                async move {
                    let (rule, calls) = &*shared;
                    let (head, body) = request.into_parts();
                    let body = body.collect().await?.to_bytes();
                    let call = Call { front: String::new(), method: head.method, uri: head.uri };
                    let reply = rule(&call, &body).unwrap_or_else(|| Reply::ordinary(&call, &body));
                    calls.lock().push((Instant::now(), call));
                    let mut response = Response::builder().status(reply.code);
                    if let Some(seconds) = reply.retry_after {
                        response = response.header("retry-after", seconds);
                    }
                    let frames = reply.body.map(|text| Ok::<_, Infallible>(Frame::data(Bytes::from(text))));
                    anyhow::Ok(response.body(StreamBody::new(frames))?)
                }
            });
            async move {
                Ok(Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(handshake.await?), service).await?)
            }
        })
        .await?;
        let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": ca.base64()});
        Ok(Self { kubeconfig: fixtures::kubeconfig(cluster, json!({"token": "any"})), calls, _listener })
    }

    /// When each request came that is `counted`.
    pub fn times(&self, counted: impl Fn(&Call) -> bool) -> Vec<Instant> {
        self.calls.lock().iter().filter(|(_, call)| counted(call)).map(|(at, _)| *at).collect()
    }
}
