//! Applies overrides to an object, and lifts them off again. The object itself records all that is needed to lift them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hookherd_api::{OverrideAction, Redirect, Url, Webhook, marks};
use hookherd_rules::INJECT_ANNOTATIONS;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::conditions::{self, add as add_condition};
use crate::{Content, Labels, ObjectKey, Override, normalise, pause, terms};

/// The value of [`marks::DISPLACED`]. The matchConditions that were added are known by their names.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Displaced {
    /// These are the original values of the replaced fields, by webhook name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    webhooks: BTreeMap<String, Map<String, Value>>,
    /// These are the names of the webhooks that were added.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    added: BTreeSet<String>,
    /// These are the annotations that were removed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: Labels,
    /// These are the names of the overrides that are for a set which held the object before.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    inherited: BTreeSet<String>,
    /// This is a policy's own failurePolicy.
    #[serde(rename = "failurePolicy", skip_serializing_if = "Option::is_none")]
    failure_policy: Option<Value>,
}

/// The twin of a redirected webhook has this before its name.
pub const REDIRECT_PREFIX: &str = "hookherd-redirect.";

const DISABLED: &str = "hookherd.dev/disabled";
const EXEMPT: &str = "hookherd.dev/exempt";
const REDIRECTED: &str = "hookherd.dev/redirected";

/// Applies `overrides`, which are oldest first. Also returns the names of the Redirects that lost to another override.
pub fn apply(key: &ObjectKey, mut content: Content, overrides: &[Arc<Override>]) -> (Content, BTreeSet<String>) {
    let mut displaced = Displaced::default();
    let mut losers = BTreeSet::new();
    let mut is_touched = false;
    if key.kind.is_policy_or_binding() {
        return (apply_to_policy(key, content, overrides), losers);
    } else if overrides.is_empty() || !key.kind.is_admission_webhook() || content.webhooks().is_empty() {
        return (content, losers);
    }
    let mut webhooks = Vec::new();
    for original in content.webhooks() {
        let name = Webhook(original).name();
        let covering = || overrides.iter().filter(|it| it.covers(key.kind, &key.name, name) && original.is_object());
        let has = |action: OverrideAction| covering().any(|it| it.spec.action == action);
        let mut redirects = covering().filter_map(|it| Some((&it.name, it.spec.redirect.as_ref()?)));
        let redirect = if has(OverrideAction::Disable) { None } else { redirects.next().map(|(_, to)| to) };
        losers.extend(redirects.map(|(name, _)| name.clone()));
        is_touched |= covering().next().is_some();
        let holder = content.annotations.get(marks::SET);
        let of_other_sets = covering().filter(|it| holder != Some(&it.spec.set));
        displaced.inherited.extend(of_other_sets.map(|it| it.name.clone()));

        let mut parts = redirect.map_or_else(|| vec![original.clone()], |to| redirected(original, to));
        let exempt: BTreeSet<&String> =
            covering().flat_map(|it| &it.spec.exempt).flat_map(|it| &it.namespaces).collect();
        for part in &mut parts {
            if has(OverrideAction::Disable) {
                add_condition(part, DISABLED, "false");
            }
            if has(OverrideAction::FailOpen) {
                part["failurePolicy"] = json!("Ignore");
            }
            if !exempt.is_empty() {
                add_condition(part, EXEMPT, &format!("!({})", in_namespaces(&exempt)));
            }
        }
        for field in ["failurePolicy", "clientConfig"].into_iter().filter(|field| parts[0][field] != original[field]) {
            displaced.webhooks.entry(name.to_owned()).or_default().insert(field.to_owned(), original[field].clone());
        }
        displaced.added.extend(parts[1..].iter().map(|part| Webhook(part).name().to_owned()));
        if redirect.is_some() {
            // The injector would put its own CA into the redirected webhook too.
            let inject = content.annotations.iter().filter(|(key, _)| INJECT_ANNOTATIONS.contains(&key.as_str()));
            displaced.annotations = inject.map(|(key, value)| (key.clone(), value.clone())).collect();
        }
        webhooks.append(&mut parts);
    }
    if is_touched {
        content.body.insert("webhooks".to_owned(), webhooks.into());
        content.annotations.retain(|key, _| !displaced.annotations.contains_key(key));
        content.annotations.insert(marks::DISPLACED.to_owned(), json!(displaced).to_string());
    }
    (content, losers)
}

