//! What an API server refuses in a v1 configuration, under the strict field validation that kubectl and hookherd ask
//! for. A test compares this with the real one. Of Karmada's kind only the outline and the metadata are checked.

mod labels;
mod rules;
mod shape;
mod webhook;

use hookherd_api::Kind;
use hookherd_api::names::is_label_key;
use hookherd_api::names::is_object_name;
use serde_json::Value;

pub use self::shape::{decode, shape};
use crate::hook::Spot;
use crate::{Finding, Level, Rule, list, text};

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

/// All that is wrong with `object`, a whole configuration, but for its `apiVersion` and `kind`.
pub fn all(kind: Kind, object: &Value) -> Vec<Finding> {
    let mut findings = shape(kind, object);
    if findings.iter().any(|finding| *finding.rule == INVALID) {
        return findings;
    }
    let of_object = |Spot { path, words }| Finding { rule: &INVALID, webhook: String::new(), path, message: words };
    findings.extend(metadata(kind, &object["metadata"]).into_iter().map(of_object));
    let webhooks = list(&object["webhooks"]);
    for (index, json) in webhooks.iter().enumerate().filter(|_| kind != Kind::ResourceInterpreterWebhookConfiguration) {
        let spots = webhook::faults(json, &webhooks[..index]);
        findings.extend(spots.into_iter().map(|spot| spot.finding(&INVALID, index, json)));
    }
    findings
}

fn metadata(kind: Kind, metadata: &Value) -> Vec<Spot> {
    let mut spots = labels::of_map(&metadata["labels"], "/metadata/labels");
    spots.iter_mut().for_each(|spot| spot.words.insert_str(0, &format!("this {kind} ")));
    let name = text(&metadata["name"]);
    let prefix = text(&metadata["generateName"]);
    if name.is_empty() && prefix.is_empty() {
        spots.push(Spot::new("/metadata", format!("this {kind} has no metadata.name: add one")));
    } else if !is_object_name(if name.is_empty() { prefix.trim_end_matches('-') } else { name }) {
        let advice = "use at most 253 lower-case letters, digits, '-' and '.'";
        let shown = if name.is_empty() { prefix } else { name };
        spots.push(Spot::new("/metadata/name", format!("the name {shown:?} is not valid: {advice}")));
    }
    let annotations = || metadata["annotations"].as_object().into_iter().flatten();
    for (key, _) in annotations().filter(|(key, _)| !is_label_key(&key.to_ascii_lowercase())) {
        let words = format!("the annotation key {key:?} is not valid: {}", labels::KEY_FORM);
        spots.push(Spot::new(format!("/metadata/annotations{}", crate::step(key)), words));
    }
    if annotations().map(|(key, value)| key.len() + text(value).len()).sum::<usize>() > MAX_ANNOTATIONS {
        spots.push(Spot::new("/metadata/annotations", "the annotations are larger than 256 KiB: shorten them"));
    }
    spots
}

/// `value`, at `path`, is given and is none of `choices`.
fn outside(choices: &[&str], field: &str, value: &Value, path: String) -> Option<Spot> {
    let words = || format!("has {field} {:?}: write one of {}", text(value), choices.join(", "));
    (!value.is_null() && !choices.contains(&text(value))).then(|| Spot::new(path, words()))
}
