//! The tenant's own values that a revision overwrites, such as an injected bundle. The object keeps them in an annotation,
//! and they return with a revision that leaves those fields to the tenant again.

use std::collections::{BTreeMap, BTreeSet};

use hookherd_api::{OwnedField, Webhook, marks};
use hookherd_rules::INJECT_ANNOTATIONS;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::merge::take_field;
use crate::render::Desired;
use crate::{Content, disarm, normalise, pause};

/// An object's annotations may have 256 KiB together.
const MAX_BYTES: usize = 96 << 10;

/// By webhook, each field's value. A null stands for a field that was absent.
type Values = BTreeMap<String, BTreeMap<OwnedField, Value>>;

/// The value of [`marks::OVERWRITTEN`]. Most webhooks of an object share one bundle, so each value is stored once.
#[derive(Default, Deserialize, Serialize)]
struct Stored {
    values: Vec<Value>,
    webhooks: BTreeMap<String, BTreeMap<OwnedField, usize>>,
}

fn read(content: &Content) -> Values {
    let text = content.annotations.get(marks::OVERWRITTEN);
    let Stored { values, webhooks } = text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let look_up = |(field, index): (OwnedField, usize)| Some((field, values.get(index)?.clone()));
    webhooks.into_iter().map(|(name, fields)| (name, fields.into_iter().filter_map(look_up).collect())).collect()
}

fn encode(saved: &Values) -> String {
    let mut stored = Stored::default();
    for (name, fields) in saved {
        for (field, value) in fields {
            let index = stored.values.iter().position(|known| known == value).unwrap_or(stored.values.len());
            stored.values.extend((index == stored.values.len()).then(|| value.clone()));
            stored.webhooks.entry(name.clone()).or_default().insert(*field, index);
        }
    }
    json!(stored).to_string()
}

/// If the values do not fit, those of removed webhooks go first.
fn write(mut saved: Values, content: &mut Content) {
    saved.retain(|_, fields| !fields.is_empty());
    if encode(&saved).len() > MAX_BYTES {
        saved.retain(|name, _| content.webhook(name).is_some());
    }
    match Some(encode(&saved)).filter(|text| !saved.is_empty() && text.len() <= MAX_BYTES) {
        Some(text) => content.annotations.insert(marks::OVERWRITTEN.to_owned(), text),
        None => content.annotations.remove(marks::OVERWRITTEN),
    };
}

/// The fields of a webhook that `desired` leaves to the tenant.
pub(crate) fn tenant_fields(desired: &Desired, name: &str) -> BTreeSet<OwnedField> {
    let Some(webhook) = desired.content.webhook(name).map(Webhook) else { return BTreeSet::new() };
    let bundle = (webhook.ca_bundle().is_none() && !desired.owns_bundle).then_some(OwnedField::CaBundle);
    desired.tenant_owned.get(name).into_iter().flatten().copied().chain(bundle).collect()
}

pub(crate) fn steps(field: OwnedField) -> impl DoubleEndedIterator<Item = &'static str> {
    <&str>::from(field).split('.')
}

pub(crate) fn value_of(webhook: &Value, field: OwnedField) -> &Value {
    steps(field).fold(webhook, |parent, step| &parent[step])
}

fn restore(webhook: &mut Value, field: OwnedField, value: Value) {
    let mut parents = steps(field).rev();
    let innermost = parents.next().filter(|_| !value.is_null()).map_or(json!({}), |key| json!({key: value}));
    take_field(webhook, &parents.fold(innermost, |inner, key| json!({key: inner})), field);
}

/// Gives `content`, which is `desired` merged with `live`, the values that return and the annotation for the others.
/// `before` is what the set wanted of the object until now, if that was something else.
pub fn hand_over(content: &mut Content, desired: &Desired, before: Option<&Desired>, live: &Content) {
    if before.is_none() && !live.annotations.contains_key(marks::OVERWRITTEN) {
        return;
    }
    let mut saved = read(live);
    if let Some(before) = before {
        save(&mut saved, content, before, live);
    }
    let expects_injection = INJECT_ANNOTATIONS.iter().any(|key| desired.content.annotations.contains_key(*key));
    for (name, fields) in &mut saved {
        for field in tenant_fields(desired, name) {
            let Some(value) = fields.remove(&field) else { continue };
            let is_it = |webhook: &&mut Value| Webhook(webhook).name() == name;
            let Some(webhook) = normalise::items(content.body.get_mut("webhooks")).find(is_it) else { continue };
            // An injector needs a webhook that works until it has run, and a sibling's bundle is newer than a saved one.
            let has_better_bundle = (value.is_null() && expects_injection)
                || (live.webhook(name).is_none() && Webhook(webhook).ca_bundle().is_some());
            if field != OwnedField::CaBundle || !has_better_bundle {
                restore(webhook, field, value);
            }
        }
    }
    write(saved, content);
}

fn save(saved: &mut Values, content: &Content, before: &Desired, live: &Content) {
    let mut live = live.clone();
    disarm::arm(&mut live);
    pause::enable(&mut live);
    for old in live.webhooks() {
        let name = Webhook(old).name();
        let new = content.webhook(name).unwrap_or_default();
        for field in tenant_fields(before, name).into_iter().filter(|it| value_of(old, *it) != value_of(new, *it)) {
            saved.entry(name.to_owned()).or_default().entry(field).or_insert_with(|| value_of(old, field).clone());
        }
    }
}

/// Whether `new` has the very bundle that was overwritten in the live object.
pub fn returns_bundle(live: &Content, new: Webhook<'_>) -> bool {
    let is_bundle = |(field, value): (&OwnedField, &Value)| {
        matches!(field, OwnedField::CaBundle | OwnedField::ClientConfig) && value_of(new.0, *field) == value
    };
    read(live).get(new.name()).is_some_and(|fields| fields.iter().any(is_bundle))
}
