//! Bounds how many tenants are worked on at once, without letting hung ones use up the bound.

use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::clock;

/// Work that takes longer than this is waiting on its tenant and costs us nothing, so it gives up its slot.
/// With less, work that merely queues for a busy processor would do so too, and nothing would be bounded.
const PATIENCE: Duration = Duration::from_millis(500);

/// A change has reached all the tenants that it can once none has been written for this long.
const LULL: Duration = Duration::from_millis(60);

pub(crate) struct Slots {
    permits: Semaphore,
    /// When a tenant last took a change.
    last_change: Mutex<Duration>,
}

impl Slots {
    pub(crate) fn new(count: usize) -> Self {
        Self { permits: Semaphore::new(count.clamp(1, Semaphore::MAX_PERMITS)), last_change: Mutex::default() }
    }

    pub(crate) fn note_change(&self) {
        *self.last_change.lock() = clock::tick();
    }

    /// When the change that is being delivered will be over, unless another tenant takes it first.
    pub(crate) fn lull_at(&self) -> Duration {
        *self.last_change.lock() + LULL
    }

    pub(crate) async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let slot = self.permits.acquire().await;
        let mut work = pin!(work);
        if let Ok(output) = tokio::time::timeout(PATIENCE, &mut work).await {
            return output;
        }
        drop(slot);
        work.await
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn hung_work_holds_a_slot_and_then_gives_it_up() {
        let slots = Slots::new(1);
        let mut hung = pin!(slots.run(std::future::pending::<u8>()));
        assert_eq!((&mut hung).now_or_never(), None);
        assert_eq!(slots.run(async { 1 }).now_or_never(), None);
        assert_eq!(tokio::select! { n = hung => n, n = slots.run(async { 2 }) => n }, 2);
    }
}
