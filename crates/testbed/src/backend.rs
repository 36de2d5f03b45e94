//! A real admission webhook over TLS. `/deny` refuses objects with the label `verdict=deny`, and `/mutate` adds the
//! annotation `mutated=yes`.

use std::sync::Arc;

use anyhow::Result;
use axum::routing::post;
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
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
    _listener: Listener,
}

/// For serving in plain HTTP.
pub fn routes() -> Router {
    Router::new().route("/deny", post(deny)).route("/mutate", post(mutate))
}

impl Backend {
    /// It closes each connection after one request, so every call checks the certificate anew.
    pub async fn start() -> Result<Self> {
        let ca = Authority::new("backend")?;
        let first: TlsAcceptor = ca.issue("backend", &["127.0.0.1", "localhost"])?.server_config()?.into();
        let tls = Arc::new(Mutex::new(first));
        let routes = routes();
        let current = tls.clone();
        let (port, _listener) = listen(move |stream| {
            let tls = current.lock().clone();
            let service = TowerToHyperService::new(routes.clone());
            async move {
                let stream = TokioIo::new(tls.accept(stream).await?);
                Ok(hyper::server::conn::http1::Builder::new()
                    .keep_alive(false)
                    .serve_connection(stream, service)
                    .await?)
            }
        })
        .await?;
        Ok(Self { ca, port, tls, _listener })
    }

    /// Serves this from the next connection on.
    pub fn serve(&self, certificate: &Issued) -> Result<()> {
        *self.tls.lock() = certificate.server_config()?.into();
        Ok(())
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

async fn mutate(Json(review): Json<Value>) -> Json<Value> {
    let mut annotations = review["request"]["object"]["metadata"]["annotations"].clone();
    annotations["mutated"] = json!("yes");
    let patch = json!([{"op": "add", "path": "/metadata/annotations", "value": annotations}]);
    reply(
        &review,
        json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())}),
    )
}
