//! A TCP relay that makes a server on loopback seem far away.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use crate::listen::{Listener, listen};

pub struct DistantRelay {
    pub port: u16,
    _listener: Listener,
}

impl DistantRelay {
    /// Each byte takes half of `round_trip`, and opening a connection takes a whole one.
    pub async fn start(to: u16, round_trip: Duration) -> Result<Self> {
        let (port, _listener) = listen(move |mut client| async move {
            sleep(round_trip).await;
            let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, to)).await?;
            server.set_nodelay(true)?;
            let (from_client, to_client) = client.split();
            let (from_server, to_server) = server.split();
            let one_way = round_trip / 2;
            tokio::try_join!(carry(from_client, to_server, one_way), carry(from_server, to_client, one_way)).map(drop)
        })
        .await?;
        Ok(Self { port, _listener })
    }
}

async fn carry(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, delay: Duration) -> Result<()> {
    let (sender, mut in_flight) = mpsc::channel(4096);
    let read = async move {
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = from.read(&mut buffer).await? {
            sender.send((Instant::now() + delay, buffer[..count].to_vec())).await?;
        }
        anyhow::Ok(())
    };
    let write = async move {
        while let Some((due, bytes)) = in_flight.recv().await {
            sleep_until(due).await;
            to.write_all(&bytes).await?;
        }
        Ok(to.shutdown().await?)
    };
    tokio::try_join!(read, write).map(drop)
}
