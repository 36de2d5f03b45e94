//! Bounds how many tenants are worked on at once, without letting hung ones use up the bound.

use std::time::Duration;

use hookherd_client::clock;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

/// Work that takes longer than this is waiting on its tenant and costs us nothing, so it gives up its slot.
const RELEASE_STEP_AFTER: Duration = Duration::from_millis(500);
const RELEASE_CONNECTION_AFTER: Duration = Duration::from_secs(1);

/// If a timer is this late, the work is slow because tasks queue for the processor. It then keeps its slot, since more work
/// would make all work slower still, and nothing would be bounded.
const BUSY_IF_LATE_BY: Duration = Duration::from_millis(20);

/// A handshake and the first lists cost as much as this many writes.
const STEPS_PER_CONNECTION: usize = 4;

/// A change has reached all the tenants that it can once none has been written for this long.
const QUIET: Duration = Duration::from_millis(60);

pub(crate) struct Limits {
    pub(crate) steps: Pool,
    /// Apart, so that tenants that keep dialling hold up no write.
    pub(crate) connections: Pool,
    /// For tenants that were unreachable last time, so that no sound one queues behind them.
    pub(crate) redials: Pool,
    /// When a tenant last took a change or an override.
    last_change: Mutex<Duration>,
}

impl Limits {
    pub(crate) fn new(count: usize) -> Self {
        Self {
            steps: Pool::new(count, RELEASE_STEP_AFTER),
            connections: Pool::new(count / STEPS_PER_CONNECTION, RELEASE_CONNECTION_AFTER),
            redials: Pool::new(count / STEPS_PER_CONNECTION, RELEASE_CONNECTION_AFTER),
            last_change: Mutex::default(),
        }
    }

    pub(crate) fn note_change(&self) {
        *self.last_change.lock() = clock::tick();
    }

    /// When the change that is being delivered will be over, unless another tenant takes it first.
    pub(crate) fn quiet_at(&self) -> Duration {
        *self.last_change.lock() + QUIET
    }
}

pub(crate) struct Pool {
    permits: Semaphore,
    release_after: Duration,
}

impl Pool {
    fn new(count: usize, release_after: Duration) -> Self {
        Self { permits: Semaphore::new(count.clamp(1, Semaphore::MAX_PERMITS)), release_after }
    }

    pub(crate) async fn slot(&self) -> Slot<'_> {
        Slot { _permit: self.permits.acquire().await.ok(), release_after: self.release_after }
    }

    /// The work is made only once it has a slot, so that the queue takes no memory.
    pub(crate) async fn run<F: Future>(&self, start: impl FnOnce() -> F) -> F::Output {
        self.slot().await.run(start).await.0
    }
}

pub(crate) struct Slot<'a> {
    _permit: Option<SemaphorePermit<'a>>,
    release_after: Duration,
}

impl Slot<'_> {
    /// Returns the slot too, unless the work was slow and has given it up.
    pub(crate) async fn run<F: Future>(self, start: impl FnOnce() -> F) -> (F::Output, Option<Self>) {
        let mut work = Box::pin(start());
        loop {
            let due = Instant::now() + self.release_after;
            if let Ok(output) = timeout_at(due, &mut work).await {
                return (output, Some(self));
            }
            if due.elapsed() < BUSY_IF_LATE_BY {
                drop(self);
                return (work.await, None);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn hung_work_holds_a_slot_and_then_gives_it_up() {
        let Limits { steps, connections, .. } = Limits::new(1);
        let mut hung = pin!(connections.run(std::future::pending::<u8>));
        assert_eq!((&mut hung).now_or_never(), None);
        assert_eq!(connections.run(async || 1).now_or_never(), None);
        assert_eq!(steps.run(async || 1).now_or_never(), Some(1));
        assert_eq!(tokio::select! { n = hung => n, n = connections.run(async || 2) => n }, 2);
    }

    #[tokio::test]
    async fn work_keeps_its_slot_for_as_long_as_the_processor_is_busy() {
        let pool = Pool::new(1, Duration::from_millis(100));
        let mut slow = pin!(pool.run(std::future::pending::<u8>));
        for _ in 0..4 {
            assert_eq!((&mut slow).now_or_never(), None);
            assert_eq!(pool.run(async || 1).now_or_never(), None);
            // It is not polled meanwhile, like a task in a long queue.
            tokio::time::sleep(pool.release_after + BUSY_IF_LATE_BY).await;
        }
        assert_eq!(tokio::select! { n = slow => n, n = pool.run(async || 2) => n }, 2);
    }
}
