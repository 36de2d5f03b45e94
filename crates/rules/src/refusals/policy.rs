//! Validates the `spec` of an admission policy or a binding, whose values have the right types.

use hookherd_api::Kind;
use hookherd_api::json::{list, text};
use serde_json::Value;

use super::{labels, outside, rules, webhook};
use crate::conditions;
use crate::raw_finding::RawFinding;

pub(super) fn faults(kind: Kind, spec: &Value) -> Vec<RawFinding> {
    let required: &[&str] = match kind {
        Kind::ValidatingAdmissionPolicy if list(&spec["auditAnnotations"]).is_empty() => {
            &["/matchConstraints/resourceRules", "/validations"]
        }
        Kind::ValidatingAdmissionPolicy => &["/matchConstraints/resourceRules"],
        Kind::MutatingAdmissionPolicy => &["/matchConstraints/resourceRules", "/mutations", "/reinvocationPolicy"],
        Kind::ValidatingAdmissionPolicyBinding => &["/policyName", "/validationActions"],
        _ => &["/policyName"],
    };
    let mut findings = missing(spec, required);
    for (field, choices) in [("failurePolicy", ["Fail", "Ignore"]), ("reinvocationPolicy", ["Never", "IfNeeded"])] {
        findings.extend(outside(&choices, field, &spec[field], format!("/{field}")));
    }
    for field in ["matchConstraints", "matchResources"] {
        findings.extend(selection(&spec[field], field));
    }
    findings.extend(webhook::match_conditions(list(&spec["matchConditions"])));
    findings.extend(expressions(spec));
    findings.extend(parameters(spec));
    findings.extend(actions(list(&spec["validationActions"])));
    findings
}

fn missing(spec: &Value, paths: &[&str]) -> Vec<RawFinding> {
    let is_missing = |path: &&&str| spec.pointer(path).is_none_or(|it| text(it).is_empty() && list(it).is_empty());
    let finding = |path: &&str| RawFinding::new(*path, format!("lacks spec{}: add it", path.replace('/', ".")));
    paths.iter().filter(is_missing).map(finding).collect()
}

fn selection(fields: &Value, at: &str) -> Vec<RawFinding> {
    let policy = outside(&["Equivalent", "Exact"], "matchPolicy", &fields["matchPolicy"], format!("/{at}/matchPolicy"));
    let mut findings = Vec::from_iter(policy);
    for field in ["resourceRules", "excludeResourceRules"] {
        for (index, rule) in list(&fields[field]).iter().enumerate() {
            findings.extend(rules::faults(rule, &format!("/{at}/{field}/{index}")));
        }
    }
    for field in ["namespaceSelector", "objectSelector"] {
        findings.extend(labels::of_selector(&fields[field], &format!("/{at}/{field}")));
    }
    findings
}

fn expressions(spec: &Value) -> Vec<RawFinding> {
    let mut paths = Vec::new();
    for (field, key) in
        [("variables", "expression"), ("validations", "expression"), ("auditAnnotations", "valueExpression")]
    {
        paths.extend((0..list(&spec[field]).len()).map(|index| format!("/{field}/{index}/{key}")));
    }
    let mut findings = Vec::new();
    for (index, mutation) in list(&spec["mutations"]).iter().enumerate() {
        let key = if mutation["patchType"] == "JSONPatch" { "jsonPatch" } else { "applyConfiguration" };
        let at = format!("/mutations/{index}/patchType");
        findings.extend(missing(spec, &[&at]));
        findings.extend(outside(&["ApplyConfiguration", "JSONPatch"], "patchType", &mutation["patchType"], at));
        paths.push(format!("/mutations/{index}/{key}/expression"));
    }
    for path in paths {
        match spec.pointer(&path).map(text).filter(|source| !source.trim().is_empty()).map(conditions::parse) {
            Some(Ok(_)) => {}
            Some(Err(complaint)) => {
                findings.push(RawFinding::new(path, format!("has an expression that is not CEL: {complaint}")))
            }
            None => findings.push(RawFinding::new(path, "has an entry without an expression: add one")),
        }
    }
    findings
}

fn parameters(spec: &Value) -> Vec<RawFinding> {
    if spec["paramKind"].is_object() {
        return missing(spec, &["/paramKind/apiVersion", "/paramKind/kind"]);
    }
    let Some(reference) = spec.get("paramRef").filter(|it| it.is_object()) else { return Vec::new() };
    let at = "/paramRef/parameterNotFoundAction";
    let mut findings = missing(spec, &[at]);
    let action = &reference["parameterNotFoundAction"];
    findings.extend(outside(&["Allow", "Deny"], "parameterNotFoundAction", action, at.to_owned()));
    findings.extend(labels::of_selector(&reference["selector"], "/paramRef/selector"));
    if text(&reference["name"]).is_empty() == reference["selector"].is_null() {
        findings.push(RawFinding::new("/paramRef", "needs exactly one of paramRef.name and paramRef.selector"));
    }
    findings
}

fn actions(actions: &[Value]) -> Vec<RawFinding> {
    let at = "/validationActions";
    let unknown = |action| outside(&["Deny", "Warn", "Audit"], "validationActions", action, at.to_owned());
    let mut findings: Vec<_> = actions.iter().filter_map(unknown).collect();
    let count = |action: &str| actions.iter().filter(|it| *it == action).count();
    if count("Deny") + count("Warn") > 1 || count("Audit") > 1 {
        findings.push(RawFinding::new(at, "repeats an action, or has both Deny and Warn: remove one"));
    }
    findings
}
