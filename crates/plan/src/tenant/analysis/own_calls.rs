//! The calls that hookherd's own dry runs have caused. The API server counts them like any other.

use std::collections::BTreeMap;
use std::time::Duration;

use hookherd_api::Webhook;
use hookherd_manifest::Refusal;
use hookherd_rules::matcher::{self, Request};
use jiff::Timestamp;
use serde_json::json;

use crate::model::{CallCounts, OwnDryRun, Scrape};

/// How often a probe is sent at rest.
const PROBE_INTERVAL: Duration = Duration::from_secs(30);

/// The calls to one webhook, if each dry run was sent as often as `counts` says.
pub(super) fn to(webhook: Webhook<'_>, counts: &BTreeMap<&OwnDryRun, u64>) -> CallCounts {
    let mut own = CallCounts::default();
    for (dry_run, count) in counts {
        match dry_run.refusal.as_ref().filter(|refusal| refusal.webhook() == webhook.name()) {
            Some(Refusal::DeniedBy(_)) => own.denied += count,
            Some(Refusal::FailedCalling(_)) => own.failed += count,
            None if is_called(webhook, dry_run) => {}
            None => continue,
        }
        own.calls += count;
    }
    own
}

fn is_called(webhook: Webhook<'_>, dry_run: &OwnDryRun) -> bool {
    let OwnDryRun { group, version, resource, namespace, labels, is_check, .. } = dry_run;
    let labels: Vec<_> = labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    let request = Request {
        operation: "CREATE",
        group,
        version,
        resource,
        subresource: "",
        namespace,
        namespace_labels: &[("kubernetes.io/metadata.name", namespace)],
        objects: &[&labels],
        user_groups: None,
    };
    // A namespace's labels are not known. A probe's was chosen so that the webhooks select it.
    let mut webhook = webhook.0.clone();
    if let Some(selector) = webhook.get_mut("namespaceSelector").filter(|_| !is_check) {
        *selector = json!({});
    }
    matcher::matches(&webhook, &request)
}

/// About how often each dry run was sent to this process on earlier connections. Over weeks, a probe's denials would
/// otherwise make a webhook's baseline.
pub(super) fn before_connection(scrape: &Scrape, set_created: Option<Timestamp>, now: Timestamp) -> u64 {
    let since = scrape.process_start.max(set_created).map(|start| now.duration_since(start));
    let since = since.and_then(|since| Duration::try_from(since).ok()).unwrap_or_default();
    since.saturating_sub(scrape.connected_for).as_secs() / PROBE_INTERVAL.as_secs()
}
