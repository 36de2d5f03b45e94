//! Stops writes the moment that leadership is in doubt.
//!
//! Cancelling the loops is not enough: a process that was frozen wakes all of its tasks at once, and any of them may
//! run before the one that would cancel it.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use parking_lot::Mutex;

use crate::clock;

#[derive(Debug, thiserror::Error)]
#[error("this process no longer holds the Lease")]
pub(super) struct Fenced;

/// The tick until which writes may be sent.
#[derive(Clone, Debug)]
pub struct Fence(Arc<Mutex<Duration>>);

impl Fence {
    /// One that stops nothing.
    pub fn open() -> Self {
        Self(Arc::new(Mutex::new(Duration::MAX)))
    }

    pub fn close_at(&self, tick: Duration) {
        *self.0.lock() = tick;
    }

    pub fn closes_at(&self) -> Duration {
        *self.0.lock()
    }

    pub(super) fn admit(&self, method: &Method) -> Result<(), Fenced> {
        if method.is_safe() || clock::tick() < self.closes_at() { Ok(()) } else { Err(Fenced) }
    }
}
