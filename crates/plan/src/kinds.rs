//! What differs between the deliverable kinds, as one table.

use hookherd_api::Kind;
use kube::core::ApiResource;
use serde_json::{Value, json};

pub const ALL: [Kind; 2] = [Kind::MutatingWebhookConfiguration, Kind::ValidatingWebhookConfiguration];

pub struct Row {
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    /// What the API server fills in on a webhook, on each of its rules, and on its service reference.
    pub(crate) defaults: fn() -> Defaults,
}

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
    let mut defaults: Defaults = admission_defaults();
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
        },
        Kind::ValidatingWebhookConfiguration => Row {
            group: ADMISSION,
            version: "v1",
            plural: "validatingwebhookconfigurations",
            defaults: admission_defaults,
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
