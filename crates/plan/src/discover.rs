//! Which TenantClusters other tools' Secrets and namespaces call for.

use std::collections::{BTreeMap, BTreeSet};

use hookherd_api::{DeletionPolicy, Delivery, SecretRef, TenantCluster, TenantClusterSpec, marks};
use hookherd_manifest::Labels;
use hookherd_manifest::merge::{key_list, overlay};
use kube::ResourceExt;
use kube::core::ObjectMeta;
use strum::{Display, EnumString};

#[derive(Clone, Copy, Debug, Display, EnumString, Eq, Ord, PartialEq, PartialOrd)]
#[non_exhaustive]
pub enum Tool {
    #[strum(serialize = "cluster-api")]
    ClusterApi,
    #[strum(serialize = "argocd")]
    ArgoCd,
    #[strum(serialize = "gardener")]
    Gardener,
}

const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";

impl Tool {
    /// The label selector and the field selector of the tool's Secrets, or for Gardener of its namespaces.
    pub fn selectors(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::ClusterApi => (CLUSTER_NAME, Some("type=cluster.x-k8s.io/secret")),
            Self::ArgoCd => ("argocd.argoproj.io/secret-type=cluster", None),
            Self::Gardener => ("gardener.cloud/role=shoot", None),
        }
    }

    fn secret_of(self, cluster: &str) -> Option<String> {
        match self {
            Self::ClusterApi => Some(format!("{cluster}-kubeconfig")),
            Self::ArgoCd => Some(cluster.to_owned()),
            Self::Gardener => None,
        }
    }

    /// What one of those objects calls for, if anything.
    pub fn candidate(self, object: ObjectMeta) -> Option<Candidate> {
        let found = object.name?;
        let mut labels = object.labels?;
        let (namespace, name) = match self {
            // A cluster's CA and etcd Secrets have the same type and label.
            Self::ClusterApi => (
                object.namespace?,
                labels.get(CLUSTER_NAME).filter(|name| self.secret_of(name).as_ref() == Some(&found))?.clone(),
            ),
            Self::ArgoCd => (object.namespace?, found),
            Self::Gardener if object.deletion_timestamp.is_some() => return None,
            Self::Gardener => (found.clone(), found),
        };
        let secret = self.secret_of(&name);
        let is_wanted = labels.get(marks::DISCOVER).is_none_or(|value| value != "false");
        labels.retain(|key, value| !marks::shows_ownership(key, value, true));
        is_wanted.then_some(Candidate { tool: self, namespace, name, secret, labels })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub tool: Tool,
    pub namespace: String,
    /// Of the TenantCluster.
    pub name: String,
    pub secret: Option<String>,
    pub labels: Labels,
}

#[derive(Debug, PartialEq)]
pub enum Action<'a> {
    Create(Box<TenantCluster>),
    /// Gives it these labels and this value of [`marks::MANAGED_LABELS`]. Its spec is a person's from creation on.
    Relabel(&'a TenantCluster, Labels, String),
    /// What called for it, of this tool, is gone.
    Remove(&'a TenantCluster, Tool),
}

/// The mark names its own object, so a copy that a person makes under another name is theirs.
fn mark(tool: Tool, namespace: &str, name: &str) -> String {
    format!("{tool}/{namespace}/{name}")
}

fn is_discovered_by(cluster: &TenantCluster, tool: Tool) -> bool {
    let own = mark(tool, &cluster.namespace().unwrap_or_default(), &cluster.name_any());
    // One that a person has given other credentials no longer depends on the tool's.
    cluster.annotations().get(marks::DISCOVERED) == Some(&own)
        && tool
            .secret_of(&cluster.name_any())
            .is_none_or(|own| cluster.spec.secret_ref.as_ref().is_some_and(|to| to.name == own))
}

/// `candidates` must be complete for each of `tools` in every namespace of `clusters`.
pub fn plan<'a>(tools: &[Tool], candidates: &[Candidate], clusters: &[&'a TenantCluster]) -> Vec<Action<'a>> {
    let namespace =
        |cluster: &'a TenantCluster| -> &'a str { cluster.metadata.namespace.as_deref().unwrap_or_default() };
    let index = |key: fn(&'a TenantCluster) -> Option<&'a str>| -> BTreeMap<(&str, &str), &'a TenantCluster> {
        clusters.iter().filter_map(|cluster| Some(((namespace(cluster), key(cluster)?), *cluster))).collect()
    };
    let mut unclaimed = index(|cluster| cluster.metadata.name.as_deref());
    let by_name = unclaimed.clone();
    let by_secret = index(|cluster| Some(&cluster.spec.secret_ref.as_ref()?.name));

    let occupied: BTreeSet<&str> = by_name.keys().map(|(namespace, _)| *namespace).collect();
    let mut actions = Vec::new();
    for candidate in candidates {
        let key: (&str, &str) = (&candidate.namespace, &candidate.name);
        match by_name.get(&key) {
            Some(cluster) if is_discovered_by(cluster, candidate.tool) => {
                unclaimed.remove(&key);
                let managed = cluster.annotations().get(marks::MANAGED_LABELS);
                let labels = overlay(cluster.labels(), managed, &candidate.labels);
                let keys = key_list(&candidate.labels);
                if labels != *cluster.labels() || managed != Some(&keys) {
                    actions.push(Action::Relabel(cluster, labels, keys));
                }
            }
            // A second TenantCluster for one cluster would only conflict with the first.
            None if !candidate
                .secret
                .as_ref()
                .map_or(occupied.contains(key.0), |secret| by_secret.contains_key(&(key.0, secret))) =>
            {
                actions.push(Action::Create(Box::new(create(candidate))))
            }
            _ => {}
        }
    }
    for cluster in unclaimed.into_values().filter(|cluster| cluster.metadata.deletion_timestamp.is_none()) {
        actions.extend(
            tools.iter().find(|tool| is_discovered_by(cluster, **tool)).map(|tool| Action::Remove(cluster, *tool)),
        );
    }
    actions
}

fn create(candidate: &Candidate) -> TenantCluster {
    let mut spec = TenantClusterSpec::default();
    spec.secret_ref = candidate.secret.clone().map(|name| SecretRef { name, key: None });
    match candidate.secret {
        // A Secret that vanishes is not a decision to take the cluster's policy away.
        Some(_) => spec.deletion_policy = DeletionPolicy::Orphan,
        None => spec.delivery = Delivery::ManagedResource,
    }
    let mut cluster = TenantCluster::new(&candidate.name, spec);
    cluster.metadata.namespace = Some(candidate.namespace.clone());
    cluster.metadata.labels = Some(candidate.labels.clone());
    cluster.annotations_mut().extend([
        (marks::DISCOVERED.to_owned(), mark(candidate.tool, &candidate.namespace, &candidate.name)),
        (marks::MANAGED_LABELS.to_owned(), key_list(&candidate.labels)),
    ]);
    cluster
}
