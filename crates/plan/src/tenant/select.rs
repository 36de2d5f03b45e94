//! The only place that picks a revision. It renders the assigned one, asks the gates, and falls back if one holds it.

use std::collections::BTreeSet;
use std::sync::Arc;

use hookherd_api::{DeletionPolicy, Verdict};
use hookherd_manifest::render::Rendering;

use super::assignment::{self, Assignment};
use super::checks::Checks;
use super::delivery::Delivery;
use super::gates::{self, Conflict, Context, Decision, Endpoint, Gate, Hold, Scope};
use super::inputs::Inputs;
use super::ownership::Ownership;
use super::renderings::RenderCache;
use super::state::TenantState;
use super::target::{Selection, SetTarget, Targets, Unproven};
use super::{hand_over, trust};
use crate::model::{SetView, TenantView};

/// Decides what each set does in this tenant, and which set may write which object.
pub(super) fn targets(
    names: BTreeSet<String>,
    state: &TenantState,
    inputs: &Inputs<'_>,
    delivery: &dyn Delivery,
    renderings: &mut RenderCache,
    checks: &mut Checks,
) -> (Targets, Ownership) {
    renderings.start_pass();
    let mut selector = Selector { state, inputs, delivery, renderings, checks };
    let mut targets = Targets::new();
    for name in names {
        let target = selector.target(&name, &targets);
        targets.insert(name, target);
    }
    let ownership = selector.settle_conflicts(&mut targets);
    let mut is_held_back = false;
    for selection in unblocked(&mut targets) {
        selector.pass_gate(&Endpoint(&ownership), selection, &Targets::new());
        is_held_back |= selection.blocked_by.is_some();
    }
    let ownership = if is_held_back { selector.settle_conflicts(&mut targets) } else { ownership };
    for (name, target) in &mut targets {
        selector.add_incoming_certificates(name, target);
    }
    selector.renderings.end_pass();
    (targets, ownership)
}

fn unblocked(targets: &mut Targets) -> impl Iterator<Item = &mut Selection> {
    targets.values_mut().filter_map(|target| match target {
        SetTarget::Deliver(selection) if selection.blocked_by.is_none() => Some(&mut **selection),
        _ => None,
    })
}

/// The set and its assignment, or what it does in place of a delivery.
fn assign<'a>(
    name: &str,
    state: &TenantState,
    view: &'a TenantView,
) -> Result<(&'a Arc<SetView>, Assignment), SetTarget> {
    let Some(set) = view.sets.views.get(name) else {
        let tombstone = view.sets.tombstone(name).map(|policy| view.policy(policy));
        let is_abandoned = view.terminating() && view.policy(DeletionPolicy::Delete) == DeletionPolicy::Orphan;
        let policy = tombstone.or(is_abandoned.then_some(DeletionPolicy::Orphan));
        return Err(policy.map_or(SetTarget::Missing, SetTarget::Remove));
    };
    let remove = SetTarget::Remove(view.policy(set.policy));
    if set.terminating || view.terminating() {
        Err(remove)
    } else if set.suspend || view.cluster.spec.suspend {
        Err(SetTarget::Suspended(None))
    } else if view.selected_by(set) {
        Ok((set, assignment::of_selected(set, state, view)))
    } else {
        // A payload does not show which of its objects were there before.
        let leave = if set.adopt && state.uses_payloads { SetTarget::Remove(DeletionPolicy::Orphan) } else { remove };
        assignment::await_removal_release(set, state, view).map(|assignment| (set, assignment)).ok_or(leave)
    }
}

struct Selector<'a> {
    state: &'a TenantState,
    inputs: &'a Inputs<'a>,
    delivery: &'a dyn Delivery,
    renderings: &'a mut RenderCache,
    checks: &'a mut Checks,
}

