//! Checks one configuration as it would reach an API server.

use hookherd_api::Kind;
use hookherd_rules::karmada::Violation;
use hookherd_rules::refusals::{self, INVALID};
use hookherd_rules::{Finding, NO_CA, Subject, asks_for_ca};
use jiff::Timestamp;
use serde_json::Value;

use super::{Configuration, Document, finding};
use crate::import::v1beta1;
use crate::read::Manifest;

pub(super) fn check(manifest: &Manifest, object: Value, now: Timestamp) -> Document {
    let configuration = check_configuration(manifest.kind, manifest.api_version.as_deref(), object, now);
    Document::of(vec![configuration], Vec::new())
}

pub(super) fn check_configuration(
    kind: Kind,
    api_version: Option<&str>,
    mut object: Value,
    now: Timestamp,
) -> Configuration {
    let is_old = api_version == Some(v1beta1::API_VERSION) && kind.is_admission_webhook();
    // A v1beta1 object gets only the type checks, because the conversion fixes the rest of what v1 refuses.
    let mut findings = if is_old { refusals::shape(kind, &object) } else { refusals::all(kind, &object) };
    if is_old {
        let message = "v1beta1 has not been served since Kubernetes 1.22: `hookherd import` converts it";
        findings.push(finding(&INVALID, "/apiVersion", message));
        let webhooks = object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten();
        for webhook in webhooks.filter_map(Value::as_object_mut) {
            v1beta1::fill_defaults(webhook);
        }
    } else if api_version.and_then(|it| kind.version_in(it)).is_none() {
        findings.push(finding(&INVALID, "/apiVersion", format!("apiVersion must be {}", kind.api_versions())));
    }
    if let Some(body) = object.as_object() {
        for Violation { path, pointer, message } in hookherd_rules::validate(kind, body) {
            findings.push(in_webhook(finding(&INVALID, pointer.as_str(), format!("{path} {message}")), &object));
        }
    }
    let is_injected = kind.is_admission_webhook() && asks_for_ca(&object["metadata"]["annotations"]);
    let of_rules = hookherd_rules::check(&Subject::of(kind, &object), Some(now));
    findings.extend(of_rules.into_iter().filter(|finding| !(is_injected && *finding.rule == NO_CA)));
    Configuration { kind, object, root: String::new(), findings }
}

/// Names the webhook that the finding's path leads into.
pub(super) fn in_webhook(mut finding: Finding, object: &Value) -> Finding {
    finding.name_webhook_from(object);
    finding
}
