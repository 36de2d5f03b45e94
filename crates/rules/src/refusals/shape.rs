//! Checks that every field exists, and that every value has the type that its field takes.

use hookherd_api::Kind;
use jsonptr::{PointerBuf, Token};
use k8s_openapi::api::admissionregistration::{v1, v1alpha1};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_ignored::Path;
use serde_json::{Map, Value, json};
use serde_path_to_error::Segment;

use super::{INVALID, UNKNOWN_FIELD};
use crate::{Finding, Rule};

/// This is the part of a custom resource that the other checks rely on.
#[derive(Deserialize)]
struct Skeleton {
    #[serde(rename = "metadata")]
    _metadata: Option<ObjectMeta>,
    #[serde(rename = "webhooks")]
    _webhooks: Option<Vec<Map<String, Value>>>,
}

/// Finds a configuration's unknown fields, and its first value of a wrong type. Any text passes as a caBundle.
pub fn shape(kind: Kind, object: &Value) -> Vec<Finding> {
    let mut checked = object.clone();
    if let Some(fields) = checked.as_object_mut() {
        fields.retain(|key, _| key != "apiVersion" && key != "kind" && !(key == "status" && kind.is_policy()));
    }
    as_go_reads("", &mut checked);
    let mut findings = match kind {
        Kind::MutatingWebhookConfiguration => decode::<v1::MutatingWebhookConfiguration>(&checked).1,
        Kind::ValidatingWebhookConfiguration => decode::<v1::ValidatingWebhookConfiguration>(&checked).1,
        Kind::ResourceInterpreterWebhookConfiguration => decode::<Skeleton>(&checked).1,
        Kind::MutatingAdmissionPolicy => decode::<v1alpha1::MutatingAdmissionPolicy>(&checked).1,
        Kind::ValidatingAdmissionPolicy => decode::<v1::ValidatingAdmissionPolicy>(&checked).1,
        Kind::MutatingAdmissionPolicyBinding => decode::<v1alpha1::MutatingAdmissionPolicyBinding>(&checked).1,
        Kind::ValidatingAdmissionPolicyBinding => decode::<v1::ValidatingAdmissionPolicyBinding>(&checked).1,
    };
    for finding in &mut findings {
        finding.name_webhook_from(object);
    }
    findings
}

/// Reads `object` as a `T`. Each unknown field gives a finding, and so does a failure to read it.
pub fn decode<T: DeserializeOwned>(object: &Value) -> (Option<T>, Vec<Finding>) {
    let finding = |rule: &'static Rule, path, message| Finding { rule, webhook: String::new(), path, message };
    let mut findings = Vec::new();
    let mut note = |path: Path<'_>| {
        if let Path::Map { key, .. } = &path {
            findings.push(finding(
                &UNKNOWN_FIELD,
                pointer(&path).to_string(),
                format!("`{key}` is not a known field here"),
            ));
        }
    };
    let error = match serde_path_to_error::deserialize(serde_ignored::Deserializer::new(object, &mut note)) {
        Ok(typed) => return (Some(typed), findings),
        Err(error) => error,
    };
    let token = |segment: &Segment| match segment {
        Segment::Seq { index } => Some(Token::from(*index)),
        Segment::Map { key } => Some(Token::from(key.clone())),
        _ => None,
    };
    let path = PointerBuf::from_tokens(error.path().iter().map_while(token));
    let words = error.to_string();
    let is_unquoted = words.ends_with("expected a string") && !words.contains("sequence") && !words.contains("map");
    let message = match is_unquoted {
        true if words.contains("boolean") => {
            words + ": put it in quotes, since kubectl reads a bare yes, no, on or off as a boolean"
        }
        true => words + ": put it in quotes",
        false if object.pointer(path.as_str()).and_then(Value::as_str).is_some_and(|it| it.contains("${")) => {
            words + ": a variable is always text, so vary this field with spec.patches"
        }
        false => words,
    };
    findings.push(finding(&INVALID, path.to_string(), message));
    (None, findings)
}

fn pointer(path: &Path<'_>) -> PointerBuf {
    match path {
        Path::Root => PointerBuf::new(),
        Path::Seq { parent, index } => pointer(parent).with_trailing_token(*index),
        Path::Map { parent, key } => pointer(parent).with_trailing_token(key),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => pointer(parent),
    }
}

/// Replaces each null among strings with the empty string, as Go reads it. The Rust types would refuse a null.
fn as_go_reads(field: &str, value: &mut Value) {
    let holds_text = !matches!(field, "webhooks" | "rules" | "matchExpressions" | "matchConditions");
    match value {
        Value::Object(map) if matches!(field, "labels" | "annotations" | "matchLabels") => {
            for value in map.values_mut().filter(|value| value.is_null()) {
                *value = json!("");
            }
        }
        Value::Object(map) => {
            for (key, child) in map {
                as_go_reads(key, child);
            }
        }
        Value::Array(items) => {
            for item in items {
                match item {
                    Value::Null if holds_text => *item = json!(""),
                    _ => as_go_reads("", item),
                }
            }
        }
        Value::String(bundle) if field == "caBundle" => bundle.clear(),
        _ => {}
    }
}
