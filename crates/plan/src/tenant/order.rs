//! What the fleet loop allows this tenant: the revision of its wave, or to be left by a set.

use std::sync::Arc;

use hookherd_api::Reason;

use super::Tenant;
use crate::fleet::{Progress, Stage};
use crate::hub::{SetView, TenantView, tenant_name};
use crate::{Problem, Record, Revision};

#[derive(Clone, Debug, Default)]
pub(super) struct Order {
    /// None leaves the objects as they are.
    pub(super) revision: Option<Arc<Revision>>,
    /// A failed revision with no stable one to return to. What its rollout created is taken away.
    pub(super) undo: Option<String>,
    /// The verdict if nothing else is wrong.
    pub(super) standing: Option<Problem>,
    /// Its rollout has nothing to roll back to, so what it creates is marked.
    pub(super) is_first: bool,
    /// To report after a fresh probe.
    pub(super) proof: Option<String>,
}

impl Tenant {
    /// For a set that selects the tenant.
    pub(super) fn order(&self, set: &SetView, view: &TenantView) -> Order {
        let record: Option<&Record> = view.sets.records.get(&set.name).map(AsRef::as_ref);
        let stable: Option<&String> = record.and_then(|record| record.stable.as_ref());
        let target: Order = Order { revision: Some(set.target.clone()), ..Order::default() };
        if set.rollout.is_none() || stable == Some(&set.target.id) {
            return target;
        }
        let name: String = tenant_name(&view.cluster);
        let progress: Option<&Progress> =
            record.and_then(|record| record.rollout.as_ref()).filter(|it| it.revision == set.target.id);
        match progress.filter(|progress| progress.admits(&name)) {
            Some(Progress { stage: Stage::RolledBack(_), .. }) => self.return_from(&set.target.id, set, view),
            Some(progress) => Order { is_first: stable.is_none(), proof: progress.proof(&name), ..target },
            None => {
                let waiting = || {
                    Problem::new(
                        Reason::Progressing,
                        format!("revision {} has not reached this tenant's wave", set.target.id),
                    )
                };
                let order: Order = self.stay(set, view, stable);
                let standing: Option<Problem> =
                    order.standing.or_else(|| set.invalid.clone()).or_else(|| order.revision.is_none().then(waiting));
                Order { standing, ..order }
            }
        }
    }

    /// For a set that no longer selects the tenant. None once it may be removed.
    pub(super) fn reprieve(&self, set: &SetView, view: &TenantView) -> Option<Order> {
        let removals = view.sets.records.get(&set.name).map(|record| &record.removals);
        if self.held_by(&set.name).next().is_none()
            || removals.is_some_and(|it| it.released.contains_key(&tenant_name(&view.cluster)))
        {
            return None;
        }
        let standing: Problem = match removals.and_then(|removals| removals.held_since) {
            Some(_) => Problem::new(
                Reason::RemovalHeld,
                "the set no longer selects this tenant, nor many others: see the WebhookSet",
            ),
            None => {
                Problem::new(Reason::Progressing, "the set no longer selects this tenant, and is about to be removed")
            }
        };
        Some(Order { standing: Some(standing), ..self.stay(set, view, None) })
    }

    /// The revision in force unless that has failed, or without one `otherwise`.
    fn stay(&self, set: &SetView, view: &TenantView, otherwise: Option<&String>) -> Order {
        let record: Option<&Arc<Record>> = view.sets.records.get(&set.name);
        match self.revisions.get(&set.name).or(otherwise) {
            Some(own) if record.is_some_and(|record| record.failed.contains(own)) => self.return_from(own, set, view),
            own => Order {
                revision: own.zip(record).and_then(|(id, record)| record.revision(id).cloned()),
                ..Order::default()
            },
        }
    }

    fn return_from(&self, failed: &str, set: &SetView, view: &TenantView) -> Order {
        let stable: Option<Arc<Revision>> =
            view.sets.records.get(&set.name).and_then(|record| record.revision(record.stable.as_ref()?).cloned());
        let is_undone: bool = self.held_by(&set.name).all(|key| self.was_created_in(key, failed));
        let (reason, outcome): (Reason, &str) = match stable {
            Some(_) => (Reason::RolledBack, "was rolled back"),
            None if is_undone => (Reason::RolledBack, "was taken away again"),
            None => (
                Reason::RolloutHalted,
                "stays in the objects that it did not create, since there is no stable revision",
            ),
        };
        Order {
            undo: stable.is_none().then(|| failed.to_owned()),
            revision: stable,
            standing: Some(Problem::new(
                reason,
                format!("revision {failed} failed its rollout, and {outcome}: see the WebhookSet"),
            )),
            ..Order::default()
        }
    }

    pub(super) fn was_created_in(&self, key: &crate::ObjectKey, revision: &str) -> bool {
        self.inventory.get(key).is_some_and(|held| held.created_in.as_deref() == Some(revision))
    }
}
