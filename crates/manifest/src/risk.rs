//! How a change to one webhook could turn a request that succeeds into a failed call.

use hookherd_api::Webhook;
use hookherd_api::json::{list, name_of, text};
use serde_json::{Value, json};

use crate::RevisionSpec;
use crate::selector::{SELECTORS, terms};

/// The variants are in the order of how much they call for.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Risk {
    /// Its backend gets less time for each call.
    ShorterTimeout,
    /// It may be called for requests that it was not called for.
    Wider,
    /// It goes from `Ignore` to `Fail`.
    FailsClosed,
    /// It is called at another address, or in another way.
    Moved,
    New,
}

impl Risk {
    /// The greatest risk of going from `old` to `new`. Certificates that leave a bundle are not judged here.
    pub fn of(old: Option<Webhook<'_>>, new: Webhook<'_>) -> Option<Self> {
        let Some(old) = old else { return Some(Self::New) };
        if old.0 == new.0 {
            None
        } else if has_moved(old, new) {
            Some(Self::Moved)
        } else if new.fails_closed() && !old.fails_closed() {
            Some(Self::FailsClosed)
        } else if !is_within(new, old) {
            Some(Self::Wider)
        } else {
            (new.timeout_seconds() < old.timeout_seconds()).then_some(Self::ShorterTimeout)
        }
    }
}

/// Whether going from one revision to another can make no call fail, in any tenant.
pub fn only_relaxes(old: &RevisionSpec, new: &RevisionSpec) -> bool {
    let is_relaxed = |manifest: &Value| {
        let is_same = |other: &&Value| other["kind"] == manifest["kind"] && name_of(other) == name_of(manifest);
        let before = old.configurations.iter().find(is_same).unwrap_or_default();
        before["spec"] == manifest["spec"]
            && Webhook::all_in(manifest).all(|new| {
                let old =
                    Webhook::all_in(before).find(|old| old.name() == new.name() && old.ca_bundle() == new.ca_bundle());
                Risk::of(old, new).is_none_or(|risk| risk == Risk::ShorterTimeout && !new.fails_closed())
            })
    };
    (&old.endpoint, &old.ca, &old.tenant_owned, &old.patches)
        == (&new.endpoint, &new.ca, &new.tenant_owned, &new.patches)
        && new.configurations.iter().all(is_relaxed)
}

fn has_moved(old: Webhook<'_>, new: Webhook<'_>) -> bool {
    // Without a bundle, an API server trusts its system's roots. So a first certificate takes trust away.
    let uses_system_roots = |webhook: Webhook<'_>| webhook.ca_bundle().is_none_or(str::is_empty);
    old.client_config().address() != new.client_config().address()
        || old.0["admissionReviewVersions"] != new.0["admissionReviewVersions"]
        || uses_system_roots(old) != uses_system_roots(new)
}

/// Whether `outer` is sure to be called for every request that `inner` is called for.
fn is_within(inner: Webhook<'_>, outer: Webhook<'_>) -> bool {
    let has_condition =
        |wanted: &Value| inner.match_conditions().iter().any(|it| it["expression"] == wanted["expression"]);
    inner.rules().iter().all(|rule| outer.rules().iter().any(|other| is_rule_within(rule, other)))
        && SELECTORS.iter().all(|selector| is_selector_within(&inner.0[selector], &outer.0[selector]))
        && outer.match_conditions().iter().all(has_condition)
        && (inner.0["matchPolicy"] == "Exact" || outer.0["matchPolicy"] != "Exact")
}

fn is_rule_within(inner: &Value, outer: &Value) -> bool {
    // `*` stands for every resource, and for no subresource.
    let covers = |pattern: &Value, item: &Value| {
        pattern == item || pattern == "*/*" || (pattern == "*" && !text(item).contains('/'))
    };
    let is_listed = |field: &&str| {
        list(&inner[field]).iter().all(|item| list(&outer[field]).iter().any(|pattern| covers(pattern, item)))
    };
    ["apiGroups", "apiVersions", "operations", "resources"].iter().all(is_listed)
        && (matches!(text(&outer["scope"]), "" | "*") || outer["scope"] == inner["scope"])
}

fn is_selector_within(inner: &Value, outer: &Value) -> bool {
    let inner = requirements(inner);
    requirements(outer).iter().all(|wanted| inner.iter().any(|term| implies(term, wanted)))
}

fn requirements(selector: &Value) -> Vec<Value> {
    let labels = selector["matchLabels"].as_object().into_iter().flatten();
    let labels = labels.map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]}));
    labels.chain(terms(selector).iter().cloned()).collect()
}

fn implies(term: &Value, wanted: &Value) -> bool {
    let is_subset =
        |part: &Value, whole: &Value| list(&part["values"]).iter().all(|it| list(&whole["values"]).contains(it));
    term["key"] == wanted["key"]
        && match (text(&term["operator"]), text(&wanted["operator"])) {
            ("In", "In") => is_subset(term, wanted),
            ("NotIn", "NotIn") => is_subset(wanted, term),
            ("In" | "Exists", "Exists") | ("DoesNotExist", "DoesNotExist" | "NotIn") => true,
            _ => false,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_change_has_its_risk_and_taking_it_back_has_another() {
        use Risk::*;
        let old = json!({
            "clientConfig": {"url": "https://h/a", "caBundle": "a"},
            "admissionReviewVersions": ["v1"],
            "failurePolicy": "Fail",
            "matchPolicy": "Equivalent",
            "timeoutSeconds": 10,
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"], "scope": "*"}],
            "namespaceSelector": {"matchExpressions": [{"key": "k", "operator": "NotIn", "values": ["a"]}]},
            "objectSelector": {},
            "matchConditions": [],
        });
        for (pointer, value, there, back) in [
            ("/clientConfig/url", json!("https://h/b"), Some(Moved), Some(Moved)),
            ("/clientConfig/caBundle", json!("b"), None, None),
            ("/clientConfig/caBundle", json!(null), Some(Moved), Some(Moved)),
            ("/admissionReviewVersions/0", json!("v1beta1"), Some(Moved), Some(Moved)),
            ("/failurePolicy", json!("Ignore"), None, Some(FailsClosed)),
            ("/matchPolicy", json!("Exact"), None, Some(Wider)),
            ("/timeoutSeconds", json!(20), None, Some(ShorterTimeout)),
            ("/rules/0/resources", json!(["*"]), Some(Wider), None),
            ("/rules/0/resources", json!(["pods/status"]), Some(Wider), Some(Wider)),
            ("/rules/0/scope", json!("Namespaced"), None, Some(Wider)),
            ("/rules", json!([]), None, Some(Wider)),
            ("/namespaceSelector/matchExpressions/0/values", json!(["a", "b"]), None, Some(Wider)),
            ("/objectSelector", json!({"matchLabels": {"a": "b"}}), None, Some(Wider)),
            ("/matchConditions", json!([{"expression": "false"}]), None, Some(Wider)),
        ] {
            let mut new = old.clone();
            *new.pointer_mut(pointer).unwrap() = value;
            let risk = |old, new| Risk::of(Some(Webhook(old)), Webhook(new));
            assert_eq!((risk(&old, &new), risk(&new, &old)), (there, back), "{pointer}");
        }
        assert_eq!(Risk::of(None, Webhook(&old)), Some(New));
    }
}
