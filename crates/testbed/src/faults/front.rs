//! Terminates TLS and HTTP/2 before one API server, and passes on what the [`Saboteur`] lets through.

use std::future::pending;
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::watch::Sender;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::watch::{self, Flow, Valve};
use super::{Call, Fate, Fault, Saboteur};
use crate::Cluster;
use crate::listen::{Listener, listen};

type Body = UnsyncBoxBody<Bytes, hyper::Error>;

/// It has a certificate of the cluster's own CA. Only tokens get through it, and no client certificate.
pub struct Front {
    pub port: u16,
    valve: Sender<Valve>,
    _listener: Listener,
}

#[derive(Clone)]
struct Route {
    name: String,
    saboteur: Saboteur,
    valve: Sender<Valve>,
}

impl Front {
    pub async fn start(name: &str, cluster: &Cluster, saboteur: &Saboteur) -> Result<Self> {
        let mut front = Arc::unwrap_or_clone(cluster.ca.issue(name, &["127.0.0.1"])?.server_config()?);
        let mut back = cluster.ca.client_config()?;
        (front.alpn_protocols, back.alpn_protocols) = (vec![b"h2".to_vec()], vec![b"h2".to_vec()]);
        let front: TlsAcceptor = Arc::new(front).into();
        let back: TlsConnector = Arc::new(back).into();
        let valve = Sender::default();
        let to = cluster.port;
        let route = Route { name: name.to_owned(), saboteur: saboteur.clone(), valve: valve.clone() };
        let (port, _listener) =
            listen(move |client| route.clone().serve(front.accept(client), back.clone(), to)).await?;
        Ok(Self { port, valve, _listener })
    }

    /// Sets what becomes of the events of every watch.
    pub fn set(&self, flow: Flow) {
        self.valve.send_modify(|valve| valve.flow = flow);
    }

    /// Ends every open watch with 410, and lets the events of later ones pass.
    pub fn expire_watches(&self) {
        self.valve.send_modify(|valve| *valve = Valve { flow: Flow::Pass, era: valve.era + 1 });
    }
}

impl Route {
    async fn serve(self, client: tokio_rustls::Accept<TcpStream>, back: TlsConnector, to: u16) -> Result<()> {
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, to)).await?;
        server.set_nodelay(true)?;
        let server = TokioIo::new(back.connect(ServerName::try_from("localhost")?, server).await?);
        let (sender, upstream) = handshake(TokioExecutor::new(), server).await?;
        let service = service_fn(move |request| self.clone().answer(sender.clone(), request));
        let downstream = Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(client.await?), service);
        Ok(tokio::select! { result = upstream => result, result = downstream => result }?)
    }

    async fn answer(self, mut server: SendRequest<Incoming>, request: Request<Incoming>) -> Result<Response<Body>> {
        let call = Call { front: self.name, method: request.method().clone(), uri: request.uri().clone() };
        match self.saboteur.judge(&call) {
            Fate::Pass => {
                let era = self.valve.borrow().era;
                let response = server.send_request(request).await?;
                Ok(if call.asks("watch=true") && response.status().is_success() {
                    response.map(|body| StreamBody::new(watch::events(body, self.valve, era)).boxed_unsync())
                } else {
                    response.map(BodyExt::boxed_unsync)
                })
            }
            Fate::Suffer(Fault::Refuse(code)) => refusal(code),
            Fate::Suffer(Fault::Disown(code)) => server.send_request(request).await.map(|_| refusal(code))?,
            Fate::Suffer(Fault::LoseReply) => {
                server.send_request(request).await?;
                bail!("the reply is lost")
            }
            Fate::Last => {
                // In a task of its own, because the controller may give the request up.
                tokio::spawn(async move {
                    _ = server.send_request(request).await;
                    self.saboteur.0.lock().is_spent = true;
                });
                pending().await
            }
            Fate::Suffer(Fault::Pad(bytes)) => {
                let (head, body) = server.send_request(request).await?.into_parts();
                let lines = Bytes::from(format!("# {}\n", "x".repeat(97)).repeat(100));
                let padding =
                    stream::iter(std::iter::repeat_n(lines, bytes / 10_000)).map(|lines| Ok(Frame::data(lines)));
                let body = BodyExt::boxed_unsync(StreamBody::new(padding.chain(BodyStream::new(body))));
                Ok(Response::builder().status(head.status).body(body)?)
            }
            Fate::TooLate | Fate::Suffer(Fault::Hang) => pending().await,
        }
    }
}

pub(super) fn status(code: u16) -> Value {
    let reason = match code {
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "InternalError",
    };
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": "injected"})
}

fn refusal(code: u16) -> Result<Response<Body>> {
    let body = Full::from(status(code).to_string()).map_err(|never| match never {}).boxed_unsync();
    Ok(Response::builder().status(StatusCode::from_u16(code)?).header("content-type", "application/json").body(body)?)
}
