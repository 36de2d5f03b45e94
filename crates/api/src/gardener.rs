//! How a set reaches the tenants whose delivery is ManagedResource.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gardener {
    /// The name of the ManagedResource in each tenant's namespace. Left out, it is hookherd-<set>.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 244),
        regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")
    )]
    pub managed_resource_name: Option<String>,
    /// With false, only a ManagedResource that exists is updated, and it is never deleted.
    #[serde(default = "crate::yes")]
    pub create_if_not_exists: bool,
    /// Brotli, which resource managers from before mid-2024 cannot read.
    #[serde(default = "crate::yes")]
    pub compress: bool,
}

impl Default for Gardener {
    fn default() -> Self {
        Self { managed_resource_name: None, create_if_not_exists: true, compress: true }
    }
}
