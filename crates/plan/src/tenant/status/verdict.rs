//! The verdict on one set in this tenant.

use hookherd_api::{Lifetime, Reason, SetStatus, State, Verdict};
use hookherd_manifest::hash;

use crate::tenant::inputs::Inputs;
use crate::tenant::set_plan::SetPlan;
use crate::tenant::state::TenantState;
use crate::tenant::target::{Selection, SetTarget};
use crate::tenant::trust;

pub(super) struct SetVerdict {
    pub(super) verdict: Verdict,
    /// The set is Synced, and a probe has shown that it works.
    pub(super) is_probed: bool,
}

impl From<Verdict> for SetVerdict {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, is_probed: false }
    }
}

/// This is None if the set has nothing more to do with the tenant.
pub(super) fn of_set(plan: &SetPlan<'_>, state: &TenantState, inputs: &Inputs<'_>) -> Option<SetVerdict> {
    let view = inputs.view;
    let set = view.sets.views.get(plan.set);
    let has_objects = state.inventory.has_any(plan.set);
    let otherwise = match plan.target {
        SetTarget::Deliver(selection) => return Some(delivered(selection, plan, state, inputs)),
        SetTarget::Remove(_) => set.filter(|set| set.terminating).map(|_| Verdict::new(Reason::Removed, "cleaned up")),
        SetTarget::Suspended(_) => (has_objects || set.is_some_and(|set| view.selected_by(set))).then(|| {
            let is_rescued =
                state.live_objects(plan.set).any(|live| hookherd_manifest::pause::has_rescued(&live.content));
            suspended(if view.cluster.spec.suspend { "TenantCluster" } else { "WebhookSet" }).followed_by(
                if is_rescued { ". Until then its webhooks stay disabled by `hookherd rescue`" } else { "" },
            )
        }),
        SetTarget::Missing => has_objects.then(|| {
            let objects: Vec<_> = state.inventory.of_set(plan.set).map(ToString::to_string).collect();
            let message = format!(
                "the hub does not have this set, so {} is left alone: restore the set, or delete that in the tenant",
                objects.join(", ")
            );
            Verdict::new(Reason::SetMissing, message)
        }),
    };
    Verdict::worst(&plan.problems).or(otherwise).map(SetVerdict::from)
}

fn delivered(selection: &Selection, plan: &SetPlan<'_>, state: &TenantState, inputs: &Inputs<'_>) -> SetVerdict {
    if let Some(paused) = plan.paused.clone() {
        let failing = Verdict::worst(plan.down.iter().filter(|down| down.fails_requests).map(|down| &down.verdict));
        if let Some(failing) = failing {
            let cause = hash(&(&paused.message, &failing.cause), 8);
            let both = Verdict::new(paused.reason, format!("{}. Also, {}", failing.message, paused.message));
            let both = both.with_cause(cause);
            let old = state.status.set(plan.set).map(SetStatus::verdict);
            return old.filter(|old| old.has_cause_of(&both)).unwrap_or(both).into();
        }
        let is_down = plan.check.as_ref().is_some_and(|check| check.backend_down);
        return paused.followed_by(if is_down { ". Its backend does not answer yet" } else { "" }).into();
    }
    let problem = (blocked_by(selection, plan))
        .or_else(|| Verdict::worst(&plan.problems))
        .or_else(|| trust::local_problem(plan.set, state, inputs));
    let previous = state.status.set(plan.set).filter(|old| still_applies(old, selection, plan));
    // Several checks may have made the last verdict, and it stands until all of them have ended again.
    let was_of_checks = previous.is_some_and(|old| old.is_backend_down() || old.reason == Reason::BackendNotReady);
    let awaits_result = match &problem {
        Some(problem) if selection.awaits_check && problem.reason == Reason::Progressing => true,
        Some(_) => was_of_checks && plan.pending.is_some(),
        None => plan.pending.is_some(),
    };
    if let Some(previous) = previous.filter(|_| awaits_result) {
        if previous.reason == Reason::Synced && previous.overrides != plan.override_names() {
            return synced(selection, plan, state);
        }
        // After a restart, a Synced verdict on this very revision must have rested on its probe.
        let can_probe =
            || selection.rendering.as_ref().is_some_and(|it| it.probe.is_some()) && state.connection.is_up();
        let was_probed = state.sets.get(plan.set).and_then(|set| set.was_probed).unwrap_or_else(can_probe);
        return SetVerdict { verdict: previous.verdict(), is_probed: was_probed && previous.reason == Reason::Synced };
    }

    let assignment = &selection.assignment;
    let pending = plan.pending.as_ref().filter(|_| assignment.verdict.is_none());
    let Some(mut problem) = problem.or_else(|| pending.map(|what| Verdict::new(Reason::Progressing, what))) else {
        let verdict = assignment.verdict.clone().map(|verdict| with_ignored_pause(verdict, plan));
        return verdict.map_or_else(|| synced(selection, plan, state), SetVerdict::from);
    };
    problem = with_ignored_pause(problem, plan);
    let in_force = state.revision(plan.set);
    if let Some(revision) = in_force.filter(|id| assignment.revision.as_ref().is_some_and(|it| it.id != **id)) {
        problem = problem.followed_by(&format!(". The tenant stays at revision {revision}"));
    }
    previous.map(SetStatus::verdict).filter(|old| old.has_cause_of(&problem)).unwrap_or(problem).into()
}

