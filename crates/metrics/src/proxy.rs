//! The metrics of `hookherd proxy`.

use std::time::Duration;

use prometheus::{Error, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder};
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};

use crate::{BUCKETS, process_registry, register};

#[derive(Clone, Copy, Debug, EnumIter, IntoStaticStr, PartialEq)]
#[strum(serialize_all = "snake_case")]
pub enum ProxyResult {
    /// The upstream answered, with whatever status.
    Answered,
    UpstreamError,
    Timeout,
    TooLarge,
    BadRequest,
    /// There was no room for a body.
    Overloaded,
}

pub struct ProxyMetrics {
    registry: Registry,
    /// These are indexed by [`ProxyResult`], so that a request needs no label lookup.
    requests: Vec<IntCounter>,
    duration: Histogram,
    certificate_expiry: IntGauge,
    reload_failures: IntCounter,
}

impl ProxyMetrics {
    pub fn new(version: &str) -> Result<Self, Error> {
        let registry = process_registry(version)?;
        let requests = Opts::new("hookherd_proxy_requests_total", "Requests, by how they ended.");
        let requests = register(&registry, IntCounterVec::new(requests, &["result"]))?;
        let duration = HistogramOpts::new("hookherd_proxy_request_duration_seconds", "Time to answer.");
        let expiry =
            IntGauge::new("hookherd_proxy_certificate_expiry_timestamp_seconds", "When the served certificate ends.");
        let failures =
            IntCounter::new("hookherd_proxy_reload_failures_total", "Changed files that were no usable pair.");
        Ok(Self {
            requests: ProxyResult::iter().map(|result| requests.with_label_values(&[<&str>::from(result)])).collect(),
            duration: register(&registry, Histogram::with_opts(duration.buckets(BUCKETS.to_vec())))?,
            certificate_expiry: register(&registry, expiry)?,
            reload_failures: register(&registry, failures)?,
            registry,
        })
    }

    pub fn answered(&self, result: ProxyResult, took: Duration) {
        if let Some(counter) = self.requests.get(result as usize) {
            counter.inc();
        }
        self.duration.observe(took.as_secs_f64());
    }

    pub fn serves_until(&self, second: i64) {
        self.certificate_expiry.set(second);
    }

    pub fn reload_failed(&self) {
        self.reload_failures.inc();
    }

    pub fn encode(&self) -> Result<String, Error> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}
