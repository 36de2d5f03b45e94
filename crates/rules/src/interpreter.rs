//! Karmada calls only one interpreter for a request: the first by `<configuration>/<webhook>`, compared as bytes.

use hookherd_api::Webhook;
use hookherd_api::json::{list, text};
use serde_json::Value;

use crate::raw_finding::RawFinding;
use crate::{Finding, Level, Rule, Subject};

/// A webhook is compared with at most this many of those ahead of it.
const MAX_AHEAD: usize = 256;

pub(crate) static SHADOWED: Rule = Rule::new(
    "shadowed-interpreter",
    Level::Warning,
    "Another interpreter webhook comes first by name and matches something that this one lists, so Karmada never \
     calls this one for it. A narrow webhook ahead of a wildcard is not reported.",
    "remove the overlap from one of the two, or rename this configuration so that it sorts first: `metadata: {name: \
     00-NAME}`",
);

/// Finds the shadowed webhooks among `subjects`, which must all end up in the same cluster. Each finding comes with the
/// index of its subject.
pub(crate) fn shadowed(subjects: &[Subject<'_>]) -> Vec<(usize, Finding)> {
    let mut entries = Vec::new();
    for (owner, subject) in subjects.iter().enumerate().filter(|(_, subject)| subject.kind.is_interpreter_webhook()) {
        for (index, webhook) in subject.webhooks.iter().map(Webhook).enumerate() {
            entries.push(Entry { id: format!("{}/{}", subject.name, webhook.name()), owner, index, webhook });
        }
    }
    entries.sort_by(|left, right| left.id.cmp(&right.id));
    let finding = |entry: &Entry<'_>| {
        let mut earlier = entries.iter().take(MAX_AHEAD).take_while(|other| other.id < entry.id);
        let raw = earlier.find_map(|other| entry.shadowed_by(other))?;
        Some((entry.owner, Finding::from_raw(raw, &SHADOWED, entry.index, entry.webhook)))
    };
    entries.iter().filter_map(finding).collect()
}

struct Entry<'a> {
    id: String,
    /// This is the index of the webhook's subject.
    owner: usize,
    /// This is the webhook's index in that subject.
    index: usize,
    webhook: Webhook<'a>,
}

impl Entry<'_> {
    fn shadowed_by(&self, first: &Self) -> Option<RawFinding> {
        self.webhook.rules().iter().enumerate().find_map(|(index, rule)| {
            let [operation, _, _, kind] = first.webhook.rules().iter().find_map(|ahead| taken(rule, ahead))?;
            let words = format!("is never called for operation {operation} on kind {kind}: {} comes first", first.id);
            Some(RawFinding::new(format!("/rules/{index}"), words))
        })
    }
}

/// Finds an operation, group, version and kind that `rule` lists and that `ahead` matches in full.
fn taken<'a>(rule: &'a Value, ahead: &Value) -> Option<[&'a str; 4]> {
    let covered = |field: &str| {
        let is_taken = |entry: &&Value| list(&ahead[field]).iter().any(|other| other == "*" || other == *entry);
        list(&rule[field]).iter().find(is_taken).map(text)
    };
    Some([covered("operations")?, covered("apiGroups")?, covered("apiVersions")?, covered("kinds")?])
}
