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
    MutatingAdmissionPolicy,
    ValidatingAdmissionPolicy,
    MutatingAdmissionPolicyBinding,
    ValidatingAdmissionPolicyBinding,
}

/// What the objects of a kind are for. This decides which rules judge them, and whether they can be overridden.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Family {
    /// An API server calls these webhooks, and each has a failurePolicy and matchConditions.
    AdmissionWebhook,
    /// Karmada calls these webhooks.
    InterpreterWebhook,
    /// An API server evaluates this itself, once a binding names it.
    Policy,
    PolicyBinding,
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
    /// These have the same fields. The first that a cluster serves is used.
    pub versions: &'static [&'static str],
    pub plural: &'static str,
    pub family: Family,
    /// Every API server serves it. Any other kind may come and go, and is watched only where a set needs it.
    pub is_built_in: bool,
    pub defaults: fn() -> Defaults,
}

/// What the API server fills in on a webhook or a policy's selection of resources, on each rule, and on a Service reference.
#[derive(Default)]
pub struct Defaults {
    pub matching: Value,
    pub rule: Value,
    pub service: Value,
}

impl Kind {
    pub const fn info(self) -> KindInfo {
        const MUTATING: &[&str] = &["v1", "v1beta1", "v1alpha1"];
        const VALIDATING: &[&str] = &["v1", "v1beta1"];
        const fn of_policies(plural: &'static str, family: Family, versions: &'static [&'static str]) -> KindInfo {
            let group = "admissionregistration.k8s.io";
            KindInfo { group, versions, plural, family, is_built_in: false, defaults: policy_defaults }
        }
        match self {
            Self::MutatingAdmissionPolicy => of_policies("mutatingadmissionpolicies", Family::Policy, MUTATING),
            Self::ValidatingAdmissionPolicy => of_policies("validatingadmissionpolicies", Family::Policy, VALIDATING),
            Self::MutatingAdmissionPolicyBinding => {
                of_policies("mutatingadmissionpolicybindings", Family::PolicyBinding, MUTATING)
            }
            Self::ValidatingAdmissionPolicyBinding => {
                of_policies("validatingadmissionpolicybindings", Family::PolicyBinding, VALIDATING)
            }
            Self::MutatingWebhookConfiguration => KindInfo {
                group: "admissionregistration.k8s.io",
                versions: &["v1"],
                plural: "mutatingwebhookconfigurations",
                family: Family::AdmissionWebhook,
                is_built_in: true,
                defaults: mutating_defaults,
            },
            Self::ValidatingWebhookConfiguration => KindInfo {
                group: "admissionregistration.k8s.io",
                versions: &["v1"],
                plural: "validatingwebhookconfigurations",
                family: Family::AdmissionWebhook,
                is_built_in: true,
                defaults: admission_defaults,
            },
            Self::ResourceInterpreterWebhookConfiguration => KindInfo {
                group: "config.karmada.io",
                versions: &["v1alpha1"],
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

    pub fn is_policy(self) -> bool {
        self.info().family == Family::Policy
    }

    pub fn is_binding(self) -> bool {
        self.info().family == Family::PolicyBinding
    }

    pub fn is_policy_or_binding(self) -> bool {
        self.is_policy() || self.is_binding()
    }

    /// The kind of policy that a binding of this kind names.
    pub fn bound_kind(self) -> Option<Self> {
        match self {
            Self::MutatingAdmissionPolicyBinding => Some(Self::MutatingAdmissionPolicy),
            Self::ValidatingAdmissionPolicyBinding => Some(Self::ValidatingAdmissionPolicy),
            _ => None,
        }
    }

    pub fn newest_version(self) -> &'static str {
        self.info().versions.first().copied().unwrap_or_default()
    }

    /// The version in an `apiVersion`, if it is one of this kind's.
    pub fn version_in(self, api_version: &str) -> Option<&'static str> {
        self.info().versions.iter().copied().find(|version| self.api_version_at(version) == api_version)
    }

    /// The `apiVersion` of the newest version.
    pub fn api_version(self) -> String {
        self.api_version_at(self.newest_version())
    }

    pub fn api_version_at(self, version: &str) -> String {
        format!("{}/{version}", self.info().group)
    }

    /// Names the versions for a message, as in "example.com/v1 or v1beta1".
    pub fn api_versions(self) -> String {
        self.api_version_at(&self.info().versions.join(" or "))
    }

    pub fn api_resource(self) -> ApiResource {
        self.api_resource_at(self.newest_version())
    }

    pub fn api_resource_at(self, version: &str) -> ApiResource {
        let KindInfo { group, plural, .. } = self.info();
        ApiResource {
            group: group.to_owned(),
            version: version.to_owned(),
            api_version: self.api_version_at(version),
            kind: self.to_string(),
            plural: plural.to_owned(),
        }
    }
}

fn policy_defaults() -> Defaults {
    Defaults {
        matching: json!({"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}}),
        rule: json!({"scope": "*"}),
        service: Value::Null,
    }
}

fn admission_defaults() -> Defaults {
    Defaults {
        matching: json!({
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
    defaults.matching["reinvocationPolicy"] = json!("Never");
    defaults
}
