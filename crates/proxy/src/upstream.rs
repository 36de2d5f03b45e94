//! The plain-HTTP webhook, and the pool of connections to it.
//!
//! There is only one host, so the pool is a stack. hyper-util's pool looks up each request's authority, which costs
//! throughput.

use std::error::Error;
use std::str::FromStr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::HOST;
use http::uri::Scheme;
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpStream;

const CONNECT: Duration = Duration::from_secs(3);

/// This is shorter than the keep-alive of common servers. A server that closes just as a request is sent would fail
/// that request.
const IDLE: Duration = Duration::from_millis(1500);

pub(crate) type BoxError = Box<dyn Error + Send + Sync>;
pub(crate) type Connection = SendRequest<Full<Bytes>>;

#[derive(Clone, Debug)]
pub struct Upstream {
    address: (String, u16),
    host: HeaderValue,
    /// This is put before each request's path, and has no trailing slash.
    prefix: String,
}

impl FromStr for Upstream {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write a plain-HTTP URL without user info or a query, such as http://127.0.0.1:8080";
        let url: Uri = text.parse().map_err(|_| FORM)?;
        let authority =
            url.authority().filter(|_| url.scheme() == Some(&Scheme::HTTP) && url.query().is_none()).ok_or(FORM)?;
        let port = match authority.as_str().strip_prefix(authority.host()).ok_or(FORM)? {
            "" => 80,
            rest => rest.strip_prefix(':').and_then(|port| port.parse().ok()).ok_or(FORM)?,
        };
        Ok(Self {
            address: (authority.host().trim_matches(['[', ']']).to_owned(), port),
            host: authority.as_str().parse().map_err(|_| FORM)?,
            prefix: url.path().trim_end_matches('/').to_owned(),
        })
    }
}

impl Upstream {
    /// Returns the URI to ask the upstream for. Only the path and query of `target` are used, so a request cannot pick
    /// another host.
    pub(crate) fn target(&self, target: &Uri) -> Option<Uri> {
        let path = target.path_and_query().filter(|path| path.path().starts_with('/'))?;
        match (self.prefix.as_str(), path.path()) {
            ("", _) => Some(path.clone().into()),
            // An API server sends "/" for a webhook without a path.
            (prefix, "/") => format!("{prefix}{}", path.as_str().trim_start_matches('/')).parse().ok(),
            (prefix, _) => format!("{prefix}{path}").parse().ok(),
        }
    }

    pub(crate) async fn dial(&self) -> std::io::Result<TcpStream> {
        let stream =
            tokio::time::timeout(CONNECT, TcpStream::connect((self.address.0.as_str(), self.address.1))).await??;
        stream.set_nodelay(true).map(|()| stream)
    }
}

pub(crate) struct Pool {
    pub(crate) upstream: Upstream,
    /// The most recently used connection is last.
    idle: Mutex<Vec<(Connection, Instant)>>,
}

impl Pool {
    pub(crate) fn new(upstream: Upstream) -> Self {
        Self { upstream, idle: Mutex::default() }
    }

    /// Pass the connection to [`Self::keep`] once the answer is read.
    pub(crate) async fn send(
        &self,
        mut request: Request<Full<Bytes>>,
    ) -> Result<(Response<Incoming>, Connection), BoxError> {
        // A server on loopback often takes only its own name.
        request.headers_mut().insert(HOST, self.upstream.host.clone());
        while let Some(mut connection) = self.take() {
            if connection.ready().await.is_ok() {
                match connection.try_send_request(request).await {
                    Ok(response) => return Ok((response, connection)),
                    // Only a request that was never sent goes again: a webhook may have side effects.
                    Err(mut error) => request = error.take_message().ok_or_else(|| error.into_error())?,
                }
            }
        }
        let (mut connection, driver) = handshake(TokioIo::new(self.upstream.dial().await?)).await?;
        tokio::spawn(driver);
        Ok((connection.send_request(request).await?, connection))
    }

    pub(crate) fn keep(&self, connection: Connection) {
        self.idle.lock().push((connection, Instant::now()));
    }

    fn take(&self) -> Option<Connection> {
        self.idle.lock().pop().filter(|(_, since)| since.elapsed() < IDLE).map(|(connection, _)| connection)
    }

    /// Closes idle connections, for ever. An idle connection can block a single-threaded server.
    pub(crate) async fn reap(&self) {
        loop {
            tokio::time::sleep(IDLE / 2).await;
            self.idle.lock().retain(|(_, since)| since.elapsed() < IDLE);
        }
    }
}
