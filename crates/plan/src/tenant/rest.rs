//! A tenant at rest wakes only for its endpoint checks. As long as those give the answers that they gave before, a pass would
//! find what the last one found, so none is made.

use std::sync::Arc;
use std::time::Duration;

use crate::model::TenantView;

/// Some findings depend on the date alone, such as that a CA has expired. They are made at least this often while checks run.
const LONGEST: Duration = Duration::from_secs(300);

/// What a pass that settled was planned from. Any event that is news ends the rest.
pub(super) struct Rest {
    view: TenantView,
    since: Duration,
    /// The first of that pass's timers, apart from those of the endpoint checks.
    pub(super) wake_at: Option<Duration>,
}

impl Rest {
    pub(super) fn new(view: &TenantView, wake_at: Option<Duration>, now: Duration) -> Option<Self> {
        (!view.terminating()).then(|| Self { view: view.clone(), since: now, wake_at })
    }

    /// Whether that pass still holds.
    pub(super) fn goes_on(&mut self, view: &TenantView, now: Duration) -> bool {
        let old = std::mem::replace(&mut self.view, view.clone());
        now < self.since + LONGEST
            && self.wake_at.is_none_or(|at| now < at)
            && is_same(&old.cluster, &view.cluster)
            && is_same(&old.namespace_labels, &view.namespace_labels)
            && is_same(&old.sets, &view.sets)
            && old.seed == view.seed
    }
}

fn is_same<T: PartialEq>(old: &Arc<T>, new: &Arc<T>) -> bool {
    Arc::ptr_eq(old, new) || old == new
}
