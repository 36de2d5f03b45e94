//! What selection has decided for each set. Only `select` makes these, and the later stages read them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hookherd_api::{DeletionPolicy, Reason, Verdict};
use hookherd_manifest::ObjectKey;
use hookherd_manifest::render::{Desired, Rendering};

use super::assignment::Assignment;
use crate::model::SetView;

/// The targets, by the name of their set.
pub(crate) type Targets = BTreeMap<String, SetTarget>;

pub(crate) enum SetTarget {
    Deliver(Box<Selection>),
    Remove(DeletionPolicy),
    /// This has the set's newest revision, whose certificates are added even so.
    Suspended(Option<Arc<Rendering>>),
    /// The hub has neither the set nor its tombstone. It may be half restored, so nothing is touched.
    Missing,
}

impl SetTarget {
    pub(crate) fn selection(&self) -> Option<&Selection> {
        if let Self::Deliver(selection) = self { Some(selection) } else { None }
    }
}

pub(crate) struct Unproven {
    pub(crate) rendering: Arc<Rendering>,
    /// Some check has failed. Until then there is no need for disarmed webhooks.
    pub(crate) has_failed: bool,
}

pub(crate) struct Selection {
    pub(crate) set: Arc<SetView>,
    pub(crate) assignment: Assignment,
    /// What to enforce. Without a rendering, the objects stay as they are, except for their CA.
    pub(crate) rendering: Option<Arc<Rendering>>,
    /// Why that is not the assigned revision.
    pub(crate) blocked_by: Option<Verdict>,
    /// The change that waits for the endpoint check, if that is what blocks the assigned revision.
    pub(crate) unproven: Option<Unproven>,
    /// The revision whose policies are only to warn.
    pub(crate) to_warn: Option<Arc<Rendering>>,
    /// Whether a webhook that hookherd does not know is really new, and so may be created disarmed.
    pub(crate) may_disarm: bool,
    /// A gate has started a check, and has no result yet.
    pub(crate) awaits_check: bool,
    /// The objects that the set wants now, or will once its revision is stored.
    pub(crate) claims: BTreeSet<ObjectKey>,
    pub(crate) policy: DeletionPolicy,
    /// The bundle of the CA that is in force, for when there is no rendering.
    pub(crate) bundle: Option<String>,
}

impl Selection {
    pub(crate) fn objects(&self) -> impl Iterator<Item = &Arc<Desired>> {
        self.rendering.iter().flat_map(|rendering| &rendering.objects)
    }

    /// The policy for objects that the set drops. Orphaning what a failed revision brought would leave its fault in force.
    pub(crate) fn prune_policy(&self) -> DeletionPolicy {
        let is_rollback = self.assignment.verdict.as_ref().is_some_and(|it| it.reason == Reason::RolledBack);
        if is_rollback { DeletionPolicy::Delete } else { self.policy }
    }

    /// Whether the assigned revision is only a hub write away.
    pub(crate) fn awaits_revision(&self) -> bool {
        !self.awaits_check && self.blocked_by.as_ref().is_some_and(|verdict| verdict.reason == Reason::Progressing)
    }
}
