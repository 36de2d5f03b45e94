//! Validates one entry of a webhook's `rules`.

use hookherd_api::json::{list, text};
use serde_json::Value;

use super::outside;
use crate::raw_finding::RawFinding;

const OPERATIONS: [&str; 5] = ["CREATE", "UPDATE", "DELETE", "CONNECT", "*"];

pub(super) fn faults(rule: &Value, path: &str) -> Vec<RawFinding> {
    let mut findings = Vec::new();
    for field in ["operations", "apiGroups", "apiVersions", "resources"] {
        let entries: Vec<_> = list(&rule[field]).iter().map(text).collect();
        let words = if entries.is_empty() {
            Some(format!("has a rule without {field}: add at least one"))
        } else if field != "apiGroups" && entries.contains(&"") {
            Some(format!("has an empty entry in {field}: remove it"))
        } else if field == "resources" {
            overlap(&entries).map(|(wide, other)| format!("has the resource {other} beside {wide}, which covers it"))
        } else {
            (entries.len() > 1 && entries.contains(&"*"))
                .then(|| format!("has * among other {field}: let it stand alone"))
        };
        findings.extend(words.map(|words| RawFinding::new(format!("{path}/{field}"), words)));
    }
    for (index, operation) in list(&rule["operations"]).iter().enumerate().filter(|(_, it)| !text(it).is_empty()) {
        findings.extend(outside(&OPERATIONS, "operations", operation, format!("{path}/operations/{index}")));
    }
    findings.extend(outside(&["Cluster", "Namespaced", "*"], "scope", &rule["scope"], format!("{path}/scope")));
    findings
}

/// Finds a wildcard, and an entry that it makes redundant. Like the API server, this notices only some orders.
fn overlap<'a>(resources: &[&'a str]) -> Option<(&'a str, &'a str)> {
    let beside_everything = || {
        let place = resources.iter().position(|entry| *entry == "*/*")?;
        Some(("*/*", *resources.get(usize::from(place == 0))?))
    };
    let beside_star = || {
        let last: &str = resources.iter().rfind(|entry| !entry.contains('/'))?;
        (last != "*" && resources.contains(&"*")).then_some(("*", last))
    };
    let after_wildcard = |(index, entry): (usize, &&'a str)| -> Option<(&'a str, &'a str)> {
        let (resource, subresource) = entry.split_once('/')?;
        let covers = |wide: &&&str| [Some((resource, "*")), Some(("*", subresource))].contains(&wide.split_once('/'));
        Some((*resources[..index].iter().find(covers)?, *entry))
    };
    beside_everything().or_else(beside_star).or_else(|| resources.iter().enumerate().find_map(after_wildcard))
}
