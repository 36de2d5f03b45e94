//! A real admission webhook over TLS.
//!
//! | Path | What it does |
//! |---|---|
//! | `/deny` | Refuses objects with the label `verdict=deny` |
//! | `/mutate` | Adds the annotation `mutated=yes` |
//! | `/tenants/NAME/deny`, `/tenants/NAME/mutate` | The same two, for any name |
//! | `/deny-all` | Refuses everything |
//! | `/flaky` | Is `/deny`, but fails every fifth call about an object named `subject` |
//! | `/slow/MILLISECONDS` | Is `/deny`, after this long |
//! | `/status/CODE` | Answers with this HTTP status, as a gateway does |
//! | `/secrets/404`, `/secrets/drop`, `/secrets/patch` | Admits Secrets. For any other kind it answers 404, drops the connection, or sends a patch that does not apply |

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

use crate::listen::{Listener, listen};
use crate::{Authority, Issued};

pub struct Backend {
    pub ca: Authority,
    pub port: u16,
    tls: Arc<Mutex<TlsAcceptor>>,
    calls: Arc<AtomicUsize>,
    _listener: Listener,
}

/// For serving in plain HTTP.
pub fn routes() -> Router {
    let count = Arc::<AtomicUsize>::default();
    let flaky = move |review: Json<Value>| {
        let fails = review["request"]["name"] == "subject" && count.fetch_add(1, Ordering::Relaxed) % 5 == 4;
        async move { if fails { Err(StatusCode::INTERNAL_SERVER_ERROR) } else { Ok(deny(review).await) } }
    };
    Router::new()
        .route("/flaky", post(flaky))
        .route("/slow/{milliseconds}", post(slow))
        .route("/deny", post(deny))
        .route("/mutate", post(mutate))
        .route("/tenants/{tenant}/deny", post(deny))
        .route("/tenants/{tenant}/mutate", post(mutate))
        .route("/deny-all", post(async |Json(review): Json<Value>| reply(&review, json!({"allowed": false}))))
        .route("/status/{code}", post(status))
        .route("/secrets/{otherwise}", post(only_secrets))
}

impl Backend {
    /// It closes each connection after one request, so every call checks the certificate anew.
    pub async fn start() -> Result<Self> {
        let ca = Authority::new("backend")?;
        let first: TlsAcceptor = ca.issue("backend", &["127.0.0.1", "localhost"])?.server_config()?.into();
        let tls = Arc::new(Mutex::new(first));
        let routes = routes();
        let current = tls.clone();
        let calls = Arc::<AtomicUsize>::default();
        let counter = calls.clone();
        let (port, _listener) = listen(move |stream| {
            counter.fetch_add(1, Ordering::Relaxed);
            let tls = current.lock().clone();
            let routes = TowerToHyperService::new(routes.clone());
            let service = service_fn(move |request| {
                let response = routes.call(request);
                async move {
                    let response = response.await?;
                    ensure!(response.status() != DROP, "the handler drops the connection");
                    Ok(response)
                }
            });
            async move {
                let stream = TokioIo::new(tls.accept(stream).await?);
                Ok(hyper::server::conn::http1::Builder::new()
                    .keep_alive(false)
                    .serve_connection(stream, service)
                    .await?)
            }
        })
        .await?;
        Ok(Self { ca, port, tls, calls, _listener })
    }

    /// Serves this from the next connection on.
    pub fn serve(&self, certificate: &Issued) -> Result<()> {
        *self.tls.lock() = certificate.server_config()?.into();
        Ok(())
    }

    /// How many connections it has had. Each carries one call at most.
    pub fn calls(&self) -> usize {
        self.calls.load(Ordering::Relaxed)
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://127.0.0.1:{}{path}", self.port)
    }
}

fn reply(review: &Value, mut response: Value) -> Json<Value> {
    response["uid"] = review["request"]["uid"].clone();
    Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

async fn deny(Json(review): Json<Value>) -> Json<Value> {
    let allowed = review["request"]["object"]["metadata"]["labels"]["verdict"] != "deny";
    reply(&review, json!({"allowed": allowed, "status": {"message": "objects labelled verdict=deny are not welcome"}}))
}

async fn slow(Path(milliseconds): Path<u64>, review: Json<Value>) -> Json<Value> {
    tokio::time::sleep(std::time::Duration::from_millis(milliseconds)).await;
    deny(review).await
}

async fn status(Path(code): Path<u16>) -> (StatusCode, String) {
    let status = StatusCode::from_u16(code).unwrap_or(StatusCode::BAD_REQUEST);
    (status, status.to_string())
}

/// A response with this status is never sent.
const DROP: StatusCode = StatusCode::IM_A_TEAPOT;

async fn only_secrets(Path(otherwise): Path<String>, Json(review): Json<Value>) -> Response {
    let patch = BASE64_STANDARD.encode(json!([{"op": "test", "path": "/kind", "value": "Secret"}]).to_string());
    match otherwise.as_str() {
        "patch" => reply(&review, json!({"allowed": true, "patchType": "JSONPatch", "patch": patch})).into_response(),
        _ if review["request"]["kind"]["kind"] == "Secret" => reply(&review, json!({"allowed": true})).into_response(),
        "drop" => DROP.into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}

async fn mutate(Json(review): Json<Value>) -> Json<Value> {
    let mut annotations = review["request"]["object"]["metadata"]["annotations"].clone();
    annotations["mutated"] = json!("yes");
    let patch = json!([{"op": "add", "path": "/metadata/annotations", "value": annotations}]);
    reply(
        &review,
        json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())}),
    )
}
