//! The one table of the kinds that a set can deliver. The CRD's schema, the watches, the rights that `onboard` grants,
//! `audit` and `purge` all follow from it.

use kube::core::ApiResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::{Display, EnumIter, EnumString, IntoEnumIterator, IntoStaticStr};

/// The kinds that a set can deliver.
#[derive(
    Clone,
    Copy,
    Debug,
    Eq,
    Ord,
    PartialEq,
    PartialOrd,
    Deserialize,
    Display,
    EnumIter,
    EnumString,
    IntoStaticStr,
    JsonSchema,
    Serialize,
)]
pub enum Kind {
    MutatingWebhookConfiguration,
    ValidatingWebhookConfiguration,
    ResourceInterpreterWebhookConfiguration,
}

/// What the objects of a kind are for. This decides which rules judge them, and whether they can be overridden.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Family {
    /// An API server calls these webhooks, and each has a failurePolicy and matchConditions.
    AdmissionWebhook,
    /// Karmada calls these webhooks.
    InterpreterWebhook,
}

impl Family {
    pub fn kinds(self) -> impl Iterator<Item = Kind> + Clone {
        Kind::all().filter(move |kind| kind.info().family == self)
    }

    /// Names the family's kinds for a message, as in "Mutating- or ValidatingWebhookConfiguration".
    pub fn kind_names(self) -> String {
        let names: Vec<_> = self.kinds().map(<&str>::from).collect();
        names.join(" or ").replace("WebhookConfiguration or ", "- or ")
    }
}

pub struct KindInfo {
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    pub family: Family,
    /// Every API server serves it. Any other kind may come and go, and is watched only where a set needs it.
    pub is_built_in: bool,
    pub defaults: fn() -> Defaults,
}

/// What the API server fills in on a webhook, on each of its rules, and on its Service reference.
#[derive(Default)]
pub struct Defaults {
    pub webhook: Value,
    pub rule: Value,
    pub service: Value,
}

impl Kind {
    pub const fn info(self) -> KindInfo {
        match self {
            Self::MutatingWebhookConfiguration => KindInfo {
                group: "admissionregistration.k8s.io",
                version: "v1",
                plural: "mutatingwebhookconfigurations",
                family: Family::AdmissionWebhook,
                is_built_in: true,
                defaults: mutating_defaults,
            },
            Self::ValidatingWebhookConfiguration => KindInfo {
                group: "admissionregistration.k8s.io",
                version: "v1",
                plural: "validatingwebhookconfigurations",
                family: Family::AdmissionWebhook,
                is_built_in: true,
                defaults: admission_defaults,
            },
            Self::ResourceInterpreterWebhookConfiguration => KindInfo {
                group: "config.karmada.io",
                version: "v1alpha1",
                plural: "resourceinterpreterwebhookconfigurations",
                family: Family::InterpreterWebhook,
                is_built_in: false,
                defaults: Defaults::default,
            },
        }
    }

    pub fn all() -> impl Iterator<Item = Self> + Clone {
        Self::iter()
    }

    /// The kind of a whole object, if it is one of these.
    pub fn of(object: &Value) -> Option<Self> {
        object["kind"].as_str()?.parse().ok()
    }

    pub fn is_built_in(self) -> bool {
        self.info().is_built_in
    }

    pub fn is_admission_webhook(self) -> bool {
        self.info().family == Family::AdmissionWebhook
    }

    pub fn is_interpreter_webhook(self) -> bool {
        self.info().family == Family::InterpreterWebhook
    }

    pub fn api_version(self) -> String {
        format!("{}/{}", self.info().group, self.info().version)
    }

    pub fn api_resource(self) -> ApiResource {
        let KindInfo { group, version, plural, .. } = self.info();
        ApiResource {
            group: group.to_owned(),
            version: version.to_owned(),
            api_version: self.api_version(),
            kind: self.to_string(),
            plural: plural.to_owned(),
        }
    }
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
