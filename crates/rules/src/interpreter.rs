//! Karmada calls only one interpreter for a request: the first by `<configuration>/<webhook>`, compared as bytes.

use hookherd_api::Kind;
use serde_json::Value;

use crate::hook::Spot;
use crate::{Finding, Level, Rule, Subject, list, text};

pub(crate) static SHADOWED: Rule = Rule::new(
    "shadowed-interpreter",
    Level::Warning,
    "Another interpreter webhook comes first by name and matches something that this one lists, so Karmada never \
     calls this one for it. A narrow webhook ahead of a wildcard is not reported.",
    "remove the overlap from one of the two, or rename this configuration so that it sorts first: `metadata: {name: \
     00-NAME}`",
);

/// `subjects` end up in the same cluster. Each finding comes with the index of its subject.
pub fn shadowed(subjects: &[Subject<'_>]) -> Vec<(usize, Finding)> {
    let mut hooks = Vec::new();
    for (owner, subject) in subjects.iter().enumerate() {
        let webhooks =
            subject.webhooks.iter().filter(|_| subject.kind == Kind::ResourceInterpreterWebhookConfiguration);
        let key = |webhook: &Value| -> String { format!("{}/{}", subject.name, text(&webhook["name"])) };
        hooks.extend(webhooks.enumerate().map(|(index, webhook)| (key(webhook), owner, index, webhook)));
    }
    hooks.sort_by(|left, right| left.0.cmp(&right.0));
    let finding = |(key, owner, index, webhook): &(String, usize, usize, &Value)| -> Option<(usize, Finding)> {
        let spot = hooks.iter().take_while(|other| other.0 < *key).find_map(|(first, .., other)| {
            list(&webhook["rules"]).iter().enumerate().find_map(|(place, rule)| {
                let [operation, _, _, kind] = list(&other["rules"]).iter().find_map(|ahead| taken(rule, ahead))?;
                let words = format!("is never called for operation {operation} on kind {kind}: {first} comes first");
                Some(Spot::new(format!("/rules/{place}"), words))
            })
        })?;
        Some((*owner, spot.finding(&SHADOWED, *index, webhook)))
    };
    hooks.iter().filter_map(finding).collect()
}

/// An operation, group, version and kind of `rule`, all of whose requests `ahead` takes.
fn taken<'a>(rule: &'a Value, ahead: &Value) -> Option<[&'a str; 4]> {
    let covered = |field: &str| -> Option<&'a str> {
        let is_taken = |entry: &&Value| list(&ahead[field]).iter().any(|other| other == "*" || other == *entry);
        list(&rule[field]).iter().find(is_taken).map(text)
    };
    Some([covered("operations")?, covered("apiGroups")?, covered("apiVersions")?, covered("kinds")?])
}
