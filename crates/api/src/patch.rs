//! How a set varies by cluster.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::KubeSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Kind, schema};

/// A change to the set's configurations in the tenants that both selectors match.
#[derive(Clone, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[x_kube(validation = Rule::new("[has(self.merge), has(self.jsonPatch), has(self.omit) && self.omit].exists_one(x, x)")
    .message("a patch takes exactly one of merge, jsonPatch and omit: true"))]
#[serde(rename_all = "camelCase")]
pub struct Patch {
    /// On the labels of TenantClusters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::selector")]
    pub cluster_selector: Option<LabelSelector>,
    /// On the labels of hub namespaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::selector")]
    pub namespace_selector: Option<LabelSelector>,
    /// The name of the webhook to patch. Left out, the patch is for whole objects.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub webhook: Option<String>,
    /// Narrows the patch to objects of this kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    /// Narrows the patch to objects of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub configuration: Option<String>,
    /// A JSON merge patch (RFC 7386). String values may hold variables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::fragment")]
    pub merge: Option<Value>,
    /// A JSON patch (RFC 6902). String values may hold variables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::json_patch")]
    pub json_patch: Option<Vec<Value>>,
    /// Leaves the webhook or the object out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub omit: bool,
}

impl Patch {
    pub fn is_for_all_tenants(&self) -> bool {
        [&self.cluster_selector, &self.namespace_selector]
            .into_iter()
            .flatten()
            .all(|it| *it == LabelSelector::default())
    }
}
