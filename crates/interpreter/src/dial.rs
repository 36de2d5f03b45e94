//! Opens a TCP connection to a hook: to its URL's host, or to where its Service leads. Never through a proxy.

use http::Uri;
use k8s_openapi::api::core::v1::{self as core};
use kube::Api;
use tokio::net::{TcpStream, lookup_host};

use crate::Error;
use crate::error::clip;
use crate::hook::Service;

pub(crate) async fn dial(
    url: &Uri,
    service: Option<&Service>,
    cluster: Option<kube::Client>,
) -> Result<TcpStream, Error> {
    let host = match service {
        None => url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
        Some(service) => resolve(service, cluster).await.map_err(|cause| Error::Service {
            name: clip(format_args!("{}/{}", service.namespace, service.name)),
            cause,
        })?,
    };
    let port = url.port_u16().unwrap_or(443);
    let found = lookup_host((host.as_str(), port)).await.map_err(|_| Error::Dns(clip(&host)))?;
    let addresses: Vec<_> = found.collect();
    let stream = TcpStream::connect(addresses.as_slice())
        .await
        .map_err(|error| Error::Connect { address: format!("{} port {port}", clip(&host)), cause: error.kind() })?;
    _ = stream.set_nodelay(true);
    Ok(stream)
}

async fn resolve(service: &Service, cluster: Option<kube::Client>) -> Result<String, String> {
    let cluster = cluster.ok_or("cannot be looked up without a cluster")?;
    let spec = match Api::<core::Service>::namespaced(cluster, &service.namespace).get(&service.name).await {
        Ok(found) => found.spec.unwrap_or_default(),
        // Karmada's API server often lacks the Services of the cluster that hosts it, whose DNS knows them.
        Err(kube::Error::Api(status)) if status.code == 404 => {
            return Ok(format!("{}.{}.svc", service.name, service.namespace));
        }
        Err(kube::Error::Api(status)) => {
            return Err(match status.code {
                403 => "cannot be read: grant `get` on services".to_owned(),
                code => format!("cannot be read: the API server answered HTTP {code}"),
            });
        }
        Err(_) => return Err("cannot be read: the call to the API server failed".to_owned()),
    };
    if spec.type_.as_deref() == Some("ExternalName") {
        return spec.external_name.ok_or_else(|| "has no externalName".to_owned());
    }
    if !spec.ports.iter().flatten().any(|it| it.port == i32::from(service.port())) {
        return Err(format!("has no port {}", service.port()));
    }
    let address = spec.cluster_ip.filter(|address| !matches!(address.as_str(), "" | "None"));
    address.ok_or_else(|| "is headless: give it a ClusterIP, or use a url".to_owned())
}
