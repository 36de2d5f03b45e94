//! Reads from a set's record what the set planner allows this tenant: the revision of its wave, or to lose the set.

use std::sync::Arc;

use hookherd_api::{Analysis, Reason, Rollout, Verdict};
use hookherd_manifest::{Revision, risk};
use jiff::SignedDuration;

use super::state::{Origin, TenantState};
use crate::model::{RolloutState, SetRecord, SetView, Stage, TenantView};

#[derive(Clone, Debug, Default)]
pub(crate) struct Assignment {
    /// Without a revision, the objects stay as they are.
    pub(crate) revision: Option<Arc<Revision>>,
    /// A failed rollout with no stable revision to return to. What it created is taken away.
    pub(crate) undo: Option<Origin>,
    /// The verdict if nothing else is wrong.
    pub(crate) verdict: Option<Verdict>,
    /// For a rollout that has nothing to roll back to, the marks for the objects that it creates.
    pub(crate) origin: Option<Origin>,
    /// A rollout is under way, and has not opened the tenant's wave.
    pub(crate) awaits_wave: bool,
    /// The token to report after a fresh probe.
    pub(crate) proof: Option<String>,
    /// The id of the rollout that judges the revision by this tenant's traffic, and its limits.
    pub(crate) analysis: Option<(String, Analysis)>,
    /// The tenant's wave is open, and the policies of the set's newest revision are only to warn.
    pub(crate) warn: Option<Warn>,
}

#[derive(Clone, Debug)]
pub(crate) struct Warn {
    pub(crate) rollout: String,
    pub(crate) time: SignedDuration,
    /// After a halt the copies go on warning, and are no longer counted.
    pub(crate) is_counted: bool,
}

/// The assignment from a set that selects the tenant.
pub(super) fn of_selected(set: &SetView, state: &TenantState, view: &TenantView) -> Assignment {
    let record = view.record(&set.name);
    let stable = record.and_then(|record| record.stable.as_ref());
    let tenant = view.cluster.qualified_name();
    let is_joining = set.rollout.is_some() && record.is_some_and(|record| is_joining(&tenant, set, record, state));
    let target = Assignment { revision: Some(set.target.clone()), ..Assignment::default() };
    if set.forgotten_rollback(record).is_some() {
        // The set's loop is about to put that right.
        return keep_current(set, None, state, view);
    } else if let Some(to) = record.and_then(|record| set.manual_rollback_in(record)?.to.as_ref()) {
        let message = format!("revision {} was rolled back to {to}: see the WebhookSet", set.target.id);
        let verdict = Some(Verdict::new(Reason::RolledBack, message));
        let revision = view.revision(&set.name, to).filter(|_| !is_joining || state.inventory.has_any(&set.name));
        return Assignment { revision: revision.cloned(), verdict, ..Assignment::default() };
    }
    let Some(spec) = set.rollout.as_ref().filter(|_| is_joining || stable != Some(&set.target.id)) else {
        return target;
    };
    let rollout = current_record(set, view).and_then(|record| record.rollout.as_ref());
    let open = rollout.filter(|rollout| rollout.revision == set.target.id && rollout.admits(&tenant));
    let newest = open.filter(|it| it.current.contains(&tenant) && !matches!(it.stage, Stage::RolledBack(_)));
    let warn = newest.and_then(|it| {
        Some(Warn { rollout: it.id.clone(), time: set.warn_time(it, record)?, is_counted: it.is_running() })
    });
    match open.filter(|_| warn.is_none()) {
        Some(rollout) if matches!(rollout.stage, Stage::RolledBack(_)) => match Origin::of_addition(rollout) {
            Some(origin) => {
                let why =
                    "the rollout to the added tenants failed, so what it created is taken away: see the WebhookSet";
                let verdict = Some(Verdict::new(Reason::RolledBack, why));
                Assignment { undo: Some(origin), verdict, ..Assignment::default() }
            }
            None => roll_back(&set.target.id, set, state, view),
        },
        Some(rollout) => Assignment {
            origin: stable.is_none().then(|| Origin::new(&set.target.id, record)).or(Origin::of_addition(rollout)),
            proof: rollout.proof(&tenant),
            analysis: is_analysed(&tenant, rollout, spec, set, view)
                .then(|| (rollout.id.clone(), spec.analysis.clone())),
            ..target
        },
        None => {
            let current = keep_current(set, stable.filter(|_| !is_joining), state, view);
            let waiting = || {
                let state = if warn.is_some() { "only warns so far" } else { "has not reached this tenant's wave" };
                let message = format!("revision {} {state}", set.target.id);
                current.revision.is_none().then(|| Verdict::new(Reason::Progressing, message))
            };
            let verdict = current.verdict.clone().or_else(|| set.invalid.clone()).or_else(waiting);
            let awaits_wave = !is_joining && rollout.is_some_and(RolloutState::is_running);
            Assignment { verdict, awaits_wave, warn, ..current }
        }
    }
}

