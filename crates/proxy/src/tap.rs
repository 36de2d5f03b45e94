//! A TLS server that hands each whole request to a function, for watching a webhook's traffic.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use hookherd_pki::Pair;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::buffers::Buffers;
use crate::certificate::provider;
use crate::upstream::BoxError;
use crate::{HANDSHAKE, IDLE, accept};

const MAX_BODY: usize = 8 << 20;

/// Serves for ever. It fails only if TLS cannot be set up with `pair`.
pub async fn tap<F>(
    listener: TcpListener,
    pair: &Pair,
    answer: impl Fn(Request<Bytes>) -> F + Send + Sync + 'static,
) -> Result<Infallible, BoxError>
where
    F: Future<Output = Response<Bytes>> + Send + 'static,
{
    let chain = vec![CertificateDer::from_pem_slice(pair.certificate.pem().as_bytes())?];
    let key = PrivateKeyDer::from_pem_slice(pair.key_pem().as_bytes())?;
    let builder = ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
    let tls: TlsAcceptor = Arc::new(builder.with_no_client_auth().with_single_cert(chain, key)?).into();
    let answer = Arc::new(answer);
    let buffers = Buffers::new(8 * MAX_BODY);
    loop {
        let handshake = tls.accept(accept(&listener).await);
        let answer = answer.clone();
        let buffers = buffers.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let answer = answer.clone();
            let buffers = buffers.clone();
            let (head, body) = request.into_parts();
            async move {
                let response = match buffers.read(body, MAX_BODY, None).await.ok() {
                    Some(body) => answer(Request::from_parts(head, body)).await,
                    None => {
                        let mut refusal = Response::new("the request broke off, or is too large".into());
                        *refusal.status_mut() = StatusCode::BAD_REQUEST;
                        refusal
                    }
                };
                Ok::<_, Infallible>(response.map(Full::new))
            }
        });
        tokio::spawn(async move {
            let stream = TokioIo::new(timeout(HANDSHAKE, handshake).await.ok()?.ok()?);
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(IDLE)
                .serve_connection(stream, service)
                .await
                .ok()
        });
    }
}
