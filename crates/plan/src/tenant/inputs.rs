//! What one pass reads and never changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::marks;
use hookherd_manifest::render::TenantVariables;
use hookherd_manifest::{CaSource, Content, LiveObject, ObjectKey, Override, overlay};
use kube::core::DynamicObject;

use crate::model::{Now, TenantView, Trust, Wakeup};

/// By set and [`CaSource::id`], the CAs that are kept in the tenant itself, and those of which it knows more than the hub.
pub(crate) type LocalTrusts = BTreeMap<(String, String), Trust>;

pub(crate) struct Inputs<'a> {
    pub(crate) view: &'a TenantView,
    pub(crate) variables: Arc<TenantVariables>,
    pub(crate) now: Now,
    /// The plan is for a dry run.
    pub(crate) is_preview: bool,
    local_trusts: LocalTrusts,
    /// The active overrides, oldest first, each with whether it selects the tenant. One that does not may name the
    /// TenantCluster that held an object before.
    overrides: Vec<(&'a Arc<Override>, bool)>,
}

impl<'a> Inputs<'a> {
    pub(crate) fn new(view: &'a TenantView, local_trusts: LocalTrusts, is_preview: bool, now: Now) -> Self {
        let active = view.sets.overrides.values().filter(|it| it.is_active(now.wall));
        let active = active.map(|it| (it, it.selects(&view.cluster, &view.namespace_labels)));
        let mut overrides: Vec<_> =
            active.filter(|(it, selects)| *selects || !it.spec.tenants.names.is_empty()).collect();
        overrides.sort_by_key(|(it, _)| it.created);
        let variables = Arc::new(TenantVariables::new(&view.cluster, &view.namespace_labels));
        Self { view, variables, now, is_preview, local_trusts, overrides }
    }

    pub(crate) fn trust(&self, set: &str, source: &CaSource) -> Option<&Trust> {
        let id = source.id();
        let on_hub = || self.view.record(set)?.cas.get(&id).filter(|_| source.in_tenant().is_none());
        self.local_trusts.get(&(set.to_owned(), id.clone())).or_else(on_hub)
    }

    /// The overrides of a set, and those that some of its objects have brought along from whoever held them before.
    pub(crate) fn overrides<'o>(
        &self,
        set: &str,
        objects: impl IntoIterator<Item = &'o LiveObject>,
    ) -> Vec<Arc<Override>> {
        let overridden: Vec<_> = objects.into_iter().filter_map(|live| live.overridden.as_deref()).collect();
        let is_on = |it: &Override, stored: &Content| {
            stored.annotations.get(marks::SET) == Some(&it.spec.set) || overlay::inherited(stored).contains(&it.name)
        };
        let applies = |it: &&Arc<Override>| it.spec.set == set || overridden.iter().any(|stored| is_on(it, stored));
        let previous = || overridden.iter().filter_map(|stored| stored.annotations.get(marks::PREVIOUS_TENANT));
        let names_previous = |it: &Override| previous().any(|tenant| it.spec.tenants.names.contains(tenant));
        let for_tenant = self.overrides.iter().filter(|(it, selects)| *selects || names_previous(it));
        for_tenant.map(|(it, _)| *it).filter(applies).cloned().collect()
    }

    /// The object to send for `content`. The rest of the planner sees objects without their overrides.
    pub(crate) fn with_overrides(
        &self,
        set: &str,
        key: &ObjectKey,
        content: Content,
        live: Option<&LiveObject>,
    ) -> DynamicObject {
        let (content, _) = overlay::apply(key, content, &self.overrides(set, live));
        LiveObject::request(key, content, live)
    }

    /// When to look whether an override has ended.
    pub(crate) fn next_expiry(&self) -> Option<Duration> {
        let mut wakeup = Wakeup::default();
        for (it, _) in &self.overrides {
            wakeup.at_time(it.spec.expires_at.0, self.now);
        }
        wakeup.tick()
    }
}