/// Whether an edit to the selectors has added the tenant, or may have done so before the record says.
fn is_joining(tenant: &str, set: &SetView, record: &SetRecord, state: &TenantState) -> bool {
    let is_edited = set.former_selectors(Some(record)).is_some();
    record.membership.joining.contains(tenant) || (is_edited && !state.inventory.has_any(&set.name))
}

/// The last wave does not soak. A revision that only opens or narrows webhooks is no cause of failed calls, and may be the cure.
fn is_analysed(tenant: &str, rollout: &RolloutState, spec: &Rollout, set: &SetView, view: &TenantView) -> bool {
    let stable = view.record(&set.name).and_then(|record| record.revision(record.stable.as_ref()?));
    let is_relaxed_by = |old: &Revision, new: &Revision| risk::only_relaxes(&old.spec, &new.spec);
    spec.analysis.enabled
        && set.target.spec.has_webhooks()
        && rollout.is_running()
        && (rollout.wave < spec.waves.len() || rollout.earlier.contains(tenant))
        && !stable.is_some_and(|stable| is_relaxed_by(stable, &set.target) && !is_relaxed_by(&set.target, stable))
}

/// The assignment from a set that no longer selects the tenant. It is None once the set may be removed.
pub(super) fn await_removal_release(set: &SetView, state: &TenantState, view: &TenantView) -> Option<Assignment> {
    let removals = view.record(&set.name).map(|record| &record.removals);
    if !state.inventory.has_any(&set.name)
        || removals.is_some_and(|it| it.released.contains_key(&view.cluster.qualified_name()))
    {
        return None;
    }
    let verdict = match removals.and_then(|removals| removals.held_since) {
        Some(_) => Verdict::new(
            Reason::RemovalHeld,
            "the set no longer selects this tenant, and the removal guard holds that: see the WebhookSet",
        ),
        None => Verdict::new(Reason::Progressing, "the set no longer selects this tenant, and is about to be removed"),
    };
    Some(Assignment { verdict: Some(verdict), ..keep_current(set, None, state, view) })
}

/// The record, unless it is from before the stable revision. Such a record's rollout and failures are long over.
fn current_record<'a>(set: &SetView, view: &'a TenantView) -> Option<&'a SetRecord> {
    view.record(&set.name).filter(|record| set.forgotten_stable(record).is_none())
}

/// The revision in force unless that has failed. A tenant that has none gets `otherwise`.
fn keep_current(set: &SetView, otherwise: Option<&String>, state: &TenantState, view: &TenantView) -> Assignment {
    match state.revision(&set.name).or(otherwise) {
        Some(own) if current_record(set, view).is_some_and(|record| record.failed.contains(own)) => {
            roll_back(own, set, state, view)
        }
        own => {
            Assignment { revision: own.and_then(|id| view.revision(&set.name, id)).cloned(), ..Assignment::default() }
        }
    }
}

fn roll_back(failed: &str, set: &SetView, state: &TenantState, view: &TenantView) -> Assignment {
    let record = view.record(&set.name);
    // The tenant returns to what it had, which need not be the stable revision.
    let known = state.sets.get(&set.name);
    let had = known.into_iter().flat_map(|known| known.revision.iter().chain(&known.previous));
    let had =
        had.filter(|id| *id != failed && record.is_some_and(|it| it.stable.is_some() && !it.failed.contains(*id)));
    let stable =
        had.chain(record.and_then(|it| it.stable.as_ref())).find_map(|id| view.revision(&set.name, id)).cloned();
    let rollout = record.and_then(|record| record.rollout.as_ref()).filter(|it| it.revision == failed);
    let is_in_its_waves = rollout.is_none_or(|rollout| rollout.admits(&view.cluster.qualified_name()));
    let was_stable = state.status.set(&set.name).is_some_and(|entry| entry.first_stable_revision.is_some());
    let undo = (record.is_none_or(|it| it.stable.is_none()) && is_in_its_waves && !was_stable)
        .then(|| Origin::new(failed, record));
    let is_undone = |key| undo.as_ref().is_some_and(|origin| state.inventory.was_created_by(key, origin));
    let (reason, outcome) = match stable {
        Some(_) => (Reason::RolledBack, "was rolled back"),
        None if state
            .revision(&set.name)
            .is_some_and(|own| record.is_some_and(|it| it.stable.as_ref() == Some(own))) =>
        {
            (Reason::RolledBack, "was rolled back")
        }
        None if state.inventory.of_set(&set.name).all(is_undone) => (Reason::RolledBack, "was taken away again"),
        None => {
            (Reason::RolloutHalted, "stays in the objects that it did not create, since there is no stable revision")
        }
    };
    let message = format!("revision {failed} failed its rollout, and {outcome}: see the WebhookSet");
    Assignment { undo, revision: stable, verdict: Some(Verdict::new(reason, message)), ..Assignment::default() }
}
