//! Refuses, with its line, what no API server would take.

use std::collections::BTreeSet;

use hookherd_api::Kind;
use hookherd_api::selector::is_object_name;
use hookherd_plan::kinds;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use serde_path_to_error::Segment;

use super::{Draft, at_webhook, text};
use crate::read::{Fault, Step};

/// Every value has the type that its field takes. A field that this version does not know gets a warning.
pub(super) fn shape(draft: &mut Draft<'_>) -> Result<(), Fault> {
    // What is dropped or replaced later need not be well-formed.
    let mut checked: Value = draft.object.clone();
    checked.as_object_mut().and_then(|object| object.remove("status"));
    if let Some(metadata) = checked.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| matches!(key.as_str(), "name" | "labels" | "annotations"));
        metadata.values_mut().filter_map(Value::as_object_mut).for_each(|map| map.retain(|_, value| !value.is_null()));
    }
    for webhook in checked.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
        webhook.pointer_mut("/clientConfig/caBundle").filter(|bundle| bundle.is_string()).map(Value::take);
    }
    let known: Value = match draft.manifest.kind {
        Kind::MutatingWebhookConfiguration => through::<MutatingWebhookConfiguration>(draft, &checked)?,
        Kind::ValidatingWebhookConfiguration => through::<ValidatingWebhookConfiguration>(draft, &checked)?,
        Kind::ResourceInterpreterWebhookConfiguration => return through::<Skeleton>(draft, &checked).map(drop),
    };
    warn_of_unknown(draft, &checked, &known, &mut Vec::new());
    Ok(())
}

/// As much of a custom resource as the other steps rely on. Rendering checks the rest.
#[derive(Deserialize, Serialize)]
struct Skeleton {
    metadata: Option<ObjectMeta>,
    webhooks: Option<Vec<Map<String, Value>>>,
}

/// What is left of `object` after a trip through its Kubernetes type.
fn through<T: DeserializeOwned + Serialize>(draft: &Draft<'_>, object: &Value) -> Result<Value, Fault> {
    let typed: T = serde_path_to_error::deserialize(object).map_err(|error| {
        let step = |segment| match segment {
            &Segment::Seq { index } => Some(Step::Index(index)),
            Segment::Map { key } => Some(Step::Key(key)),
            _ => None,
        };
        let path: Vec<Step<'_>> = error.path().iter().map_while(step).collect();
        let words: String = error.to_string();
        let is_unquoted: bool =
            words.ends_with("expected a string") && !words.contains("sequence") && !words.contains("map");
        draft.fault(&path, if is_unquoted { words + ": put it in quotes" } else { words })
    })?;
    Ok(serde_json::to_value(typed).unwrap_or_default())
}

fn warn_of_unknown<'a>(draft: &mut Draft<'_>, given: &'a Value, known: &Value, path: &mut Vec<Step<'a>>) {
    let children: Vec<(Step<'a>, &'a Value, &Value)> = match given {
        Value::Object(map) => map.iter().map(|(key, child)| (Step::Key(key), child, &known[key])).collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| (Step::Index(index), item, &known[index])).collect()
        }
        _ => return,
    };
    for (step, given, known) in children {
        path.push(step);
        match step {
            Step::Key(key) if known.is_null() && !given.is_null() => {
                draft.warn(
                    path,
                    format!("`{key}` is not a known field here: a tenant that does not know it will reject it"),
                );
            }
            _ => warn_of_unknown(draft, given, known, path),
        }
        path.pop();
    }
}

const CHOICES: [(&str, &[&str]); 6] = [
    ("failurePolicy", &["Fail", "Ignore"]),
    ("matchPolicy", &["Equivalent", "Exact"]),
    ("reinvocationPolicy", &["Never", "IfNeeded"]),
    ("sideEffects", &["None", "NoneOnDryRun"]),
    ("operations", &["CREATE", "UPDATE", "DELETE", "CONNECT", "*"]),
    ("scope", &["Cluster", "Namespaced", "*"]),
];

/// Nothing that v1 requires is missing, or outside its choices.
pub(super) fn completeness(draft: &Draft<'_>) -> Result<(), Fault> {
    if text(&draft.object["metadata"]["name"]).is_empty() {
        return Err(draft
            .fault(&[Step::Key("metadata")], format!("this {} has no metadata.name: add one", draft.manifest.kind)));
    }
    if !kinds::BUILT_IN.contains(&draft.manifest.kind) {
        return Ok(());
    }
    let mut names: BTreeSet<&str> = BTreeSet::new();
    for (index, webhook) in draft.webhooks().iter().enumerate() {
        let (name, client): (&str, &Value) = (text(&webhook["name"]), &webhook["clientConfig"]);
        let refuse = |keys: &[&str], cause: &str| -> Result<(), Fault> {
            Err(draft.fault(
                &at_webhook(index, keys),
                format!("webhook {} {cause}", if name.is_empty() { "here" } else { name }),
            ))
        };
        let is_missing =
            |key: &&str| -> bool { webhook[*key].is_null() || webhook[*key].as_array().is_some_and(Vec::is_empty) };
        let missing: Vec<&str> =
            ["name", "sideEffects", "admissionReviewVersions"].into_iter().filter(is_missing).collect();
        if client.is_null() {
            return refuse(
                &[],
                "has no clientConfig: if this file is a patch, import the output of `kustomize build` instead",
            );
        } else if !missing.is_empty() {
            return refuse(&[], &format!("lacks {}, which v1 requires: add what is missing", missing.join(" and ")));
        } else if client["url"].is_null() == client["service"].is_null() {
            return refuse(&["clientConfig"], "needs exactly one of clientConfig.url and clientConfig.service");
        } else if name.contains("$(") {
            return refuse(
                &["name"],
                "has a Kustomize variable in its name: import the output of `kustomize build` instead",
            );
        } else if !name.contains("${") && (!is_object_name(name) || name.split('.').count() < 3) {
            return refuse(&["name"], "needs a lower-case domain name of at least three parts, like check.example.com");
        } else if !names.insert(name) {
            return refuse(&["name"], "appears twice: rename one");
        } else if client["url"].as_str().is_some_and(|url| !url.starts_with("https://")) {
            return refuse(&["clientConfig", "url"], "needs a URL that starts with https://");
        } else if webhook["timeoutSeconds"].as_i64().is_some_and(|seconds| !(1..=30).contains(&seconds)) {
            return refuse(&["timeoutSeconds"], "needs timeoutSeconds from 1 to 30");
        }
        let rules = webhook["rules"].as_array().into_iter().flatten();
        for (holder, is_rule) in [(webhook, false)].into_iter().chain(rules.map(|rule| (rule, true))) {
            for (field, choices) in CHOICES {
                let mut values =
                    holder[field].as_array().into_iter().flatten().chain([&holder[field]]).filter_map(Value::as_str);
                if let Some(value) = values.find(|value| !choices.contains(value) && !value.contains("${")) {
                    let cause: String = format!("has {field} {value:?}: write one of {}", choices.join(", "));
                    return refuse(&[if is_rule { "rules" } else { field }], &cause);
                }
            }
        }
    }
    Ok(())
}
