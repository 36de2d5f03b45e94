//! What one pass reads and never changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::marks;
use hookherd_manifest::render::TenantVariables;
use hookherd_manifest::{CaSource, Content, LiveObject, ObjectKey, Override, overlay};
use kube::core::DynamicObject;

use crate::model::{Now, TenantView, Trust, Wakeup};

/// By set and [`CaSource::id`], the CAs that are kept in the tenant itself.
pub(crate) type LocalTrusts = BTreeMap<(String, String), Trust>;

pub(crate) struct Inputs<'a> {
    pub(crate) view: &'a TenantView,
    pub(crate) variables: Arc<TenantVariables>,
    pub(crate) now: Now,
    /// The plan is for a dry run.
    pub(crate) is_preview: bool,
    local_trusts: LocalTrusts,
    /// The overrides that are to be in force here, oldest first.
    overrides: Vec<&'a Arc<Override>>,
}

impl<'a> Inputs<'a> {
    pub(crate) fn new(view: &'a TenantView, local_trusts: LocalTrusts, is_preview: bool, now: Now) -> Self {
        let applies = |it: &&Arc<Override>| it.is_active(now.wall) && it.selects(&view.cluster, &view.namespace_labels);
        let mut overrides: Vec<_> = view.sets.overrides.values().filter(applies).collect();
        overrides.sort_by_key(|it| it.created);
        let variables = Arc::new(TenantVariables::new(&view.cluster, &view.namespace_labels));
        Self { view, variables, now, is_preview, local_trusts, overrides }
    }

    pub(crate) fn trust(&self, set: &str, source: &CaSource) -> Option<&Trust> {
        match source.in_tenant() {
            Some(_) => self.local_trusts.get(&(set.to_owned(), source.id())),
            None => self.view.record(set)?.cas.get(&source.id()),
        }
    }

    /// The overrides of a set, and those that some of its objects have brought along from the sets that held them before.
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
        self.overrides.iter().copied().filter(applies).cloned().collect()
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
        for it in &self.overrides {
            wakeup.at_time(it.spec.expires_at.0, self.now);
        }
        wakeup.tick()
    }
}
