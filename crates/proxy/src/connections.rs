//! The budget for connections. At the limit the least useful one is closed, so idle ones cannot keep a real caller out.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) struct Connections {
    limit: usize,
    open: Vec<Arc<Caller>>,
}

/// One connection.
pub(crate) struct Caller {
    activity: Mutex<Activity>,
    evicted: Notify,
}

#[derive(Clone, Copy)]
struct Activity {
    /// A connection is never closed while the webhook works on one of its requests.
    forwarding: usize,
    has_forwarded: bool,
    last: Instant,
}

/// A whole request is with the webhook for as long as this lives.
pub(crate) struct Forwarding<'a>(&'a Caller);

impl Connections {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, open: Vec::new() }
    }

    /// Makes room for a new connection, unless every other is waiting for the webhook.
    pub(crate) fn admit(&mut self) -> Option<Arc<Caller>> {
        // A connection's task holds the only other reference.
        self.open.retain(|caller| Arc::strong_count(caller) > 1);
        if self.open.len() >= self.limit {
            let idle =
                || self.open.iter().map(|caller| *caller.activity.lock()).zip(0..).filter(|(it, _)| it.forwarding == 0);
            // Those that have never sent a request go first, unless they are so few that they may all be in their handshake.
            let spares_used = idle().filter(|(it, _)| !it.has_forwarded).count() > self.limit / 2;
            let (_, index) = idle().min_by_key(|(it, _)| (spares_used && it.has_forwarded, it.last))?;
            self.open.swap_remove(index).evict();
        }
        let activity = Activity { forwarding: 0, has_forwarded: false, last: Instant::now() };
        let caller = Arc::new(Caller { activity: Mutex::new(activity), evicted: Notify::new() });
        self.open.push(caller.clone());
        Some(caller)
    }
}

impl Caller {
    pub(crate) fn evict(&self) {
        self.evicted.notify_one();
    }

    pub(crate) async fn evicted(&self) {
        self.evicted.notified().await;
    }

    pub(crate) fn forward(&self) -> Forwarding<'_> {
        self.activity.lock().forwarding += 1;
        Forwarding(self)
    }
}

impl Drop for Forwarding<'_> {
    fn drop(&mut self) {
        let mut activity = self.0.activity.lock();
        *activity = Activity { forwarding: activity.forwarding - 1, has_forwarded: true, last: Instant::now() };
    }
}
