//! Adds hookherd's own selector terms to a policy's binding, which has no matchConditions, and takes them away again without
//! a trace. Each term has a name of hookherd's in it, as its key or its first value.

use hookherd_api::Kind;
use hookherd_api::json::text;
use serde_json::{Value, json};

use crate::selector::{SELECTORS, terms};
use crate::{Content, normalise};

/// No namespace can have this name.
pub(crate) const EXEMPT: &str = "hookherd.dev-exempt";

pub(crate) fn is_binding(content: &Content) -> bool {
    content.spec().get("policyName").is_some()
}

/// Changes one selector's terms, and leaves the binding as an API server would store it.
fn edit(content: &mut Content, selector: &str, change: impl FnOnce(&mut Vec<Value>)) {
    let mut all = terms(&content.spec()["matchResources"][selector]).to_vec();
    change(&mut all);
    if let Some(spec) = content.body.get_mut("spec") {
        json_patch::merge(spec, &json!({"matchResources": {selector: {"matchExpressions": all}}}));
    }
    normalise::body(Kind::ValidatingAdmissionPolicyBinding, &mut content.body);
}

/// Makes the binding match no request, since no object both has and lacks the label `key`.
pub(crate) fn match_nothing(content: &mut Content, key: &str) {
    let both = ["Exists", "DoesNotExist"].map(|operator| json!({"key": key, "operator": operator}));
    edit(content, "objectSelector", |terms| terms.extend(both));
}

pub(crate) fn exempt<'a>(content: &mut Content, namespaces: impl Iterator<Item = &'a str>) {
    let values: Vec<_> = [EXEMPT].into_iter().chain(namespaces).collect();
    let term = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": values});
    edit(content, "namespaceSelector", |terms| terms.push(term));
}

fn is_named(term: &Value, names: &[&str]) -> bool {
    names.contains(&text(&term["key"])) || names.contains(&text(&term["values"][0]))
}

pub(crate) fn has(content: &Content, names: &[&str]) -> bool {
    let selection = &content.spec()["matchResources"];
    SELECTORS.iter().flat_map(|selector| terms(&selection[selector])).any(|term| is_named(term, names))
}

pub(crate) fn remove(content: &mut Content, names: &[&str]) {
    // Changing a body copies it.
    if has(content, names) {
        for selector in SELECTORS {
            edit(content, selector, |terms| terms.retain(|term| !is_named(term, names)));
        }
    }
}
