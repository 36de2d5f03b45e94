//! Finds placeholders that a template or an install script was meant to fill in.

use serde_json::Value;

use crate::raw_finding::RawFinding;
use crate::{Level, Rule, step};

pub(crate) static RULES: &[Rule] = &[Rule {
    id: "unresolved-placeholder",
    level: Level::Warning,
    reason: "A value looks like a placeholder of a template or script that never ran: `${X}`, `$(X)`, `{{X}}`, `<X>`, \
             `__X__`, `REPLACE_ME` or the like.",
    fix: "lint the output of `helm template`, `kustomize build` or `envsubst`, or in a set use a variable: \
          `${values.KEY}`",
    sharpens: None,
    find: |webhook| {
        let mut findings = Vec::new();
        search(webhook.view.0, "", &mut findings);
        findings
    },
}];

fn search(value: &Value, path: &str, findings: &mut Vec<RawFinding>) {
    match value {
        Value::Object(map) => {
            for (key, child) in map {
                search(child, &[path, &step(key)].concat(), findings);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                search(item, &format!("{path}/{index}"), findings);
            }
        }
        Value::String(text) => {
            let found = placeholder(text, path);
            findings.extend(found.map(|found| RawFinding::new(path, format!("has the placeholder {found}"))));
        }
        _ => {}
    }
}

fn placeholder<'a>(text: &'a str, path: &str) -> Option<&'a str> {
    const BRACKETS: [(&str, &str); 5] = [("${", "}"), ("$(", ")"), ("{{", "}}"), ("<", ">"), ("__", "__")];
    let between = |&(open, close): &(&str, &str)| {
        let rest = &text[text.find(open)?..];
        Some(&rest[..open.len() + rest[open.len()..].find(close)? + close.len()])
    };
    // In CEL the other brackets are code, and words in capitals are ordinary text.
    if path.ends_with("/expression") {
        return BRACKETS[..2].iter().find_map(between);
    }
    let is_placeholder = |word: &&str| {
        let is_capitals = word.chars().all(|c| c.is_ascii_uppercase() || c == '_');
        let is_instruction = ["REPLACE", "CHANGEME", "PLACEHOLDER", "TODO"].iter().any(|it| word.starts_with(it));
        is_capitals && (is_instruction || (word.trim_matches('_').contains('_') && path.starts_with("/clientConfig")))
    };
    // A caBundle is not split into words, because long base64 contains any short word by chance.
    let mut words = text.split(|c: char| !path.ends_with("/caBundle") && !c.is_ascii_alphanumeric() && c != '_');
    BRACKETS.iter().find_map(between).or_else(|| words.find(is_placeholder))
}
