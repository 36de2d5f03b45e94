//! The sets on the hub, with their records and overrides.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{
    Command, DeletionPolicy, Gardener, Kind, Reason, Rollout, Span, TenantCluster, Verdict, WebhookSet, marks,
};
use hookherd_manifest::render::TenantVariables;
use hookherd_manifest::warn_copy;
use hookherd_manifest::{CaSource, Labels, ObjectKey, Override, Revision, hash, render};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::ResourceExt;
use kube::core::FinalizerExt;

use super::record::{RolloutState, Stage};
use super::reported::Reported;
use super::{CaSettings, InvalidSelector, Selectors, SetRecord};

/// A set without its status, so that two views are equal unless a tenant could care.
#[derive(Clone, Debug, PartialEq)]
pub struct SetView {
    pub name: String,
    pub generation: Option<i64>,
    pub(crate) created: Option<Timestamp>,
    pub(crate) selectors: Selectors,
    /// The revision that the spec asks for.
    pub(crate) target: Arc<Revision>,
    /// Why no tenant can have the target.
    pub(crate) invalid: Option<Verdict>,
    pub(crate) waits_for_backend: bool,
    /// This is None if the checks at rest are turned off.
    pub(crate) check_interval: Option<Duration>,
    pub(crate) rollout: Option<Rollout>,
    /// Of the spec but for `suspend`. A rollout that has failed is tried again when this changes.
    pub attempt: String,
    pub(crate) reported: Unwatched<Reported>,
    /// The field manager that last wrote the revision's fields, and when.
    pub(crate) author: Unwatched<Option<(String, Option<Timestamp>)>>,
    pub command: Unwatched<Option<Command>>,
    pub(crate) approval: Option<String>,
    pub(crate) adopt: bool,
    pub(crate) gardener: Gardener,
    pub(crate) suspend: bool,
    pub(crate) policy: DeletionPolicy,
    pub terminating: bool,
    pub has_finalizer: bool,
    pub ca: CaSettings,
}

/// A part of a set whose change is no reason to wake a tenant, because the record will follow it or has gone before.
#[derive(Clone, Debug)]
pub struct Unwatched<T>(T);

impl<T> PartialEq for Unwatched<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Deref for Unwatched<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

fn author(set: &WebhookSet) -> Option<(String, Option<Timestamp>)> {
    const FIELDS: [&str; 7] =
        ["f:acknowledge", "f:patches", "f:tenantOwned", "f:probe", "f:ca", "f:endpoint", "f:configurations"];
    let rank = |entry: &ManagedFieldsEntry| {
        let spec = &entry.fields_v1.as_ref()?.0["f:spec"];
        // Times have whole seconds, and of two writers in the same one the owner of the configurations is likelier.
        Some((entry.time.as_ref().map(|time| time.0), FIELDS.iter().rposition(|field| spec.get(field).is_some())?))
    };
    let ((time, _), entry) =
        set.managed_fields().iter().filter_map(|it| Some((rank(it)?, it))).max_by_key(|it| it.0)?;
    Some((entry.manager.clone()?, time))
}

impl SetView {
    pub fn new(set: &WebhookSet) -> Result<Self, InvalidSelector> {
        let target = Revision::of(&set.spec);
        let mut unsuspended = set.spec.clone();
        unsuspended.suspend = false;
        // A set from before this field gets its default on reading, and that must retry no failed rollout.
        unsuspended.check_interval.take_if(|interval| *interval == Span::check_interval());
        let check_interval = set.spec.check_interval.clone().unwrap_or_else(Span::check_interval);
        Ok(Self {
            name: set.name_any(),
            generation: set.metadata.generation,
            created: set.creation_timestamp().map(|time| time.0),
            selectors: Selectors::new(&set.spec.tenants)?,
            invalid: render::objection(&target.spec),
            waits_for_backend: set.spec.wait_for_backend != Some(false),
            check_interval: Some(check_interval.duration().unsigned_abs()).filter(|interval| !interval.is_zero()),
            rollout: set.spec.rollout.clone(),
            attempt: hash(&unsuspended, 12),
            reported: Unwatched(set.status.as_ref().map(Reported::of).unwrap_or_default()),
            author: Unwatched(author(set)),
            command: Unwatched(set.annotations().get(marks::COMMAND).and_then(|text| serde_json::from_str(text).ok())),
            approval: set.annotations().get(marks::APPROVE).cloned(),
            target: Arc::new(target),
            ca: CaSettings::of(set.spec.ca.as_ref(), set.annotations().get(marks::ROTATE_CA)),
            adopt: set.spec.adopt,
            gardener: set.spec.gardener.clone().unwrap_or_default(),
            suspend: set.spec.suspend,
            policy: set.spec.deletion_policy,
            terminating: set.metadata.deletion_timestamp.is_some(),
            has_finalizer: set.has_finalizer(marks::FINALIZER),
        })
    }

