//! Which TenantClusters other tools' Secrets and namespaces call for.
//!
//! A new source is a file in this folder, and an entry in [`SOURCES`].

mod argocd;
mod cluster_api;
mod gardener;

use std::collections::{BTreeMap, BTreeSet};

use hookherd_api::{DeletionPolicy, Delivery, SecretRef, TenantCluster, TenantClusterSpec, marks};
use hookherd_manifest::Labels;
use hookherd_manifest::merge::{key_list, overlay};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::ResourceExt;
use kube::core::{ApiResource, ObjectMeta};

pub const SOURCES: [&Source; 3] = [&cluster_api::SOURCE, &argocd::SOURCE, &gardener::SOURCE];

/// A tool whose objects on the hub stand for clusters.
#[derive(Debug)]
pub struct Source {
    /// The value of `--discover`. It is also stored, in [`marks::DISCOVERED`].
    pub name: &'static str,
    pub kind: SourceKind,
    pub label_selector: &'static str,
    pub field_selector: Option<&'static str>,
    /// The name of the TenantCluster that one of the selected objects calls for, if it calls for one.
    tenant_name: fn(&ObjectMeta) -> Option<String>,
    /// The name of the Secret with that tenant's credentials. A tenant without one gets ManagedResources.
    secret_name: fn(&str) -> Option<String>,
}

/// The kind of a source's objects. Only their metadata is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SourceKind {
    /// The TenantCluster goes beside the Secret.
    Secret,
    /// The TenantCluster goes into the namespace.
    Namespace,
}

impl SourceKind {
    pub fn api_resource(self) -> ApiResource {
        match self {
            Self::Secret => ApiResource::erase::<Secret>(&()),
            Self::Namespace => ApiResource::erase::<Namespace>(&()),
        }
    }
}

impl Source {
    pub fn named(name: &str) -> Option<&'static Self> {
        SOURCES.into_iter().find(|source| source.name == name)
    }

    /// What one of the selected objects calls for, if anything.
    pub fn candidate(&'static self, object: ObjectMeta) -> Option<Candidate> {
        let name = (self.tenant_name)(&object)?;
        let namespace = match self.kind {
            SourceKind::Secret => object.namespace?,
            SourceKind::Namespace => object.name?,
        };
        let mut labels = object.labels?;
        let is_wanted = labels.get(marks::DISCOVER).is_none_or(|value| value != "false");
        labels.retain(|key, value| !marks::shows_ownership(key, value, true));
        is_wanted.then(|| Candidate { source: self, namespace, secret: (self.secret_name)(&name), name, labels })
    }
}

#[derive(Clone, Debug)]
pub struct Candidate {
    pub source: &'static Source,
    pub namespace: String,
    /// Of the TenantCluster.
    pub name: String,
    pub secret: Option<String>,
    pub labels: Labels,
}

#[derive(Debug)]
pub enum DiscoveryAction<'a> {
    Create(Box<TenantCluster>),
    /// Gives it these labels and this value of [`marks::MANAGED_LABELS`]. Its spec is a person's from creation on.
    Relabel(&'a TenantCluster, Labels, String),
    /// What called for it, of this source, is gone.
    Remove(&'a TenantCluster, &'static Source),
}

/// The mark names its own object, so a copy that a person makes under another name is theirs.
fn mark(source: &Source, namespace: &str, name: &str) -> String {
    format!("{}/{namespace}/{name}", source.name)
}

fn is_discovered_by(cluster: &TenantCluster, source: &Source) -> bool {
    let own = mark(source, &cluster.namespace().unwrap_or_default(), &cluster.name_any());
    // One that a person has given other credentials no longer depends on the tool's.
    cluster.annotations().get(marks::DISCOVERED) == Some(&own)
        && (source.secret_name)(&cluster.name_any())
            .is_none_or(|own| cluster.spec.secret_ref.as_ref().is_some_and(|to| to.name == own))
}

/// `candidates` must be complete for each of `sources` in every namespace of `clusters`.
pub fn plan<'a>(
    sources: &[&'static Source],
    candidates: &[Candidate],
    clusters: &[&'a TenantCluster],
) -> Vec<DiscoveryAction<'a>> {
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
            Some(cluster) if is_discovered_by(cluster, candidate.source) => {
                unclaimed.remove(&key);
                let managed = cluster.annotations().get(marks::MANAGED_LABELS);
                let labels = overlay(cluster.labels(), managed, &candidate.labels);
                let keys = key_list(&candidate.labels);
                if labels != *cluster.labels() || managed != Some(&keys) {
                    actions.push(DiscoveryAction::Relabel(cluster, labels, keys));
                }
            }
            // A second TenantCluster for one cluster would only conflict with the first.
            None if !candidate
                .secret
                .as_ref()
                .map_or(occupied.contains(key.0), |secret| by_secret.contains_key(&(key.0, secret))) =>
            {
                actions.push(DiscoveryAction::Create(Box::new(create(candidate))))
            }
            _ => {}
        }
    }
    for cluster in unclaimed.into_values().filter(|cluster| cluster.metadata.deletion_timestamp.is_none()) {
        actions.extend(
            sources
                .iter()
                .find(|source| is_discovered_by(cluster, source))
                .map(|source| DiscoveryAction::Remove(cluster, source)),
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
        (marks::DISCOVERED.to_owned(), mark(candidate.source, &candidate.namespace, &candidate.name)),
        (marks::MANAGED_LABELS.to_owned(), key_list(&candidate.labels)),
    ]);
    cluster
}
