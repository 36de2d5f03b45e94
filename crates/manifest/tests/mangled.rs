//! Manifests and variables, damaged at random.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use hookherd_manifest::render::{Rendering, TenantVariables, check, render};
use hookherd_manifest::{Revision, RevisionSpec};
use hookherd_testbed::faults::mangle;
use proptest::prelude::*;
use serde_json::{Value, json};

const WORDS: &[&str] = &[
    "${values.v}",
    "${tenant.name}",
    "${tenant.labels.}",
    "$${",
    "https://",
    "[::1]",
    "url",
    "service",
    "caBundle",
    "webhooks",
    "metadata",
    "annotations",
    "hookherd.dev/displaced",
    "hookherd.dev/owner",
    "matchConditions",
    "*",
    "${values.none:-a}",
    "/webhooks/0",
    "/metadata/name",
    "move",
    "ValidatingAdmissionPolicyBinding",
    "ResourceInterpreterWebhookConfiguration",
];

fn manifest() -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "a-${tenant.name}", "labels": {"a": "b"}, "annotations": {"c": "${values.v}"}},
        "webhooks": [{
            "name": "a.example.com",
            "clientConfig": {"url": "https://hooks.invalid/x/${values.v}/y", "caBundle": "Cg=="},
            "rules": [{"operations": ["CREATE"], "apiGroups": ["a"], "apiVersions": ["*"], "resources": ["b/*"]}],
            "objectSelector": {"matchExpressions": [{"key": "a", "operator": "NotIn", "values": ["b"]}]},
            "matchConditions": [{"name": "a", "expression": "request.name == '${values.v}'"}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }],
    })
}

fn whole_spec() -> Value {
    json!({
        "configurations": [manifest()],
        "endpoint": {"mode": "URL", "url": "https://${values.v}.invalid:8443/a", "service": {"name": "a", "namespace": "b"}},
        "tenantOwned": [{"webhook": "a.example.com", "fields": ["rules"]}],
        "acknowledge": [{"webhook": "a.example.com", "rule": "intercepts-leases", "reason": "a"}],
        "probe": {"object": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "a"}}, "expect": "Denied"},
    })
}

fn patched_spec() -> Value {
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "p"}, "spec": spec});
    let rules =
        json!([{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["deployments"]}]);
    let policy = json!({"matchConstraints": {"resourceRules": rules}, "validations": [{"expression": "object.a == '${values.v}'"}]});
    json!({
        "configurations": [
            manifest(),
            object("ValidatingAdmissionPolicy", policy),
            object("ValidatingAdmissionPolicyBinding", json!({"policyName": "p", "validationActions": ["Deny"]})),
        ],
        "patches": [
            {"webhook": "a.example.com", "merge": {"timeoutSeconds": 3}},
            {"kind": "ValidatingAdmissionPolicy", "jsonPatch": [{"op": "add", "path": "/metadata/labels", "value": {"a": "${values.v}"}}]},
            {"clusterSelector": {"matchLabels": {"a": "b"}}, "webhook": "a.example.com", "omit": true},
        ],
    })
}

fn rendered(spec: &Value, value: &str) -> Option<Rendering> {
    let spec: RevisionSpec = serde_json::from_value(spec.clone()).ok()?;
    _ = check(&spec);
    let cluster = json!({"metadata": {"name": "t"}, "spec": {"values": {"v": value}}});
    let variables = TenantVariables::new(&serde_json::from_value(cluster).unwrap(), &Default::default());
    render("set", &Revision { id: String::new(), spec }, &Arc::new(variables), None).ok()
}

/// Whatever is accepted has a name that is safe in a request's path, and none of our marks.
fn judge(spec: &Value) -> Result<(), TestCaseError> {
    for object in rendered(spec, "v").iter().flat_map(|rendering| &rendering.objects) {
        prop_assert!(hookherd_api::names::is_object_name(&object.key.name));
        let mut keys = object.content.labels.keys().chain(object.content.annotations.keys());
        prop_assert!(keys.all(|key| !key.starts_with("hookherd.dev/")));
    }
    Ok(())
}

#[test]
fn the_undamaged_input_is_accepted() {
    for spec in [whole_spec(), patched_spec(), json!({"configurations": [manifest()]})] {
        assert!(rendered(&spec, "v").is_some(), "{spec}");
    }
}

proptest! {
    #![proptest_config(mangle::config())]

    #[test]
    fn any_manifest_is_rendered_or_refused(manifest in mangle::value(manifest(), WORDS)) {
        judge(&json!({"configurations": [manifest]}))?;
    }

    #[test]
    fn any_spec_is_rendered_or_refused(spec in mangle::value(whole_spec(), WORDS)) {
        judge(&spec)?;
    }

    #[test]
    fn any_patch_or_policy_is_rendered_or_refused(spec in mangle::value(patched_spec(), WORDS)) {
        judge(&spec)?;
    }

    #[test]
    fn any_value_stays_text(value in mangle::text(WORDS)) {
        let rendering = rendered(&json!({"configurations": [manifest()]}), &value);
        prop_assert_eq!(rendering.is_none(), value == "." || value == "..");
        let Some(rendering) = rendering else { return Ok(()) };
        let content = &rendering.objects[0].content;
        prop_assert_eq!(&content.annotations["c"], &value);
        let inside = |pointer, before, after| {
            content.body["webhooks"].pointer(pointer)?.as_str()?.strip_prefix(before)?.strip_suffix(after)
        };
        let segment = inside("/0/clientConfig/url", "https://hooks.invalid/x/", "/y").unwrap();
        prop_assert!(!segment.contains(['/', '?', '#', '\\']));
        prop_assert_eq!(&percent_encoding::percent_decode_str(segment).decode_utf8().unwrap(), &value);
        let literal = inside("/0/matchConditions/0/expression", "request.name == '", "'").unwrap();
        prop_assert!(!literal.replace(r"\\", "").replace(r"\'", "").replace(r"\x", "").replace("\\\"", "").contains(['\'', '\\', '\n', '\r']));
    }

    #[test]
    fn any_text_can_be_written_literally(parts in prop::collection::vec(mangle::text(WORDS), 1..3)) {
        let (mut manifest, text) = (manifest(), parts.concat());
        manifest["metadata"]["annotations"]["c"] = json!(text.replace("${", "$${"));
        let rendering = rendered(&json!({"configurations": [manifest]}), "v").unwrap();
        prop_assert_eq!(&rendering.objects[0].content.annotations["c"], &text);
    }
}
