//! Honours `Retry-After`. Until that time has passed, requests fail here and the server sees none.

use std::collections::BTreeMap;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Method, Request, Response, StatusCode};
use parking_lot::Mutex;

use super::CallError;
use crate::clock;

/// A longer wait than this is a mistake, and would keep out an override.
const LONGEST: Duration = Duration::from_secs(300);

/// What a refusal holds back. A webhook can make a write answer anything, so that holds back only writes like it.
#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Scope {
    All,
    DryRuns,
    /// The writes to the resource with this plural.
    Writes(String),
}

impl Scope {
    pub(super) fn of<B>(request: &Request<B>) -> Self {
        let is_dry_run = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "dryRun=All"));
        // A gateway's own path may come first.
        let steps: Vec<_> = request.uri().path().split('/').collect();
        let root = steps.iter().position(|step| ["api", "apis"].contains(step)).unwrap_or_default();
        let resource = match steps.get(root..).unwrap_or_default() {
            ["api", _, rest @ ..] | [_, _, _, rest @ ..] => match rest {
                ["namespaces", _, resource, ..] | [resource, ..] => resource,
                [] => "",
            },
            _ => "",
        };
        match *request.method() {
            Method::GET => Self::All,
            _ if is_dry_run => Self::DryRuns,
            _ => Self::Writes(resource.to_owned()),
        }
    }
}

/// The ticks until which requests wait.
#[derive(Default)]
pub(super) struct Throttle(Mutex<BTreeMap<Scope, Duration>>);

impl Throttle {
    pub(super) fn admit(&self, scope: &Scope) -> Result<(), CallError> {
        let holds = self.0.lock();
        let until = holds.get(&Scope::All).max(holds.get(scope)).filter(|until| clock::tick() < **until);
        until.map_or(Ok(()), |until| Err(CallError::Throttled { until: *until }))
    }

    pub(super) fn hold(&self, wait: Duration, scope: Scope) -> CallError {
        let mut holds = self.0.lock();
        let until = holds.entry(scope).or_default();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_write_holds_back_only_its_like() {
        let scope = |method: &str, uri: &str| Scope::of(&Request::builder().method(method).uri(uri).body(()).unwrap());
        let throttle = Throttle::default();
        throttle.hold(LONGEST, scope("POST", "/gateway/api/v1/namespaces/a/events"));
        let status = scope("PATCH", "/apis/hookherd.dev/v1alpha1/namespaces/events/tenantclusters/a/status");
        assert!(throttle.admit(&scope("POST", "/api/v1/namespaces/b/events")).is_err());
        assert!(throttle.admit(&status).is_ok() && throttle.admit(&scope("GET", "/api/v1/events")).is_ok());
        throttle.hold(LONGEST, scope("GET", "/version"));
        assert!(throttle.admit(&status).is_err());
    }
}
