//! Which TenantClusters other tools' objects call for.
//!
//! A new source is a file in this folder, and an entry in [`SOURCES`].

mod argocd;
mod cluster_api;
mod cluster_profile;
mod gardener;
mod plan;

use std::collections::BTreeMap;
use std::sync::Arc;

use hookherd_api::{CredentialSource, marks};
use hookherd_manifest::Labels;
use kube::core::ObjectMeta;
use strum::Display;

pub use self::plan::{DiscoveryAction, PassedOver, outside_selector, plan};

pub const SOURCES: [&Source; 4] = [&cluster_api::SOURCE, &argocd::SOURCE, &gardener::SOURCE, CLUSTER_PROFILE];
pub const CLUSTER_PROFILE: &Source = &cluster_profile::SOURCE;

/// A tool whose objects on the hub stand for clusters.
#[derive(Debug)]
pub struct Source {
    /// The value of `--discover`. It is also stored, in [`marks::DISCOVERED`].
    pub name: &'static str,
    pub kind: SourceKind,
    pub label_selector: &'static str,
    /// A selected object whose name ends otherwise has nothing to do with reaching a cluster.
    name_suffix: &'static str,
    /// The name of the TenantCluster that one of the objects in a namespace calls for, or why it calls for none.
    tenant_name: fn(&SourceObject, &SourceObjects) -> Result<String, String>,
    /// How the tenant of that name is reached. A tenant without credentials gets ManagedResources.
    credentials: fn(&str) -> Option<CredentialSource>,
}

/// The kind of a source's objects. The TenantCluster goes beside the object, or into it if that is a namespace.
#[derive(Clone, Copy, Debug, Display, PartialEq)]
pub enum SourceKind {
    Secret,
    Namespace,
    ClusterProfile,
}

/// What discovery needs of one of a source's objects.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceObject {
    pub name: String,
    labels: Labels,
    owner_uid: Option<String>,
    owner_kind: Option<String>,
    pub is_terminating: bool,
    /// Why its cluster cannot be reached yet. It gets no new TenantCluster, and keeps one that it has.
    obstacle: Option<String>,
}

impl SourceObject {
    #[must_use]
    pub fn with_obstacle(self, obstacle: Option<String>) -> Self {
        Self { obstacle, ..self }
    }
}

/// One source's objects in one namespace, by name.
pub type SourceObjects = BTreeMap<String, Arc<SourceObject>>;

/// A cluster that should have a TenantCluster.
#[derive(Clone, Debug)]
struct Candidate<'a> {
    source: &'static Source,
    object: &'a SourceObject,
    /// This is the TenantCluster's.
    name: String,
    labels: Labels,
}

impl Source {
    pub fn named(name: &str) -> Option<&'static Self> {
        SOURCES.into_iter().find(|source| source.name == name)
    }

    /// This is None for an object that the label selector takes and that is of no interest.
    pub fn object(&self, metadata: ObjectMeta) -> Option<SourceObject> {
        let owners = metadata.owner_references.unwrap_or_default();
        let owner = owners.iter().find(|owner| owner.controller == Some(true)).or(owners.first());
        Some(SourceObject {
            name: metadata.name.filter(|name| name.ends_with(self.name_suffix))?,
            labels: metadata.labels.unwrap_or_default(),
            owner_uid: owner.map(|owner| owner.uid.clone()),
            owner_kind: owner.map(|owner| owner.kind.clone()),
            is_terminating: metadata.deletion_timestamp.is_some(),
            obstacle: None,
        })
    }

    pub fn calls_for(&'static self, tenant: &str, objects: &SourceObjects) -> bool {
        objects.values().any(|object| self.candidate(object, objects).is_ok_and(|candidate| candidate.name == tenant))
    }

    /// The error says why the object is passed over.
    fn candidate<'a>(&'static self, object: &'a SourceObject, all: &SourceObjects) -> Result<Candidate<'a>, String> {
        let name = (self.tenant_name)(object, all)?;
        if object.labels.get(marks::DISCOVER).is_some_and(|value| value == "false") {
            return Err(format!("it has the label {}=false", marks::DISCOVER));
        }
        let mut labels = object.labels.clone();
        labels.retain(|key, value| !marks::shows_ownership(key, value, true));
        Ok(Candidate { source: self, object, name, labels })
    }
}
