//! Cluster API writes a kubeconfig Secret for each workload cluster.

use super::{Source, SourceKind};

const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";

fn kubeconfig_secret(cluster: &str) -> Option<String> {
    Some(format!("{cluster}-kubeconfig"))
}

pub(super) const SOURCE: Source = Source {
    name: "cluster-api",
    kind: SourceKind::Secret,
    label_selector: CLUSTER_NAME,
    field_selector: Some("type=cluster.x-k8s.io/secret"),
    tenant_name: |secret| {
        // A cluster's CA and etcd Secrets have the same type and label.
        secret.labels.as_ref()?.get(CLUSTER_NAME).filter(|name| kubeconfig_secret(name) == secret.name).cloned()
    },
    secret_name: kubeconfig_secret,
};
