//! A TCP relay in front of a server, for breaking the way to it.

use std::net::Ipv4Addr;
use std::sync::{Arc, Weak};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::listen::{Listener, listen_on};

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
    /// A second handle on the socket of each client. It is closed together with the first.
    clients: Arc<Mutex<Vec<Weak<std::net::TcpStream>>>>,
    _listener: Listener,
}

impl Relay {
    /// Relays to a port on loopback.
    pub async fn start(to: u16) -> Result<Self> {
        Self::start_on(0, to).await
    }

    /// Listens on `port`, or on a free one if that is 0.
    pub async fn start_on(port: u16, to: u16) -> Result<Self> {
        let mode = watch::Sender::new(Mode::Pass);
        let cuts = watch::Sender::new(());
        let clients = Arc::new(Mutex::new(Vec::<Weak<_>>::new()));
        let (modes, all_cuts, all_clients) = (mode.clone(), cuts.clone(), clients.clone());
        let (port, _listener) = listen_on(port, move |client| {
            let (mode, mut cut, clients) = (modes.subscribe(), all_cuts.subscribe(), all_clients.clone());
            async move {
                let socket = Arc::new(client.into_std()?);
                let client = TcpStream::from_std(socket.try_clone()?)?;
                clients.lock().retain(|socket| socket.strong_count() > 0);
                clients.lock().push(Arc::downgrade(&socket));
                tokio::select! { result = relay(client, to, mode) => result, _ = cut.changed() => Ok(()) }
            }
        })
        .await?;
        Ok(Self { port, mode, cuts, clients, _listener })
    }

    /// How many connections the relay has not closed.
    pub fn connections(&self) -> usize {
        self.clients.lock().iter().filter(|socket| socket.strong_count() > 0).count()
    }

    /// How many hung connections their clients have given up and closed. Only [`Mode::Hang`] keeps such connections.
    pub async fn abandoned(&self) -> Result<usize> {
        let sockets: Vec<_> = self.clients.lock().iter().filter_map(Weak::upgrade).collect();
        let mut count = 0;
        for socket in sockets {
            // The first readiness of a new handle is the socket's present state, and no byte is taken from it.
            let state =
                TcpStream::from_std(socket.try_clone()?)?.ready(Interest::READABLE | Interest::WRITABLE).await?;
            count += usize::from(state.is_read_closed());
        }
        Ok(count)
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
