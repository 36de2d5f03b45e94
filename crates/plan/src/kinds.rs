//! What differs between the deliverable kinds, as one table.

use hookherd_api::Kind;
use kube::core::ApiResource;
use serde_json::{Map, Value, json};

use crate::karmada::{self, Violation};

/// The kinds that every API server has. Any other is a custom resource, which may come and go.
pub const BUILT_IN: [Kind; 2] = [Kind::MutatingWebhookConfiguration, Kind::ValidatingWebhookConfiguration];

pub struct Row {
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    /// What the API server fills in on a webhook, on each of its rules, and on its service reference.
    pub(crate) defaults: fn() -> Defaults,
    /// The rules that the tenant's API server cannot be relied on to enforce.
    pub(crate) validate: fn(&Map<String, Value>) -> Vec<Violation>,
}

#[derive(Default)]
pub(crate) struct Defaults {
    pub(crate) webhook: Value,
    pub(crate) rule: Value,
    pub(crate) service: Value,
}

fn admission_defaults() -> Defaults {
    Defaults {
        webhook: json!({
            "failurePolicy": "Fail",
            "matchPolicy": "Equivalent",
            "namespaceSelector": {},
            "objectSelector": {},
            "timeoutSeconds": 10,
        }),
        rule: json!({"scope": "*"}),
        service: json!({"port": 443}),
    }
}

fn mutating_defaults() -> Defaults {
    let mut defaults = admission_defaults();
    defaults.webhook["reinvocationPolicy"] = json!("Never");
    defaults
}

pub fn row(kind: Kind) -> Row {
    const ADMISSION: &str = "admissionregistration.k8s.io";
    match kind {
        Kind::MutatingWebhookConfiguration => Row {
            group: ADMISSION,
            version: "v1",
            plural: "mutatingwebhookconfigurations",
            defaults: mutating_defaults,
            validate: |_| Vec::new(),
        },
        Kind::ValidatingWebhookConfiguration => Row {
            group: ADMISSION,
            version: "v1",
            plural: "validatingwebhookconfigurations",
            defaults: admission_defaults,
            validate: |_| Vec::new(),
        },
        Kind::ResourceInterpreterWebhookConfiguration => Row {
            group: "config.karmada.io",
            version: "v1alpha1",
            plural: "resourceinterpreterwebhookconfigurations",
            defaults: Defaults::default,
            validate: karmada::validate,
        },
    }
}

pub fn resource(kind: Kind) -> ApiResource {
    let Row { group, version, plural, .. } = row(kind);
    ApiResource {
        group: group.to_owned(),
        version: version.to_owned(),
        api_version: format!("{group}/{version}"),
        kind: kind.to_string(),
        plural: plural.to_owned(),
    }
}
