//! Opens the byte stream to an API server, directly or through a proxy.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderValue, Uri};
use hyper_rustls::MaybeHttpsStream;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use kube::Config;
use kube::client::ConfigExt;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use super::{BuildError, DEADLINE};

type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub(super) fn dialer(config: &Config) -> Result<Dialer, BuildError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(DEADLINE));
    let Some(proxy) = config.proxy_url.as_ref().filter(|proxy| !is_bypassed(proxy, &config.cluster_url)) else {
        return Ok(Dialer::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    };
    match proxy.scheme_str() {
        Some("http" | "https") => {
            let mut to_proxy = config.clone();
            to_proxy.tls_server_name = None;
            let mut tunnel = Tunnel::new(proxy.clone(), to_proxy.rustls_https_connector_with_connector(tcp)?);
            let basic = |(user, password): (String, String)| -> Option<HeaderValue> {
                format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))).try_into().ok()
            };
            if let Some(header) = login(proxy).and_then(basic) {
                tunnel = tunnel.with_auth(header);
            }
            Ok(Dialer::new(tunnel.map_err(BoxError::from)))
        }
        Some("socks5" | "socks5h") => {
            let mut socks = SocksV5::new(proxy.clone(), tcp);
            if let Some((user, password)) = login(proxy) {
                socks = socks.with_auth(user, password);
            }
            Ok(Dialer::new(socks.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)))
        }
        _ => Err(BuildError::ProxyScheme),
    }
}

/// As in kubectl, a proxy from the environment is not used for this machine itself.
fn is_bypassed(proxy: &Uri, server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_ambient =
        |name: &str| -> bool { std::env::var(name).is_ok_and(|text| text.parse().ok().as_ref() == Some(proxy)) };
    (host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback()))
        && ["HTTPS_PROXY", "https_proxy"].into_iter().any(is_ambient)
}

fn login(proxy: &Uri) -> Option<(String, String)> {
    let (info, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = info.split_once(':').unwrap_or((info, ""));
    let decode = |text: &str| -> String { percent_decode_str(text).decode_utf8_lossy().into_owned() };
    Some((decode(user), decode(password)))
}
