//! hookherd's Prometheus metrics.
//!
//! Label values come from closed sets or object names. Gauges about the fleet are built anew for each scrape, so a
//! series goes when its object does.

mod fleet;
mod proxy;

use std::time::Duration;

use hookherd_api::{Reason, State};
use prometheus::core::Collector;
pub use prometheus::{Error, TEXT_FORMAT};
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, Registry, TextEncoder};
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};

pub use crate::fleet::{Fleet, OverrideSample, SetSample, TenantSample, Troubles};
pub use crate::proxy::{ProxyMetrics, ProxyResult};

const BUCKETS: [f64; 13] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

#[derive(Clone, Copy, Debug, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum WriteResult {
    Success,
    /// The object had changed since it was read.
    Conflict,
    Error,
}

#[derive(Clone, Copy, Debug, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum CheckOutcome {
    Answered,
    /// The server was reached, and gave an error that may only be about the kind of the object.
    Error,
    Unanswered,
    /// The dry run did not get as far as the endpoint.
    NotSent,
}

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    reconcile_duration: Histogram,
    reconcile_errors: IntCounterVec,
    writes: IntCounterVec,
    drift_repairs: IntCounterVec,
    interpreter_calls: HistogramVec,
    checks: HistogramVec,
    leader: IntGauge,
    ready: IntGauge,
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: Result<C, Error>) -> Result<C, Error> {
    let collector = collector?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

/// Makes a registry with the metrics that every hookherd process exports.
fn process_registry(version: &str) -> Result<Registry, Error> {
    let registry = Registry::new();
    #[cfg(target_os = "linux")]
    registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
    let build = Opts::new("hookherd_build_info", "Always 1, with the version of hookherd as a label.");
    register(&registry, IntGauge::with_opts(build.const_label("version", version)))?.set(1);
    Ok(registry)
}

impl Metrics {
    pub fn new(version: &str) -> Result<Self, Error> {
        let registry = process_registry(version)?;
        let counter = |name: &str, help: &str, labels: &[&str]| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let duration =
            HistogramOpts::new("hookherd_reconcile_duration_seconds", "Time to bring one tenant up to date.")
                .buckets(BUCKETS.to_vec());
        let calls = HistogramOpts::new("hookherd_interpreter_call_duration_seconds", "Calls to interpreter webhooks.")
            .buckets(BUCKETS.to_vec());
        let checks =
            HistogramOpts::new("hookherd_check_duration_seconds", "Endpoint checks through tenants' API servers.")
                .buckets(BUCKETS.to_vec());
        let metrics = Self {
            checks: register(&registry, HistogramVec::new(checks, &["set", "result"]))?,
            reconcile_duration: register(&registry, Histogram::with_opts(duration))?,
            reconcile_errors: counter("hookherd_reconcile_errors_total", "Reconciliations that failed.", &["reason"])?,
            writes: counter(
                "hookherd_writes_total",
                "Writes to tenants and to the hub, without dry runs and the Lease.",
                &["kind", "verb", "result"],
            )?,
            drift_repairs: counter("hookherd_drift_repairs_total", "Writes that undid drift in a tenant.", &["set"])?,
            interpreter_calls: register(&registry, HistogramVec::new(calls, &["operation", "result"]))?,
            leader: register(&registry, IntGauge::new("hookherd_leader", "1 while this process runs the loops."))?,
            ready: register(&registry, IntGauge::new("hookherd_ready", "1 while /readyz passes."))?,
            registry,
        };
        // A counter that starts at its first increment hides that increment from rate().
        for reason in Reason::iter().filter(|reason| is_error(*reason)) {
            metrics.reconcile_errors.with_label_values(&[<&str>::from(reason)]);
        }
        for operation in ["Retain", "InterpretHealth"] {
            metrics.interpreter_calls.with_label_values(&[operation, "ok"]);
        }
        Ok(metrics)
    }

    pub fn reconciled(&self, took: Duration) {
        self.reconcile_duration.observe(took.as_secs_f64());
    }

    /// Counts `reason` if it is an error.
    pub fn concluded(&self, reason: Reason) {
        if is_error(reason) {
            self.reconcile_errors.with_label_values(&[<&str>::from(reason)]).inc();
        }
    }

    pub fn wrote(&self, kind: &str, verb: &'static str, result: WriteResult) {
        self.writes.with_label_values(&[kind, verb, result.into()]).inc();
    }

    pub fn interpreted(&self, operation: &'static str, result: &'static str, took: Duration) {
        self.interpreter_calls.with_label_values(&[operation, result]).observe(took.as_secs_f64());
    }

    pub fn checked(&self, set: &str, outcome: CheckOutcome, took: Duration) {
        self.checks.with_label_values(&[set, outcome.into()]).observe(took.as_secs_f64());
    }

    pub fn repaired_drift(&self, set: &str) {
        self.drift_repairs.with_label_values(&[set]).inc();
    }

    /// A set's counters exist for as long as the returned value does.
    pub fn track_set(&self, set: &str) -> SetSeries {
        self.drift_repairs.with_label_values(&[set]);
        self.checks.with_label_values(&[set, CheckOutcome::Answered.into()]);
        SetSeries { drift_repairs: self.drift_repairs.clone(), checks: self.checks.clone(), set: set.to_owned() }
    }

    pub fn set_leader(&self, leads: bool) {
        self.leader.set(leads.into());
    }

    /// Returns the text of a scrape. Only a process that runs the loops has a `fleet`.
    pub fn encode(&self, ready: bool, fleet: Option<&Fleet>) -> Result<String, Error> {
        self.ready.set(ready.into());
        let mut families = self.registry.gather();
        families.extend(fleet.map(Fleet::gather).transpose()?.into_iter().flatten());
        TextEncoder::new().encode_to_string(&families)
    }
}

fn is_error(reason: Reason) -> bool {
    reason == Reason::Unreachable
        || (reason.state() == State::Failed
            && !matches!(reason, Reason::TenantsNotReady | Reason::Expired | Reason::NotOverridable))
}

#[must_use]
pub struct SetSeries {
    drift_repairs: IntCounterVec,
    checks: HistogramVec,
    set: String,
}

impl Drop for SetSeries {
    fn drop(&mut self) {
        _ = self.drift_repairs.remove_label_values(&[&self.set]);
        for outcome in CheckOutcome::iter() {
            _ = self.checks.remove_label_values(&[self.set.as_str(), outcome.into()]);
        }
    }
}