impl Selector<'_> {
    /// A set that is held back keeps its objects, which can bring another set a conflict.
    fn settle_conflicts(&mut self, targets: &mut Targets) -> Ownership {
        loop {
            let ownership = Ownership::new(targets, self.state, self.delivery, self.inputs);
            let is_held_back = unblocked(targets).any(|selection| {
                self.pass_gate(&Conflict(&ownership), selection, &Targets::new());
                selection.blocked_by.is_some()
            });
            if !is_held_back {
                return ownership;
            }
        }
    }

    fn target(&mut self, name: &str, earlier: &Targets) -> SetTarget {
        let view = self.inputs.view;
        let assigned = assign(name, self.state, view);
        let delivered = assigned.as_ref().ok().map(|(set, _)| &***set);
        match (self.delivery.forced_removal(name, delivered, view), assigned) {
            (Some(policy), _) => SetTarget::Remove(policy),
            (None, Ok((set, assignment))) => SetTarget::Deliver(Box::new(self.select(set, assignment, earlier))),
            (None, Err(target)) => target,
        }
    }

    fn select(&mut self, set: &Arc<SetView>, mut assignment: Assignment, earlier: &Targets) -> Selection {
        let Self { state, inputs, delivery, .. } = *self;
        let creates_objects = delivery.creates_objects(set, inputs.view);
        assignment.origin.take_if(|_| !creates_objects);
        let assigned = assignment.revision.clone();
        // If it cannot be rendered, that shows once it is assigned.
        let to_warn = assignment
            .warn
            .as_ref()
            .and_then(|_| self.renderings.render(&set.name, &set.target, &inputs.variables, state, inputs).ok());
        let mut selection = Selection {
            to_warn,
            set: set.clone(),
            assignment,
            rendering: None,
            blocked_by: None,
            unproven: None,
            // A payload does not show the object that it is about to take over.
            may_disarm: creates_objects && !(state.uses_payloads && set.adopt),
            awaits_check: false,
            claims: BTreeSet::new(),
            policy: inputs.view.policy(set.policy),
            bundle: trust::in_force(&set.name, state, inputs).map(|trust| trust.bundle()),
        };
        match assigned.map(|revision| self.renderings.render(&set.name, &revision, &inputs.variables, state, inputs)) {
            Some(Ok(rendering)) => selection.rendering = Some(rendering),
            Some(Err(verdict)) => self.fall_back(&mut selection, verdict, false),
            None => {
                let undo = selection.assignment.undo.as_ref();
                let is_undone = |key| undo.is_some_and(|origin| state.inventory.was_created_by(key, origin));
                selection.claims = state.inventory.of_set(&set.name).filter(|key| !is_undone(key)).cloned().collect();
            }
        }
        for gate in gates::FOR_EACH_SET {
            if selection.blocked_by.is_none() {
                self.pass_gate(gate, &mut selection, earlier);
            }
        }
        claim_objects(&mut selection);

        let obstacle = delivery.obstacle(set, &selection.claims, inputs.view);
        let has_nothing = selection.claims.is_empty();
        selection.claims.extend(hand_over::claims(set, state, inputs));
        if let Some(obstacle) = obstacle {
            // A set that cannot be rendered has its own fault to report.
            let own_fault = selection.blocked_by.take().filter(|_| has_nothing);
            let blocked_by = own_fault.or(Some(obstacle));
            return Selection { rendering: None, bundle: None, blocked_by, awaits_check: false, ..selection };
        }
        selection
    }

    /// Asks one gate about the selected rendering, and replaces that if the gate holds it.
    fn pass_gate(&mut self, gate: &dyn Gate, selection: &mut Selection, earlier: &Targets) {
        let Some(candidate) = selection.rendering.clone() else { return };
        let set = selection.set.clone();
        let Self { state, inputs, delivery, .. } = *self;
        let tenant_objects = delivery.tenant_objects();
        let mut context = Context { set: &set, state, inputs, tenant_objects, earlier, checks: self.checks };
        let decision = gate.check(&candidate, &mut context);
        selection.awaits_check |= matches!(decision, Decision::AwaitCheck(_));
        let (Hold { verdict, scope }, ends_by_itself) = match decision {
            Decision::Pass => return,
            Decision::AwaitCheck(hold) | Decision::Wait(hold) => (hold, true),
            Decision::Block(hold) => (hold, false),
        };
        if gate.claims_while_held() {
            claim_objects(selection);
        }
        match scope {
            Scope::Revision => self.fall_back(selection, verdict, ends_by_itself),
            Scope::Change => {
                self.fall_back(selection, verdict, ends_by_itself);
                selection.rendering.get_or_insert(candidate);
            }
            Scope::InForce | Scope::Disarmed { .. } => {
                let stable =
                    inputs.view.record(&set.name).and_then(|it| it.stable.as_ref()).filter(|_| !ends_by_itself);
                let fallbacks = self.fallbacks(&set.name, stable);
                selection.rendering = fallbacks.into_iter().rfind(|other| !other.has_source_of(&candidate));
                selection.blocked_by = Some(verdict);
                if let Scope::Disarmed { has_failed } = scope {
                    selection.unproven = Some(Unproven { rendering: candidate, has_failed });
                }
            }
            Scope::Objects(held) => {
                let fallbacks = self.fallbacks(&set.name, None);
                // Half of a change could be weaker than either whole, so all of it waits if that avoids the hold.
                let fallback = fallbacks.iter().find(|other| held.keys().any(|key| other.object(key).is_none()));
                // What is in force and can no longer be rendered is left as it is.
                let is_frozen = fallbacks.is_empty() && state.revision(&set.name).is_some();
                if fallback.is_some() || is_frozen || !state.inventory.has_any(&set.name) {
                    selection.rendering = fallback.cloned();
                    selection.blocked_by = Some(verdict);
                }
            }
        }
        claim_objects(selection);
    }

    /// A server that several tenants share switches its certificate for all of them at once. So the newest revision's CAs
    /// also reach the tenants that are suspended, are held, or wait for their wave.
    fn add_incoming_certificates(&mut self, name: &str, target: &mut SetTarget) {
        let Self { state, inputs, .. } = *self;
        let view = inputs.view;
        if !state.inventory.has_any(name) {
            return;
        }
        let mut incoming = || {
            let set = view.sets.views.get(name).filter(|set| set.waits_for_backend && view.selected_by(set))?;
            let record = view.record(name).filter(|record| set.forgotten_rollback(Some(record)).is_none())?;
            let revision = record.revision(&set.target.id).filter(|it| !record.failed.contains(&it.id))?;
            let rendering = self.renderings.render(name, revision, &inputs.variables, state, inputs).ok()?;
            (rendering.lock_out_at(inputs.now.wall).is_none() && rendering.hazards.is_empty()).then_some(rendering)
        };
        match target {
            SetTarget::Suspended(slot) => *slot = incoming(),
            SetTarget::Deliver(selection) => {
                let Some(own) = selection.rendering.as_mut() else { return };
                if let Some(extended) =
                    incoming().filter(|it| !it.has_source_of(own)).and_then(|it| own.with_certificates_of(&it))
                {
                    *own = Arc::new(extended);
                }
            }
            SetTarget::Remove(_) | SetTarget::Missing => {}
        }
    }

    /// Replaces the assigned revision with the last good one.
    fn fall_back(&mut self, selection: &mut Selection, verdict: Verdict, ends_by_itself: bool) {
        let set = &selection.set;
        // A newcomer gets the stable revision, unless the assigned one is only a moment away.
        let stable = self.inputs.view.record(&set.name).and_then(|it| it.stable.as_ref()).filter(|_| !ends_by_itself);
        let fallbacks = if set.has_finalizer { self.fallbacks(&set.name, stable) } else { Vec::new() };
        let unrefused = fallbacks.iter().find(|other| gates::refusal(other, self.state, self.inputs.now).is_none());
        selection.rendering = unrefused.or(fallbacks.last()).cloned();
        selection.blocked_by.get_or_insert(verdict);
    }

    /// First comes the revision in force, or else `stable`, with the tenant's present values. Then comes the rendering in
    /// force, with its old values and today's CA.
    fn fallbacks(&mut self, set: &str, stable: Option<&String>) -> Vec<Arc<Rendering>> {
        let Self { state, inputs, .. } = *self;
        let mut render = |id: &str, variables| {
            let rendering =
                self.renderings.render(set, inputs.view.revision(set, id)?, variables, state, inputs).ok()?;
            gates::has_ca(&rendering, inputs).then_some(rendering)
        };
        let current = state.revision(set).or(stable).and_then(|id| render(id, &inputs.variables));
        let last_good = state.rendering_in_force(set).and_then(|known| match trust::in_force(set, state, inputs) {
            trust if state.last_good(set).is_some() && trust.is_none_or(|it| known.bundle == Some(it.bundle())) => {
                Some(known.clone())
            }
            _ => render(&known.revision, &known.variables),
        });
        let has_failed = |id| inputs.view.record(set).is_some_and(|record| record.failed.contains(id));
        let all = current.iter().chain(&last_good);
        all.filter(|it| it.lock_out.is_none() && !has_failed(&it.revision)).cloned().collect()
    }
}

fn claim_objects(selection: &mut Selection) {
    let objects = selection.rendering.iter().flat_map(|rendering| &rendering.objects);
    selection.claims.extend(objects.map(|object| object.key.clone()));
}
