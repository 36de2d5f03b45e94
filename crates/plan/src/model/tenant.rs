//! A tenant, as its own planner and as a set's planner see it.

use std::sync::Arc;

use hookherd_api::{
    Conditions, DeletionPolicy, Delivery, Reason, SetStatus, State, TenantCluster, TenantClusterSpec,
    TenantClusterStatus, Verdict, marks,
};
use hookherd_manifest::{Labels, Revision};
use jiff::Timestamp;
use kube::core::FinalizerExt;
use kube::core::ObjectMeta;

use super::{Seed, SetRecord, SetView, Sets, Shoot};

/// Everything on the hub that bears on one tenant.
#[derive(Clone, Debug)]
pub struct TenantView {
    pub cluster: Arc<TenantCluster>,
    pub namespace_labels: Arc<Labels>,
    pub sets: Arc<Sets>,
    /// The TenantCluster is being deleted along with hookherd's CRDs, which orphans everything.
    pub uninstalling: bool,
    /// For ManagedResource delivery, the tenant's namespace or why it cannot be seen. None until it is listed.
    pub seed: Option<Result<Seed, Verdict>>,
    /// While it is being deleted, the TenantClusters for which [`TenantSummary::may_succeed`] holds.
    pub peers: Vec<TenantSummary>,
}

impl TenantView {
    pub fn terminating(&self) -> bool {
        self.cluster.metadata.deletion_timestamp.is_some()
    }

    /// With ManagedResource delivery, a connection is optional, and of use only while the shoot's API server runs.
    pub fn wants_connection(&self) -> bool {
        self.cluster.spec.delivery == Delivery::Direct
            || (self.cluster.spec.secret_ref.is_some() && self.seed.is_some() && self.is_awake())
    }

    pub(crate) fn is_awake(&self) -> bool {
        !matches!(self.shoot(), Shoot::Hibernated | Shoot::Deleting | Shoot::Migrating)
    }

    pub(crate) fn shoot(&self) -> Shoot {
        self.seed.iter().flatten().next().map_or(Shoot::Awake, |seed| seed.shoot)
    }

    pub(crate) fn record(&self, set: &str) -> Option<&SetRecord> {
        self.sets.records.get(set).map(AsRef::as_ref)
    }

    pub(crate) fn revision(&self, set: &str, id: &str) -> Option<&Arc<Revision>> {
        self.record(set)?.revision(id)
    }

    pub(crate) fn selected_by(&self, set: &SetView) -> bool {
        set.selects(&self.cluster, &self.namespace_labels)
    }

    /// `Orphan` on either side wins.
    pub(crate) fn policy(&self, of_set: DeletionPolicy) -> DeletionPolicy {
        if self.uninstalling || self.cluster.spec.deletion_policy == DeletionPolicy::Orphan {
            DeletionPolicy::Orphan
        } else {
            of_set
        }
    }
}

/// A TenantCluster, with the labels of its namespace if the controller's own selector covers it.
#[derive(Clone, Debug)]
pub struct TenantSummary {
    pub cluster: Arc<TenantCluster>,
    pub namespace_labels: Option<Arc<Labels>>,
}

impl TenantSummary {
    /// Whether a tenant loop runs for it.
    pub fn is_managed(&self) -> bool {
        self.namespace_labels.is_some() && (!self.is_terminating() || self.cluster.has_finalizer(marks::FINALIZER))
    }

    /// The tenant as it counts while no process keeps its status, whatever that last said.
    #[must_use]
    pub fn unreachable(mut self, why: &str) -> Self {
        let cluster = Arc::make_mut(&mut self.cluster);
        let generation = cluster.metadata.generation;
        let status = cluster.status.get_or_insert_default();
        status.conditions =
            status.conditions.next(State::Unknown, Reason::Unreachable, why, generation, Timestamp::UNIX_EPOCH);
        status.observed_generation = generation;
        for entry in status.sets.iter_mut().filter(|entry| entry.reason != Reason::Removed) {
            (entry.reason, entry.message) = (Reason::Unreachable, why.to_owned());
        }
        self
    }

    /// The tenant as it counts while its spec cannot be read: by its labels, and as unknown.
    pub fn unreadable(metadata: ObjectMeta, why: &str, namespace_labels: Option<Arc<Labels>>) -> Self {
        let generation = metadata.generation;
        let conditions =
            Conditions::default().next(State::Unknown, Reason::Unreadable, why, generation, Timestamp::UNIX_EPOCH);
        let status =
            TenantClusterStatus { conditions, observed_generation: generation, ..TenantClusterStatus::default() };
        let cluster = TenantCluster { metadata, spec: TenantClusterSpec::default(), status: Some(status) };
        Self { cluster: Arc::new(cluster), namespace_labels }
    }

    pub fn why_unreadable(&self) -> Option<&str> {
        let status =
            self.cluster.status.as_ref().filter(|it| it.observed_generation == self.cluster.metadata.generation)?;
        status.conditions.ready().filter(|ready| ready.reason == Reason::Unreadable).map(|ready| ready.message.as_str())
    }

    /// Whether it may be `other` under a new name: it is for the same cluster, or has yet to say for which.
    pub fn may_succeed(&self, other: &TenantCluster) -> bool {
        self.namespace_labels.is_some()
            && !self.is_terminating()
            && (self.is_about_to_connect(other) || self.has_cluster_of(other))
    }

    /// Whether it is new, or is beside `other` and may be waiting for its Secret.
    pub(crate) fn is_about_to_connect(&self, other: &TenantCluster) -> bool {
        let (own, others) = (&self.cluster.metadata, &other.metadata);
        let is_beside = own.namespace == others.namespace && own.creation_timestamp >= others.creation_timestamp;
        let is_new = self.cluster.status.as_ref().is_none_or(|status| status.conditions.ready().is_none());
        is_new || (is_beside && !self.has_connected())
    }

    pub(crate) fn has_cluster_of(&self, other: &TenantCluster) -> bool {
        let id = |cluster: &TenantCluster| cluster.status.as_ref()?.cluster_id.clone();
        let (own, others) = (&self.cluster.spec, &other.spec);
        let has_same_way = match (own.delivery, others.delivery) {
            (Delivery::ManagedResource, Delivery::ManagedResource) => true,
            _ => {
                own.secret_ref == others.secret_ref
                    && own.cluster_profile_ref == others.cluster_profile_ref
                    && own.server == others.server
            }
        };
        match id(&self.cluster).zip(id(other)) {
            Some((own, others)) => own == others,
            None => has_same_way && self.cluster.metadata.namespace == other.metadata.namespace,
        }
    }

    pub(crate) fn is_terminating(&self) -> bool {
        self.cluster.metadata.deletion_timestamp.is_some()
    }

    pub fn is_selected_by(&self, set: &SetView) -> bool {
        !self.is_terminating()
            && self.namespace_labels.as_ref().is_some_and(|labels| set.selects(&self.cluster, labels))
    }

    pub(crate) fn has_connected(&self) -> bool {
        let uses_managed_resource = self.cluster.spec.delivery != Delivery::Direct;
        self.cluster.status.as_ref().is_some_and(|status| status.kubernetes_version.is_some() || uses_managed_resource)
    }

    pub fn entry(&self, set: &str) -> Option<&SetStatus> {
        self.cluster.status.as_ref()?.set(set)
    }

    pub fn holds(&self, set: &SetView) -> bool {
        self.entry(&set.name).is_some_and(|entry| !entry.objects.is_empty())
    }
}
