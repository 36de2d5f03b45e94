//! What stands between a controller and a cluster in real networks.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::listen::{Listener, listen};
use crate::{Cluster, Issued};

pub struct Gateway {
    pub port: u16,
    _listener: Listener,
}

impl Gateway {
    /// An HTTP proxy that answers every CONNECT with a tunnel to the loopback port `to`, whatever it asks for.
    pub async fn connect_proxy(to: u16) -> Result<Self> {
        let (port, _listener) = listen(move |client| async move {
            let mut client = BufReader::new(client);
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                ensure!(client.read_line(&mut head).await? > 0 && head.starts_with("CONNECT "), "not a CONNECT");
            }
            let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, to)).await?;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            Ok(copy_bidirectional(&mut client, &mut server).await.map(drop)?)
        })
        .await?;
        Ok(Self { port, _listener })
    }

    /// Terminates TLS in front of a cluster without offering HTTP/2, as some load balancers do.
    pub async fn http1_only(cluster: &Cluster) -> Result<Self> {
        Self::serving(&cluster.ca.issue("gateway", &["127.0.0.1"])?, cluster).await
    }

    /// The same, with a certificate of the caller's choice.
    pub async fn serving(pair: &Issued, cluster: &Cluster) -> Result<Self> {
        let front: TlsAcceptor = pair.server_config()?.into();
        let back: TlsConnector = Arc::new(cluster.ca.client_config()?).into();
        let to = cluster.port;
        let (port, _listener) = listen(move |client| {
            let front = front.clone();
            let back = back.clone();
            async move {
                let server = TcpStream::connect((Ipv4Addr::LOCALHOST, to)).await?;
                let mut server = back.connect(ServerName::try_from("localhost")?, server).await?;
                Ok(copy_bidirectional(&mut front.accept(client).await?, &mut server).await.map(drop)?)
            }
        })
        .await?;
        Ok(Self { port, _listener })
    }
}
