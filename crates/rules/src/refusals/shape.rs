//! Every field exists, and every value has the type that its field takes.

use hookherd_api::Kind;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_ignored::Path;
use serde_json::{Map, Value, json};
use serde_path_to_error::Segment;

use super::{INVALID, UNKNOWN_FIELD};
use crate::{Finding, Rule, step, text};

/// As much of a custom resource as the other checks rely on.
#[derive(Deserialize)]
struct Skeleton {
    #[serde(rename = "metadata")]
    _metadata: Option<ObjectMeta>,
    #[serde(rename = "webhooks")]
    _webhooks: Option<Vec<Map<String, Value>>>,
}

/// The unknown fields of a configuration, and its first value of a wrong type. Any text passes as a caBundle.
pub fn shape(kind: Kind, object: &Value) -> Vec<Finding> {
    let mut checked = object.clone();
    checked.as_object_mut().into_iter().for_each(|map| map.retain(|key, _| key != "apiVersion" && key != "kind"));
    as_go_reads("", &mut checked);
    let mut findings = match kind {
        Kind::MutatingWebhookConfiguration => decode::<MutatingWebhookConfiguration>(&checked).1,
        Kind::ValidatingWebhookConfiguration => decode::<ValidatingWebhookConfiguration>(&checked).1,
        Kind::ResourceInterpreterWebhookConfiguration => decode::<Skeleton>(&checked).1,
    };
    for finding in &mut findings {
        let webhook = finding.path.split('/').take(3).collect::<Vec<&str>>().join("/");
        let webhook = object.pointer(&webhook).filter(|_| webhook.starts_with("/webhooks/"));
        finding.webhook = webhook.map_or("", |webhook| text(&webhook["name"])).to_owned();
    }
    findings
}

/// Reads `object` as a `T`, with a finding for each unknown field and, if it is no `T`, one that says why.
pub fn decode<T: DeserializeOwned>(object: &Value) -> (Option<T>, Vec<Finding>) {
    let finding = |rule: &'static Rule, path, message| Finding { rule, webhook: String::new(), path, message };
    let mut findings = Vec::new();
    let mut note = |path: Path<'_>| {
        if let Path::Map { key, .. } = &path {
            findings.push(finding(&UNKNOWN_FIELD, pointer(&path), format!("`{key}` is not a known field here")));
        }
    };
    let error = match serde_path_to_error::deserialize(serde_ignored::Deserializer::new(object, &mut note)) {
        Ok(typed) => return (Some(typed), findings),
        Err(error) => error,
    };
    let part = |segment: &Segment| match segment {
        Segment::Seq { index } => Some(format!("/{index}")),
        Segment::Map { key } => Some(step(key)),
        _ => None,
    };
    let words = error.to_string();
    let is_unquoted = words.ends_with("expected a string") && !words.contains("sequence") && !words.contains("map");
    let message = if is_unquoted { words + ": put it in quotes" } else { words };
    findings.push(finding(&INVALID, error.path().iter().map_while(part).collect(), message));
    (None, findings)
}

fn pointer(path: &Path<'_>) -> String {
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}/{index}", pointer(parent)),
        Path::Map { parent, key } => pointer(parent) + &step(key),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => pointer(parent),
    }
}

/// Go reads a null among strings as the empty one, where the Rust types refuse it.
fn as_go_reads(field: &str, value: &mut Value) {
    let holds_text = !matches!(field, "webhooks" | "rules" | "matchExpressions" | "matchConditions");
    match value {
        Value::Object(map) if matches!(field, "labels" | "annotations" | "matchLabels") => {
            map.values_mut().filter(|value| value.is_null()).for_each(|value| *value = json!(""));
        }
        Value::Object(map) => map.iter_mut().for_each(|(key, child)| as_go_reads(key, child)),
        Value::Array(items) => items.iter_mut().for_each(|item| match item {
            Value::Null if holds_text => *item = json!(""),
            _ => as_go_reads("", item),
        }),
        Value::String(bundle) if field == "caBundle" => bundle.clear(),
        _ => {}
    }
}
