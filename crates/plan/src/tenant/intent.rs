//! What each set should do in this tenant, and at which revision.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{DeletionPolicy, Reason, Verdict};
use hookherd_manifest::render::{self, Rendering, TenantVariables};
use hookherd_manifest::{ObjectKey, Revision};

use super::Tenant;
use super::order::Order;
use crate::ca::Trust;
use crate::hub::{Hooks, SetView, TenantView};
use crate::{Now, Record};

pub(super) enum Intent {
    Deliver(Box<Delivery>),
    Remove(DeletionPolicy),
    Suspended,
    /// The hub has neither the set nor its tombstone. It may be half restored, so nothing is touched.
    Missing,
}

impl Intent {
    pub(super) fn delivery(&self) -> Option<&Delivery> {
        if let Self::Deliver(delivery) = self { Some(delivery) } else { None }
    }
}

pub(super) struct Delivery {
    pub(super) set: Arc<SetView>,
    /// What to enforce. None if nothing can be rendered, which leaves the objects as they are but for their CA.
    pub(super) rendering: Option<Arc<Rendering>>,
    /// Why that is not what the set asks for.
    pub(super) setback: Option<Verdict>,
    /// The objects that the set wants now, or will once its revision is stored.
    pub(super) claims: BTreeSet<ObjectKey>,
    pub(super) policy: DeletionPolicy,
    /// Of the CA that is in force, for when nothing can be rendered.
    pub(super) bundle: Option<String>,
    pub(super) hooks: Hooks,
    pub(super) order: Order,
    /// The objects whose backends are not ready, where there is no other rendering to fall back on.
    pub(super) waiting: BTreeMap<ObjectKey, Verdict>,
    /// It is not known yet whether some backend is.
    pub(super) is_asking: bool,
}

impl Delivery {
    /// For the objects that the set drops. Orphaning what a failed revision brought would leave its fault in force.
    pub(super) fn removal(&self) -> DeletionPolicy {
        let is_rollback = self.order.standing.as_ref().is_some_and(|it| it.reason == Reason::RolledBack);
        if is_rollback { DeletionPolicy::Delete } else { self.policy }
    }

    pub(super) fn awaits_revision(&self) -> bool {
        !self.is_asking && self.setback.as_ref().is_some_and(|problem| problem.reason == Reason::Progressing)
    }
}

/// What one plan renders from.
pub(super) struct Inputs<'a> {
    pub(super) view: &'a TenantView,
    pub(super) facts: Arc<TenantVariables>,
}

impl Tenant {
    pub(super) fn intent(&self, name: &str, inputs: &Inputs<'_>, now: Now) -> Intent {
        let view = inputs.view;
        let Some(set) = view.sets.views.get(name) else {
            let tombstone = view.sets.tombstone(name).map(|policy| view.policy(policy));
            let abandoned = view.terminating() && view.policy(DeletionPolicy::Delete) == DeletionPolicy::Orphan;
            return tombstone.or(abandoned.then_some(DeletionPolicy::Orphan)).map_or(Intent::Missing, Intent::Remove);
        };
        let policy = view.policy(set.policy);
        if set.terminating || view.terminating() {
            Intent::Remove(policy)
        } else if set.suspend || view.cluster.spec.suspend {
            Intent::Suspended
        } else {
            let order = if view.selected_by(set) { Some(self.order(set, view)) } else { self.reprieve(set, view) };
            order.map_or(Intent::Remove(policy), |order| {
                Intent::Deliver(Box::new(self.delivery(set, order, inputs, policy, now)))
            })
        }
    }

    /// The ordered revision if it is stored, renders, is safe and is not refused, and otherwise the last good one.
    fn delivery(
        &self,
        set: &Arc<SetView>,
        order: Order,
        inputs: &Inputs<'_>,
        policy: DeletionPolicy,
        now: Now,
    ) -> Delivery {
        let record = inputs.view.sets.records.get(&set.name);
        let target = order.revision.as_ref().map(|it| self.render(&set.name, it, inputs));
        let (candidate, setback) = match &target {
            None => (None, None),
            Some(Err(problem)) => (None, Some(problem.clone())),
            Some(Ok(rendering)) => {
                match rendering.lock_out_at(now.wall).or_else(|| unstored(set, record, &rendering.revision)) {
                    Some(problem) => (None, Some(problem)),
                    None => (Some(rendering.clone()), self.refusal(rendering, now.tick)),
                }
            }
        };

        let mut rendering = candidate.clone();
        if setback.is_some() && set.has_finalizer {
            // A newcomer gets the stable revision, unless the wanted one is only a moment away.
            let waiting = setback.as_ref().is_some_and(|problem| problem.reason == Reason::Progressing);
            let stable = record.and_then(|record| record.stable.as_ref()).filter(|_| !waiting);
            let fallbacks = self.fallbacks(&set.name, stable, inputs);
            let unrefused = fallbacks.iter().find(|other| self.refusal(other, now.tick).is_none());
            rendering = unrefused.or(fallbacks.last()).cloned().or(candidate);
        }
        let objects = target.iter().flatten().chain(&rendering).flat_map(|rendering| &rendering.objects);
        let mut claims: BTreeSet<ObjectKey> = objects.map(|object| object.key.clone()).collect();
        if order.revision.is_none() {
            let is_undone =
                |key: &ObjectKey| order.undo.as_ref().is_some_and(|failed| self.was_created_in(key, failed));
            claims.extend(self.held_by(&set.name).filter(|key| !is_undone(key)).cloned());
        }
        Delivery {
            set: set.clone(),
            rendering,
            setback,
            claims,
            policy,
            bundle: self.bundle_in_force(inputs.view, &set.name),
            hooks: inputs.view.sets.hooks.clone(),
            order,
            waiting: BTreeMap::new(),
            is_asking: false,
        }
    }

