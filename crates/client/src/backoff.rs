use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Jitter can double this, so whatever returns is found again within ten seconds.
const LONGEST: Duration = Duration::from_secs(5);

/// Growing pauses between attempts, without end.
pub struct Backoff(ExponentialBackoff);

impl Default for Backoff {
    fn default() -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100));
        Self(pauses.with_max_delay(LONGEST).with_jitter().without_max_times().build())
    }
}

impl Backoff {
    pub fn next_pause(&mut self) -> Duration {
        self.0.next().unwrap_or(LONGEST)
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }
}
