//! Schemas that cannot be derived, because their Rust types are foreign or untyped.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use crate::{Kind, MAX_CONFIGURATIONS};

const LABEL_KEY: &str = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
const LABEL_VALUE: &str = r"^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";

pub(crate) fn label_keys(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "maxItems": 64, "items": {"type": "string", "pattern": LABEL_KEY}})
}

pub(crate) fn selector(_: &mut SchemaGenerator) -> Schema {
    let value = json!({"type": "string", "maxLength": 63, "pattern": LABEL_VALUE});
    json_schema!({
        "type": "object",
        "x-kubernetes-map-type": "atomic",
        "properties": {
            "matchLabels": {"type": "object", "maxProperties": 64, "additionalProperties": value},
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

pub(crate) fn fragment(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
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
                "kind": {"type": "string", "enum": Kind::iter().collect::<Vec<Kind>>()},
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
            "x-kubernetes-validations": [{
                "rule": "self.kind.startsWith('Resource') || self.apiVersion == 'admissionregistration.k8s.io/v1'",
                "message": "apiVersion must be admissionregistration.k8s.io/v1; `hookherd import` converts v1beta1",
            }, {
                "rule": "!self.kind.startsWith('Resource') || self.apiVersion == 'config.karmada.io/v1alpha1'",
                "message": "apiVersion must be config.karmada.io/v1alpha1",
            }],
        },
    })
}
