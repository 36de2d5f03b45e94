//! The planner's clocks.

use std::sync::LazyLock;
use std::time::Duration;

use hookherd_plan::model::Now;
use jiff::Timestamp;
use tokio::time::Instant;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn tick() -> Duration {
    ORIGIN.elapsed()
}

pub fn now() -> Now {
    Now { wall: Timestamp::now(), tick: tick() }
}

/// Sleeps until a tick, or for ever.
pub async fn until(tick: Option<Duration>) {
    match tick.and_then(|tick| ORIGIN.checked_add(tick)) {
        Some(at) => tokio::time::sleep_until(at).await,
        None => std::future::pending().await,
    }
}
