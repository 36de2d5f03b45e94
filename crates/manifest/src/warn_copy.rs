//! The copy of a validating policy that only warns. It can deny nothing, and an API server counts what it would have denied.

use hookherd_api::json::{list, text};
use hookherd_api::{Kind, marks};
use serde_json::{Map, Value, json};

use crate::{Content, Labels, ObjectKey, Owner, hash, normalise};

pub const POLICY: Kind = Kind::ValidatingAdmissionPolicy;
pub const BINDING: Kind = Kind::ValidatingAdmissionPolicyBinding;

const PREFIX: &str = "hookherd-warn-";
const MATCHES: &str = "hookherdMatches";

/// An object's name and its `spec`.
pub type Original<'a> = (&'a str, &'a Value);

pub fn is_copy(key: &ObjectKey) -> bool {
    let id = key.name.strip_prefix(PREFIX).and_then(|rest| Some(rest.split_once('.')?.0));
    [POLICY, BINDING].contains(&key.kind)
        && id.is_some_and(|id| id.len() == 10 && id.bytes().all(|it| it.is_ascii_hexdigit()))
}

/// The policy's copy, and then those of its bindings. The names are new for each `rollout`, so their counters start at zero.
pub fn copies(
    owner: &Owner,
    set: &str,
    rollout: &str,
    policy: Original<'_>,
    bindings: &[Original<'_>],
) -> Vec<(ObjectKey, Content)> {
    let name_for = |original: &str| {
        let name =
            format!("{PREFIX}{}.{original:.220}", hash(&(owner.as_str(), rollout, policy, bindings, original), 10));
        name.trim_end_matches(['-', '.']).to_owned()
    };
    let object = |kind, name: String, spec: Value| {
        let labels = |pairs: [(&str, &str); 2]| Labels::from(pairs.map(|(key, value)| (key.into(), value.into())));
        let mut body = Map::from_iter([("spec".to_owned(), spec)]);
        normalise::body(kind, &mut body);
        let content = Content {
            labels: labels([(marks::OWNER, owner.as_str()), (marks::WARN_COPY, "true")]),
            annotations: labels([(marks::SET, set), (marks::NAME, &name)]),
            body: body.into(),
        };
        (ObjectKey { kind, name }, content)
    };
    let binding = |(name, spec): &Original<'_>| {
        let mut spec = Value::clone(spec);
        json_patch::merge(&mut spec, &json!({"policyName": name_for(policy.0), "validationActions": ["Warn"]}));
        object(BINDING, name_for(name), spec)
    };
    [object(POLICY, name_for(policy.0), warning(policy.1))].into_iter().chain(bindings.iter().map(binding)).collect()
}

/// Under `Fail`, even a binding that only warns denies while its parameter is missing. Under `Ignore`, an API server counts the
/// errors of validations alone. So the matchConditions and the audit annotations are evaluated as part of those.
fn warning(spec: &Value) -> Value {
    // An expression may end in a comment.
    let enclosed = |expression: &Value| format!("({}\n)", text(expression));
    let annotations = list(&spec["auditAnnotations"]).iter();
    let annotations =
        annotations.map(|it| json!({"expression": format!("size([{}]) == 1", enclosed(&it["valueExpression"]))}));
    let mut validations: Vec<_> = list(&spec["validations"]).iter().cloned().chain(annotations).collect();
    let mut variables = list(&spec["variables"]).to_vec();
    let conditions: Vec<_> = list(&spec["matchConditions"]).iter().map(|it| enclosed(&it["expression"])).collect();
    if !conditions.is_empty() {
        variables.insert(0, json!({"name": MATCHES, "expression": conditions.join(" && ")}));
        for expression in validations.iter_mut().filter_map(|it| it.get_mut("expression")) {
            *expression = format!("variables.{MATCHES} ? {} : true", enclosed(expression)).into();
        }
    }
    // A probe is meant to be denied, and says nothing about real traffic.
    let is_not_ours = format!(
        "!(has(request.dryRun) && request.dryRun && has(request.options.fieldManager) && request.options.fieldManager == '{}')",
        marks::MANAGER
    );
    let changes = json!({
        "failurePolicy": "Ignore",
        "matchConditions": [{"name": "hookherd.dev/real-traffic", "expression": is_not_ours}],
        "variables": variables,
        "validations": validations,
        "auditAnnotations": null,
    });
    let mut copy = spec.clone();
    json_patch::merge(&mut copy, &changes);
    copy
}
