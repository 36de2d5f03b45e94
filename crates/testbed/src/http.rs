//! Plain HTTP on loopback, for probes and metrics.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The status and the body. HTTP/1.0 makes the body end with the connection.
pub async fn get(port: u16, path: &str) -> Result<(u16, String)> {
    let exchange = async {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes()).await?;
        let mut response = String::new();
        stream.read_to_string(&mut response).await.map(|_| response)
    };
    let response = tokio::time::timeout(Duration::from_secs(10), exchange).await??;
    let (head, body) = response.split_once("\r\n\r\n").context("no HTTP response")?;
    Ok((head.split(' ').nth(1).context("no HTTP status")?.parse()?, body.to_owned()))
}
