//! Validates one admission webhook whose values have the right types.

use hookherd_api::json::{list, text};
use hookherd_api::names::{is_dns_label, is_label_key, is_object_name, is_service_path};
use hookherd_api::{ClientConfig, Url, Webhook};
use hookherd_pki::decode_bundle;
use serde_json::Value;

use super::{labels, outside, rules};
use crate::conditions;
use crate::raw_finding::RawFinding;

const CHOICES: [(&str, &[&str]); 4] = [
    ("failurePolicy", &["Fail", "Ignore"]),
    ("matchPolicy", &["Equivalent", "Exact"]),
    ("reinvocationPolicy", &["Never", "IfNeeded"]),
    ("sideEffects", &["None", "NoneOnDryRun"]),
];

const MAX_CONDITIONS: usize = 64;

/// `earlier` are the webhooks that come before this one in its configuration.
pub(super) fn faults(webhook: Webhook<'_>, earlier: &[Value]) -> Vec<RawFinding> {
    if webhook.client_config().0.is_null() {
        return vec![RawFinding::new(
            "",
            "has no clientConfig: if this file is a patch, use the output of `kustomize build`",
        )];
    }
    let mut findings = Vec::new();
    let is_missing = |key: &&str| webhook.0[*key].is_null() || webhook.0[*key].as_array().is_some_and(Vec::is_empty);
    let missing: Vec<&str> =
        ["name", "sideEffects", "admissionReviewVersions"].into_iter().filter(is_missing).collect();
    if !missing.is_empty() {
        findings.push(RawFinding::new(
            "",
            format!("lacks {}, which v1 requires: add what is missing", missing.join(" and ")),
        ));
    }
    findings.extend(
        webhook.0["name"].as_str().and_then(|it| name(it, earlier)).map(|words| RawFinding::new("/name", words)),
    );
    findings.extend(client(webhook.client_config()));
    if decode_bundle(webhook.ca_bundle().unwrap_or_default()).is_none() {
        findings.push(RawFinding::new(
            "/clientConfig/caBundle",
            "has a caBundle that is not base64: encode the CA's PEM once",
        ));
    }
    if !(1..=30).contains(&webhook.timeout_seconds()) {
        findings.push(RawFinding::new("/timeoutSeconds", "needs timeoutSeconds from 1 to 30"));
    }
    for (field, choices) in CHOICES {
        findings.extend(outside(choices, field, &webhook.0[field], format!("/{field}")));
    }
    let versions: Vec<_> = list(&webhook.0["admissionReviewVersions"]).iter().map(text).collect();
    findings.extend(review_versions(&versions).map(|words| RawFinding::new("/admissionReviewVersions", words)));
    for (index, rule) in webhook.rules().iter().enumerate() {
        findings.extend(rules::faults(rule, &format!("/rules/{index}")));
    }
    for field in ["namespaceSelector", "objectSelector"] {
        findings.extend(labels::of_selector(&webhook.0[field], &format!("/{field}")));
    }
    findings.extend(match_conditions(webhook.match_conditions()));
    findings
}

fn name(name: &str, earlier: &[Value]) -> Option<&'static str> {
    if name.contains("$(") {
        Some("has a Kustomize variable in its name: use the output of `kustomize build`")
    } else if !is_object_name(name) || name.split('.').count() < 3 {
        Some("needs a lower-case domain name of at least three parts, like check.example.com")
    } else {
        earlier.iter().any(|other| Webhook(other).name() == name).then_some("appears twice: rename one")
    }
}

fn client(client: ClientConfig<'_>) -> Option<RawFinding> {
    let service = client.service();
    let (field, words) = match client.url() {
        url if url.is_none() == service.0.is_null() => {
            ("", "needs exactly one of clientConfig.url and clientConfig.service")
        }
        Some(url) => ("/url", url_fault(url)?),
        None if !service.is_complete() => ("/service", "needs both service.namespace and service.name"),
        None if !service.has_valid_port() => ("/service/port", "needs a service.port from 1 to 65535"),
        None if is_service_path(service.path()) => return None,
        None => {
            ("/service/path", "needs a service.path with only lower-case letters, digits, '-' and '.' after each '/'")
        }
    };
    Some(RawFinding::new(format!("/clientConfig{field}"), words))
}

fn url_fault(text: &str) -> Option<&'static str> {
    match Url::parse(text) {
        Some(url) if url.has_extras() => Some("has user info, a query or a fragment in its URL: use the path instead"),
        Some(url) if url.scheme.is_some_and(|it| it.eq_ignore_ascii_case("https")) && !url.address().is_empty() => None,
        _ if text.starts_with("https://") => Some("has a malformed URL: write https://HOST:PORT/PATH"),
        _ => Some("needs a URL that starts with https://"),
    }
}

fn review_versions(versions: &[&str]) -> Option<String> {
    let is_label = |it: &str| is_dns_label(it) && it.starts_with(char::is_alphabetic);
    let wrong = versions.iter().enumerate().find(|(index, it)| !is_label(it) || versions[..*index].contains(it));
    if let Some((_, version)) = wrong {
        return Some(format!("has {version:?} in admissionReviewVersions, which is malformed or repeated"));
    }
    (!versions.is_empty() && !versions.contains(&"v1") && !versions.contains(&"v1beta1"))
        .then(|| "needs v1 or v1beta1 among its admissionReviewVersions".to_owned())
}

pub(super) fn match_conditions(all: &[Value]) -> Vec<RawFinding> {
    if all.len() > MAX_CONDITIONS {
        return vec![RawFinding::new(
            "/matchConditions",
            format!("has more than {MAX_CONDITIONS} matchConditions: join some"),
        )];
    }
    let mut findings = Vec::new();
    for (index, condition) in all.iter().enumerate() {
        let mut refuse = |field: &str, words: String| {
            findings.push(RawFinding::new(format!("/matchConditions/{index}/{field}"), words))
        };
        let name = text(&condition["name"]);
        let expression = text(&condition["expression"]).trim();
        if !is_label_key(name) {
            refuse("name", format!("has a match condition named {name:?}: {}", labels::KEY_FORM));
        } else if all[..index].iter().any(|other| other["name"] == name) {
            refuse("name", format!("has two match conditions named {name}: rename one"));
        }
        if expression.is_empty() {
            refuse("expression", "has a match condition without an expression: add one".to_owned());
        } else if let Err(complaint) = conditions::parse(expression) {
            refuse("expression", format!("has a match condition that is not CEL: {complaint}"));
        }
    }
    findings
}
