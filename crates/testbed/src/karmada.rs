//! Karmada's configuration kind, and an interpreter webhook over real TLS that answers as a test tells it to.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

use crate::listen::{Listener, listen};
use crate::{Authority, Issued, crds};

pub const KIND: &str = "ResourceInterpreterWebhookConfiguration";
pub const CONFIGURATIONS: &str = "/apis/config.karmada.io/v1alpha1/resourceinterpreterwebhookconfigurations";

pub fn crd() -> Result<Value> {
    crds::foreign("karmada", "config.karmada.io", KIND, "Cluster")
}

/// One webhook, `interpreter.example.com`, for every version of a kind.
pub fn configuration(name: &str, interpreter: &Interpreter, operations: &[&str], group: &str, kind: &str) -> Value {
    json!({"apiVersion": "config.karmada.io/v1alpha1", "kind": KIND, "metadata": {"name": name}, "webhooks": [{
        "name": "interpreter.example.com",
        "clientConfig": {"url": interpreter.url(), "caBundle": interpreter.ca.base64()},
        "rules": [{"operations": operations, "apiGroups": [group], "apiVersions": ["*"], "kinds": [kind]}],
        "interpreterContextVersions": ["v1alpha1"],
    }]})
}

#[derive(Clone)]
pub struct Answer {
    content: Content,
    delay: Duration,
}

#[derive(Clone)]
enum Content {
    Fields(Value),
    Raw(u16, String),
}

impl Answer {
    /// A `response` of these fields. Unless they say otherwise, it is successful and repeats the uid.
    pub fn with(fields: Value) -> Self {
        Self { content: Content::Fields(fields), delay: Duration::ZERO }
    }

    pub fn patch(operations: Value) -> Self {
        Self::with(json!({"patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(operations.to_string())}))
    }

    pub fn failure(message: &str) -> Self {
        Self::with(json!({"successful": false, "status": {"code": 500, "message": message}}))
    }

    /// Exactly this HTTP status and body. A redirect leads back to the same path.
    pub fn raw(status: u16, body: impl Into<String>) -> Self {
        Self { content: Content::Raw(status, body.into()), delay: Duration::ZERO }
    }

    #[must_use]
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }
}

pub struct Interpreter {
    pub ca: Authority,
    pub port: u16,
    script: Arc<Mutex<Script>>,
    _listener: Listener,
}

struct Script {
    tls: TlsAcceptor,
    answer: Arc<dyn Fn(&Value) -> Answer + Send + Sync>,
    requests: Vec<(Uri, Value)>,
    connections: usize,
}

impl Interpreter {
    /// At first it patches nothing, and finds everything healthy.
    pub async fn start() -> Result<Self> {
        let ca = Authority::new("interpreter")?;
        let script = Arc::new(Mutex::new(Script {
            tls: ca.issue("interpreter", &["127.0.0.1", "localhost"])?.server_config()?.into(),
            answer: Arc::new(|_| Answer::with(json!({"healthy": true}))),
            requests: Vec::new(),
            connections: 0,
        }));
        let routes = Router::new().route("/interpret", post(interpret)).with_state(script.clone());
        let shared = script.clone();
        let (port, _listener) = listen(move |stream| {
            shared.lock().connections += 1;
            let handshake = shared.lock().tls.accept(stream);
            let service = TowerToHyperService::new(routes.clone());
            async move { Ok(http1::Builder::new().serve_connection(TokioIo::new(handshake.await?), service).await?) }
        })
        .await?;
        Ok(Self { ca, port, script, _listener })
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}/interpret", self.port)
    }

    /// `answer` gets the context's `request`, which has `operation`, `object` and so on.
    pub fn answer(&self, answer: impl Fn(&Value) -> Answer + Send + Sync + 'static) {
        self.script.lock().answer = Arc::new(answer);
    }

    /// New connections get this certificate.
    pub fn serve(&self, certificate: &Issued) -> Result<()> {
        self.script.lock().tls = certificate.server_config()?.into();
        Ok(())
    }

    /// The `request` of each call so far, answered or not.
    pub fn requests(&self) -> Vec<Value> {
        self.script.lock().requests.iter().map(|(_, request)| request.clone()).collect()
    }

    /// The path and query of each call so far.
    pub fn targets(&self) -> Vec<String> {
        self.script.lock().requests.iter().map(|(target, _)| target.to_string()).collect()
    }

    pub fn connections(&self) -> usize {
        self.script.lock().connections
    }
}

/// Like Karmada's library, it insists on the exact content type, and answers in `text/plain`.
async fn interpret(
    State(script): State<Arc<Mutex<Script>>>,
    target: Uri,
    headers: HeaderMap,
    Json(context): Json<Value>,
) -> Response {
    if headers.get("content-type").is_none_or(|it| it != "application/json")
        || context["apiVersion"] != "config.karmada.io/v1alpha1"
        || context["kind"] != "ResourceInterpreterContext"
    {
        return StatusCode::BAD_REQUEST.into_response();
    }
    let request = &context["request"];
    script.lock().requests.push((target, request.clone()));
    let answer = script.lock().answer.clone();
    let Answer { content, delay } = answer(request);
    tokio::time::sleep(delay).await;
    match content {
        Content::Fields(fields) => {
            let mut response = json!({"uid": request["uid"], "successful": true});
            for (name, value) in fields.as_object().into_iter().flatten() {
                response[name] = value.clone();
            }
            json!({"response": response}).to_string().into_response()
        }
        Content::Raw(status, body) => {
            (StatusCode::from_u16(status).unwrap_or_default(), [("location", "/interpret")], body).into_response()
        }
    }
}
