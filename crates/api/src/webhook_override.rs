//! A change to a set's webhooks that ends by itself. It is an object of its own, so that GitOps does not undo it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, IntoStaticStr};

use crate::{Conditions, TenantCounts, TenantProblem, WebhookRef, schema};

/// What to change in which webhooks and tenants, why, and until when.
#[derive(Clone, CustomResource, Debug, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "hookherd.dev",
    version = "v1alpha1",
    kind = "WebhookOverride",
    doc = "Opens, disables, narrows or redirects a WebhookSet's webhooks until it expires.",
    status = "WebhookOverrideStatus",
    shortname = "who",
    category = "hookherd",
    derive = "PartialEq",
    printcolumn(name = "Set", type_ = "string", json_path = ".spec.set"),
    printcolumn(name = "Action", type_ = "string", json_path = ".spec.action"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Expires", type_ = "string", json_path = ".spec.expiresAt"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].message")
)]
#[x_kube(validation = Rule::new("(self.action == 'Exempt') == has(self.exempt)")
    .message("action: Exempt needs exempt.namespaces, and no other action takes it"))]
#[x_kube(validation = Rule::new("(self.action == 'Redirect') == has(self.redirect)")
    .message("action: Redirect needs redirect, and no other action takes it"))]
#[x_kube(validation = Rule::new("self.action != 'Redirect' || (has(self.tenants.names) && size(self.tenants.names) == 1)")
    .message("a Redirect is for exactly one tenant, given in tenants.names"))]
#[serde(rename_all = "camelCase")]
pub struct WebhookOverrideSpec {
    /// The name of the WebhookSet.
    #[schemars(length(min = 1, max = 253))]
    pub set: String,
    /// Webhooks, policies and bindings by their names. Left out, it is all of the set's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1))]
    pub webhooks: Vec<WebhookRef>,
    pub tenants: OverrideTenants,
    pub action: OverrideAction,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exempt: Option<Exempt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redirect: Option<Redirect>,
    #[schemars(length(min = 1, max = 512), regex(pattern = r"\S"))]
    pub reason: String,
    /// When it ends by itself.
    #[x_kube(validation = Rule::new("self <= timestamp('9999-12-30T22:00:00Z')").message("expiresAt is too far away"))]
    pub expires_at: Time,
}

#[derive(Clone, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[x_kube(validation = Rule::new(
    "[has(self.names) && size(self.names) > 0, has(self.namespaceSelector) || has(self.clusterSelector), has(self.all) && self.all].exists_one(x, x)"
).message("tenants takes exactly one of: names, selectors, and all: true"))]
#[serde(rename_all = "camelCase")]
pub struct OverrideTenants {
    /// TenantClusters, as namespace/name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(regex(pattern = r"^[a-z0-9][-a-z0-9]*/[a-z0-9][-a-z0-9.]*$")))]
    pub names: Vec<String>,
    /// On the labels of hub namespaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::selector")]
    pub namespace_selector: Option<LabelSelector>,
    /// On the labels of TenantClusters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::selector")]
    pub cluster_selector: Option<LabelSelector>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Deserialize,
    Display,
    EnumIter,
    Eq,
    IntoStaticStr,
    JsonSchema,
    Ord,
    PartialEq,
    PartialOrd,
    Serialize,
)]
pub enum OverrideAction {
    FailOpen,
    Disable,
    Exempt,
    Redirect,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Exempt {
    /// In the tenants. Requests in them are not sent to the webhooks.
    #[schemars(length(min = 1), inner(regex(pattern = r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")))]
    pub namespaces: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Redirect {
    /// Where the calls go. Without a path of its own, each webhook's path is appended.
    #[schemars(length(max = 2048), regex(pattern = r"^https://[^/?#@ ]+(/[^?# ]*)?$"))]
    pub url: String,
    /// PEM, in base64. Left out, the API server's own roots apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "byte"))]
    pub ca_bundle: Option<String>,
    /// Only these users' requests are redirected. Everyone else keeps the real webhook.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<String>,
    /// Only requests in these namespaces are redirected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// Refuses the redirected requests while the target does not answer. Otherwise they are admitted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fail_closed: bool,
}

// Every field is always serialised: status is written as a merge patch, in which only a null clears a field.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WebhookOverrideStatus {
    #[serde(default)]
    pub conditions: Conditions,
    pub observed_generation: Option<i64>,
    /// `ready` are those that it is in force in.
    #[serde(default)]
    pub tenants: TenantCounts,
    /// At most ten of the others.
    #[serde(default)]
    pub problems: Vec<TenantProblem>,
}
