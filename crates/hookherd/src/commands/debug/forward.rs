//! Passes one call on to the local process.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use hookherd_client::http::{Fence, build, call};
use hookherd_pki::Pair;
use http::{Request, Response, StatusCode, Uri, header};
use kube::client::Body;
use kube::{Client, Config};

use super::{host, show};
use crate::output;

pub(super) struct Forwarder {
    client: Client,
    /// This replaces each webhook's own path.
    path: Option<String>,
    verbose: bool,
}

impl Forwarder {
    /// `authority` is the CA of the certificate that the local process was given, if it was given one.
    pub(super) fn new(to: &Uri, authority: Option<&Pair>, verbose: bool) -> anyhow::Result<Self> {
        let mut origin = to.clone().into_parts();
        origin.path_and_query = Some("/".parse()?);
        let mut config = Config::new(Uri::from_parts(origin)?);
        // A loopback address cannot be impersonated from outside, so any certificate is accepted there.
        config.accept_invalid_certs =
            host(to) == "localhost" || host(to).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        let is_verified = to.scheme_str() == Some("https") && !config.accept_invalid_certs;
        config.root_cert = match authority {
            Some(authority) => Some(vec![pem::parse(authority.certificate.pem())?.into_contents()]),
            // The system's roots are loaded only where they are used, since a machine may have none.
            None => (!is_verified).then(Vec::new),
        };
        let path = Some(to.path().to_owned()).filter(|path| path != "/");
        Ok(Self { client: build(&config, Fence::open())?, path, verbose })
    }

    pub(super) async fn answer(self: Arc<Self>, request: Request<Bytes>) -> Response<Bytes> {
        let result = call(self.send(&request)).await;
        _ = output::data(&show::exchange(request.body(), result.as_ref(), self.verbose));
        result.unwrap_or_else(|error| {
            let mut response = Response::new(format!("hookherd debug: {error}\n").into());
            *response.status_mut() = StatusCode::BAD_GATEWAY;
            response
        })
    }

    async fn send(&self, request: &Request<Bytes>) -> kube::Result<Response<Bytes>> {
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        let onward = Request::post(format!("{}{query}", self.path.as_deref().unwrap_or(request.uri().path())))
            .header(header::CONTENT_TYPE, "application/json")
            .body(Body::from(request.body().clone()));
        let (head, body) = self.client.send(onward.map_err(kube::Error::HttpError)?).await?.into_parts();
        let reply = Response::builder().status(head.status).header(header::CONTENT_TYPE, "application/json");
        reply.body(body.collect_bytes().await?).map_err(kube::Error::HttpError)
    }
}
