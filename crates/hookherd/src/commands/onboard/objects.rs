//! The objects that onboarding makes.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hookherd_api::{Kind, TENANT_NAMESPACE, marks};
use hookherd_manifest::Labels;
use serde_json::{Value, json};

/// This label is on everything that a later run may overwrite.
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "hookherd-onboard");

/// The name of the namespace, the account, its role and its token in a tenant. It differs from the chart's names, so
/// that a hub can be its own tenant.
pub const NAME: &str = TENANT_NAMESPACE;

/// One rule of the account's ClusterRole.
pub struct Right {
    pub group: &'static str,
    pub resources: Vec<&'static str>,
    pub verbs: &'static [&'static str],
}

/// The account may manage every kind that a set can deliver, and read what shows whether a backend is ready.
pub fn rights() -> Vec<Right> {
    const READ: &[&str] = &["get", "list", "watch"];
    const MANAGE: &[&str] = &["get", "list", "watch", "create", "update", "delete"];
    let mut by_group = BTreeMap::<_, Vec<_>>::new();
    for kind in Kind::all().map(Kind::info) {
        by_group.entry(kind.group).or_default().push(kind.plural);
    }
    let delivered = by_group.into_iter().map(|(group, resources)| Right { group, resources, verbs: MANAGE });
    let backends = [
        Right { group: "", resources: vec!["services"], verbs: READ },
        Right { group: "discovery.k8s.io", resources: vec!["endpointslices"], verbs: READ },
        // `hookherd audit` looks at these.
        Right { group: "apiextensions.k8s.io", resources: vec!["customresourcedefinitions"], verbs: &["list"] },
        Right { group: "apiregistration.k8s.io", resources: vec!["apiservices"], verbs: &["list"] },
    ];
    delivered.chain(backends).collect()
}

/// The endpoint check's dry runs need this in the account's own namespace. No ConfigMap is ever stored.
pub fn check_right() -> Right {
    Right { group: "", resources: vec!["configmaps"], verbs: &["create"] }
}

/// A rollout reads the API server's counts of its calls to webhooks here.
const METRICS_URL: &str = "/metrics";

const RBAC: &str = "rbac.authorization.k8s.io";

fn object(api_version: &str, kind: &str, namespace: Option<&str>, name: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = json!(api_version);
    fields["kind"] = json!(kind);
    fields["metadata"]["name"] = json!(name);
    if let Some(namespace) = namespace {
        fields["metadata"]["namespace"] = json!(namespace);
    }
    fields
}

fn ours(api_version: &str, kind: &str, namespace: Option<&str>, name: &str, mut fields: Value) -> Value {
    fields["metadata"]["labels"] = json!({MANAGED_BY.0: MANAGED_BY.1});
    object(api_version, kind, namespace, name, fields)
}

fn binding(kind: &str, role: &str) -> Value {
    json!({
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
        "subjects": [{"kind": "ServiceAccount", "namespace": NAME, "name": NAME}],
    })
}

/// Returns an empty Secret for a managed CA, and the rights to that Secret alone. It is made here because RBAC cannot
/// limit the right to create to one name.
pub fn serving_secret(NamespacedName { namespace, name }: &NamespacedName) -> [Value; 4] {
    let rbac = format!("{RBAC}/v1");
    let role = format!("{NAME}:{name}");
    let at = Some(namespace.as_str());
    let mut secret =
        ours("v1", "Secret", at, name, json!({"type": "kubernetes.io/tls", "data": {"tls.crt": "", "tls.key": ""}}));
    secret["metadata"]["labels"][marks::SERVING_SECRET] = json!("true");
    let rule = json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": [name], "verbs": ["list", "watch", "update"]});
    [
        object("v1", "Namespace", None, namespace, json!({})),
        secret,
        ours(&rbac, "Role", at, &role, json!({"rules": [rule]})),
        ours(&rbac, "RoleBinding", at, &role, binding("Role", &role)),
    ]
}

