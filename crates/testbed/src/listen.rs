use std::net::Ipv4Addr;

use anyhow::Result;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

/// Dropping it closes the port and every connection.
pub(crate) type Listener = AbortOnDropHandle<()>;

/// Serves each connection to a new loopback port in a task of its own.
pub(crate) async fn listen<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Result<(u16, Listener)>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    listen_on(0, serve).await
}

/// Like [`listen`], on `port` unless that is 0.
pub(crate) async fn listen_on<F>(port: u16, serve: impl Fn(TcpStream) -> F + Send + 'static) -> Result<(u16, Listener)>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    let port = listener.local_addr()?.port();
    let accept = async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            _ = stream.set_nodelay(true);
            connections.spawn(serve(stream));
        }
    };
    Ok((port, AbortOnDropHandle::new(tokio::spawn(accept))))
}
