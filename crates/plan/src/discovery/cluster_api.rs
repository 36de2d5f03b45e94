//! Cluster API writes a kubeconfig Secret for each workload cluster. Its type says nothing, since AKS's provider gives it none.

use hookherd_api::CredentialSource;

use super::{Source, SourceKind, SourceObject, SourceObjects};

const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";

/// A cluster's CA, etcd and bootstrap Secrets have the same label, and other endings.
const SUFFIX: &str = "-kubeconfig";

pub(super) const SOURCE: Source = Source {
    name: "cluster-api",
    kind: SourceKind::Secret,
    label_selector: CLUSTER_NAME,
    name_suffix: SUFFIX,
    tenant_name,
    credentials: |cluster| Some(CredentialSource::Secret(format!("{cluster}{SUFFIX}"))),
};

fn tenant_name(secret: &SourceObject, all: &SourceObjects) -> Result<String, String> {
    let cluster = secret.labels.get(CLUSTER_NAME).cloned().unwrap_or_default();
    if secret.name.strip_suffix(SUFFIX) != Some(&cluster) {
        return Err(format!("the kubeconfig of the cluster {cluster} is in {cluster}{SUFFIX}"));
    }
    // On EKS and GKE a control plane writes a second kubeconfig, for people, and labels it as if it were another cluster's.
    // A cluster whose name really ends in -user has a control plane of its own.
    let first = cluster.strip_suffix("-user").and_then(|name| all.get(&format!("{name}{SUFFIX}")));
    match first.filter(|first| first.owner_uid == secret.owner_uid) {
        Some(first) => Err(format!("it is the kubeconfig for people of the cluster that {} is for", first.name)),
        None => Ok(cluster),
    }
}
