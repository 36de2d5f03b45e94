//! What an API server refuses in a v1 configuration, under the strict field validation that kubectl and hookherd ask
//! for. A test compares this with the real one. Of Karmada's kind only the outline and the metadata are checked.

mod labels;
mod policy;
mod rules;
mod shape;
mod webhook;

use hookherd_api::json::{list, text};
use hookherd_api::names::{is_label_key, is_object_name};
use hookherd_api::{Kind, Webhook};
use serde_json::Value;

pub use self::shape::{decode, shape};
use crate::raw_finding::RawFinding;
use crate::{Finding, Level, Rule};

pub static INVALID: Rule = Rule::new(
    "invalid",
    Level::Error,
    "The API server, or for its own kind Karmada, would refuse the object: a field is missing, has the wrong type or a \
     value outside its choices, or the API version is no longer served.",
    "change what the message names; `hookherd import` converts v1beta1",
);

pub static UNKNOWN_FIELD: Rule = Rule::new(
    "unknown-field",
    Level::Error,
    "The field does not exist. kubectl and hookherd have the API server refuse it; other tools drop it in silence, and \
     with it a selector or a policy.",
    "correct its spelling or its indentation, or remove it",
);

const MAX_ANNOTATIONS: usize = 256 << 10;

/// Finds all that is wrong with a whole configuration, except for its `apiVersion` and `kind`.
pub fn all(kind: Kind, object: &Value) -> Vec<Finding> {
    let mut findings = shape(kind, object);
    if findings.iter().any(|finding| *finding.rule == INVALID) {
        return findings;
    }
    let of_object =
        |RawFinding { path, words }| Finding { rule: &INVALID, webhook: String::new(), path, message: words };
    findings.extend(metadata(kind, &object["metadata"]).into_iter().map(of_object));
    if kind.is_admission_webhook() {
        let webhooks = list(&object["webhooks"]);
        for (index, view) in webhooks.iter().map(Webhook).enumerate() {
            let faults = webhook::faults(view, &webhooks[..index]);
            findings.extend(faults.into_iter().map(|raw| Finding::from_raw(raw, &INVALID, index, view)));
        }
    } else if kind.is_policy_or_binding() {
        let name = text(&object["metadata"]["name"]);
        let noun = if kind.is_policy() { "policy" } else { "binding" };
        findings.extend(policy::faults(kind, &object["spec"]).into_iter().map(|RawFinding { path, words }| Finding {
            rule: &INVALID,
            webhook: name.to_owned(),
            path: format!("/spec{path}"),
            message: format!("{noun} {name} {words}"),
        }));
    }
    findings
}

fn metadata(kind: Kind, metadata: &Value) -> Vec<RawFinding> {
    let mut findings = labels::of_map(&metadata["labels"], "/metadata/labels");
    for finding in &mut findings {
        finding.words.insert_str(0, &format!("this {kind} "));
    }
    let name = text(&metadata["name"]);
    let prefix = text(&metadata["generateName"]);
    if name.is_empty() && prefix.is_empty() {
        findings.push(RawFinding::new("/metadata", format!("this {kind} has no metadata.name: add one")));
    } else if !is_object_name(if name.is_empty() { prefix.trim_end_matches('-') } else { name }) {
        let advice = "use at most 253 lower-case letters, digits, '-' and '.'";
        let shown = if name.is_empty() { prefix } else { name };
        findings.push(RawFinding::new("/metadata/name", format!("the name {shown:?} is not valid: {advice}")));
    }
    let annotations = || metadata["annotations"].as_object().into_iter().flatten();
    for (key, _) in annotations().filter(|(key, _)| !is_label_key(&key.to_ascii_lowercase())) {
        let words = format!("the annotation key {key:?} is not valid: {}", labels::KEY_FORM);
        findings.push(RawFinding::new(format!("/metadata/annotations{}", crate::step(key)), words));
    }
    if annotations().map(|(key, value)| key.len() + text(value).len()).sum::<usize>() > MAX_ANNOTATIONS {
        findings
            .push(RawFinding::new("/metadata/annotations", "the annotations are larger than 256 KiB: shorten them"));
    }
    findings
}

/// Returns a finding at `path` if `value` is set and is not one of `choices`.
fn outside(choices: &[&str], field: &str, value: &Value, path: String) -> Option<RawFinding> {
    let words = || format!("has {field} {:?}: write one of {}", text(value), choices.join(", "));
    (!value.is_null() && !choices.contains(&text(value))).then(|| RawFinding::new(path, words()))
}