/// Either of a policy and its binding may be somebody else's, so each is overridden by itself.
fn apply_to_policy(key: &ObjectKey, mut content: Content, overrides: &[Arc<Override>]) -> Content {
    let covering: Vec<_> = overrides.iter().filter(|it| it.touches(key, &content)).collect();
    if covering.is_empty() {
        return content;
    }
    let has = |action: OverrideAction| covering.iter().any(|it| it.spec.action == action);
    let exempt: BTreeSet<_> = covering.iter().flat_map(|it| &it.spec.exempt).flat_map(|it| &it.namespaces).collect();
    let of_other_sets = covering.iter().filter(|it| content.annotations.get(marks::SET) != Some(&it.spec.set));
    let mut displaced =
        Displaced { inherited: of_other_sets.map(|it| it.name.clone()).collect(), ..Displaced::default() };
    if key.kind.is_binding() {
        if has(OverrideAction::Disable) {
            terms::match_nothing(&mut content, DISABLED);
        }
        if !exempt.is_empty() {
            terms::exempt(&mut content, exempt.iter().map(|it| it.as_str()));
        }
    } else if let Some(spec) = content.body.get_mut("spec") {
        if has(OverrideAction::Disable) {
            add_condition(spec, DISABLED, "false");
        }
        if !exempt.is_empty() {
            add_condition(spec, EXEMPT, &format!("!({})", in_namespaces(&exempt)));
        }
        // A missing parameter denies before any condition is asked.
        if has(OverrideAction::Disable) || has(OverrideAction::FailOpen) {
            displaced.failure_policy = Some(std::mem::replace(&mut spec["failurePolicy"], json!("Ignore")));
        }
    }
    content.annotations.insert(marks::DISPLACED.to_owned(), json!(displaced).to_string());
    content
}

/// Returns the redirected webhook. If only some requests are redirected, it returns two webhooks: the original for all
/// other requests, and then the redirected copy.
fn redirected(original: &Value, to: &Redirect) -> Vec<Value> {
    let has_path = Url::split(&to.url).path.len() > 1;
    let url = if has_path {
        to.url.clone()
    } else {
        format!("{}{}", to.url.trim_end_matches('/'), Webhook(original).client_config().path())
    };
    let mut copy = original.clone();
    copy["clientConfig"] = json!({"url": url});
    if let Some(bundle) = to.ca_bundle.as_ref().filter(|it| !it.is_empty()) {
        copy["clientConfig"]["caBundle"] = json!(bundle);
    }
    copy["failurePolicy"] = json!(if to.fail_closed { "Fail" } else { "Ignore" });
    let users = (!to.users.is_empty())
        .then(|| format!("has(request.userInfo.username) && request.userInfo.username in {}", json!(to.users)));
    let terms: Vec<String> =
        users.into_iter().chain((!to.namespaces.is_empty()).then(|| in_namespaces(&to.namespaces))).collect();
    if terms.is_empty() {
        return vec![copy];
    }
    let mut rest = original.clone();
    let test = terms.join(" && ");
    add_condition(&mut rest, REDIRECTED, &format!("!({test})"));
    add_condition(&mut copy, REDIRECTED, &test);
    copy["name"] = json!(format!("{REDIRECT_PREFIX}{}", Webhook(original).name()));
    vec![rest, copy]
}

/// Builds a CEL test of the request's namespace. A cluster-scoped request has no such field, and reading it would be an
/// error. A JSON list of strings is also valid CEL.
fn in_namespaces(names: &impl Serialize) -> String {
    format!("has(request.namespace) && request.namespace in {}", json!(names))
}

