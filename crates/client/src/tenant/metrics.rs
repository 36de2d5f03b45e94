//! Reads what a tenant's API server has counted of its calls to webhooks. The reply is streamed, so its size costs no memory.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hookherd_api::json::{name_of, text};
use hookherd_manifest::{Labels, Refusal, check};
use hookherd_plan::model::{OwnDryRun, Scrape, WebhookId};
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use jiff::Timestamp;
use kube::api::ApiResource;
use kube::client::Body;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::bytes::BytesMut;
use tokio_util::codec::{Decoder, LinesCodec};

use super::TenantClient;
use crate::clock;
use crate::http::{CallError, Streamed};

const DEADLINE: Duration = Duration::from_secs(30);

/// How long a reading waits for the dry runs that the API server may have counted already.
const IN_FLIGHT: Duration = Duration::from_secs(2);

/// A longer line is passed over. Those that matter have a few hundred bytes.
const MAX_LINE: usize = 4096;

/// These bound what an odd reply, or many probes, can make us keep.
const MAX_BUCKETS: usize = 64;
const MAX_DRY_RUNS: usize = 512;

/// hookherd's own dry runs on one connection.
pub(super) struct DryRunCounts {
    since: Duration,
    counts: Mutex<BTreeMap<OwnDryRun, u64>>,
    /// Each dry run that is under way holds a receiver.
    in_flight: watch::Sender<()>,
}

impl DryRunCounts {
    pub(super) fn new() -> Self {
        Self { since: clock::tick(), counts: Mutex::default(), in_flight: watch::Sender::default() }
    }

    /// Hold what this returns from before a dry run is sent until it has been added.
    pub(super) fn start(&self) -> watch::Receiver<()> {
        self.in_flight.subscribe()
    }

    /// Counts a dry run if it got as far as the real webhooks.
    pub(super) fn add(
        &self,
        resource: &ApiResource,
        namespace: &str,
        object: &Value,
        reply: &Result<Value, CallError>,
    ) {
        let refusal = match reply {
            Ok(_) => None,
            Err(CallError::Api { message, .. }) => match Refusal::read(message) {
                Some(refusal) if !refusal.webhook().ends_with(check::DOMAIN) => Some(refusal),
                _ => return,
            },
            Err(_) => return,
        };
        let mut labels = Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default();
        labels.remove(hookherd_api::marks::CHECK);
        let dry_run = OwnDryRun {
            group: resource.group.clone(),
            version: resource.version.clone(),
            resource: resource.plural.clone(),
            namespace: namespace.to_owned(),
            labels,
            is_check: name_of(object).starts_with("hookherd-check") && text(&object["kind"]) == "ConfigMap",
            refusal,
        };
        let mut counts = self.counts.lock();
        if counts.len() < MAX_DRY_RUNS || counts.contains_key(&dry_run) {
            *counts.entry(dry_run).or_default() += 1;
        }
    }
}

impl TenantClient {
    /// The error says why the metrics cannot be read, in words that stay the same while the cause does.
    pub async fn read_metrics(&self, webhooks: &BTreeSet<String>) -> Result<Scrape, String> {
        const NO_ANSWER: &str = "the tenant's API server does not send its /metrics whole, and within 30 s";
        let read = async {
            let DryRunCounts { since, counts, in_flight } = &self.0.dry_runs;
            let own_dry_runs_before = counts.lock().clone();
            let request = Request::get("/metrics").extension(Streamed).body(Body::empty()).map_err(|_| NO_ANSWER)?;
            let response = self.0.client.send(request).await.map_err(|_| NO_ANSWER)?;
            match response.status() {
                StatusCode::OK => {}
                StatusCode::FORBIDDEN => {
                    return Err(
                        "its credentials may not get the URL /metrics: run `hookherd onboard` again, or grant that right",
                    );
                }
                _ => return Err(NO_ANSWER),
            }
            _ = tokio::time::timeout(IN_FLIGHT, in_flight.closed()).await;
            let mut scrape = Scrape {
                own_dry_runs: counts.lock().clone(),
                own_dry_runs_before,
                connected_for: clock::tick() - *since,
                ..Scrape::default()
            };
            let mut body = response.into_body();
            let mut lines = Lines::default();
            while let Some(frame) = body.frame().await {
                let data = frame.map_err(|_| NO_ANSWER)?.into_data().unwrap_or_default();
                lines.push(&data, |line| _ = add_sample(&mut scrape, line, webhooks));
            }
            Ok(scrape)
        };
        tokio::time::timeout(DEADLINE, read).await.unwrap_or(Err(NO_ANSWER)).map_err(str::to_owned)
    }
}

