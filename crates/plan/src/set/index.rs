//! Which tenants concern which set, so that a tenant's change costs what it touches and not the size of the fleet.

use std::collections::{BTreeMap, BTreeSet};

use hookherd_api::TenantCluster;

use super::alike::{self, Likeness};
use crate::model::{SetView, Sets, TenantSummary};

/// A set's tenants, with those that are alike together. All others are under None.
type Groups<K> = BTreeMap<Option<Likeness>, BTreeSet<K>>;

/// A tenant concerns a set if the set selects it, or if its status has an entry for the set. A key can be made from the
/// tenant's `namespace/name`.
pub struct TenantIndex<K> {
    tenants: BTreeMap<K, TenantSummary>,
    by_set: BTreeMap<String, Groups<K>>,
}

impl<K> Default for TenantIndex<K> {
    fn default() -> Self {
        Self { tenants: BTreeMap::new(), by_set: BTreeMap::new() }
    }
}

impl<K: Clone + Ord + for<'a> From<&'a str>> TenantIndex<K> {
    pub fn all(&self) -> &BTreeMap<K, TenantSummary> {
        &self.tenants
    }

    pub fn of_set(&self, set: &str) -> Vec<TenantSummary> {
        self.summaries(self.by_set.get(set).into_iter().flat_map(Groups::values).flatten())
    }

    /// The tenants that the set's planner has to look at, and the number of ready ones that are like one of those.
    pub fn of_set_in_brief(&self, set: &str, sets: &Sets) -> (Vec<TenantSummary>, usize) {
        let Some(groups) = self.by_set.get(set).filter(|groups| self.may_be_brief(groups, set, sets)) else {
            return (self.of_set(set), 0);
        };
        let shown = |likeness: &Option<Likeness>| if likeness.is_some() { 1 } else { usize::MAX };
        let tenants = self.summaries(groups.iter().flat_map(|(likeness, keys)| keys.iter().take(shown(likeness))));
        let omitted = groups.values().map(BTreeSet::len).sum::<usize>() - tenants.len();
        (tenants, omitted)
    }

    fn may_be_brief(&self, groups: &Groups<K>, set: &str, sets: &Sets) -> bool {
        let Some((set, record)) = sets.views.get(set).zip(sets.records.get(set)) else { return false };
        let has_returned = |name: &String| self.tenants.get(&K::from(name)).is_some_and(|it| it.is_selected_by(set));
        let is_settled = |(likeness, keys): (&Option<Likeness>, &BTreeSet<K>)| {
            let mut tenants = keys.iter().filter_map(|key| self.tenants.get(key));
            match likeness {
                Some(_) => tenants.next().is_some_and(|first| alike::is_up_to_date(first, set, record)),
                None => !tenants.any(|tenant| tenant.has_left(set)),
            }
        };
        alike::is_at_rest(set, record)
            && !record.removals.released.keys().any(has_returned)
            && groups.iter().all(is_settled)
    }

    fn summaries<'a>(&'a self, keys: impl Iterator<Item = &'a K>) -> Vec<TenantSummary> {
        let mut keys: Vec<_> = keys.collect();
        keys.sort();
        keys.into_iter().filter_map(|key| self.tenants.get(key)).cloned().collect()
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
            let groups = self.by_set.entry(name.clone()).or_default();
            for likeness in [None, old.as_ref().and_then(|old| Likeness::of(old, name))] {
                if groups.get_mut(&likeness).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                    groups.remove(&likeness);
                }
            }
            if let Some(tenant) = new {
                add(groups, key, tenant, name, sets);
            }
            if groups.is_empty() {
                self.by_set.remove(name);
            }
        }
        concerned
    }

    /// Call this after a set has come or gone, or has changed its selectors. It looks at every tenant.
    pub fn update_set(&mut self, name: &str, sets: &Sets) {
        let mut groups = Groups::new();
        for (key, tenant) in &self.tenants {
            add(&mut groups, key, tenant, name, sets);
        }
        match groups.is_empty() {
            true => self.by_set.remove(name),
            false => self.by_set.insert(name.to_owned(), groups),
        };
    }
}

/// Adds the tenant, if it concerns the set.
fn add<K: Clone + Ord>(groups: &mut Groups<K>, key: &K, tenant: &TenantSummary, set: &str, sets: &Sets) {
    let is_selected = sets.views.get(set).is_some_and(|set| tenant.is_selected_by(set));
    if is_selected || tenant.entry(set).is_some() {
        groups.entry(Likeness::of(tenant, set).filter(|_| is_selected)).or_default().insert(key.clone());
    }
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
