//! Objects of the kinds that a webhook is written for, to ask about if it gives an error for a ConfigMap.

use hookherd_api::Webhook;
use hookherd_rules::matcher::{self, Request};
use serde_json::{Value, json};

pub fn covers_config_maps(webhook: Webhook<'_>) -> bool {
    covers(webhook, "", "configmaps")
}

/// A plain object of the first common kind that the webhook's rules cover. It has the labels that the webhook selects.
pub fn sample_for(webhook: Webhook<'_>, namespace: &str) -> Option<Value> {
    let labels = json!({"app": "hookherd-check"});
    let pod = json!({"containers": [{"name": "check", "image": "registry.invalid/check:1"}]});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let workload = json!({"selector": {"matchLabels": labels}, "template": template});
    let samples = [
        ("", "pods", json!({"apiVersion": "v1", "kind": "Pod", "spec": pod})),
        ("apps", "deployments", json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": workload})),
        ("", "services", json!({"apiVersion": "v1", "kind": "Service", "spec": {"ports": [{"port": 443}]}})),
        ("", "secrets", json!({"apiVersion": "v1", "kind": "Secret"})),
        ("", "serviceaccounts", json!({"apiVersion": "v1", "kind": "ServiceAccount"})),
    ];
    let (.., mut sample) = samples.into_iter().find(|(group, resource, _)| covers(webhook, group, resource))?;
    let labels = &webhook.0["objectSelector"]["matchLabels"];
    sample["metadata"] = json!({"namespace": namespace, "name": "hookherd-check", "labels": labels});
    Some(sample)
}

/// Whether the webhook's rules cover the creation of a namespaced resource.
fn covers(webhook: Webhook<'_>, group: &str, resource: &str) -> bool {
    let request = Request {
        operation: "CREATE",
        group,
        version: "v1",
        resource,
        subresource: "",
        namespace: "default",
        namespace_labels: &[],
        objects: &[],
        user_groups: None,
    };
    matcher::matches(&json!({"rules": webhook.rules()}), &request)
}
