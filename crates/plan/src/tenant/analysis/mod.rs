//! Judges a revision by the tenant's real traffic, while its wave is open. The API server counts every call to a webhook.
//!
//! The first reading, as the wave opens, is the baseline. The calls between later ones are the revision's (`window`), less
//! those that hookherd has caused itself (`own_calls`). They must stay within the set's limits (`judge`).

mod judge;
mod own_calls;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hookherd_api::{AnalysisState, AnalysisStatus, Baseline, Kind, Reason, Webhook};
use hookherd_manifest::Content;

use self::window::Window;
use super::backoff::Schedule;
use super::checks::Checks;
use super::inputs::Inputs;
use super::set_plan::SetPlan;
use super::state::TenantState;
use super::target::{Selection, Targets};
use crate::model::{Wakeup, WebhookId};

/// A bad revision shows in the first readings, and a reply can have tens of megabytes.
const PAUSES: Schedule = Schedule { first: Duration::from_secs(1), longest: Duration::from_secs(30) };

/// An API server enforces a configuration a moment after it has stored it.
const LOADING: Duration = Duration::from_secs(1);

/// The analysis of one rollout in this tenant.
struct Run {
    rollout: String,
    /// From when the calls are the revision's.
    counts_from: Option<Duration>,
    /// When the latest reading was started, and how many were since the calls count.
    read_at: Option<Duration>,
    readings: u32,
    is_reading: bool,
    /// The rollout's request for a fresh proof when the latest reading was started.
    proof: Option<String>,
    /// Why the latest reading failed.
    failure: Option<String>,
    baselines: Option<Vec<Baseline>>,
    window: Window,
}

impl Run {
    fn new(rollout: &str, known: Option<&AnalysisStatus>) -> Self {
        Self {
            rollout: rollout.to_owned(),
            counts_from: None,
            read_at: None,
            readings: 0,
            is_reading: false,
            proof: None,
            failure: None,
            baselines: known.map(|known| known.baselines.clone()).filter(|baselines| !baselines.is_empty()),
            window: Window::default(),
        }
    }

    fn next_reading(&self, selection: &Selection) -> Option<Duration> {
        let Some(last) = self.read_at else { return Some(Duration::ZERO) };
        let from = self.counts_from?;
        Some(match &selection.assignment.proof {
            Some(proof) if self.proof.as_ref() != Some(proof) => Duration::ZERO,
            _ if last < from => from,
            _ => last + PAUSES.pause(self.readings.saturating_sub(1)),
        })
    }
}

/// By set. A new connection starts afresh, since it may lead to another process.
#[derive(Default)]
pub(super) struct Analyses(BTreeMap<String, Run>);

/// What the tenant's status says of the set's present rollout.
fn known<'a>(selection: &Selection, state: &'a TenantState) -> Option<&'a AnalysisStatus> {
    let (rollout, _) = selection.assignment.analysis.as_ref()?;
    state.status.set(&selection.set.name)?.analysis.as_ref().filter(|known| known.rollout == *rollout)
}

fn webhooks_in(kind: Kind, content: &Content) -> impl Iterator<Item = (WebhookId, Webhook<'_>)> {
    let is_mutating = kind == Kind::MutatingWebhookConfiguration;
    let webhooks = content.webhooks().iter().map(Webhook).filter(move |_| kind.is_admission_webhook());
    webhooks.map(move |webhook| (WebhookId { name: webhook.name().to_owned(), is_mutating }, webhook))
}

/// The webhooks of the assigned revision, as far as they are known yet.
fn assigned_webhooks(selection: &Selection) -> BTreeSet<WebhookId> {
    let objects = selection.objects().chain(selection.unproven.iter().flat_map(|it| &it.rendering.objects));
    objects.flat_map(|it| webhooks_in(it.key.kind, &it.content)).map(|(id, _)| id).collect()
}

