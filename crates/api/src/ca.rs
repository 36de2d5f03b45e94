//! Where a set's caBundle comes from.

use std::fmt;

use jiff::SignedDuration;
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// With this, hookherd owns every caBundle of the set.
#[derive(Clone, Debug, Deserialize, KubeSchema, PartialEq, Serialize)]
#[x_kube(validation = Rule::new(
    "[has(self.secretRef), has(self.configMapRef), has(self.certificateRef), has(self.managed)].exists_one(x, x)"
).message("ca takes exactly one of secretRef, configMapRef, certificateRef and managed"))]
#[serde(rename_all = "camelCase")]
pub struct Ca {
    /// PEM in a Secret on the hub.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<KeyRef>,
    /// PEM in a ConfigMap on the hub.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map_ref: Option<KeyRef>,
    /// The ca.crt of a cert-manager Certificate on the hub.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_ref: Option<ObjectRef>,
    /// hookherd issues and rotates the CA and the serving certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managed: Option<ManagedCa>,
    /// How long a certificate stays in the bundle after it is replaced.
    #[serde(default = "Span::keep_previous")]
    pub keep_previous: Span,
}

#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
pub struct ObjectRef {
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: String,
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub struct KeyRef {
    #[serde(flatten)]
    pub object: ObjectRef,
    #[serde(default = "default_key")]
    pub key: String,
}

fn default_key() -> String {
    "ca.crt".to_owned()
}

#[derive(Clone, Debug, Deserialize, KubeSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ManagedCa {
    /// The kubernetes.io/tls Secret to write, for the webhook's server to mount.
    pub serving_secret: ObjectRef,
    /// Hub: one CA, and the Secret on the hub. Tenant: a CA and a Secret in each tenant.
    #[serde(default)]
    pub location: Location,
    /// Of the CA and its certificates alike. Rotation starts at two thirds of it.
    #[serde(default = "Span::validity")]
    #[x_kube(validation = Rule::new("duration(self) >= duration('10s')").message("validity must be at least 10s"))]
    pub validity: Span,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum Location {
    #[default]
    Hub,
    Tenant,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[schemars(inline)]
pub struct Span(
    #[schemars(length(min = 2, max = 24), regex(pattern = r"^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?$"))] String,
);

impl Span {
    pub fn keep_previous() -> Self {
        Self("24h".to_owned())
    }

    pub fn validity() -> Self {
        Self("2160h".to_owned())
    }

    pub fn check_interval() -> Self {
        Self("60s".to_owned())
    }

    pub(crate) fn soak() -> Self {
        Self("5m".to_owned())
    }

    pub(crate) fn deadline() -> Self {
        Self("10m".to_owned())
    }

    /// The CRD's schema admits only text that parses, so the fallback is never used.
    pub fn duration(&self) -> SignedDuration {
        self.0.parse().unwrap_or(SignedDuration::from_hours(24))
    }
}
