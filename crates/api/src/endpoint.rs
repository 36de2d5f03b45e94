//! Where a set's webhooks are called.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Re-points every clientConfig. Each webhook keeps its path.
#[derive(Clone, Debug, Deserialize, KubeSchema, PartialEq, Serialize)]
pub struct Endpoint {
    pub mode: EndpointMode,
    /// For mode URL: the base that the webhook's path is appended to. It may hold variables.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    #[x_kube(validation = Rule::new("self.startsWith('https://')")
        .message("url must start with https://; `hookherd proxy` puts TLS in front of a plain-HTTP webhook"))]
    #[x_kube(validation = Rule::new("self.matches('^[a-z]+://[^/?#@ ]+(/[^?# ]*)?$')")
        .message("an API server takes no user info, query or fragment in a url: put what they say into the path"))]
    pub url: Option<String>,
    /// For modes Service and ServiceURL. Parts that are left out come from the manifest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<EndpointService>,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum EndpointMode {
    Service,
    #[serde(rename = "URL")]
    Url,
    #[serde(rename = "ServiceURL")]
    ServiceUrl,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct EndpointService {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
}
