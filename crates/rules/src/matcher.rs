//! Whether an API server calls an admission webhook for a request. A test compares this with the real one.

use hookherd_api::Webhook;
use hookherd_api::json::{list, text};
use serde_json::Value;

use crate::conditions;
pub use crate::request::{Labels, Request};

/// The built-in resources that are served by default under more than one group and version.
const EQUIVALENTS: [(&str, [(&str, &str); 2]); 2] = [
    ("horizontalpodautoscalers", [("autoscaling", "v1"), ("autoscaling", "v2")]),
    ("events", [("", "v1"), ("events.k8s.io", "v1")]),
];

/// A match condition that depends on more than `request` tells counts as true.
pub fn matches(webhook: &Value, request: &Request<'_>) -> bool {
    matching_rule(Webhook(webhook), request).is_some()
}

/// Returns the index of the first rule by which the webhook [`matches()`] the request.
pub(crate) fn matching_rule(webhook: Webhook<'_>, request: &Request<'_>) -> Option<usize> {
    // An API server calls no webhook for this group, so that a locked-out cluster can be rescued.
    if request.group == "admissionregistration.k8s.io" {
        return None;
    }
    let is_excluded = |condition: &Value| conditions::is_false(text(&condition["expression"]), request);
    selecting_rule(webhook.0, webhook.rules(), request).filter(|_| !webhook.match_conditions().iter().any(is_excluded))
}

/// Returns the index of the first of `rules` that covers the request, if the selectors and `matchPolicy` in `fields` let it.
pub(crate) fn selecting_rule(fields: &Value, rules: &[Value], request: &Request<'_>) -> Option<usize> {
    let find = |request: Request<'_>| rules.iter().position(|rule| fits(rule, &request));
    let own = (request.group, request.version);
    let converted = || {
        let (_, forms) = EQUIVALENTS.iter().find(|(name, forms)| *name == request.resource && forms.contains(&own))?;
        forms.iter().find_map(|&(group, version)| find(Request { group, version, ..*request }))
    };
    let index = find(*request).or_else(|| converted().filter(|_| fields["matchPolicy"] != "Exact"))?;
    let objects = &fields["objectSelector"];
    let is_selected = (request.namespace.is_empty() || selects(&fields["namespaceSelector"], request.namespace_labels))
        && (is_everything(objects) || request.objects.iter().any(|labels| selects(objects, labels)));
    is_selected.then_some(index)
}

fn fits(rule: &Value, request: &Request<'_>) -> bool {
    let is = |pattern: &str, value: &str| pattern == "*" || pattern == value;
    let lists = |field: &str, value: &str| list(&rule[field]).iter().any(|item| is(text(item), value));
    let is_resource = |entry: &Value| {
        let (resource, subresource) = text(entry).split_once('/').unwrap_or((text(entry), ""));
        is(resource, request.resource) && is(subresource, request.subresource)
    };
    let is_namespaced = !request.namespace.is_empty() && (request.group, request.resource) != ("", "namespaces");
    lists("apiGroups", request.group)
        && list(&rule["resources"]).iter().any(is_resource)
        && lists("operations", request.operation)
        && lists("apiVersions", request.version)
        && rule["scope"] != if is_namespaced { "Cluster" } else { "Namespaced" }
}

fn is_everything(selector: &Value) -> bool {
    selector["matchLabels"].as_object().is_none_or(|labels| labels.is_empty())
        && list(&selector["matchExpressions"]).is_empty()
}

pub(crate) fn selects(selector: &Value, labels: Labels<'_>) -> bool {
    let get = |key: &str| labels.iter().find(|(name, _)| *name == key).map(|(_, value)| *value);
    let holds = |term: &Value| {
        let found = get(text(&term["key"]));
        let is_listed = list(&term["values"]).iter().any(|value| Some(text(value)) == found);
        match text(&term["operator"]) {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => found.is_some(),
            "DoesNotExist" => found.is_none(),
            _ => true,
        }
    };
    selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| get(key) == Some(text(value)))
        && list(&selector["matchExpressions"]).iter().all(holds)
}
