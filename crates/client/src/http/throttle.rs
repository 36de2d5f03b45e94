//! Honours `Retry-After`. Until that time has passed, requests fail here and the server sees none.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Response, StatusCode};
use parking_lot::Mutex;

use super::CallError;
use crate::clock;

/// A longer wait than this is a mistake, and would keep out an override.
const LONGEST: Duration = Duration::from_secs(300);

/// The ticks until which requests wait. A webhook can make a dry run answer anything, so that holds back only dry runs.
#[derive(Default)]
pub(super) struct Throttle {
    all: Mutex<Duration>,
    dry_runs: Mutex<Duration>,
}

impl Throttle {
    pub(super) fn admit(&self, is_dry_run: bool) -> Result<(), CallError> {
        let until = *self.all.lock();
        let until = if is_dry_run { until.max(*self.dry_runs.lock()) } else { until };
        if clock::tick() < until { Err(CallError::Throttled { until }) } else { Ok(()) }
    }

    pub(super) fn hold(&self, wait: Duration, is_dry_run: bool) -> CallError {
        let mut until = if is_dry_run { self.dry_runs.lock() } else { self.all.lock() };
        *until = (clock::tick() + wait).max(*until);
        CallError::Throttled { until: *until }
    }
}

/// How long the server asks us to wait, if it has refused the request for its load.
pub(super) fn wait_asked_for<B>(response: &Response<B>) -> Option<Duration> {
    let header = response.headers().get(RETRY_AFTER).filter(|_| response.status() == StatusCode::TOO_MANY_REQUESTS)?;
    let seconds = header.to_str().ok()?.trim().parse().ok()?;
    Some(Duration::from_secs(seconds).clamp(Duration::from_secs(1), LONGEST))
}
