//! Finds the conversion webhooks and the APIServices of a cluster. An API server calls them much as it does a webhook.

use hookherd_client::http::CallError;
use hookherd_client::tenant::TenantClient;
use hookherd_client::watch::{Query, list_with};
use kube::api::{ApiResource, GroupVersionKind, Object};
use kube::{Api, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};

/// The group, the kind and the plural of each.
pub const KINDS: [(&str, &str, &str); 2] = [
    ("apiextensions.k8s.io", "CustomResourceDefinition", "customresourcedefinitions"),
    ("apiregistration.k8s.io", "APIService", "apiservices"),
];

/// The schemas of a cluster's CRDs can have hundreds of MiB. Only a page of them is held at a time.
const QUERY: Query = Query { labels: None, fields: None, page_size: 20, max_size: 2047 << 20, watch_seconds: 0 };
const MAX_CALLERS: usize = 10_000;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    #[serde(default)]
    conversion: Value,
    #[serde(default)]
    service: Value,
    #[serde(default)]
    ca_bundle: Value,
}

/// Each object that calls a server, in the form of a webhook with its name.
pub async fn list(client: &TenantClient, (group, kind, plural): (&str, &str, &str)) -> Result<Vec<Value>, CallError> {
    let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, "v1", kind), plural);
    let api = Api::<Object<Spec, kube::api::NotUsed>>::all_with(client.client(), &resource);
    let mut callers = Vec::new();
    list_with(&api, &QUERY, |object| {
        let object = object.readable()?;
        let Spec { conversion, service, ca_bundle } = &object.spec;
        let of_api_service = service.is_object().then(|| json!({"service": service, "caBundle": ca_bundle}));
        let client_config = conversion.pointer("/webhook/clientConfig").cloned().or(of_api_service);
        callers.extend(client_config.map(|it| json!({"name": object.name_any(), "clientConfig": it})));
        if callers.len() > MAX_CALLERS { Err(CallError::Garbled) } else { Ok(()) }
    })
    .await?;
    Ok(callers)
}
