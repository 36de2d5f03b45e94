//! Objects that the tests, the demo and the benchmark all need. Every address in them is on loopback.

use serde_json::{Value, json};

use crate::Backend;

pub const VALIDATING: &str = "ValidatingWebhookConfiguration";
pub const MUTATING: &str = "MutatingWebhookConfiguration";

pub fn kubeconfig(cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": user}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "current-context": "it",
    })
}

/// The rights that hookherd needs in a tenant, with a probe of ConfigMaps.
pub fn tenant_rules() -> Value {
    json!([
        {
            "apiGroups": ["admissionregistration.k8s.io"],
            "resources": ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"],
            "verbs": ["update", "get", "list", "watch", "create", "delete"],
        },
        {"apiGroups": ["", "discovery.k8s.io"], "resources": ["services", "endpointslices"], "verbs": ["get", "list"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]},
    ])
}

pub fn namespace(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

pub fn secret(namespace: &str, name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name}, "stringData": data})
}

/// It refers to a Secret of its own name.
pub fn tenant_cluster(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "hookherd.dev/v1alpha1",
        "kind": "TenantCluster",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"secretRef": {"name": name}},
    })
}

pub fn webhook_set(name: &str, namespace_labels: Value, configurations: Vec<Value>) -> Value {
    json!({
        "apiVersion": "hookherd.dev/v1alpha1",
        "kind": "WebhookSet",
        "metadata": {"name": name},
        "spec": {"tenants": {"namespaceSelector": {"matchLabels": namespace_labels}}, "configurations": configurations},
    })
}

/// One webhook that sends the creation of ConfigMaps labelled `scope` to `backend`, to be denied or mutated.
pub fn configuration(kind: &str, name: &str, backend: &Backend, scope: &str) -> Value {
    let verb = if kind == MUTATING { "mutate" } else { "deny" };
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": name},
        "webhooks": [{
            "name": format!("{verb}.example.com"),
            "clientConfig": {"url": backend.url(&format!("/{verb}")), "caBundle": backend.ca.base64()},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
            "objectSelector": {"matchLabels": {"scope": scope}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }],
    })
}

/// A ConfigMap for the webhooks of `scope`. The backend refuses it if `verdict` is `deny`.
pub fn subject(scope: &str, verdict: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": "default", "name": "subject", "labels": {"scope": scope, "verdict": verdict}},
    })
}
