//! The three kinds of file that `interpret` reads.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use hookherd_api::{Family, Kind};
use hookherd_lint::read::documents;
use hookherd_rules::karmada::Violation;
use serde_json::Value;

use crate::input;
use crate::output::say;

/// Returns the file's name for messages, and its documents, with lists replaced by their items.
fn read(path: &Path) -> anyhow::Result<(String, Vec<Value>)> {
    let (name, content) = input::open(path)?;
    let found = documents(&name, content)?;
    Ok((name, found))
}

fn non_empty(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

pub fn object(path: &Path) -> anyhow::Result<Value> {
    let (file, found) = read(path)?;
    let object = match <[Value; 1]>::try_from(found) {
        Ok([object]) => object,
        Err(found) => bail!("{file}: needs exactly one object, and holds {}", found.len()),
    };
    for field in ["apiVersion", "kind"] {
        non_empty(&object[field]).with_context(|| format!("{file}: the object has no {field}"))?;
    }
    for field in ["name", "namespace"] {
        let value = &object["metadata"][field];
        ensure!(value.is_null() || value.is_string(), "{file}: metadata.{field} must be a string: quote it");
    }
    Ok(object)
}

pub fn statuses(path: &Path) -> anyhow::Result<Vec<Value>> {
    let (file, found) = read(path)?;
    if let Some(index) = found.iter().position(|item| non_empty(&item["clusterName"]).is_none()) {
        bail!("{file}: item {} has no clusterName: write {{clusterName: NAME, status: {{...}}}}", index + 1);
    }
    Ok(found)
}

pub fn configurations(paths: &[PathBuf]) -> anyhow::Result<Vec<Value>> {
    let kinds = Family::InterpreterWebhook.kind_names();
    let mut by_name = BTreeMap::new();
    let mut files = Vec::new();
    for path in paths {
        let (file, found) = read(path)?;
        for document in found {
            let kind = match Kind::of(&document) {
                Some(kind) if kind.is_interpreter_webhook() => kind,
                // Skipping it might let another webhook win.
                None if document.get("webhooks").is_some() => {
                    bail!("{file}: a document with webhooks needs kind: {kinds}")
                }
                _ => continue,
            };
            let name = non_empty(&document["metadata"]["name"])
                .with_context(|| format!("{file}: a {kind} has no metadata.name"))?;
            let violations = document.as_object().map(|body| hookherd_rules::validate(kind, body));
            for Violation { path, message, .. } in violations.unwrap_or_default() {
                say(format_args!("warning: {file}: Karmada would refuse {name}: {path} {message}"));
            }
            let earlier = by_name.insert(name.to_owned(), document.clone());
            ensure!(
                earlier.is_none_or(|earlier| earlier["webhooks"] == document["webhooks"]),
                "{file}: {name} is given twice, with different webhooks: keep one"
            );
        }
        files.push(file);
    }
    ensure!(!by_name.is_empty(), "{}: no {kinds} found", files.join(", "));
    Ok(by_name.into_values().collect())
}
