//! Schemas that cannot be derived, because their Rust types are foreign or untyped.

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSON};
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::{Kind, MAX_ALLOWED_OBJECTS, MAX_CONFIGURATIONS};

const LABEL_KEY: &str = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
const LABEL_VALUE: &str = r"^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";

/// Helm and Flux take an object without a status for ready. So a new one has a status that shows it has not been seen yet.
pub(crate) fn with_unobserved_status(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let roots = crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut());
    for status in roots.filter_map(|root| root.properties.as_mut()?.get_mut("status")) {
        status.default = Some(JSON(json!({"observedGeneration": -1})));
    }
    crd
}

pub(crate) fn label_keys(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "maxItems": 64, "items": {"type": "string", "pattern": LABEL_KEY}})
}

pub(crate) fn selector(_: &mut SchemaGenerator) -> Schema {
    let value = json!({"type": "string", "maxLength": 63, "pattern": LABEL_VALUE});
    // A template with a missing value gives a null, which would be dropped along with its label. So it is kept, and refused.
    let mut or_null = value.clone();
    or_null["nullable"] = json!(true);
    json_schema!({
        "type": "object",
        "x-kubernetes-map-type": "atomic",
        "properties": {
            "matchLabels": {
                "type": "object",
                "maxProperties": 64,
                "additionalProperties": or_null,
                "x-kubernetes-validations": [{
                    "rule": "self.all(key, type(self[key]) == string)",
                    "message": "a label has no value: give it one, or write \"\" for the empty value",
                }],
            },
            "matchExpressions": {
                "type": "array",
                "maxItems": 64,
                "items": {
                    "type": "object",
                    "required": ["key", "operator"],
                    "properties": {
                        "key": {"type": "string", "maxLength": 317, "pattern": LABEL_KEY},
                        "operator": {"type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
                        "values": {"type": "array", "items": value},
                    },
                    "x-kubernetes-validations": [{
                        "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
                        "message": "In and NotIn need values; Exists and DoesNotExist take none",
                    }],
                },
            },
        },
    })
}

pub(crate) fn object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "required": ["apiVersion", "kind"],
        "properties": {
            "apiVersion": {"type": "string", "pattern": "^([a-z0-9][-a-z0-9.]*/)?[a-z0-9]+$"},
            "kind": {"type": "string", "minLength": 1},
        },
    })
}

pub(crate) fn objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "maxItems": MAX_ALLOWED_OBJECTS, "items": object(generator)})
}

pub(crate) fn fragment(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub(crate) fn json_patch(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "minItems": 1,
        "maxItems": 64,
        "items": {
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
            "required": ["op", "path"],
            "properties": {
                "op": {"type": "string", "enum": ["add", "remove", "replace", "move", "copy", "test"]},
                "path": {"type": "string"},
            },
        },
    })
}

/// Only an object's identity is checked here. The rest stays verbatim for each tenant's own API server to judge.
pub(crate) fn configurations(_: &mut SchemaGenerator) -> Schema {
    let strings = json!({"type": "object", "additionalProperties": {"type": "string"}});
    json_schema!({
        "type": "array",
        "minItems": 1,
        "maxItems": MAX_CONFIGURATIONS,
        "items": {
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
            "required": ["apiVersion", "kind", "metadata"],
            "properties": {
                "apiVersion": {"type": "string", "maxLength": 253},
                "kind": {"type": "string", "enum": Kind::all().collect::<Vec<_>>()},
                "metadata": {
                    "type": "object",
                    "x-kubernetes-preserve-unknown-fields": true,
                    "required": ["name"],
                    "properties": {
                        "name": {"type": "string", "minLength": 1},
                        "labels": strings,
                        "annotations": strings,
                    },
                },
                "webhooks": {
                    "type": "array",
                    "items": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": true,
                        "required": ["name"],
                        "properties": {"name": {"type": "string", "minLength": 1}},
                    },
                },
            },
            "x-kubernetes-validations": api_version_rules(),
        },
    })
}

/// Returns one CEL rule for each list of apiVersions, which requires one of them of its kinds.
fn api_version_rules() -> Vec<Value> {
    let mut by_api_version = BTreeMap::<_, Vec<_>>::new();
    for kind in Kind::all() {
        by_api_version.entry(kind.api_versions()).or_default().push(kind);
    }
    let rule = |(api_version, kinds): (String, Vec<Kind>)| {
        let names: Vec<_> = kinds.iter().map(|kind| format!("'{kind}'")).collect();
        let versions =
            kinds.iter().take(1).flat_map(|kind| kind.info().versions.iter().map(|it| kind.api_version_at(it)));
        let tests: Vec<_> = versions.map(|version| format!("self.apiVersion == '{version}'")).collect();
        let hint = if kinds.iter().any(|kind| kind.is_admission_webhook()) {
            "; `hookherd import` converts v1beta1"
        } else {
            ""
        };
        json!({
            "rule": format!("!(self.kind in [{}]) || {}", names.join(", "), tests.join(" || ")),
            "message": format!("apiVersion must be {api_version}{hint}"),
        })
    };
    by_api_version.into_iter().map(rule).collect()
}
