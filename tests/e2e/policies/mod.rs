//! Admission policies get all that webhooks do.

mod delivery;
mod gate;
mod param_cache;
mod warn;
mod way_out;

use hookherd_testbed::{Api, check, fixtures, path};
use serde_json::{Value, json};

use crate::world::*;

const DENIES: &str = "object.metadata.labels.verdict != 'deny'";

fn object(kind: &str, name: &str, spec: Value) -> Value {
    let version = if kind.starts_with("Mutating") || servers::minor() < 30 { "v1beta1" } else { "v1" };
    json!({"apiVersion": format!("admissionregistration.k8s.io/{version}"), "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn on(group: &str, resource: &str) -> Value {
    json!([{"apiGroups": [group], "apiVersions": ["*"], "operations": ["*"], "resources": [resource]}])
}

fn binding_of(policy: &Value) -> Value {
    let (kind, name) = (policy["kind"].as_str().unwrap(), policy["metadata"]["name"].as_str().unwrap());
    let mut binding = object(&format!("{kind}Binding"), &format!("b-{name}"), json!({"policyName": name}));
    if kind.starts_with("Validating") {
        binding["spec"]["validationActions"] = json!(["Deny"]);
    }
    binding
}

/// A policy on the ConfigMaps whose scope is its own name, which is unique to the test and the tenant, and its binding.
fn pair(world: &World, expression: &str) -> [Value; 2] {
    let name = format!("{}-${{tenant.name}}", world.id);
    let constraints =
        json!({"resourceRules": on("", "configmaps"), "objectSelector": {"matchLabels": {"scope": name}}});
    let spec = json!({"matchConstraints": constraints, "validations": [{"expression": expression, "message": ""}]});
    let policy = object("ValidatingAdmissionPolicy", &name, spec);
    [policy.clone(), binding_of(&policy)]
}

/// Has the pair read the ConfigMap that [`param`] returns.
fn with_param([mut policy, mut binding]: [Value; 2]) -> [Value; 2] {
    policy["spec"]["paramKind"] = json!({"apiVersion": "v1", "kind": "ConfigMap"});
    policy["spec"]["validations"][0]["expression"] = json!("object.metadata.labels.verdict != params.data.refused");
    let name = &policy["metadata"]["name"];
    binding["spec"]["paramRef"] = json!({"namespace": "default", "name": name, "parameterNotFoundAction": "Deny"});
    [policy, binding]
}

fn param(tenant: &Tenant) -> Value {
    let metadata = json!({"namespace": "default", "name": tenant.namespace});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"refused": "deny"}})
}

impl Tenant {
    pub async fn allow_policies(&self) {
        let resources = ["validating", "mutating"]
            .map(|it| [format!("{it}admissionpolicies"), format!("{it}admissionpolicybindings")]);
        let verbs = ["list", "get", "watch", "create", "update", "delete"];
        let rules = json!([
            {"apiGroups": ["admissionregistration.k8s.io"], "resources": resources.concat(), "verbs": verbs},
            {"nonResourceURLs": ["/metrics"], "verbs": ["get"]},
        ]);
        self.grant("policies", rules).await;
    }

    async fn allow_params(&self) {
        self.grant("params", json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list"]}])).await;
    }

    /// Waits until the tenant refuses a ConfigMap of its own scope with these words.
    async fn refuses(&self, verdict: &str, words: &str) {
        eventually("a refusal", async || {
            let error = self.api.try_create(&fixtures::subject(&self.namespace, verdict)).await.err();
            check!(error.as_ref().is_some_and(|error| format!("{error:#}").contains(words)), "{error:?}")
        })
        .await;
    }

    async fn enforces(&self) {
        self.refuses("deny", "denied request: failed expression").await;
    }

    /// A flow of requests that the policy is meant to admit.
    fn flow(&self) -> (Api, Value) {
        (self.api.clone(), fixtures::subject(&self.namespace, "allow"))
    }
}

async fn tenant(world: &World, name: &str, server: usize) -> Tenant {
    let tenant = world.account(name, server).await;
    tenant.allow_policies().await;
    world.onboard(&tenant, json!({"kubeconfig": tenant.kubeconfig().to_string()}), json!({})).await;
    tenant
}

/// Makes the test's hub a tenant as well, and returns the path of its TenantCluster. It serves no mutating policies.
async fn hub_as_tenant(world: &World) -> String {
    let namespace = format!("{}-hub", world.id);
    let kubeconfig = std::fs::read_to_string(world.hub_cluster().admin_kubeconfig().unwrap()).unwrap();
    world.hub.create(&fixtures::namespace(&namespace, json!({"test": world.id}))).await.unwrap();
    world.hub.create(&fixtures::secret(&namespace, "hub", json!({"kubeconfig": kubeconfig}))).await.unwrap();
    path(&world.hub.create(&fixtures::tenant_cluster(&namespace, "hub")).await.unwrap())
}

async fn remove(world: &World, set: &str) {
    world.hub.delete(set).await.unwrap();
    gone(&world.hub, set).await;
}
