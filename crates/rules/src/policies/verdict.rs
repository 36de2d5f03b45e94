//! What a policy and one of its bindings make of a sample request.

use hookherd_api::json::{list, name_of, text};
use hookherd_api::{Binding, Policy};
use serde_json::Value;

use super::evaluate::{Evaluator, Outcome};
use super::samples::Sample;
use crate::checked_webhook::NAME_LABEL;
use crate::matcher::selecting_rule;
use crate::request::Request;

#[derive(Clone)]
pub(super) struct Denial {
    /// This is a JSON pointer into the policy's spec.
    pub path: String,
    /// These words follow "because".
    pub why: String,
    pub is_certain: bool,
}

/// `fields` are a policy's `matchConstraints` or a binding's `matchResources`.
fn selects(fields: &Value, sample: &Sample) -> bool {
    let (group, version) = sample.group_and_version();
    let (resource, subresource) = sample.resource_and_subresource();
    let labels = sample.object["metadata"]["labels"].as_object().into_iter().flatten();
    let labels: Vec<_> = labels.map(|(key, value)| (key.as_str(), text(value))).collect();
    let request = Request {
        operation: sample.operation,
        group,
        version,
        resource,
        subresource,
        namespace: &sample.namespace,
        namespace_labels: &[(NAME_LABEL, &sample.namespace)],
        objects: &[&labels],
        user_groups: None,
    };
    let covers = |rules: &[Value]| {
        let is_named = |rule: &&Value| match list(&rule["resourceNames"]) {
            [] => true,
            names => names.iter().any(|name| name == name_of(&sample.object)),
        };
        rules.iter().filter(is_named).any(|rule| selecting_rule(fields, std::slice::from_ref(rule), &request).is_some())
    };
    let everything =
        [serde_json::json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*/*"]})];
    let rules = Some(list(&fields["resourceRules"])).filter(|rules| !rules.is_empty());
    covers(rules.unwrap_or(&everything)) && !covers(list(&fields["excludeResourceRules"]))
}

/// This is None if the request is sure to be admitted.
pub(super) fn denial(policy: Policy<'_>, binding: Binding<'_>, sample: &Sample) -> Option<Denial> {
    let constraints = &policy.0["matchConstraints"];
    if !binding.enforces()
        || list(&constraints["resourceRules"]).is_empty()
        || !selects(constraints, sample)
        || !selects(&binding.0["matchResources"], sample)
    {
        return None;
    }
    let of_outcome = |path: String, outcome: &Outcome| {
        let field = path.trim_start_matches('/').replacen('/', "[", 1) + "]";
        let (why, is_certain) = match outcome {
            Outcome::Is(true) => return None,
            Outcome::Lacks(_) | Outcome::Fails if !policy.fails_closed() => return None,
            Outcome::Is(false) => (format!("{field} is false for a sample"), true),
            Outcome::Lacks(key) => (format!("{field} reads `{key}` without has(), and a sample has none"), true),
            Outcome::Fails => (format!("{field} gives an error for a sample, as for a wrong type or index"), true),
            Outcome::Unknown => (format!("{field} cannot be evaluated outside a cluster"), false),
        };
        Some(Denial { path, why, is_certain })
    };
    let each = |field: &str, evaluator: &Evaluator<'_>| -> Vec<(String, Outcome)> {
        let entries = list(&policy.0[field]).iter().enumerate();
        entries.map(|(index, it)| (format!("/{field}/{index}"), evaluator.test(text(&it["expression"])))).collect()
    };

    let mut inputs = sample.inputs();
    // An API server gives the namespace to every expression but the matchConditions.
    let namespace = inputs["namespaceObject"].take();
    let conditions = each("matchConditions", &Evaluator::new(&inputs));
    if conditions.iter().any(|(_, outcome)| *outcome == Outcome::Is(false)) {
        return None;
    }
    let is_matched = conditions.iter().all(|(_, outcome)| *outcome != Outcome::Unknown);
    if let Some((path, outcome)) =
        conditions.iter().find(|(_, outcome)| matches!(outcome, Outcome::Lacks(_) | Outcome::Fails))
    {
        return of_outcome(path.clone(), outcome).map(|denial| Denial { is_certain: is_matched, ..denial });
    }

    inputs["namespaceObject"] = namespace;
    let mut evaluator = Evaluator::new(&inputs);
    evaluator.define(&policy.0["variables"]);
    let mut outcomes = each("validations", &evaluator);
    // A mutation denies a request only by failing.
    outcomes.extend(each("mutations", &evaluator).into_iter().filter(|_| policy.fails_closed()));
    let denials = outcomes.into_iter().filter_map(|(path, outcome)| of_outcome(path, &outcome));
    let denial = denials.min_by_key(|denial| !denial.is_certain)?;
    Some(match is_matched {
        true => denial,
        false => {
            let why = format!("{}, and a matchCondition cannot be evaluated outside a cluster", denial.why);
            Denial { why, is_certain: false, ..denial }
        }
    })
}
