//! A TCP relay in front of a server, for breaking the way to it.

use std::net::Ipv4Addr;

use anyhow::Result;
use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::listen::{Listener, listen};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Pass,
    /// Connections stay open and no byte moves. They carry on where they were when the mode changes.
    Hang,
    /// Every connection is closed, and each new one at once.
    Fail,
}

pub struct Relay {
    pub port: u16,
    mode: watch::Sender<Mode>,
    cuts: watch::Sender<()>,
    _listener: Listener,
}

impl Relay {
    /// Relays to a port on loopback.
    pub async fn start(to: u16) -> Result<Self> {
        let mode = watch::Sender::new(Mode::Pass);
        let cuts = watch::Sender::new(());
        let modes = mode.clone();
        let all_cuts = cuts.clone();
        let (port, _listener) = listen(move |client| {
            let mode = modes.subscribe();
            let mut cut = all_cuts.subscribe();
            async move {
                tokio::select! { result = relay(client, to, mode) => result, _ = cut.changed() => Ok(()) }
            }
        })
        .await?;
        Ok(Self { port, mode, cuts, _listener })
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        self.cuts.send_replace(());
    }
}

async fn relay(mut client: TcpStream, to: u16, mut mode: watch::Receiver<Mode>) -> Result<()> {
    let mut copy = std::pin::pin!(async move {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, to)).await?;
        server.set_nodelay(true)?;
        tokio::io::copy_bidirectional(&mut client, &mut server).await
    });
    while *mode.wait_for(|mode| *mode != Mode::Hang).await? == Mode::Pass {
        tokio::select! {
            biased;
            changed = mode.changed() => changed?,
            result = &mut copy => return Ok(result.map(drop)?),
        }
    }
    Ok(())
}
