//! Combines what a set wants with what belongs to the tenant. Everything else in the live object is drift.

use hookherd_api::{OwnedField, Url, Webhook, marks};
use hookherd_rules::INJECT_ANNOTATIONS;
use jsonptr::PointerBuf;
use serde_json::Value;

use crate::render::Desired;
use crate::selector::{SELECTORS, exclusion_key, terms};
use crate::{Content, Labels, Owner, disarm, normalise, pause};

/// The annotation that Gardener's remediator puts on an object that it has changed.
const REMEDIATED: &str = "gardener.cloud/warning";

/// The label with which the remediator leaves an object alone.
pub(crate) const NOT_REMEDIATED: &str = "remediation.webhook.shoot.gardener.cloud/exclude";

/// Returns what the tenant should store. `removed_webhooks` were last seen on the live object and are now gone.
pub fn merge(desired: &Desired, owner: &Owner, live: Option<&Content>, removed_webhooks: &[Value]) -> Content {
    let blank = Content::default();
    let live = live.unwrap_or(&blank);
    let mut labels = overlay(&live.labels, live.annotations.get(marks::MANAGED_LABELS), &desired.content.labels);
    let mut annotations =
        overlay(&live.annotations, live.annotations.get(marks::MANAGED_ANNOTATIONS), &desired.content.annotations);
    annotations.retain(|key, _| !desired.owns_bundle || !INJECT_ANNOTATIONS.contains(&key.as_str()));
    // Gardener's remediator would change the object again after each repair, and its annotation keeps a shoot from hibernating.
    if !desired.content.annotations.contains_key(REMEDIATED) && annotations.remove(REMEDIATED).is_some() {
        labels.entry(NOT_REMEDIATED.to_owned()).or_insert_with(|| "true".to_owned());
    }
    labels.insert(marks::OWNER.to_owned(), owner.as_str().to_owned());
    annotations.insert(marks::SET.to_owned(), desired.set.clone());
    for (mark, map) in
        [(marks::MANAGED_LABELS, &desired.content.labels), (marks::MANAGED_ANNOTATIONS, &desired.content.annotations)]
    {
        annotations.remove(mark);
        if !map.is_empty() {
            annotations.insert(mark.to_owned(), key_list(map));
        }
    }

    let mut body = desired.content.body.clone();
    if body == live.body {
        return Content { labels, annotations, body };
    }
    let known = || live.webhooks().iter().chain(removed_webhooks);
    for webhook in normalise::items(body.get_mut("webhooks")) {
        let name = Webhook(webhook).name().to_owned();
        let seen = known().find(|other| Webhook(other).name() == name);
        // Some injectors run only once, so a new or renamed webhook starts with the bundle of its backend.
        if let Some(source) = seen.or_else(|| known().find(|other| backend(other) == backend(webhook)))
            && webhook.pointer("/clientConfig/caBundle").is_none()
        {
            take_field(webhook, source, OwnedField::CaBundle);
        }
        let Some(seen) = seen else { continue };
        for selector in SELECTORS {
            keep_tolerated(webhook.get_mut(selector), &seen[selector], &desired.tolerated_selector_keys);
        }
        for field in desired.tenant_owned.get(&name).into_iter().flatten() {
            take_field(webhook, seen, *field);
        }
    }
    // Tenant-owned matchConditions may have brought ours along.
    let mut content = Content { labels, annotations, body };
    disarm::arm(&mut content);
    pause::enable(&mut content);
    content
}

/// Returns the live object without hookherd's marks.
pub fn unmark(live: &Content) -> Content {
    let mut content = live.clone();
    content.labels.retain(|key, _| !key.starts_with(marks::PREFIX));
    content.annotations.retain(|key, _| !key.starts_with(marks::PREFIX));
    content
}

/// Returns the value of a mark that lists managed keys.
pub fn key_list(map: &Labels) -> String {
    map.keys().map(String::as_str).collect::<Vec<_>>().join(",")
}

/// Returns the live entries, without those that an earlier manifest brought, and with the present manifest's.
pub fn overlay(live: &Labels, managed: Option<&String>, wanted: &Labels) -> Labels {
    let mut map = live.clone();
    for key in managed.into_iter().flat_map(|keys| keys.split(',')) {
        map.remove(key);
    }
    map.extend(wanted.clone());
    map
}

/// Returns what identifies the server behind a webhook, whatever the path.
fn backend(webhook: &Value) -> [Option<&str>; 3] {
    let client = Webhook(webhook).client_config();
    [client.url().map(|url| Url::split(url).authority), client.service().namespace(), client.service().name()]
}

/// Gives `webhook` the value, or the absence, that `field` has in `source`.
pub(crate) fn take_field(webhook: &mut Value, source: &Value, field: OwnedField) {
    let mut steps = <&str>::from(field).split('.');
    let Some(key) = steps.next_back() else { return };
    let parent = PointerBuf::from_tokens(steps);
    let Some(target) = webhook.pointer_mut(parent.as_str()).and_then(Value::as_object_mut) else { return };
    let Some(source) = source.pointer(parent.as_str()) else { return };
    // A webhook has exactly one of `url` and `service`. Swapping them takes ownership of all of `clientConfig`.
    let is_address = matches!(field, OwnedField::Url | OwnedField::Service);
    if is_address && !(target.contains_key(key) && source.get(key).is_some()) {
        return;
    }
    match source.get(key) {
        Some(value) => target.insert(key.to_owned(), value.clone()),
        None => target.remove(key),
    };
}

fn keep_tolerated(selector: Option<&mut Value>, live: &Value, keys: &[String]) {
    let Some(selector) = selector.filter(|selector| selector.is_object()) else { return };
    let wanted = terms(selector);
    let (added, rest): (Vec<&Value>, Vec<&Value>) = terms(live).iter().partition(|term| {
        !wanted.contains(term) && exclusion_key(term).is_some_and(|key| keys.iter().any(|tolerated| tolerated == key))
    });
    if added.is_empty() {
        return;
    }
    // If nothing else differs, the provider's order of terms is kept too.
    let merged =
        if rest.into_iter().eq(wanted) { terms(live).to_vec() } else { wanted.iter().chain(added).cloned().collect() };
    selector["matchExpressions"] = Value::Array(merged);
}
