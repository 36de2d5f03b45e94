//! The ordinary sets: five, each with a backend of its own and two configurations of four webhooks.

use anyhow::Result;
use hookherd_testbed::Backend;
use hookherd_testbed::fixtures::{self, MUTATING, VALIDATING};
use serde_json::{Value, json};

pub const NAMES: [&str; 5] = ["images", "quotas", "labels", "sidecars", "routes"];

/// The set whose rules are changed.
pub const CHANGED: &str = NAMES[0];

pub struct Sets {
    backends: Vec<Backend>,
    pub are_checked: bool,
}

/// The resource that the first rule has after this change.
pub fn resource(change: u32) -> String {
    format!("things{change}")
}

/// A configuration whose webhooks have a bundle, and a URL with the tenant's name, for which `${tenant.name}` may stand.
pub fn configuration(kind: &str, prefix: &str, tenant: &str, backend: &Backend, change: u32) -> Value {
    let verb = if kind == MUTATING { "mutate" } else { "deny" };
    let webhook = |(index, resource): (usize, String)| {
        let exempt = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]});
        json!({
            "name": format!("{verb}-{index}.{prefix}.example.com"),
            "clientConfig": {"url": backend.url(&format!("/tenants/{tenant}/{verb}")), "caBundle": backend.ca.base64()},
            "rules": [{
                "apiGroups": [format!("{prefix}.example.com")],
                "apiVersions": ["v1"],
                "operations": ["CREATE", "UPDATE"],
                "resources": [resource],
            }],
            "namespaceSelector": {"matchExpressions": [exempt]},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "timeoutSeconds": 10,
        })
    };
    let resources = [resource(change), "widgets".into(), "gadgets".into(), "gizmos".into()];
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": format!("{prefix}-{tenant}")},
        "webhooks": resources.into_iter().enumerate().map(webhook).collect::<Value>(),
    })
}

pub fn of(name: &str, configurations: Vec<Value>) -> Value {
    fixtures::webhook_set(name, json!({"env": "bench"}), configurations)
}

impl Sets {
    pub async fn start() -> Result<Self> {
        Ok(Self { backends: futures::future::try_join_all(NAMES.map(|_| Backend::start())).await?, are_checked: true })
    }

    pub fn backend(&self, set: &str) -> &Backend {
        &self.backends[NAMES.iter().position(|name| *name == set).unwrap_or_default()]
    }

    /// A change is to one rule of the validating configuration.
    pub fn get(&self, name: &str, change: u32) -> Value {
        let configuration = |kind, change| configuration(kind, name, "${tenant.name}", self.backend(name), change);
        let mut set = of(name, vec![configuration(VALIDATING, change), configuration(MUTATING, 0)]);
        if !self.are_checked {
            set["spec"]["waitForBackend"] = json!(false);
            set["spec"]["checkInterval"] = json!("0s");
        }
        set
    }
}
