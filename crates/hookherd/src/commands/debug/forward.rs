//! Passes one call on to the local process.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use hookherd_client::config::{Cluster, Config, Content, Context, Proxy};
use hookherd_client::http::{call, unfenced};
use hookherd_pki::Pair;
use http::{Request, Response, StatusCode, Uri, header};
use kube::Client;
use kube::client::Body;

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
        // A loopback address cannot be impersonated from outside, so any certificate is accepted there.
        let is_insecure = host(to) == "localhost" || host(to).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        let cluster = Cluster {
            server: Some(Uri::from_parts(origin)?.to_string()),
            ca: authority.filter(|_| !is_insecure).map(|authority| Content::inline(authority.certificate.pem())),
            is_insecure,
            proxy: Proxy::None,
            ..Cluster::default()
        };
        let config = Config::new(Context { cluster, ..Context::default() })?;
        let path = Some(to.path().to_owned()).filter(|path| path != "/");
        Ok(Self { client: unfenced(&config)?, path, verbose })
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
