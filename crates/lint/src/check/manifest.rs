//! One configuration, as it would reach an API server.

use hookherd_api::Kind;
use hookherd_rules::refusals::{self, INVALID};
use hookherd_rules::{Finding, NO_CA, Subject, asks_for_ca, karmada};
use jiff::Timestamp;
use serde_json::Value;

use super::{Configuration, Unit, finding};
use crate::import::v1beta1;
use crate::read::Manifest;

pub(super) fn check(manifest: &Manifest, object: Value, now: Timestamp) -> Unit {
    let configuration = judge(manifest.kind, manifest.api_version.as_deref(), object, now);
    Unit::of(vec![configuration], Vec::new())
}

pub(super) fn judge(kind: Kind, api_version: Option<&str>, mut object: Value, now: Timestamp) -> Configuration {
    let current = kind.api_version();
    let is_old = api_version == Some(v1beta1::API_VERSION) && kind.is_admission_webhook();
    // What else only v1 refuses is mended by the conversion.
    let mut findings = if is_old { refusals::shape(kind, &object) } else { refusals::all(kind, &object) };
    if is_old {
        let message = "v1beta1 has not been served since Kubernetes 1.22: `hookherd import` converts it";
        findings.push(finding(&INVALID, "/apiVersion", message));
        let webhooks = object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten();
        webhooks.filter_map(Value::as_object_mut).for_each(v1beta1::fill_defaults);
    } else if api_version != Some(&current) {
        findings.push(finding(&INVALID, "/apiVersion", format!("apiVersion must be {current}")));
    }
    if let Some(body) = object.as_object().filter(|_| kind == Kind::ResourceInterpreterWebhookConfiguration) {
        for karmada::Violation { path, message } in karmada::validate(body) {
            findings.push(in_webhook(finding(&INVALID, pointer(&path), format!("{path} {message}")), &object));
        }
    }
    let is_injected = kind.is_admission_webhook() && asks_for_ca(&object["metadata"]["annotations"]);
    let hazards = hookherd_rules::check(&Subject::of(kind, &object), Some(now));
    findings.extend(hazards.into_iter().filter(|finding| !(is_injected && *finding.rule == NO_CA)));
    Configuration { kind, object, root: String::new(), findings }
}

/// `webhooks[0].name` as a JSON pointer.
pub(super) fn pointer(dotted: &str) -> String {
    dotted.split(['.', '[', ']']).filter(|part| !part.is_empty()).map(hookherd_rules::step).collect()
}

/// Names the webhook that the finding's path leads into.
pub(super) fn in_webhook(mut finding: Finding, object: &Value) -> Finding {
    let index: Option<usize> =
        finding.path.strip_prefix("/webhooks/").and_then(|rest| rest.split('/').next()?.parse().ok());
    finding.webhook = index.and_then(|index| object["webhooks"][index]["name"].as_str()).unwrap_or_default().to_owned();
    finding
}
