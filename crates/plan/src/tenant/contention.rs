//! Words for a contested object: who changes which fields, and the setting that would end it.

use std::collections::{BTreeMap, BTreeSet};

use hookherd_api::{OwnedField, Reason, Verdict};
use hookherd_manifest::diff::{Change, Place};
use hookherd_manifest::selector::{SELECTORS, exclusion_key, terms};
use hookherd_manifest::{LiveObject, ObjectKey};
use serde_json::{Value, json};

use super::repair_limiter::LIMIT;
use super::write::{Cause, Write};

/// Explains the repair that reached the limit.
pub(super) fn contested(write: &Write) -> Verdict {
    let (what, fix) = match &write.replaces {
        None => ("keeps deleting it".to_owned(), "stop that writer, or set suspend".to_owned()),
        Some(_) if write.cause == Cause::Removal => ("keeps restoring it".to_owned(), "stop that writer".to_owned()),
        Some(_) => (format!("keeps changing {}", places(&write.changes)), remedy(&write.changes)),
    };
    let managers: BTreeSet<String> = write.replaces.iter().flat_map(|live| managers(live, &write.changes)).collect();
    // Deleting an object or a field leaves no trace in managedFields.
    let who = if managers.is_empty() {
        "another writer".to_owned()
    } else {
        format!("field manager {}", join(managers, " and "))
    };
    let message = format!(
        "{}: {who} {what}. After {LIMIT} repairs in a minute it is now repaired once a minute. To end this, {fix}",
        write.key
    );
    Verdict::new(Reason::Contested, message)
}

/// Explains an object that the tenant changed while storing it.
pub(super) fn altered(key: &ObjectKey, changes: &[Change]) -> Verdict {
    let message = format!(
        "{key}: the tenant stores something other than what was sent, in {}. The write is not repeated. To end this, {}",
        places(changes),
        remedy(changes)
    );
    Verdict::new(Reason::Contested, message)
}

fn join(parts: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    parts.into_iter().map(|part| part.to_string()).collect::<Vec<String>>().join(separator)
}

fn places(changes: &[Change]) -> String {
    join(changes.iter().map(|change| &change.place), ", ")
}

/// The managers that own any of the changed fields.
fn managers(live: &LiveObject, changes: &[Change]) -> Vec<String> {
    let path = |place: &Place| -> Vec<String> {
        let webhook =
            |name: &str| -> Vec<String> { vec!["f:webhooks".to_owned(), format!("k:{}", json!({"name": name}))] };
        match place {
            Place::Label(key) => vec!["f:metadata".to_owned(), "f:labels".to_owned(), format!("f:{key}")],
            Place::Annotation(key) => vec!["f:metadata".to_owned(), "f:annotations".to_owned(), format!("f:{key}")],
            Place::Field(path) => path.split('.').map(|step| format!("f:{step}")).collect(),
            Place::Webhook(name) => webhook(name),
            Place::WebhookField(name, path) => {
                webhook(name).into_iter().chain(path.split('.').map(|step| format!("f:{step}"))).collect()
            }
            Place::WebhookOrder => vec!["f:webhooks".to_owned(), ".".to_owned()],
        }
    };
    let owns = |fields: &Value| -> bool {
        changes.iter().any(|change| path(&change.place).iter().try_fold(fields, |node, step| node.get(step)).is_some())
    };
    let owners = live.writers.iter().filter(|entry| entry.fields_v1.as_ref().is_some_and(|fields| owns(&fields.0)));
    owners.filter_map(|entry| Some(format!("{:?}", entry.manager.as_ref()?))).collect()
}

fn remedy(changes: &[Change]) -> String {
    let mut tolerated = BTreeSet::new();
    let mut owned: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    let mut unsettable = false;
    for change in changes {
        match &change.place {
            Place::WebhookField(webhook, path) => {
                if let Some(keys) = SELECTORS.contains(&path.as_str()).then(|| added_exclusions(change)).flatten() {
                    tolerated.extend(keys);
                    continue;
                }
                let swapped = change.from.is_null() || change.to.is_null();
                match path.parse::<OwnedField>() {
                    Ok(OwnedField::Url | OwnedField::Service) if swapped => {
                        owned.entry(webhook).or_default().insert(OwnedField::ClientConfig.into());
                    }
                    Ok(field) => _ = owned.entry(webhook).or_default().insert(field.into()),
                    Err(_) => unsettable = true,
                }
            }
            _ => unsettable = true,
        }
    }
    let mut fixes = Vec::new();
    if !tolerated.is_empty() {
        fixes.push(format!("set toleratedSelectorKeys: [{}] on the TenantCluster", join(tolerated, ", ")));
    }
    if !owned.is_empty() {
        let entries =
            owned.iter().map(|(webhook, fields)| format!("{{webhook: {webhook}, fields: [{}]}}", join(fields, ", ")));
        fixes.push(format!("set tenantOwned: [{}] on the WebhookSet", join(entries, ", ")));
    }
    if unsettable {
        fixes.push("make the set's configurations agree with that writer, or stop it".to_owned());
    }
    fixes.join(" and ")
}

/// The keys of the terms that the other writer adds to a selector, if they only exclude and it changes nothing else.
fn added_exclusions(change: &Change) -> Option<Vec<&str>> {
    let theirs = terms(&change.from);
    let ours = terms(&change.to);
    let (kept, added): (Vec<&Value>, Vec<&Value>) = theirs.iter().partition(|term| ours.contains(term));
    let only_adds = kept.into_iter().eq(ours) && change.from["matchLabels"] == change.to["matchLabels"];
    if only_adds && !added.is_empty() { added.into_iter().map(exclusion_key).collect() } else { None }
}
