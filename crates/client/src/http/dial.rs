//! Opens the byte stream to an API server, directly or through a proxy.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderValue, Uri};
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use super::{CallError, DEADLINE};

const SOCKS_PORT: u16 = 1080;

pub(super) type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// As in kubectl, an https proxy is verified with the cluster's own `tls`.
pub(super) fn dialer(proxy: Option<Uri>, tls: &ClientConfig) -> Dialer {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(DEADLINE));
    let Some(proxy) = proxy else {
        return Dialer::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from));
    };
    let host = proxy.host().unwrap_or_default().to_owned();
    let blame = move |error: BoxError| BoxError::from(CallError::Proxy(format!("{host}: {}", CallError::of(&*error))));
    if matches!(proxy.scheme_str(), Some("http" | "https")) {
        let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1();
        let mut tunnel = Tunnel::new(proxy.clone(), to_proxy.wrap_connector(tcp));
        let basic = |(user, password): (String, String)| {
            HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))).ok()
        };
        if let Some(header) = login(&proxy).and_then(basic) {
            tunnel = tunnel.with_auth(header);
        }
        return Dialer::new(tunnel.map_err(move |error| blame(error.into())));
    }
    let address = format!("socks5://{}:{}", proxy.host().unwrap_or_default(), proxy.port_u16().unwrap_or(SOCKS_PORT));
    let mut socks = SocksV5::new(address.parse().unwrap_or_default(), tcp);
    if let Some((user, password)) = login(&proxy) {
        socks = socks.with_auth(user, password);
    }
    Dialer::new(socks.map_response(MaybeHttpsStream::Http).map_err(move |error| blame(error.into())))
}

fn login(proxy: &Uri) -> Option<(String, String)> {
    let (info, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = info.split_once(':').unwrap_or((info, ""));
    let decode = |text: &str| -> String { percent_decode_str(text).decode_utf8_lossy().into_owned() };
    Some((decode(user), decode(password)))
}