    /// Holds a change back if it brings a conflict, since the rest of it alone could be weaker than what is in force.
    /// Returns whether it did.
    pub(super) fn retreat(
        &self,
        delivery: &mut Delivery,
        conflicts: &[(ObjectKey, Verdict)],
        inputs: &Inputs<'_>,
    ) -> bool {
        let avoids_one = |fallback: &Arc<Rendering>| -> bool {
            conflicts.iter().any(|(key, _)| fallback.objects.iter().all(|object| object.key != *key))
        };
        let fallbacks = self.fallbacks(&delivery.set.name, None, inputs);
        let fallback = fallbacks.iter().find(|fallback| avoids_one(fallback)).cloned();
        // What is in force and can no longer be rendered is left as it is.
        let is_frozen = fallbacks.is_empty() && self.revisions.contains_key(&delivery.set.name);
        if fallback.is_none() && !is_frozen {
            return false;
        }
        delivery.claims.extend(fallback.iter().flat_map(|fallback| &fallback.objects).map(|object| object.key.clone()));
        delivery.setback =
            Verdict::worst(&conflicts.iter().map(|(_, problem)| problem.clone()).collect::<Vec<Verdict>>());
        delivery.rendering = fallback;
        true
    }

    /// The revision in force, or else `stable`, with the tenant's present values; then the rendering in force.
    pub(super) fn fallbacks(&self, set: &str, stable: Option<&String>, inputs: &Inputs<'_>) -> Vec<Arc<Rendering>> {
        let record = inputs.view.sets.records.get(set);
        let has_failed = |id: &String| record.is_some_and(|record| record.failed.contains(id));
        let revision = self.revisions.get(set).or(stable).and_then(|id| inputs.view.revision(set, id));
        let held = revision.and_then(|revision| self.render(set, revision, inputs).ok());
        // The old values, but today's CA.
        let last_good = self.last_good.get(set).and_then(|known| {
            if self.bundle_in_force(inputs.view, set).is_none() {
                return Some(known.clone());
            }
            let inputs = Inputs { view: inputs.view, facts: known.variables.clone() };
            self.render(set, inputs.view.revision(set, &known.revision)?, &inputs).ok()
        });
        held.into_iter().chain(last_good).filter(|it| it.lock_out.is_none() && !has_failed(&it.revision)).collect()
    }

    /// A revision with a CA has no rendering until the CA, and a serving certificate for its hosts, exist.
    fn render(
        &self,
        set: &str,
        revision: &Revision,
        Inputs { view, facts }: &Inputs<'_>,
    ) -> Result<Arc<Rendering>, Verdict> {
        let trust = revision.spec.ca.as_ref().and_then(|source| view.trust(set, source));
        let bundle = trust.filter(|trust| !trust.current.is_empty()).map(Trust::bundle);
        let is_same = |known: &&Arc<Rendering>| {
            known.revision == revision.id && known.variables == *facts && known.bundle == bundle
        };
        let rendering = match self.last_good.get(set).filter(is_same) {
            Some(known) => known.clone(),
            None => Arc::new(
                render::render(set, revision, facts, bundle)
                    .map_err(|error| Verdict::new(Reason::RenderFailed, error.to_string()))?,
            ),
        };
        let is_served = |trust: &Trust| rendering.bundle.is_some() && trust.names.is_superset(&rendering.hosts);
        if revision.spec.ca.is_none() || trust.is_some_and(is_served) {
            return Ok(rendering);
        }
        Err(match trust.and_then(|trust| trust.problem.as_ref()) {
            Some(problem) => Verdict::new(Reason::CAUnavailable, problem),
            None if self.lacks_connection() && revision.spec.ca.as_ref().is_some_and(|ca| ca.in_tenant().is_some()) => {
                let reason = if view.is_awake() { Reason::CAUnavailable } else { Reason::Hibernated };
                Verdict::new(
                    reason,
                    "ca.managed.location: Tenant needs a connection to the tenant: give it a secretRef that works",
                )
            }
            None => Verdict::new(Reason::Progressing, "waiting for the set's CA and serving certificate"),
        })
    }

    /// The tenant's standing refusal of any object of a rendering.
    fn refusal(&self, rendering: &Rendering, now: Duration) -> Option<Verdict> {
        let refusals =
            rendering.objects.iter().filter_map(|object| self.refusals.in_force(&object.key, &object.hash, now));
        refusals.filter(|refusal| refusal.definite).map(|refusal| refusal.problem.clone()).next()
    }
}

fn unstored(set: &SetView, record: Option<&Arc<Record>>, id: &str) -> Option<Verdict> {
    let waiting =
        || Verdict::new(Reason::Progressing, format!("revision {id} is not stored on the hub yet: see the WebhookSet"));
    let is_stored = set.has_finalizer && record.is_some_and(|record| record.revision(id).is_some());
    (!is_stored).then(|| set.invalid.clone().unwrap_or_else(waiting))
}