fn displaced_in(stored: &Content) -> Displaced {
    stored.annotations.get(marks::DISPLACED).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// The names of the overrides that an object has kept from a set that held it before.
pub fn inherited(stored: &Content) -> BTreeSet<String> {
    displaced_in(stored).inherited
}

/// Returns the object without its overrides, or None if it has none.
pub fn lift(stored: &Content) -> Option<Content> {
    const OURS: [&str; 3] = [DISABLED, EXEMPT, REDIRECTED];
    let has_ours = |webhook| conditions::has(Webhook(webhook), &OURS);
    const OUR_TERMS: [&str; 2] = [DISABLED, terms::EXEMPT];
    let is_marked = stored.annotations.contains_key(marks::DISPLACED) || terms::has(stored, &OUR_TERMS);
    if !is_marked && !stored.webhooks().iter().chain([stored.spec()]).any(has_ours) {
        return None;
    }
    let mut displaced = displaced_in(stored);
    let mut content = stored.clone();
    content.annotations.remove(marks::DISPLACED);
    content
        .annotations
        .extend(displaced.annotations.into_iter().filter(|(key, _)| INJECT_ANNOTATIONS.contains(&key.as_str())));
    terms::remove(&mut content, &OUR_TERMS);
    if let Some(spec) = content.body.get_mut("spec").filter(|spec| spec.is_object()) {
        conditions::remove(spec, &OURS);
        if let Some(own) = displaced.failure_policy {
            spec["failurePolicy"] = own;
            // A rescue that came after the override found the policy open already.
            pause::open_if_rescued(spec);
        }
    }
    if let Some(Value::Array(webhooks)) = content.body.get_mut("webhooks") {
        webhooks.retain(|webhook| !displaced.added.contains(Webhook(webhook).name()));
    }
    for webhook in normalise::items(content.body.get_mut("webhooks")) {
        let fields = displaced.webhooks.remove(Webhook(webhook).name()).unwrap_or_default();
        conditions::remove(webhook, &OURS);
        let Some(webhook) = webhook.as_object_mut() else { continue };
        webhook.extend(fields);
        webhook.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()));
    }
    Some(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object() -> (ObjectKey, Content) {
        let webhooks = json!([
            {"name": "a", "failurePolicy": "Fail", "clientConfig": {"service": {"name": "s", "path": "/p"}, "caBundle": "theirs"}},
            {"name": "b", "failurePolicy": "Ignore", "clientConfig": {"url": "https://h/q"}, "matchConditions": [{"name": "own"}]},
        ]);
        let annotations = Labels::from([(INJECT_ANNOTATIONS[0].to_owned(), "n/c".to_owned())]);
        let body = Map::from_iter([("webhooks".to_owned(), webhooks)]);
        (
            ObjectKey { kind: hookherd_api::Kind::MutatingWebhookConfiguration, name: "x".into() },
            Content { annotations, body: body.into(), ..Content::default() },
        )
    }

    fn every_sort() -> Vec<Arc<Override>> {
        let specs = [
            json!({"action": "FailOpen"}),
            json!({"action": "Disable", "webhooks": [{"webhook": "b"}]}),
            json!({"action": "Exempt", "exempt": {"namespaces": ["n"]}}),
            json!({"action": "Exempt", "exempt": {"namespaces": ["m"]}}),
            json!({"action": "Redirect", "redirect": {"url": "https://me", "users": ["u\"'"], "failClosed": true}}),
            json!({"action": "Redirect", "redirect": {"url": "https://you/own", "caBundle": "mine"}}),
        ];
        let of = |(index, mut spec): (usize, Value)| {
            spec["set"] = json!("s");
            spec["tenants"] = json!({});
            spec["reason"] = json!("r");
            spec["expiresAt"] = json!("2030-01-01T00:00:00Z");
            Arc::new(Override {
                name: index.to_string(),
                spec: serde_json::from_value(spec).unwrap(),
                created: None,
                hash: String::new(),
                end_check: None,
            })
        };
        specs.into_iter().enumerate().map(of).collect()
    }

    #[test]
    fn every_combination_lifts_off_without_a_trace() {
        let (key, content) = object();
        let all = every_sort();
        for chosen in 1..1 << all.len() {
            let some: Vec<_> =
                all.iter().enumerate().filter(|(bit, _)| chosen >> bit & 1 == 1).map(|(_, it)| it.clone()).collect();
            assert_eq!(lift(&apply(&key, content.clone(), &some).0).as_ref(), Some(&content), "{chosen:b}");
        }
        assert_eq!(lift(&content), None);
    }

    #[test]
    fn a_policy_that_is_rescued_under_an_override_stays_open_until_the_rescue_is_undone() {
        let key = ObjectKey { kind: hookherd_api::Kind::ValidatingAdmissionPolicy, name: "p".into() };
        let body = Map::from_iter([("spec".to_owned(), json!({"failurePolicy": "Fail"}))]);
        let mut stored = apply(&key, Content { body: body.into(), ..Content::default() }, &every_sort()[..1]).0;
        pause::rescue(&mut stored, jiff::Timestamp::UNIX_EPOCH, "outage");
        let mut lifted = lift(&stored).unwrap();
        assert_eq!(lifted.spec()["failurePolicy"], "Ignore");
        pause::enable(&mut lifted);
        assert_eq!(lifted.spec()["failurePolicy"], "Fail");
    }

    #[test]
    fn disable_beats_redirect_the_oldest_redirect_wins_and_the_rest_add_up() {
        let (key, content) = object();
        let all = every_sort();
        let (result, losers) = apply(&key, content, &all);
        let names = |webhook: &Value| {
            webhook["matchConditions"].as_array().unwrap().iter().map(|it| it["name"].clone()).collect::<Vec<_>>()
        };
        let [rest, copy, disabled] = result.webhooks() else { panic!("{result:?}") };
        assert_eq!([&rest["failurePolicy"], &copy["failurePolicy"]], ["Ignore"; 2]);
        assert_eq!([&rest["clientConfig"]["caBundle"], &copy["clientConfig"]["url"]], ["theirs", "https://me/p"]);
        assert_eq!([names(rest), names(copy)], [[REDIRECTED, EXEMPT]; 2]);
        assert_eq!(names(disabled), ["own", DISABLED, EXEMPT]);
        assert!(rest["matchConditions"][1]["expression"].as_str().unwrap().contains(r#"["m","n"]"#));
        assert_eq!(Vec::from_iter(losers), ["4", "5"]);
    }
}