    /// The id of the revision that its spec asks for.
    pub fn revision(&self) -> &str {
        &self.target.id
    }

    /// The set as it counts while it is deleted along with hookherd's CRDs, or with `--cascade=orphan`.
    #[must_use]
    pub fn orphaning(self) -> Self {
        Self { policy: DeletionPolicy::Orphan, ..self }
    }

    pub(crate) fn managed_resource(&self) -> String {
        // The Secret's name is nine characters longer, and may have 253.
        let own =
            || format!("hookherd-{}", if self.name.len() > 235 { hash(&self.name, 32) } else { self.name.clone() });
        self.gardener.managed_resource_name.clone().unwrap_or_else(own)
    }

    pub fn has_selectors_of(&self, other: &Self) -> bool {
        self.selectors == other.selectors
    }

    pub fn selects(&self, cluster: &TenantCluster, namespace_labels: &Labels) -> bool {
        self.selectors.select(cluster, namespace_labels)
    }

    /// Whether the spec, or a revision in the record, has an object of this name in a tenant.
    pub fn has_named(&self, key: &ObjectKey, record: Option<&SetRecord>, variables: &TenantVariables) -> bool {
        let mut revisions = [&self.target].into_iter().chain(record.into_iter().flat_map(|record| &record.revisions));
        let is_named = |manifest| render::key(manifest, variables).as_ref() == Some(key);
        revisions.any(|revision| revision.spec.configurations.iter().any(is_named))
    }

    /// How long the newest wave of a rollout only warns, unless it enforces.
    pub(crate) fn warn_time(&self, rollout: &RolloutState, record: Option<&SetRecord>) -> Option<SignedDuration> {
        let time = self.rollout.as_ref()?.warn_for.as_ref()?.duration();
        let new = &self.target.spec;
        let is_validating =
            |manifest| Kind::of(manifest).is_some_and(|kind| [warn_copy::POLICY, warn_copy::BINDING].contains(&kind));
        let stable = record.and_then(|it| it.revision(it.stable.as_ref()?)).filter(|_| !rollout.is_for_added_tenants);
        let is_same = |old: &Arc<Revision>| old.spec.policies().eq(new.policies()) && old.spec.patches == new.patches;
        let may_warn =
            !time.is_zero() && !rollout.has_warned && !matches!(rollout.stage, Stage::Soaking | Stage::Proving);
        (may_warn && new.policies().any(is_validating) && !stable.is_some_and(is_same)).then_some(time)
    }

    /// The id with which a person approves a spec that has no webhook and no policy, unless it has one or is approved.
    pub fn unapproved_emptying(&self) -> Option<String> {
        let id = || hash(&(&self.target.id, self.generation), 10);
        self.target.spec.is_empty().then(id).filter(|id| self.approval.as_ref() != Some(id))
    }

    pub(crate) fn emptying_verdict(&self) -> Verdict {
        let message = format!(
            "revision {} has no webhook, so nothing is changed. Correct spec.configurations, or run: hookherd approve {}",
            self.target.id, self.name
        );
        Verdict::new(Reason::RemovalHeld, message)
    }
}

/// Every set and every record, by set name. Either may exist without the other.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sets {
    pub views: BTreeMap<String, Arc<SetView>>,
    pub records: BTreeMap<String, Arc<SetRecord>>,
    pub hooks: Hooks,
    /// By their own names, those that the controller may apply.
    pub overrides: BTreeMap<String, Arc<Override>>,
    pub controller: ControllerSettings,
}

/// The controller's flags that bear on what a tenant gets.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ControllerSettings {
    pub instance: String,
    pub namespace: String,
    pub cleanup_timeout: Duration,
    pub refuses_pauses: bool,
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

    /// Whether a set is being deleted, or is gone, so that another may take over what it has.
    pub fn is_going(&self, set: &str) -> bool {
        self.views.get(set).is_none_or(|set| set.terminating)
    }

    /// The sets that stay, and whose spec names this CA.
    pub fn users_of<'a>(&'a self, source: &'a CaSource) -> impl Iterator<Item = &'a Arc<SetView>> {
        self.views.values().filter(move |set| !set.terminating && set.target.spec.ca.as_ref() == Some(source))
    }

    pub(crate) fn tombstone(&self, set: &str) -> Option<DeletionPolicy> {
        Some(self.records.get(set)?.tombstone.as_ref()?.policy)
    }
}
