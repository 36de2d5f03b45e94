//! Keeps the index of tenants current, and wakes the loops that a change concerns.

use std::collections::BTreeMap;
use std::sync::Arc;

use hookherd_api::TenantCluster;
use hookherd_plan::model::{Sets, TenantSummary};

use super::{Clusters, State, Store, WatchedKind, within};
use crate::key::Key;
use crate::queue::Urgency;
use crate::shard::Shard;

impl State {
    /// Wakes the tasks of those tenants in a namespace that are `concerned`.
    pub(super) fn wake_tenants(&self, namespace: &str, concerned: impl Fn(&TenantCluster) -> bool) {
        for (key, signals) in within(&self.tenant_signals, namespace) {
            if self.clusters.get(key).is_some_and(|entry| concerned(&entry.object)) {
                signals.inputs.send_replace(());
            }
        }
    }
}

impl Store {
    /// Call this when a TenantCluster, its namespace or its shard has changed.
    pub(super) fn reindex_tenant(&self, state: &mut State, key: &Key) {
        let summary = state.clusters.get(key).map(|entry| {
            let summary =
                TenantSummary { cluster: entry.object.clone(), namespace_labels: self.covered(state, &key.namespace) };
            Shard::hide_if_among(&state.dead_shards, summary)
        });
        let summary = summary.or_else(|| {
            let flawed = state.flawed.get(Clusters::PLURAL)?.get(key)?;
            let metadata = flawed.flaw.metadata.clone();
            Some(TenantSummary::unreadable(metadata, &flawed.flaw.message(), self.covered(state, &key.namespace)))
        });
        // An override follows its objects into other sets.
        let statuses = state.tenants.all().get(key).into_iter().chain(&summary).flat_map(|it| &it.cluster.status);
        for name in statuses.flat_map(|status| &status.sets).flat_map(|entry| &entry.overrides) {
            self.queues.overrides.wake(name, Urgency::Soon);
        }
        let sets = self.sets();
        for set in state.tenants.update_tenant(key, summary, &sets) {
            self.wake_set(state, &set, Urgency::Soon);
        }
        // A tombstone may name any tenant.
        for (set, _) in sets.records.iter().filter(|(_, record)| record.tombstone.is_some()) {
            self.queues.sets.wake(set, Urgency::Soon);
        }
    }

    /// Wakes the loops of a set and of its overrides.
    pub(super) fn wake_set(&self, state: &State, set: &str, urgency: Urgency) {
        self.queues.sets.wake(set, urgency);
        for (key, _) in state.overrides.iter().filter(|(_, entry)| entry.object.spec.set == set) {
            self.queues.overrides.wake(&key.name, urgency);
        }
    }

    pub(super) fn wake_discovery(&self, namespace: &str) {
        if !self.settings.discover.is_empty() {
            self.queues.discovery.wake(namespace, Urgency::Soon);
        }
    }

    /// Replaces one entry of what tenants see, and wakes them only if that is news to them.
    pub(super) fn publish<T: PartialEq>(
        &self,
        name: &str,
        value: Option<T>,
        map: fn(&mut Sets) -> &mut BTreeMap<String, T>,
    ) {
        self.sets.send_if_modified(|sets| {
            let map = map(Arc::make_mut(sets));
            let is_news = map.get(name) != value.as_ref();
            match value {
                Some(value) => map.insert(name.to_owned(), value),
                None => map.remove(name),
            };
            is_news
        });
        self.objects_changed.send_replace(());
    }

    /// Returns whether this is news.
    pub(crate) fn set_dead_shards(&self, dead: &[Shard]) -> bool {
        let state = &mut *self.state();
        if std::mem::replace(&mut state.dead_shards, dead.to_vec()) == dead {
            return false;
        }
        for key in state.clusters.keys().cloned().collect::<Vec<_>>() {
            self.reindex_tenant(state, &key);
        }
        // Every set's status lists the dead shards.
        for key in state.sets.keys() {
            self.queues.sets.wake(&key.name, Urgency::Soon);
        }
        true
    }
}