struct Lines {
    codec: LinesCodec,
    buffer: BytesMut,
}

impl Default for Lines {
    fn default() -> Self {
        Self { codec: LinesCodec::new_with_max_length(MAX_LINE), buffer: BytesMut::new() }
    }
}

impl Lines {
    fn push(&mut self, data: &[u8], mut take: impl FnMut(&str)) {
        self.buffer.extend_from_slice(data);
        while let Some(result) = self.codec.decode(&mut self.buffer).transpose() {
            if let Ok(line) = result {
                take(&line);
            }
        }
    }
}

/// Returns None for a line that is of no use.
fn add_sample(scrape: &mut Scrape, line: &str, webhooks: &BTreeSet<String>) -> Option<()> {
    let number = |text: &str| text.split_whitespace().next()?.parse::<f64>().ok();
    if let Some(value) = line.strip_prefix("process_start_time_seconds ") {
        scrape.process_start = Timestamp::from_millisecond((number(value)? * 1000.0) as i64).ok();
    }
    let (metric, rest) = line.strip_prefix("apiserver_")?.split_once('{')?;
    let of_webhook = metric.strip_prefix("admission_webhook_");
    if of_webhook.is_none() && metric != "validating_admission_policy_check_total" {
        return None;
    }
    let (labels, value) = rest.rsplit_once('}')?;
    // No value of these labels has a comma or a quote in it.
    let label =
        |key: &str| labels.split(',').find_map(|it| it.strip_prefix(key)?.strip_prefix("=\"")?.strip_suffix('"'));
    let Some(metric) = of_webhook else {
        let counts = scrape.policies.entry(webhooks.get(label("policy")?)?.clone()).or_default();
        // Under `Ignore`, a check that allows is counted only if it has failed. The label error_type is the same for both.
        let is_error = label("enforcement_action")? == "allow";
        let count = if is_error { &mut counts.errors } else { &mut counts.violations };
        *count = count.saturating_add(number(value)? as u64);
        return Some(());
    };
    let id = WebhookId { name: webhooks.get(label("name")?)?.clone(), is_mutating: label("type")? == "admit" };
    let value = number(value)?;
    let counts = scrape.webhooks.entry(id).or_default();
    let count = match metric {
        "request_total" => &mut counts.calls,
        "rejection_count" if label("error_type")? == "no_error" => &mut counts.denied,
        "rejection_count" | "fail_open_count" => &mut counts.failed,
        "admission_duration_seconds_bucket" => {
            let bound = Duration::try_from_secs_f64(number(label("le")?)?).unwrap_or(Duration::MAX);
            let has_room = counts.within.len() < MAX_BUCKETS;
            has_room.then(|| counts.within.entry(bound).or_default())?
        }
        "admission_duration_seconds_sum" => {
            counts.total_time = counts.total_time.saturating_add(Duration::try_from_secs_f64(value).ok()?);
            return Some(());
        }
        _ => return None,
    };
    *count = count.saturating_add(value as u64);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fifty_megabytes_pass_through_a_small_buffer_however_they_are_cut() {
        let sample = |metric: &str, labels: &str, value: &str| {
            format!("apiserver_admission_webhook_{metric}{{{labels}name=\"w\",type=\"validating\"}} {value}\n")
        };
        let round = [
            sample("request_total", "code=\"200\",", "1e+06"),
            sample("rejection_count", "error_type=\"no_error\",", "3"),
            sample("rejection_count", "error_type=\"calling_webhook_error\",", "2"),
            sample("fail_open_count", "", "1"),
            sample("admission_duration_seconds_bucket", "le=\"+Inf\",", "7"),
            sample("request_total", "", "NaN"),
            sample("request_total", "", "5").replace("\"w\"", "\"other\""),
            "x".repeat(5 << 20) + "\n",
        ]
        .concat();
        let mut scrape = Scrape::default();
        let mut lines = Lines::default();
        for size in (0..10).map(|round| 16_384 - round * 997) {
            for piece in round.as_bytes().chunks(size) {
                lines.push(piece, |line| _ = add_sample(&mut scrape, line, &["w".to_owned()].into()));
                assert!(lines.buffer.capacity() <= 64 << 10);
            }
        }
        let [counts] = Vec::from_iter(scrape.webhooks.into_values()).try_into().unwrap();
        assert_eq!((counts.calls, counts.denied, counts.failed), (10_000_000, 30, 30));
        assert_eq!(counts.within, [(Duration::MAX, 70)].into());
    }
}