fn with_ignored_pause(verdict: Verdict, plan: &SetPlan<'_>) -> Verdict {
    let Some(words) = &plan.ignored_pause else { return verdict };
    let cause = verdict.cause.as_ref().map(|cause| hash(&(cause, words), 8));
    Verdict { cause, ..verdict.followed_by(&format!(". {words}")) }
}

/// Why the set is not at its assigned revision, and what else must not go unsaid because of that.
fn blocked_by(selection: &Selection, plan: &SetPlan<'_>) -> Option<Verdict> {
    let held = selection.blocked_by.clone()?;
    // The tenant has refused the change even disarmed, so no backend would help.
    let refusal = plan.problems.iter().find(|it| it.reason == Reason::Rejected && selection.unproven.is_some());
    let held = refusal.cloned().unwrap_or(held);
    let Some(down) = plan.backend_down().filter(|_| held.reason != Reason::Progressing) else {
        return Some(held);
    };
    let cause = hash(&(held.cause.as_ref().unwrap_or(&held.message), &down.cause), 8);
    // A long message loses its middle, and that requests are failing matters most.
    Some(Verdict::new(held.reason, format!("{}. Also, {}", down.message, held.message)).with_cause(cause))
}

fn synced(selection: &Selection, plan: &SetPlan<'_>, state: &TenantState) -> SetVerdict {
    let mut sentences = match plan.override_names().join(", ").as_str() {
        "" => vec![proof_words(plan.is_probed).to_owned()],
        names if plan.is_probed => vec![format!("applied. Overridden by {names}. Its probe passes underneath")],
        names => vec![format!("applied. Overridden by {names}")],
    };
    if state.revision(plan.set).is_some_and(|id| *id != selection.set.target.id) {
        sentences.push("The set's rollout has not brought its newest revision here".to_owned());
    }
    sentences.extend(plan.ignored_pause.iter().chain(&plan.notes).cloned());
    SetVerdict { verdict: Verdict::new(Reason::Synced, sentences.join(". ")), is_probed: plan.is_probed }
}

/// Whether the last verdict rested on a check, and what it was about has not changed. It then stands while the check
/// runs again, so that neither a restart nor a repair makes the status flicker.
fn still_applies(old: &SetStatus, selection: &Selection, plan: &SetPlan<'_>) -> bool {
    let is_same_generation = old.set_generation == selection.set.generation;
    let is_unchanged = match old.reason.class().lifetime {
        Lifetime::Objects => {
            let unproven = selection.unproven.iter().flat_map(|it| &it.rendering.objects);
            (old.overrides.is_empty() || plan.overrides.iter().map(|it| &it.hash).eq(&old.override_hashes))
                && old.wanted_revision.is_none()
                && selection
                    .objects()
                    .chain(unproven)
                    .all(|object| old.objects.iter().any(|it| it.hashes.desired == object.hash))
        }
        Lifetime::Generation => is_same_generation,
        Lifetime::Pass => {
            let is_failure = old.reason.state() == State::Failed && !old.reason.is_of_connection();
            selection.awaits_check && is_failure && is_same_generation
        }
    };
    is_unchanged && old.subject() == selection.assignment.revision.as_ref().map(|revision| &revision.id)
}

pub(super) fn proof_words(is_probed: bool) -> &'static str {
    if is_probed { "applied and probed" } else { "applied, not probed" }
}

pub(super) fn suspended(kind: &str) -> Verdict {
    Verdict::new(Reason::Suspended, format!("nothing is delivered or repaired until suspend is false on the {kind}"))
}
