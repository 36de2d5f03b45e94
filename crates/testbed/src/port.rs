use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};

/// Below the ports that the kernel hands to outgoing connections, one of which could take ours before it is bound.
const FIRST: u32 = 12_000;
const COUNT: u32 = 20_000;

/// A loopback port that is free now, and that this process will not offer again.
pub fn free_port() -> Result<u16> {
    static OFFERED: AtomicU32 = AtomicU32::new(0);
    // Processes that run side by side start far apart.
    let start = std::process::id().wrapping_mul(2_654_435_761) % COUNT;
    (0..COUNT)
        .filter_map(|_| u16::try_from(FIRST + (start + OFFERED.fetch_add(1, Ordering::Relaxed)) % COUNT).ok())
        .find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok())
        .context("no free port on loopback")
}