impl Analyses {
    /// Asks for the readings that are due, and takes in those that have ended. Call this before anything is written.
    pub(super) fn read(&mut self, targets: &Targets, state: &TenantState, inputs: &Inputs<'_>, checks: &mut Checks) {
        let now = inputs.now;
        let mut before = std::mem::take(&mut self.0);
        let can_read = state.connection.is_up() && !inputs.is_preview;
        for selection in targets.values().filter_map(|target| target.selection()).filter(|_| can_read) {
            let set = &selection.set.name;
            let known = known(selection, state);
            let has_failed = known.is_some_and(|known| known.state == AnalysisState::Failed);
            let Some((rollout, _)) = selection.assignment.analysis.as_ref().filter(|_| !has_failed) else { continue };
            let run = before.remove(set).filter(|run| run.rollout == *rollout);
            let run = self.0.entry(set.clone()).or_insert(run.unwrap_or_else(|| Run::new(rollout, known)));
            if !run.is_reading && run.next_reading(selection).is_some_and(|due| due <= now.tick) {
                run.is_reading = true;
                run.read_at = Some(now.tick);
                run.readings += u32::from(run.counts_from.is_some());
                run.proof.clone_from(&selection.assignment.proof);
            }
            let Some(read_at) = run.read_at.filter(|_| run.is_reading) else { continue };
            let names = || assigned_webhooks(selection).into_iter().map(|id| id.name).collect();
            let reading = format!("{rollout} {read_at:?} {:?}", run.proof);
            let Some(result) = checks.metrics(set, reading, names, now.tick) else { continue };
            run.is_reading = false;
            run.failure = result.as_ref().err().cloned();
            let Ok(scrape) = result else { continue };

            let stored = state.live_objects(set).flat_map(|live| webhooks_in(live.key.kind, live.stored())).collect();
            if run.baselines.is_none() {
                let earlier = own_calls::before_connection(&scrape, selection.set.created, now.wall);
                let kept = state.status.set(set).map(|entry| entry.baselines_before_failure.clone());
                let kept = kept.filter(|baselines| !baselines.is_empty());
                run.baselines = kept.or_else(|| Some(judge::baselines(&scrape, &stored, earlier)));
            }
            run.window.add(scrape, &stored, read_at, run.counts_from);
        }
    }

    /// Says in each plan what the traffic has shown, and returns when the next reading is due.
    pub(super) fn report(&mut self, plans: &mut [SetPlan<'_>], state: &TenantState, now: Duration) -> Option<Duration> {
        let mut wakeup = Wakeup::default();
        for plan in plans {
            let previous = state.status.set(plan.set).filter(|old| old.revision.as_ref() == state.revision(plan.set));
            plan.analysis = previous.and_then(|old| old.analysis.clone());
            let selection = plan.target.selection();
            if let Some((selection, (rollout, limits))) =
                selection.zip(selection.and_then(|it| it.assignment.analysis.as_ref()))
            {
                let known = known(selection, state);
                let found = match self.0.get_mut(plan.set) {
                    Some(run) => {
                        let found = follow(run, selection, plan, state, now)
                            .then(|| judge::of_run(run, selection, plan, limits));
                        wakeup.extend(run.next_reading(selection).filter(|_| !run.is_reading));
                        found
                    }
                    None if state.connection.is_up() || known.is_some() => None,
                    None => {
                        Some(judge::not_read("there is no connection to the tenant: give it a secretRef that works"))
                    }
                };
                // The figures change with each reading, so they are written only with a new state and at the soak's end.
                let proof = &selection.assignment.proof;
                let ends_soak =
                    proof.is_some() && plan.pending.is_none() && previous.is_some_and(|old| old.proof != *proof);
                let found = found.filter(|(state, _)| ends_soak || known.is_none_or(|known| known.state != *state));
                let baselines = self.0.get(plan.set).and_then(|run| run.baselines.clone()).unwrap_or_default();
                let found = found.map(|(state, message)| AnalysisStatus {
                    rollout: rollout.clone(),
                    state,
                    message,
                    baselines,
                });
                plan.analysis = found.or(known.cloned());
            }
            let unjudged = plan.analysis.as_ref().filter(|analysis| analysis.state != AnalysisState::Passed);
            plan.notes.extend(unjudged.map(|analysis| format!("In this revision's rollout, {}", analysis.message)));
        }
        wakeup.tick()
    }
}

/// The baselines that the status keeps for the next rollout.
pub(super) fn baselines_before_failure(plan: &SetPlan<'_>, state: &TenantState) -> Vec<Baseline> {
    match &plan.analysis {
        Some(AnalysisStatus { state: AnalysisState::Failed, baselines, .. }) => baselines.clone(),
        Some(AnalysisStatus { state: AnalysisState::Passed, .. }) => Vec::new(),
        _ => state.status.set(plan.set).map(|old| old.baselines_before_failure.clone()).unwrap_or_default(),
    }
}

/// Notes whether the revision is in force, and returns whether there is anything to say of it yet.
fn follow(run: &mut Run, selection: &Selection, plan: &mut SetPlan<'_>, state: &TenantState, now: Duration) -> bool {
    let is_in_force = state.revision(plan.set) == Some(&selection.set.target.id)
        && selection.blocked_by.is_none()
        // A ManagedResource has yet to be applied.
        && plan.problems.iter().all(|problem| problem.reason != Reason::Progressing);
    if is_in_force {
        run.counts_from.get_or_insert(now + LOADING);
    }
    let proof = &selection.assignment.proof;
    let is_given = state.status.set(plan.set).is_some_and(|old| old.proof == *proof);
    if is_in_force && proof.is_some() && !is_given && (run.proof != *proof || run.is_reading) {
        plan.await_result("applied, and waiting for the API server's metrics".to_owned());
    }
    run.counts_from.is_some() && (run.baselines.is_some() || run.failure.is_some())
}
