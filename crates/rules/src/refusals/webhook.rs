//! One admission webhook, whose values have the right types.

use hookherd_api::names::is_label_key;
use hookherd_api::names::is_object_name;
use serde_json::Value;

use super::{labels, outside, rules};
use crate::backend::bundle;
use crate::hook::Spot;
use crate::url::Url;
use crate::{conditions, list, text};
use hookherd_api::names::{is_dns_label, is_service_path};

const CHOICES: [(&str, &[&str]); 4] = [
    ("failurePolicy", &["Fail", "Ignore"]),
    ("matchPolicy", &["Equivalent", "Exact"]),
    ("reinvocationPolicy", &["Never", "IfNeeded"]),
    ("sideEffects", &["None", "NoneOnDryRun"]),
];

const MAX_CONDITIONS: usize = 64;

/// `earlier` are the webhooks before it.
pub(super) fn faults(webhook: &Value, earlier: &[Value]) -> Vec<Spot> {
    if webhook["clientConfig"].is_null() {
        return vec![Spot::new(
            "",
            "has no clientConfig: if this file is a patch, use the output of `kustomize build`",
        )];
    }
    let mut spots = Vec::new();
    let is_missing = |key: &&str| webhook[*key].is_null() || webhook[*key].as_array().is_some_and(Vec::is_empty);
    let missing: Vec<&str> =
        ["name", "sideEffects", "admissionReviewVersions"].into_iter().filter(is_missing).collect();
    if !missing.is_empty() {
        spots.push(Spot::new("", format!("lacks {}, which v1 requires: add what is missing", missing.join(" and "))));
    }
    spots.extend(webhook["name"].as_str().and_then(|it| name(it, earlier)).map(|words| Spot::new("/name", words)));
    spots.extend(client(&webhook["clientConfig"]));
    if bundle(webhook).is_none() {
        spots.push(Spot::new("/clientConfig/caBundle", "has a caBundle that is not base64: encode the CA's PEM once"));
    }
    if webhook["timeoutSeconds"].as_i64().is_some_and(|seconds| !(1..=30).contains(&seconds)) {
        spots.push(Spot::new("/timeoutSeconds", "needs timeoutSeconds from 1 to 30"));
    }
    for (field, choices) in CHOICES {
        spots.extend(outside(choices, field, &webhook[field], format!("/{field}")));
    }
    let versions: Vec<&str> = list(&webhook["admissionReviewVersions"]).iter().map(text).collect();
    spots.extend(review_versions(&versions).map(|words| Spot::new("/admissionReviewVersions", words)));
    for (index, rule) in list(&webhook["rules"]).iter().enumerate() {
        spots.extend(rules::faults(rule, &format!("/rules/{index}")));
    }
    for field in ["namespaceSelector", "objectSelector"] {
        spots.extend(labels::of_selector(&webhook[field], &format!("/{field}")));
    }
    spots.extend(match_conditions(list(&webhook["matchConditions"])));
    spots
}

fn name(name: &str, earlier: &[Value]) -> Option<&'static str> {
    if name.contains("$(") {
        Some("has a Kustomize variable in its name: use the output of `kustomize build`")
    } else if !is_object_name(name) || name.split('.').count() < 3 {
        Some("needs a lower-case domain name of at least three parts, like check.example.com")
    } else {
        earlier.iter().any(|other| other["name"] == name).then_some("appears twice: rename one")
    }
}

fn client(client: &Value) -> Option<Spot> {
    let service = &client["service"];
    let (field, words) = match client["url"].as_str() {
        url if url.is_none() == service.is_null() => {
            ("", "needs exactly one of clientConfig.url and clientConfig.service")
        }
        Some(url) => ("/url", url_fault(url)?),
        None if text(&service["namespace"]).is_empty() || text(&service["name"]).is_empty() => {
            ("/service", "needs both service.namespace and service.name")
        }
        None if service["port"].as_i64().is_some_and(|port| !(1..=65535).contains(&port)) => {
            ("/service/port", "needs a service.port from 1 to 65535")
        }
        None if is_service_path(text(&service["path"])) => return None,
        None => {
            ("/service/path", "needs a service.path with only lower-case letters, digits, '-' and '.' after each '/'")
        }
    };
    Some(Spot::new(format!("/clientConfig{field}"), words))
}

fn url_fault(text: &str) -> Option<&'static str> {
    match Url::parse(text) {
        Some(url) if url.has_extras => Some("has user info, a query or a fragment in its URL: use the path instead"),
        Some(url) if url.scheme.eq_ignore_ascii_case("https") && !url.is_hostless => None,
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

fn match_conditions(all: &[Value]) -> Vec<Spot> {
    if all.len() > MAX_CONDITIONS {
        return vec![Spot::new(
            "/matchConditions",
            format!("has more than {MAX_CONDITIONS} matchConditions: join some"),
        )];
    }
    let mut spots = Vec::new();
    for (index, condition) in all.iter().enumerate() {
        let mut refuse =
            |field: &str, words: String| spots.push(Spot::new(format!("/matchConditions/{index}/{field}"), words));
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
    spots
}
