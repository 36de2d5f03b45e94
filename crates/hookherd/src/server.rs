//! What the long-running commands share: their ports, `/metrics`, `/healthz`, `/readyz`, and shutdown on a signal.

use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

/// A process that can be scraped and probed. A failed probe returns its reason.
pub trait Observable: Send + Sync + 'static {
    fn scrape(&self) -> Result<String, hookherd_metrics::Error>;
    fn live(&self) -> Result<(), String>;
    fn ready(&self) -> impl Future<Output = Result<(), String>> + Send;
}

/// `:PORT` is every address, over IPv6 too where the machine has it.
pub async fn bind(address: &str) -> anyhow::Result<TcpListener> {
    let result = match address.strip_prefix(':') {
        Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
            Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
            bound => bound,
        },
        None => TcpListener::bind(address).await,
    };
    result.with_context(|| format!("cannot listen on {address}: choose another address, as HOST:PORT or :PORT"))
}

pub async fn serve<T: Observable>(listener: TcpListener, subject: Arc<T>) -> std::io::Result<()> {
    let routes = Router::new()
        .route("/metrics", get(metrics::<T>))
        .route("/healthz", get(|State(subject): State<Arc<T>>| async move { verdict(subject.live()) }))
        .route("/readyz", get(|State(subject): State<Arc<T>>| async move { verdict(subject.ready().await) }))
        .with_state(subject);
    axum::serve(listener, routes).await
}

/// Resolves on SIGTERM or SIGINT, from the moment that it is made.
pub fn shutdown() -> std::io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    })
}

async fn metrics<T: Observable>(State(subject): State<Arc<T>>) -> Response {
    match subject.scrape() {
        Ok(text) => ([(CONTENT_TYPE, hookherd_metrics::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

fn verdict(result: Result<(), String>) -> (StatusCode, String) {
    result.map_or_else(|why| (StatusCode::SERVICE_UNAVAILABLE, why + "\n"), |()| (StatusCode::OK, "ok\n".to_owned()))
}
