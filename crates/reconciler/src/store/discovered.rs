//! One namespace, as discovery sees it.

use std::sync::Arc;

use hookherd_api::TenantCluster;
use hookherd_plan::discovery::{Source, SourceKind, SourceObject, SourceObjects};

use super::{State, Store, within};
use crate::key::Key;

pub(crate) struct DiscoveryView {
    /// A source whose objects cannot be seen here is left out, since their absence would mean nothing.
    pub(crate) found: Vec<(&'static Source, SourceObjects)>,
    pub(crate) clusters: Vec<Arc<TenantCluster>>,
    /// Whether `--namespace-selector` takes the namespace. This is None until the watch has shown that.
    pub(crate) is_covered: Option<bool>,
}

impl Store {
    pub(crate) fn discovery_view(&self, namespace: &str) -> DiscoveryView {
        let state = self.state();
        let is_seen =
            |source: &&&Source| source.kind != SourceKind::Secret || self.settings.reads_secrets_in(namespace);
        let sources = self.settings.discover.iter().filter(is_seen);
        DiscoveryView {
            found: sources.map(|source| (*source, self.objects_of(&state, source, namespace))).collect(),
            // This has those that cannot be read too, whose names are taken all the same.
            clusters: within(state.tenants.all(), namespace).map(|(_, tenant)| tenant.cluster.clone()).collect(),
            is_covered: state
                .namespaces
                .get(&Key::global(namespace))
                .map(|_| self.covered(&state, namespace).is_some()),
        }
    }

    fn objects_of(&self, state: &State, source: &Source, namespace: &str) -> SourceObjects {
        let named = |object: Arc<SourceObject>| (object.name.clone(), object);
        if source.kind == SourceKind::ClusterProfile {
            let objects = within(&state.profiles, namespace).map(|(_, profile)| {
                let obstacle = self.settings.providers.serve(&profile.access).err().map(|why| why.to_string());
                Arc::new(SourceObject::clone(&profile.object).with_obstacle(obstacle))
            });
            return objects.map(named).collect();
        }
        let Some(all) = state.discovered.get(source.name) else { return SourceObjects::new() };
        within(all, namespace)
            .map(|(_, object)| object)
            .chain(all.get(&Key::global(namespace)))
            .cloned()
            .map(named)
            .collect()
    }
}
