//! Waiting for a state, and making sure that it stays.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep};

/// Generous, because it only ends a test that has already failed.
pub const PATIENCE: Duration = Duration::from_secs(60);

const POLL: Duration = Duration::from_millis(50);

pub async fn until<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    within(PATIENCE, what, check).await
}

/// Polls until `check` passes. Its last error tells why it never did.
pub async fn within<T>(limit: Duration, what: &str, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + limit;
    loop {
        match check().await {
            Ok(value) => return Ok(value),
            Err(error) if Instant::now() > deadline => {
                return Err(error.context(format!("waited {limit:?} for {what}")));
            }
            Err(_) => sleep(POLL).await,
        }
    }
}

/// Polls for all of `time`, and fails as soon as `check` does.
pub async fn stays(time: Duration, what: &str, mut check: impl AsyncFnMut() -> Result<()>) -> Result<()> {
    let end = Instant::now() + time;
    loop {
        check().await.with_context(|| format!("this did not last: {what}"))?;
        if Instant::now() > end {
            return Ok(());
        }
        sleep(POLL * 2).await;
    }
}

/// Like `ensure!`, as an expression: the last line of a check.
#[macro_export]
macro_rules! check {
    ($condition:expr) => {
        $crate::check!($condition, "not so: {}", stringify!($condition))
    };
    ($condition:expr, $($message:tt)+) => {
        if $condition { Ok(()) } else { Err(::anyhow::anyhow!($($message)+)) }
    };
}
