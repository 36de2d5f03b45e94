//! The CAs of a tenant: those that it should trust, and those that it does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hookherd_api::{DeletionPolicy, ObjectRef, Reason, Verdict};
use hookherd_manifest::render::{self, TenantVariables};
use hookherd_manifest::{CaSource, Revision, bundle};
use hookherd_pki::Certificate;
use jiff::Timestamp;
use serde_json::Value;

use super::Tenant;
use crate::ca::{Settings, Trust};
use crate::hub::{SetView, TenantView};

/// A serving Secret in this tenant.
#[derive(Debug)]
pub struct LocalCa {
    pub set: String,
    pub source: CaSource,
    pub secret: ObjectRef,
    pub settings: Settings,
    pub duty: Duty,
}

#[derive(Debug)]
pub enum Duty {
    Keep {
        names: BTreeSet<String>,
        /// Whether webhooks in the tenant rely on it now.
        is_in_force: bool,
    },
    /// Suspended, or waiting for its webhooks to go.
    Leave,
    Delete,
}

impl Tenant {
    /// The serving Secrets that the tenant's sets name, in their own revision or the one in force.
    pub fn local_cas(&self, view: &TenantView) -> Vec<LocalCa> {
        let mut cas = BTreeMap::new();
        for set in view.sets.views.values().filter(|set| set.has_finalizer) {
            let in_force = self.in_force(view, &set.name);
            let is_selected = view.selected_by(set);
            let is_concerned = is_selected || self.status.set(&set.name).is_some();
            let target = view.revision(&set.name, &set.target.id).filter(|_| is_concerned);
            for revision in in_force.into_iter().chain(target) {
                let Some((source, secret)) = revision.spec.ca.as_ref().and_then(|ca| Some((ca, ca.in_tenant()?)))
                else {
                    continue;
                };
                let ca = cas.entry((&set.name, source.id())).or_insert_with(|| LocalCa {
                    set: set.name.clone(),
                    source: source.clone(),
                    secret: secret.clone(),
                    settings: set.ca.clone(),
                    duty: self.duty(
                        view,
                        set,
                        is_selected,
                        in_force.is_some_and(|it| it.spec.ca.as_ref() == Some(source)),
                    ),
                });
                if let Duty::Keep { names, .. } = &mut ca.duty {
                    names.extend(render::hosts(
                        &revision.spec,
                        Some(&TenantVariables::new(&view.cluster, &view.namespace_labels)),
                    ));
                }
            }
        }
        cas.into_values().collect()
    }

    fn duty(&self, view: &TenantView, set: &SetView, is_selected: bool, is_in_force: bool) -> Duty {
        let is_deleted = set.terminating || view.terminating();
        if !is_deleted && (set.suspend || view.cluster.spec.suspend) {
            Duty::Leave
        } else if !is_deleted && (is_selected || self.reprieve(set, view).is_some()) {
            Duty::Keep { names: BTreeSet::new(), is_in_force }
        } else if view.policy(set.policy) == DeletionPolicy::Delete
            && self.held_by(&set.name).all(|key| self.live.is_absent(key))
        {
            Duty::Delete
        } else {
            Duty::Leave
        }
    }

    fn in_force<'a>(&self, view: &'a TenantView, set: &str) -> Option<&'a Revision> {
        view.revision(set, self.revisions.get(set)?)
    }

    /// None until the CA of the revision in force has been good once.
    fn trust_in_force<'a>(&self, view: &'a TenantView, set: &str) -> Option<&'a Trust> {
        view.trust(set, self.in_force(view, set)?.spec.ca.as_ref()?).filter(|trust| !trust.current.is_empty())
    }

    pub(super) fn bundle_in_force(&self, view: &TenantView, set: &str) -> Option<String> {
        self.trust_in_force(view, set).map(Trust::bundle)
    }

    fn webhooks<'a>(&'a self, set: &'a str) -> impl Iterator<Item = &'a Value> {
        self.held_by(set).filter_map(|key| self.live.get(key)).flat_map(|object| object.content.webhooks())
    }

    /// The hosts that the set's live webhooks call and `trust` has a certificate for. The next one must keep them.
    pub fn hosts_in_use(&self, set: &str, trust: &Trust) -> BTreeSet<String> {
        self.webhooks(set)
            .map(hookherd_api::Webhook)
            .filter_map(render::host_of)
            .filter(|host| trust.names.contains(host))
            .collect()
    }

    /// Each distinct bundle in the set's live webhooks. One that is absent or no PEM is empty.
    pub fn bundles(&self, set: &str) -> Vec<Arc<[Certificate]>> {
        let texts: BTreeSet<&str> = self
            .webhooks(set)
            .map(|webhook| webhook["clientConfig"]["caBundle"].as_str().unwrap_or_default())
            .collect();
        texts.into_iter().map(bundle::certificates).collect()
    }

    /// By set, when the first of its webhooks is left with no valid CA, whoever wrote the bundle.
    pub fn ca_expiries(&self) -> BTreeMap<String, Timestamp> {
        let expiry =
            |set: &str| self.bundles(set).iter().filter_map(|bundle| bundle.iter().map(|it| it.not_after).max()).min();
        self.status.sets.iter().filter_map(|set| Some((set.name.clone(), expiry(&set.name)?))).collect()
    }

    /// What keeps the tenant's own CA from being renewed. A CA on the hub is the set's to report.
    pub(super) fn local_ca_problem(&self, view: &TenantView, set: &str) -> Option<Verdict> {
        let source = self.in_force(view, set)?.spec.ca.as_ref().filter(|source| source.in_tenant().is_some())?;
        Some(Verdict::new(Reason::CAUnavailable, view.trust(set, source)?.problem.as_ref()?))
    }

    /// The hash of the current CA, if every live webhook of the set is seen to have it.
    pub(super) fn confirmed_ca(&self, view: &TenantView, set: &str) -> Option<String> {
        let trust = self.trust_in_force(view, set)?;
        let has_current =
            |bundle: &Arc<[Certificate]>| trust.current.iter().all(|certificate| bundle.contains(certificate));
        self.bundles(set).iter().all(has_current).then(|| trust.hash())
    }
}
