//! Which tenants concern which set, so that a tenant's change costs what it touches and not the size of the fleet.

use std::collections::{BTreeMap, BTreeSet};

use hookherd_api::TenantCluster;

use crate::model::{SetView, Sets, TenantSummary};

/// A tenant concerns a set if the set selects it, or if its status has an entry for the set.
pub struct TenantIndex<K> {
    tenants: BTreeMap<K, TenantSummary>,
    by_set: BTreeMap<String, BTreeSet<K>>,
}

impl<K> Default for TenantIndex<K> {
    fn default() -> Self {
        Self { tenants: BTreeMap::new(), by_set: BTreeMap::new() }
    }
}

impl<K: Clone + Ord> TenantIndex<K> {
    pub fn all(&self) -> &BTreeMap<K, TenantSummary> {
        &self.tenants
    }

    pub fn of_set(&self, set: &str) -> Vec<TenantSummary> {
        self.by_set.get(set).into_iter().flatten().filter_map(|key| self.tenants.get(key)).cloned().collect()
    }

    /// Replaces or removes a tenant, and returns the names of the sets to which that is news.
    pub fn update_tenant(&mut self, key: &K, new: Option<TenantSummary>, sets: &Sets) -> BTreeSet<String> {
        let old = match new {
            Some(new) => self.tenants.insert(key.clone(), new),
            None => self.tenants.remove(key),
        };
        let new = self.tenants.get(key);
        let mut concerned: BTreeSet<_> = old.iter().chain(new).flat_map(reported_sets).cloned().collect();
        match old.as_ref().zip(new).filter(|(old, new)| differ_only_in_entries(old, new)) {
            Some((old, new)) => concerned.retain(|set| old.entry(set) != new.entry(set)),
            None => {
                let selects = |set: &SetView| old.iter().chain(new).any(|tenant| tenant.is_selected_by(set));
                concerned.extend(sets.views.values().filter(|set| selects(set)).map(|set| set.name.clone()));
            }
        }
        for name in &concerned {
            let keys = self.by_set.entry(name.clone()).or_default();
            match new.filter(|tenant| concerns(tenant, name, sets)) {
                Some(_) => keys.insert(key.clone()),
                None => keys.remove(key),
            };
            if keys.is_empty() {
                self.by_set.remove(name);
            }
        }
        concerned
    }

    /// Call this after a set has come or gone, or has changed its selectors. It looks at every tenant.
    pub fn update_set(&mut self, name: &str, sets: &Sets) {
        let concerned = self.tenants.iter().filter(|(_, tenant)| concerns(tenant, name, sets));
        let keys: BTreeSet<_> = concerned.map(|(key, _)| key.clone()).collect();
        match keys.is_empty() {
            true => self.by_set.remove(name),
            false => self.by_set.insert(name.to_owned(), keys),
        };
    }
}

fn concerns(tenant: &TenantSummary, set: &str, sets: &Sets) -> bool {
    tenant.entry(set).is_some() || sets.views.get(set).is_some_and(|set| tenant.is_selected_by(set))
}

fn reported_sets(tenant: &TenantSummary) -> impl Iterator<Item = &String> {
    tenant.cluster.status.iter().flat_map(|status| &status.sets).map(|entry| &entry.name)
}

/// Whether all else that a set's planner reads of a tenant is the same.
fn differ_only_in_entries(old: &TenantSummary, new: &TenantSummary) -> bool {
    let progress = |cluster: &TenantCluster| {
        cluster.status.as_ref().map(|it| (it.observed_generation, it.kubernetes_version.is_some()))
    };
    let (before, after) = (&old.cluster.metadata, &new.cluster.metadata);
    old.namespace_labels == new.namespace_labels
        && progress(&old.cluster) == progress(&new.cluster)
        && before.uid == after.uid
        && before.generation == after.generation
        && before.labels == after.labels
        && before.finalizers == after.finalizers
        && before.deletion_timestamp == after.deletion_timestamp
}
