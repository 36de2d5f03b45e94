//! The hub as the planners see it.

use std::collections::BTreeMap;
use std::sync::Arc;

use hookherd_api::{DeletionPolicy, Delivery, Gardener, Kind, Rollout, TenantCluster, Verdict, WebhookSet, marks};
use hookherd_manifest::{CaSource, Labels, Override, Revision, hash, render};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{FinalizerExt, Selector, SelectorExt};

use crate::Record;
use crate::ca::{Settings, Trust};
use crate::gardener::{Seed, Shoot};

/// A set without its status, so that two views are equal unless a tenant could care.
#[derive(Clone, Debug, PartialEq)]
pub struct SetView {
    pub name: String,
    pub(crate) generation: Option<i64>,
    pub(crate) created: Option<Timestamp>,
    namespace_selector: Selector,
    cluster_selector: Selector,
    /// The revision that the spec asks for.
    pub(crate) target: Arc<Revision>,
    /// Why no tenant can have the target.
    pub(crate) invalid: Option<Verdict>,
    pub(crate) waits_for_backend: bool,
    pub(crate) rollout: Option<Rollout>,
    /// Of the spec but for `suspend`. A rollout that has failed is tried again when this changes.
    pub(crate) attempt: String,
    reported_stable: ReportedStable,
    pub(crate) approval: Option<String>,
    pub(crate) adopt: bool,
    pub(crate) gardener: Gardener,
    pub(crate) suspend: bool,
    pub(crate) policy: DeletionPolicy,
    pub terminating: bool,
    pub has_finalizer: bool,
    pub ca: Settings,
}

/// `status.stableRevision`. It only repeats what the record has said, so its change is no reason to wake a tenant.
#[derive(Clone, Debug)]
struct ReportedStable(Option<String>);

impl PartialEq for ReportedStable {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Debug, thiserror::Error)]
#[error("its selector is not valid: {0}")]
pub struct InvalidSelector(String);

impl SetView {
    /// With `uninstalling`, the set is being deleted along with hookherd's CRDs, which orphans everything.
    pub fn new(set: &WebhookSet, uninstalling: bool) -> Result<Self, InvalidSelector> {
        let selector = |selector: &LabelSelector| -> Result<Selector, InvalidSelector> {
            Selector::try_from(selector.clone()).map_err(|error| InvalidSelector(error.0))
        };
        let target = Revision::of(&set.spec);
        Ok(Self {
            name: set.name_any(),
            generation: set.metadata.generation,
            created: set.creation_timestamp().map(|time| time.0),
            namespace_selector: selector(&set.spec.tenants.namespace_selector)?,
            cluster_selector: selector(&set.spec.tenants.cluster_selector)?,
            invalid: render::objection(&target.spec),
            waits_for_backend: set.spec.wait_for_backend != Some(false),
            rollout: set.spec.rollout.clone(),
            attempt: hash(
                &{
                    let mut spec = set.spec.clone();
                    spec.suspend = false;
                    spec
                },
                12,
            ),
            reported_stable: ReportedStable(set.status.as_ref().and_then(|status| status.stable_revision.clone())),
            approval: set.annotations().get(marks::APPROVE).cloned(),
            target: Arc::new(target),
            ca: Settings::of(set.spec.ca.as_ref(), set.annotations().get(marks::ROTATE_CA)),
            adopt: set.spec.adopt,
            gardener: set.spec.gardener.clone().unwrap_or_default(),
            suspend: set.spec.suspend,
            policy: if uninstalling { DeletionPolicy::Orphan } else { set.spec.deletion_policy },
            terminating: set.metadata.deletion_timestamp.is_some(),
            has_finalizer: set.has_finalizer(marks::FINALIZER),
        })
    }

    pub(crate) fn reported_stable(&self) -> Option<&String> {
        self.reported_stable.0.as_ref()
    }

    /// The revision that the set's status calls stable, if the record is from before that. A status that merely lags
    /// names a revision that the record knows and has moved on from.
    pub(crate) fn forgotten_stable(&self, record: &Record) -> Option<&String> {
        let reported = self.reported_stable().filter(|id| record.stable.as_ref() != Some(id))?;
        let is_unknown = record.revision(reported).is_none() && record.revision(&self.target.id).is_none();
        let is_doubted = record.unproven.contains(reported) || record.failed.contains(reported);
        (record.stable.is_none() || is_unknown || is_doubted || *reported == self.target.id).then_some(reported)
    }

    pub(crate) fn managed_resource(&self) -> String {
        // The Secret's name is nine characters longer, and may have 253.
        let own =
            || format!("hookherd-{}", if self.name.len() > 235 { hash(&self.name, 32) } else { self.name.clone() });
        self.gardener.managed_resource_name.clone().unwrap_or_else(own)
    }

    pub fn selects(&self, cluster: &TenantCluster, namespace_labels: &Labels) -> bool {
        self.namespace_selector.matches(namespace_labels) && self.cluster_selector.matches(cluster.labels())
    }
}

/// Every set and every record, by set name. Either may exist without the other.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sets {
    pub views: BTreeMap<String, Arc<SetView>>,
    pub records: BTreeMap<String, Arc<Record>>,
    pub hooks: Hooks,
    /// By their own names, those that the controller may apply.
    pub overrides: BTreeMap<String, Arc<Override>>,
}

/// The interpreter webhooks that are consulted about each kind. Each is a hash, which changes when the hook does.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hooks {
    pub retain: BTreeMap<Kind, String>,
    pub health: BTreeMap<Kind, String>,
}

impl Sets {
    /// Whether some set's revision is about to be stored.
    pub fn awaits_revision(&self) -> bool {
        let is_stored =
            |set: &SetView| self.records.get(&set.name).is_some_and(|record| record.revision(&set.target.id).is_some());
        self.views.values().any(|set| set.invalid.is_none() && !set.terminating && !is_stored(set))
    }

    pub(crate) fn tombstone(&self, set: &str) -> Option<DeletionPolicy> {
        Some(self.records.get(set)?.tombstone.as_ref()?.policy)
    }
}

/// Everything on the hub that bears on one tenant.
#[derive(Clone, Debug)]
pub struct TenantView {
    pub cluster: Arc<TenantCluster>,
    pub namespace_labels: Arc<Labels>,
    pub sets: Arc<Sets>,
    /// The TenantCluster is being deleted along with hookherd's CRDs, which orphans everything.
    pub uninstalling: bool,
    /// By set and [`CaSource::id`], the CAs that are kept in the tenant itself.
    pub local_cas: BTreeMap<(String, String), Trust>,
    /// For ManagedResource delivery, the tenant's namespace or why it cannot be seen. None until it is listed.
    pub seed: Option<Result<Seed, Verdict>>,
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

    pub(crate) fn revision(&self, set: &str, id: &str) -> Option<&Revision> {
        self.sets.records.get(set)?.revision(id).map(AsRef::as_ref)
    }

    pub(crate) fn trust(&self, set: &str, source: &CaSource) -> Option<&Trust> {
        match source.in_tenant() {
            Some(_) => self.local_cas.get(&(set.to_owned(), source.id())),
            None => self.sets.records.get(set)?.cas.get(&source.id()),
        }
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