/// Returns a namespace for probes, and the right to create `resources` there. Even a dry run needs that right.
pub fn probe_namespace(namespace: &str, resources: &[String]) -> [Value; 3] {
    let rbac = format!("{RBAC}/v1");
    let role = format!("{NAME}-probe");
    let at = Some(namespace);
    [
        ours("v1", "Namespace", None, namespace, json!({})),
        ours(&rbac, "Role", at, &role, json!({"rules": rules_for(resources, &["create"])})),
        ours(&rbac, "RoleBinding", at, &role, binding("Role", &role)),
    ]
}

/// Returns the right to read these resources everywhere. An API server asks it of whoever writes a policy with such parameters.
pub fn param_rights(resources: &[String]) -> [Value; 2] {
    let rbac = format!("{RBAC}/v1");
    let role = format!("{NAME}-params");
    [
        ours(&rbac, "ClusterRole", None, &role, json!({"rules": rules_for(resources, &["get", "list"])})),
        ours(&rbac, "ClusterRoleBinding", None, &role, binding("ClusterRole", &role)),
    ]
}

/// `resources` are written as in `deployments.apps`.
fn rules_for(resources: &[String], verbs: &[&str]) -> Value {
    let rule = |resource: &String| {
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        json!({"apiGroups": [group], "resources": [plural], "verbs": verbs})
    };
    resources.iter().map(rule).collect()
}

/// Returns the account's objects in the tenant, in the order in which they are made.
pub fn account() -> Vec<Value> {
    let rule =
        |Right { group, resources, verbs }| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let mut rules: Vec<_> = rights().into_iter().map(rule).collect();
    rules.push(json!({"nonResourceURLs": [METRICS_URL], "verbs": ["get"]}));
    let rbac = format!("{RBAC}/v1");
    vec![
        object("v1", "Namespace", None, NAME, json!({})),
        ours("v1", "ServiceAccount", Some(NAME), NAME, json!({"automountServiceAccountToken": false})),
        ours(&rbac, "ClusterRole", None, NAME, json!({"rules": rules})),
        ours(&rbac, "ClusterRoleBinding", None, NAME, binding("ClusterRole", NAME)),
        ours(&rbac, "Role", Some(NAME), NAME, json!({"rules": [rule(check_right())]})),
        ours(&rbac, "RoleBinding", Some(NAME), NAME, binding("Role", NAME)),
        token_secret(),
    ]
}

/// Returns the Secret for a token that does not expire, because a cluster that a webhook has locked cannot issue a new
/// one.
pub fn token_secret() -> Value {
    let fields = json!({
        "metadata": {"annotations": {"kubernetes.io/service-account.name": NAME}},
        "type": "kubernetes.io/service-account-token",
    });
    ours("v1", "Secret", Some(NAME), NAME, fields)
}

/// A TenantCluster's place on the hub, or a serving Secret's in a tenant.
#[derive(Clone)]
pub struct NamespacedName {
    pub namespace: String,
    pub name: String,
}

impl NamespacedName {
    /// The suffix is not `-kubeconfig`, because Cluster API uses that.
    pub fn secret_name(&self) -> String {
        format!("{}-hookherd", self.name)
    }

    pub fn namespace(&self, labels: Option<&Labels>) -> Value {
        object(
            "v1",
            "Namespace",
            None,
            &self.namespace,
            json!({"metadata": {"labels": labels.cloned().unwrap_or_default()}}),
        )
    }

    pub fn secret(&self, kubeconfig: &str) -> Value {
        let fields = json!({"data": {"kubeconfig": BASE64_STANDARD.encode(kubeconfig)}});
        ours("v1", "Secret", Some(&self.namespace), &self.secret_name(), fields)
    }

    pub fn tenant_cluster(&self, labels: &Labels) -> Value {
        let fields = json!({"metadata": {"labels": labels}, "spec": {"secretRef": {"name": self.secret_name()}}});
        object("hookherd.dev/v1alpha1", "TenantCluster", Some(&self.namespace), &self.name, fields)
    }
}
