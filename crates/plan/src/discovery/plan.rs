//! What discovery does in one namespace.

use std::collections::BTreeMap;

use hookherd_api::{
    ClusterProfileRef, CredentialSource, DeletionPolicy, Delivery, SecretRef, TenantCluster, TenantClusterSpec, marks,
};
use hookherd_manifest::Labels;
use hookherd_manifest::merge::{key_list, overlay};
use kube::ResourceExt;

use super::{Candidate, Source, SourceObjects};

#[derive(Debug)]
pub enum DiscoveryAction<'a> {
    Create(Box<TenantCluster>),
    /// Gives it these labels and this value of [`marks::MANAGED_LABELS`]. Its spec is a person's from creation on.
    Relabel(&'a TenantCluster, Labels, String),
    /// What called for it, of this source, is gone.
    Remove(&'a TenantCluster, &'static Source),
}

/// An object that gets no TenantCluster.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct PassedOver {
    /// It is the kind and the name.
    pub object: String,
    pub why: String,
}

impl PassedOver {
    fn new(source: &Source, name: &str, why: String) -> Self {
        Self { object: format!("{} {name}", source.kind), why }
    }
}

/// All that is found in a namespace which the controller does not cover.
pub fn outside_selector(found: &[(&'static Source, SourceObjects)]) -> Vec<PassedOver> {
    let why = || "its namespace is outside --namespace-selector".to_owned();
    found
        .iter()
        .flat_map(|(source, objects)| objects.keys().map(move |name| PassedOver::new(source, name, why())))
        .collect()
}

/// The mark names its own object, so a copy that a person makes under another name is theirs.
fn mark(source: &Source, namespace: &str, name: &str) -> String {
    format!("{}/{namespace}/{name}", source.name)
}

fn is_discovered_by(cluster: &TenantCluster, source: &Source) -> bool {
    let own = mark(source, &cluster.namespace().unwrap_or_default(), &cluster.name_any());
    // One that a person has given other credentials no longer depends on the tool's.
    cluster.annotations().get(marks::DISCOVERED) == Some(&own)
        && (source.credentials)(&cluster.name_any()).is_none_or(|own| cluster.spec.credential_source() == Some(own))
}

/// `found` has all of the namespace's objects, for each source that can be seen there.
pub fn plan<'a>(
    namespace: &str,
    found: &[(&'static Source, SourceObjects)],
    clusters: &[&'a TenantCluster],
) -> (Vec<DiscoveryAction<'a>>, Vec<PassedOver>) {
    let by_name: BTreeMap<_, _> = clusters.iter().map(|cluster| (cluster.name_any(), *cluster)).collect();
    let by_credentials: BTreeMap<_, _> =
        clusters.iter().filter_map(|cluster| Some((cluster.spec.credential_source()?, *cluster))).collect();
    let mut unclaimed = by_name.clone();
    let mut act_on = |candidate: Candidate<'_>| {
        if let Some(cluster) = by_name.get(&candidate.name).filter(|it| is_discovered_by(it, candidate.source)) {
            unclaimed.remove(&candidate.name);
            return Ok(relabel(cluster, &candidate.labels));
        }
        // A second TenantCluster for one cluster would only conflict with the first.
        let of_same_cluster = match (candidate.source.credentials)(&candidate.name) {
            Some(credentials) => by_credentials.get(&credentials),
            None => clusters.first(),
        };
        match (of_same_cluster, &candidate.object.obstacle) {
            (Some(cluster), _) => Err(format!("the TenantCluster {} is for that cluster already", cluster.name_any())),
            _ if by_name.contains_key(&candidate.name) => {
                Err(format!("another TenantCluster has the name {}", candidate.name))
            }
            (None, Some(obstacle)) => Err(obstacle.clone()),
            (None, None) => Ok(Some(DiscoveryAction::Create(Box::new(create(namespace, candidate))))),
        }
    };

    let mut actions = Vec::new();
    let mut passed_over = Vec::new();
    for (source, objects) in found {
        for object in objects.values() {
            match source.candidate(object, objects).and_then(&mut act_on) {
                Ok(action) => actions.extend(action),
                Err(why) => passed_over.push(PassedOver::new(source, &object.name, why)),
            }
        }
    }
    for cluster in unclaimed.into_values().filter(|cluster| cluster.metadata.deletion_timestamp.is_none()) {
        let source = found.iter().find(|(source, _)| is_discovered_by(cluster, source));
        actions.extend(source.map(|(source, _)| DiscoveryAction::Remove(cluster, source)));
    }
    (actions, passed_over)
}

fn relabel<'a>(cluster: &'a TenantCluster, carried: &Labels) -> Option<DiscoveryAction<'a>> {
    let managed = cluster.annotations().get(marks::MANAGED_LABELS);
    let labels = overlay(cluster.labels(), managed, carried);
    let keys = key_list(carried);
    (labels != *cluster.labels() || managed != Some(&keys)).then_some(DiscoveryAction::Relabel(cluster, labels, keys))
}

fn create(namespace: &str, Candidate { source, name, labels, .. }: Candidate<'_>) -> TenantCluster {
    let mut spec = TenantClusterSpec::default();
    match (source.credentials)(&name) {
        Some(CredentialSource::Secret(name)) => spec.secret_ref = Some(SecretRef { name, key: None }),
        Some(CredentialSource::ClusterProfile(name)) => spec.cluster_profile_ref = Some(ClusterProfileRef { name }),
        None => spec.delivery = Delivery::ManagedResource,
    }
    // Credentials that vanish are not a decision to take the cluster's policy away.
    if spec.delivery == Delivery::Direct {
        spec.deletion_policy = DeletionPolicy::Orphan;
    }
    let mut cluster = TenantCluster::new(&name, spec);
    cluster.metadata.namespace = Some(namespace.to_owned());
    cluster.annotations_mut().extend([
        (marks::DISCOVERED.to_owned(), mark(source, namespace, &name)),
        (marks::MANAGED_LABELS.to_owned(), key_list(&labels)),
    ]);
    cluster.metadata.labels = Some(labels);
    cluster
}
