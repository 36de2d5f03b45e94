//! What the fleet loop allows this tenant: the revision of its wave, or to be left by a set.

use std::sync::Arc;

use hookherd_api::{Reason, Verdict, marks};
use hookherd_manifest::{Content, Revision};

use super::Tenant;
use crate::Record;
use crate::fleet::{Progress, Stage};
use crate::hub::{SetView, TenantView};

#[derive(Clone, Debug, Default)]
pub(super) struct Order {
    /// None leaves the objects as they are.
    pub(super) revision: Option<Arc<Revision>>,
    /// A failed revision with no stable one to return to. What its rollout created is taken away.
    pub(super) undo: Option<Origin>,
    /// The verdict if nothing else is wrong.
    pub(super) standing: Option<Verdict>,
    /// For a rollout that has nothing to roll back to, the marks for the objects that it creates.
    pub(super) origin: Option<Origin>,
    /// The set's own revision has yet to pass its rollout.
    pub(super) is_on_trial: bool,
    /// To report after a fresh probe.
    pub(super) proof: Option<String>,
}

/// The first rollout that created an object.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Origin {
    revision: String,
    record: Option<String>,
}

impl Origin {
    fn new(revision: &str, record: Option<&Record>) -> Self {
        Self { revision: revision.to_owned(), record: record.and_then(|record| record.id.clone()) }
    }

    pub(super) fn of(object: &Content) -> Option<Self> {
        let mark = |key| object.annotations.get(key).cloned();
        Some(Self { revision: mark(marks::CREATED_IN)?, record: mark(marks::CREATED_UNDER) })
    }

    pub(super) fn mark(self, object: &mut Content) {
        object.annotations.insert(marks::CREATED_IN.to_owned(), self.revision);
        object.annotations.extend(self.record.map(|id| (marks::CREATED_UNDER.to_owned(), id)));
    }
}

impl Tenant {
    /// For a set that selects the tenant.
    pub(super) fn order(&self, set: &SetView, view: &TenantView) -> Order {
        let record = view.sets.records.get(&set.name).map(AsRef::as_ref);
        let stable = record.and_then(|record| record.stable.as_ref());
        let target = Order { revision: Some(set.target.clone()), ..Order::default() };
        if set.rollout.is_none() || stable == Some(&set.target.id) {
            return target;
        }
        let name = view.cluster.qualified_name();
        let progress = record
            .filter(|record| set.forgotten_stable(record).is_none())
            .and_then(|record| record.rollout.as_ref())
            .filter(|it| it.revision == set.target.id);
        match progress.filter(|progress| progress.admits(&name)) {
            Some(Progress { stage: Stage::RolledBack(_), .. }) => self.return_from(&set.target.id, set, view),
            Some(progress) => Order {
                origin: stable.is_none().then(|| Origin::new(&set.target.id, record)),
                is_on_trial: true,
                proof: progress.proof(&name),
                ..target
            },
            None => {
                let waiting = || {
                    Verdict::new(
                        Reason::Progressing,
                        format!("revision {} has not reached this tenant's wave", set.target.id),
                    )
                };
                let order = self.stay(set, view, stable);
                let standing =
                    order.standing.or_else(|| set.invalid.clone()).or_else(|| order.revision.is_none().then(waiting));
                Order { standing, is_on_trial: true, ..order }
            }
        }
    }

    /// For a set that no longer selects the tenant. None once it may be removed.
    pub(super) fn reprieve(&self, set: &SetView, view: &TenantView) -> Option<Order> {
        let removals = view.sets.records.get(&set.name).map(|record| &record.removals);
        if self.held_by(&set.name).next().is_none()
            || removals.is_some_and(|it| it.released.contains_key(&view.cluster.qualified_name()))
        {
            return None;
        }
        let standing = match removals.and_then(|removals| removals.held_since) {
            Some(_) => Verdict::new(
                Reason::RemovalHeld,
                "the set no longer selects this tenant, nor many others: see the WebhookSet",
            ),
            None => {
                Verdict::new(Reason::Progressing, "the set no longer selects this tenant, and is about to be removed")
            }
        };
        Some(Order { standing: Some(standing), ..self.stay(set, view, None) })
    }

    /// The revision in force unless that has failed, or without one `otherwise`.
    fn stay(&self, set: &SetView, view: &TenantView, otherwise: Option<&String>) -> Order {
        let record = view.sets.records.get(&set.name);
        match self.revisions.get(&set.name).or(otherwise) {
            Some(own)
                if record
                    .is_some_and(|record| record.failed.contains(own) && set.forgotten_stable(record).is_none()) =>
            {
                self.return_from(own, set, view)
            }
            own => Order {
                revision: own.zip(record).and_then(|(id, record)| record.revision(id).cloned()),
                ..Order::default()
            },
        }
    }

    fn return_from(&self, failed: &str, set: &SetView, view: &TenantView) -> Order {
        let stable =
            view.sets.records.get(&set.name).and_then(|record| record.revision(record.stable.as_ref()?).cloned());
        let record = view.sets.records.get(&set.name).map(AsRef::as_ref);
        let progress = record.and_then(|record| record.rollout.as_ref()).filter(|it| it.revision == failed);
        let is_in_its_waves = progress.is_none_or(|progress| progress.admits(&view.cluster.qualified_name()));
        let undo = (stable.is_none() && is_in_its_waves).then(|| Origin::new(failed, record));
        let is_undone = self.held_by(&set.name).all(|key| undo.as_ref().is_some_and(|it| self.was_created_in(key, it)));
        let (reason, outcome) = match stable {
            Some(_) => (Reason::RolledBack, "was rolled back"),
            None if is_undone => (Reason::RolledBack, "was taken away again"),
            None => (
                Reason::RolloutHalted,
                "stays in the objects that it did not create, since there is no stable revision",
            ),
        };
        Order {
            undo,
            revision: stable,
            standing: Some(Verdict::new(
                reason,
                format!("revision {failed} failed its rollout, and {outcome}: see the WebhookSet"),
            )),
            ..Order::default()
        }
    }

    pub(super) fn was_created_in(&self, key: &hookherd_manifest::ObjectKey, origin: &Origin) -> bool {
        self.inventory.get(key).is_some_and(|held| held.created_in.as_ref() == Some(origin))
    }
}
