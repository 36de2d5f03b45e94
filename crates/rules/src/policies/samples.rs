//! Requests like those that a cluster needs in order to recover, and those that hookherd makes.

use hookherd_api::{TENANT_NAMESPACE, marks};
use serde_json::{Value, json};

use crate::checked_webhook::{NAME_LABEL, NODE_LEASES, SYSTEM};

const ADMISSION: &str = "admissionregistration.k8s.io";
const NODE: &str = "system:node:node-1";
const IMAGE: &str = "registry.invalid/system:1.0";

#[derive(Clone)]
pub(super) struct Sample {
    pub operation: &'static str,
    /// This may have a subresource.
    pub resource: &'static str,
    pub namespace: String,
    pub object: Value,
    /// For an update, this is None if the old object is just like the new.
    old: Option<Value>,
    user: String,
    /// This tells it from other samples for the same resource.
    remark: &'static str,
}

fn account(namespace: &str, name: &str) -> String {
    format!("system:serviceaccount:{namespace}:{name}")
}

fn object(api_version: &str, kind: &str, namespace: &str, name: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = json!(api_version);
    fields["kind"] = json!(kind);
    fields["metadata"]["name"] = json!(name);
    if !namespace.is_empty() {
        fields["metadata"]["namespace"] = json!(namespace);
    }
    fields
}

impl Sample {
    fn new(operation: &'static str, resource: &'static str, user: &str, object: &Value) -> Self {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default().to_owned();
        Self { operation, resource, namespace, object: object.clone(), old: None, user: user.to_owned(), remark: "" }
    }

    pub fn group_and_version(&self) -> (&str, &str) {
        let api_version = self.object["apiVersion"].as_str().unwrap_or_default();
        api_version.split_once('/').unwrap_or(("", api_version))
    }

    pub fn resource_and_subresource(&self) -> (&str, &str) {
        self.resource.split_once('/').unwrap_or((self.resource, ""))
    }

    /// As in "CREATE of pods in kube-system".
    pub fn describe(&self) -> String {
        let place = if self.namespace.is_empty() { String::new() } else { format!(" in {}", self.namespace) };
        format!("{} of {}{place}{}", self.operation, self.resource, self.remark)
    }

    /// What an API server gives to a policy's expressions.
    pub fn inputs(&self) -> Value {
        let (group, version) = self.group_and_version();
        let (resource, subresource) = self.resource_and_subresource();
        let kind = json!({"group": group, "version": version, "kind": self.object["kind"]});
        let resource = json!({"group": group, "version": version, "resource": resource});
        let groups = match self.user.split(':').collect::<Vec<_>>()[..] {
            [_, "node", _] => json!(["system:nodes", "system:authenticated"]),
            [_, _, namespace, _] => {
                json!(["system:serviceaccounts", format!("system:serviceaccounts:{namespace}"), "system:authenticated"])
            }
            _ => json!(["system:authenticated"]),
        };
        let mut request = json!({
            "operation": self.operation, "name": self.object["metadata"]["name"], "dryRun": false, "options": {},
            "kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource,
            "userInfo": {"username": self.user, "groups": groups},
        });
        // An API server leaves out a field whose value is the empty string.
        for (field, value) in [("namespace", self.namespace.as_str()), ("subResource", subresource)] {
            if !value.is_empty() {
                request[field] = json!(value);
            }
        }
        let name = &self.namespace;
        json!({
            "request": request,
            "object": (self.operation != "DELETE").then_some(&self.object),
            "oldObject": (self.operation != "CREATE").then(|| self.old.as_ref().unwrap_or(&self.object)),
            "namespaceObject": (!name.is_empty()).then(|| json!({"metadata": {"name": name, "labels": {NAME_LABEL: name}}})),
        })
    }
}

fn pod(name: &str, container: Value, mut spec: Value) -> Value {
    spec["containers"] = json!([container]);
    spec["containers"][0]["name"] = json!(name);
    spec["containers"][0]["image"] = json!(IMAGE);
    spec["containers"][0]["imagePullPolicy"] = json!("IfNotPresent");
    spec["serviceAccountName"] = json!(name);
    spec["restartPolicy"] = json!("Always");
    spec["securityContext"] = json!({});
    spec["priorityClassName"] = json!("system-cluster-critical");
    spec["tolerations"] = json!([{"key": "CriticalAddonsOnly", "operator": "Exists"}]);
    let metadata = json!({"generateName": format!("{name}-"), "labels": {"k8s-app": name}});
    object(
        "v1",
        "Pod",
        SYSTEM,
        &format!("{name}-x1"),
        json!({"metadata": metadata, "spec": spec, "status": {"phase": "Pending"}}),
    )
}

