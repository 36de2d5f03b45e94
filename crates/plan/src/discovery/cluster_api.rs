//! Cluster API writes a kubeconfig Secret for each workload cluster. Its type says nothing, since AKS's provider gives it none.

use hookherd_api::CredentialSource;

use super::{Source, SourceKind, SourceObject, SourceObjects};

const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";

/// A cluster's CA, etcd and bootstrap Secrets have the same label, and other endings.
const SUFFIX: &str = "-kubeconfig";

const WRITERS_OF_BOTH: [&str; 2] = ["AWSManagedControlPlane", "GCPManagedControlPlane"];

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
        // These write both Secrets for each cluster, so this is known even while the first is away.
        None if cluster.ends_with("-user")
            && secret.owner_kind.as_deref().is_some_and(|kind| WRITERS_OF_BOTH.contains(&kind))
            && !all.contains_key(&format!("{cluster}-user{SUFFIX}")) =>
        {
            Err("it is the kubeconfig for people that its control plane writes".to_owned())
        }
        None => Ok(cluster),
    }
}
