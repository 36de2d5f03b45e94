//! A set's CAs across the fleet: which are in use, for which hosts, and who has them.

use std::collections::{BTreeMap, BTreeSet};

use hookherd_api::{DeletionPolicy, Delivery, Location, Reason, SetStatus, Verdict};
use hookherd_manifest::render::{self, TenantVariables};
use hookherd_manifest::{CaSource, Revision};

use super::{FleetView, list, revisions, status};
use crate::model::{SetView, TenantSummary, Trust};

/// A CA that the hub keeps for a set.
pub struct WantedCa<'a> {
    pub source: &'a CaSource,
    /// The hosts that its serving certificate must cover, if it is managed.
    pub names: BTreeSet<String>,
}

/// By id, the sources of the set's own revision, the stable one, and those that tenants may be at.
pub fn wanted<'a>(set: &'a SetView, view: &FleetView<'a>) -> BTreeMap<String, WantedCa<'a>> {
    let concerned = || view.tenants.iter().filter(|tenant| tenant.is_concerned_by(set));
    let in_use = revisions::in_use(set, view);
    // Status lags behind the tenants. One that has not answered the set's present generation may be at any stored
    // revision, and so no CA loses its history until all have.
    let is_uncertain = || -> bool {
        concerned().any(|tenant| {
            tenant.is_managed() && tenant.entry(&set.name).is_none_or(|entry| entry.set_generation != set.generation)
        })
    };
    let stored = view.record.iter().flat_map(|record| &record.revisions).filter(|it| it.id != set.target.id);
    let mut wanted = BTreeMap::new();
    for Revision { id, spec, .. } in stored.chain(set.invalid.is_none().then_some(&set.target)).map(AsRef::as_ref) {
        let Some(source) = spec.ca.as_ref().filter(|source| source.in_tenant().is_none()) else { continue };
        let trust = view.record.and_then(|record| record.cas.get(&source.id()));
        let is_in_use = *id == set.target.id || in_use.contains(id);
        if !(is_in_use || (trust.is_some() && is_uncertain())) {
            continue;
        }
        let names = &mut wanted.entry(source.id()).or_insert(WantedCa { source, names: BTreeSet::new() }).names;
        if !matches!(source, CaSource::Managed { .. }) {
            continue;
        }
        // A tenant that is left out or not up to date may call any host of the present certificate, and no other.
        if view.omitted > 0 || concerned().any(|tenant| !(tenant.is_managed() && status::is_synced(tenant, set))) {
            names.extend(trust.into_iter().flat_map(|trust| trust.names.clone()));
        }
        if is_in_use {
            names.extend(render::hosts(spec, None));
            for tenant in concerned() {
                let facts = TenantVariables::new(&tenant.cluster, &tenant.namespace_labels.clone().unwrap_or_default());
                names.extend(render::hosts(spec, Some(&facts)));
            }
        }
    }
    wanted
}

/// The managed CAs on the hub that go with a deleted set, now that no tenant has it.
pub fn obsolete<'a>(set: &SetView, view: &FleetView<'a>) -> Vec<&'a CaSource> {
    let sources =
        view.record.iter().flat_map(|record| &record.revisions).filter_map(|revision| revision.spec.ca.as_ref());
    let on_hub = sources.filter(|source| matches!(source, CaSource::Managed { location: Location::Hub, .. }));
    let orphans = |tenant: &TenantSummary| -> bool {
        // Somebody else's ManagedResource keeps its payload.
        let is_lent = tenant.cluster.spec.delivery != Delivery::Direct && !set.gardener.create_if_not_exists;
        tenant.is_selected_by(set) && (is_lent || tenant.cluster.spec.deletion_policy == DeletionPolicy::Orphan)
    };
    let is_unused = set.terminating && set.policy == DeletionPolicy::Delete && !view.tenants.iter().any(orphans);
    on_hub.filter(|_| is_unused).collect()
}

impl TenantSummary {
    fn is_concerned_by(&self, set: &SetView) -> bool {
        self.is_selected_by(set) || self.holds(set)
    }

    /// What a running tenant loop has seen in the cluster.
    fn observed_entry(&self, set: &SetView) -> Option<&SetStatus> {
        self.entry(&set.name).filter(|entry| self.is_managed() && !entry.reason.is_of_connection())
    }
}

/// Whether no tenant would be cut off if the server switched to the current CA of `trust`.
pub fn is_confirmed(set: &SetView, view: &FleetView<'_>, source: &CaSource, trust: &Trust) -> bool {
    let hash = trust.hash();
    let mut concerned = view.tenants.iter().filter(|tenant| tenant.is_concerned_by(set)).peekable();
    // A hub that is being restored has its tenants still to come.
    concerned.peek().is_some()
        && concerned.all(|tenant| {
            tenant.observed_entry(set).is_some_and(|entry| {
                let revision = entry.revision.as_ref().and_then(|id| view.record?.revision(id));
                let uses_another = revision.is_some_and(|revision| revision.spec.ca.as_ref() != Some(source));
                // The object that is in the way may well call the set's server.
                let has_none = entry.objects.is_empty() && entry.reason != Reason::Conflict;
                has_none || uses_another || (!entry.objects.is_empty() && entry.ca_hash.as_ref() == Some(&hash))
            })
        })
}

fn trust<'a>(set: &SetView, view: &FleetView<'a>) -> Option<&'a Trust> {
    view.record?.cas.get(&set.target.spec.ca.as_ref()?.id())
}

pub(super) fn problem(set: &SetView, view: &FleetView<'_>) -> Option<Verdict> {
    let trust = trust(set, view)?;
    let effect =
        if trust.current.is_empty() { "Nothing is created until then" } else { "Tenants keep the last good bundle" };
    Some(Verdict::new(Reason::CAUnavailable, format!("{}. {effect}", trust.problem.as_ref()?)))
}

/// The verdict of `CATrusted`, which only a set with a CA has.
pub(super) fn trusted(set: &SetView, view: &FleetView<'_>) -> Option<Verdict> {
    let source = set.target.spec.ca.as_ref()?;
    let trust = trust(set, view).filter(|trust| !trust.current.is_empty());
    if trust.is_none() && source.in_tenant().is_none() {
        return Some(problem(set, view).unwrap_or_else(|| Verdict::new(Reason::Progressing, "there is no CA yet")));
    }
    let hash = trust.map(Trust::hash);
    let has_it = |entry: &SetStatus| match &hash {
        _ if entry.reason.is_asleep() && entry.objects.is_empty() => true,
        _ if entry.reason == Reason::Conflict && entry.objects.is_empty() => false,
        Some(_) => entry.ca_hash == hash,
        None => entry.ca_hash.is_some() && entry.revision.as_ref() == Some(&set.target.id),
    };
    let laggards = view
        .tenants
        .iter()
        .filter(|tenant| tenant.is_concerned_by(set) && !tenant.observed_entry(set).is_some_and(has_it));
    let names: Vec<String> = laggards.map(|tenant| tenant.cluster.qualified_name()).collect();
    if names.is_empty() {
        return Some(Verdict::new(Reason::Synced, "every tenant has the current CA"));
    }
    let held = if trust.is_some_and(Trust::awaits_switch) {
        ". The serving certificate switches once they have it"
    } else {
        ""
    };
    Some(Verdict::new(Reason::TenantsNotReady, format!("the current CA is not confirmed by {}{held}", list(&names))))
}