/// A pod like the cluster's DNS, and one like its network plugin.
pub(super) fn of_system_pods() -> Vec<Sample> {
    let dns = json!({
        "ports": [{"name": "dns", "containerPort": 53, "protocol": "UDP"}],
        "resources": {"limits": {"memory": "170Mi"}, "requests": {"cpu": "100m", "memory": "70Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
            "capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]},
        },
    });
    let dns = pod("dns", dns, json!({"volumes": [{"name": "config", "configMap": {"name": "dns"}}]}));
    let network = json!({"resources": {}, "securityContext": {"privileged": true}});
    let volumes = json!([{"name": "modules", "hostPath": {"path": "/lib/modules", "type": ""}}]);
    let network = pod("network", network, json!({"hostNetwork": true, "volumes": volumes}));
    let target = json!({"target": {"kind": "Node", "name": "node-1"}});
    vec![
        Sample {
            remark: ", such as DNS",
            ..Sample::new("CREATE", "pods", &account(SYSTEM, "replicaset-controller"), &dns)
        },
        Sample {
            remark: ", such as a privileged network plugin",
            ..Sample::new("CREATE", "pods", &account(SYSTEM, "daemon-set-controller"), &network)
        },
        Sample::new(
            "CREATE",
            "pods/binding",
            "system:kube-scheduler",
            &object("v1", "Binding", SYSTEM, "dns-x1", target),
        ),
        Sample::new("UPDATE", "pods/status", NODE, &dns),
    ]
}

fn lease(namespace: &str, name: &str) -> Value {
    let spec = json!({"holderIdentity": "one", "leaseDurationSeconds": 15, "renewTime": "2030-01-01T00:00:00.000000Z"});
    object("coordination.k8s.io/v1", "Lease", namespace, name, json!({"spec": spec}))
}

/// What the control plane and the nodes need in order to stay alive.
pub(super) fn of_control_plane() -> Vec<Sample> {
    let labels = json!({"kubernetes.io/hostname": "node-1", "kubernetes.io/os": "linux"});
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let node =
        object("v1", "Node", "", "node-1", json!({"metadata": {"labels": labels}, "spec": {}, "status": status}));
    let spec = json!({"spec": {"audiences": ["api"], "expirationSeconds": 3600}});
    let token = object("authentication.k8s.io/v1", "TokenRequest", SYSTEM, "dns", spec);
    vec![
        Sample::new("UPDATE", "leases", "system:kube-scheduler", &lease(SYSTEM, "kube-scheduler")),
        Sample::new("UPDATE", "leases", NODE, &lease(NODE_LEASES, "node-1")),
        Sample::new("CREATE", "leases", NODE, &lease(NODE_LEASES, "node-1")),
        Sample::new("CREATE", "nodes", NODE, &node),
        Sample::new("UPDATE", "nodes", NODE, &node),
        Sample::new("UPDATE", "nodes/status", NODE, &node),
        // The request is to the core group, whatever its body says.
        Sample::new("CREATE", "serviceaccounts/token", NODE, &object("v1", "TokenRequest", SYSTEM, "dns", token)),
    ]
}

/// The writes to webhook configurations of these names by which hookherd delivers, opens, disables and removes them.
pub(super) fn of_delivery(names: &[&str]) -> Vec<Sample> {
    let webhook = json!({
        "name": "check.example.com",
        "clientConfig": {"service": {"namespace": "example", "name": "check", "port": 443}, "caBundle": "Cg=="},
        "rules": [{
            "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"], "scope": "*",
        }],
        "failurePolicy": "Fail", "matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {},
        "sideEffects": "None", "timeoutSeconds": 10, "admissionReviewVersions": ["v1"],
    });
    let metadata = json!({"labels": {marks::OWNER: "0".repeat(32)}, "annotations": {marks::SET: "example"}});
    let user = account(TENANT_NAMESPACE, TENANT_NAMESPACE);
    let kinds = [
        ("ValidatingWebhookConfiguration", "validatingwebhookconfigurations"),
        ("MutatingWebhookConfiguration", "mutatingwebhookconfigurations"),
    ];
    let mut samples = Vec::new();
    for (name, (kind, resource)) in names.iter().flat_map(|name| kinds.map(|kind| (name, kind))) {
        let old =
            object(&format!("{ADMISSION}/v1"), kind, "", name, json!({"metadata": metadata, "webhooks": [webhook]}));
        let update = |field: &str, value: Value, remark| {
            let mut new = old.clone();
            new["webhooks"][0][field] = value;
            Sample { old: Some(old.clone()), remark, ..Sample::new("UPDATE", resource, &user, &new) }
        };
        let disabled = json!([{"name": "hookherd.dev/disabled", "expression": "false"}]);
        samples.extend([
            update("failurePolicy", json!("Ignore"), " that lets a webhook fail open"),
            update("matchConditions", disabled, " that disables a webhook"),
            Sample::new("CREATE", resource, &user, &old),
            Sample::new("DELETE", resource, &user, &old),
        ]);
    }
    samples
}

/// What break-glass needs on the hub. `controller` is the controller's namespace, and `tenants` one that has TenantClusters.
pub(super) fn of_hub(controller: &str, tenants: &str) -> Vec<Sample> {
    let ours = |kind, namespace| object("hookherd.dev/v1alpha1", kind, namespace, "example", json!({"spec": {}}));
    let metadata = json!({"labels": {marks::RECORD: "true"}, "annotations": {marks::SET: "example"}});
    let record = json!({"metadata": metadata, "data": {"format": "1"}, "binaryData": {"record.json.gz": ""}});
    let record = object("v1", "ConfigMap", controller, "hookherd-set-example", record);
    let requests = [
        ("CREATE", "webhookoverrides", ours("WebhookOverride", "")),
        ("DELETE", "webhookoverrides", ours("WebhookOverride", "")),
        ("UPDATE", "webhooksets/status", ours("WebhookSet", "")),
        ("UPDATE", "tenantclusters/status", ours("TenantCluster", tenants)),
        ("UPDATE", "leases", lease(controller, "hookherd")),
        ("CREATE", "configmaps", record.clone()),
        ("UPDATE", "configmaps", record),
    ];
    let user = account(controller, "hookherd");
    requests.iter().map(|(operation, resource, object)| Sample::new(operation, resource, &user, object)).collect()
}
