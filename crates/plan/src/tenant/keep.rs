//! The writes to objects that no rendering covers. Their webhooks stay as they are, but for their CA, since their server will
//! move on to it. A change that waits for the endpoint check adds its disarmed webhooks here too.

use std::collections::BTreeSet;
use std::sync::Arc;

use hookherd_api::{Webhook, marks};
use hookherd_manifest::diff::diff;
use hookherd_manifest::{Content, ObjectKey, hash};
use serde_json::Value;

use super::apply::{Given, store};
use super::checks::Checks;
use super::endpoints;
use super::inputs::Inputs;
use super::record::compare;
use super::set_plan::SetPlan;
use super::state::TenantState;
use super::target::Selection;
use super::trust;
use super::write::{Cause, Interim, Write};

pub(super) fn outside_rendering(
    selection: &Selection,
    plan: &mut SetPlan<'_>,
    given: Given<'_>,
    state: &TenantState,
    checks: &mut Checks,
) {
    let is_kept = selection.rendering.is_none() && selection.bundle.is_some() && plan.writes.is_empty();
    let kept = state.live_objects(plan.set).filter(|_| is_kept).map(|live| &live.key);
    let is_free = |key: &&ObjectKey| {
        selection.objects().all(|desired| desired.key != **key)
            && state.objects.why_unavailable(key.kind).is_none()
            && given.ownership.conflict(plan.set, key).is_none()
            && state.inventory.get(key).is_none_or(|entry| entry.set == plan.set)
    };
    let new =
        selection.unproven.iter().flat_map(|it| &it.rendering.objects).map(|desired| &desired.key).filter(is_free);
    for key in kept.chain(new).collect::<BTreeSet<_>>() {
        let bundle = selection.bundle.as_deref().filter(|_| is_kept && state.inventory.get(key).is_some());
        if let Some(write) = object(key, bundle, selection, plan, given, state, checks) {
            plan.add_write(write, &state.limits, given.inputs.now);
        }
    }
}

fn object(
    key: &ObjectKey,
    bundle: Option<&str>,
    selection: &Selection,
    plan: &mut SetPlan<'_>,
    given: Given<'_>,
    state: &TenantState,
    checks: &mut Checks,
) -> Option<Write> {
    let live = state.objects.get(key).cloned();
    let stored = live.as_ref().map(|live| live.content.clone()).unwrap_or_default();
    let mut content = stored.clone();
    content.set_webhooks(stored.armed_webhooks().map(|webhook| webhook.0.clone()).collect());
    if let Some(bundle) = bundle {
        content.set_bundle(bundle);
        content = endpoints::hold_back(&mut given.prover(selection, state, checks), key, content, false, plan)?.content;
    }
    let Some((webhooks, held)) = endpoints::staged(selection, key, &content, state) else {
        let changes = diff(&stored, &content);
        let is_due = !changes.is_empty() && !content.webhooks().is_empty();
        return is_due.then(|| store(key, plan.set, content, Cause::Drift, changes, live, given.inputs));
    };

    if let Some(desired) = selection.unproven.as_ref().and_then(|it| it.rendering.object(key)) {
        take_metadata(&mut content, compare(desired, state).0);
    }
    if let Some(origin) = selection.assignment.origin.clone().filter(|_| live.is_none()) {
        origin.mark(&mut content);
    }
    content.set_webhooks([content.webhooks(), &webhooks].concat());
    let changes = diff(&stored, &content);
    let cause = if state.inventory.held(key) == Some(&held) { Cause::Drift } else { Cause::Change };
    (!changes.is_empty()).then(|| Write {
        goal: hash(&("disarmed", &held), 16),
        interim: Some(Arc::new(Interim { held, content: content.clone() })),
        ..store(key, plan.set, content, cause, changes, live, given.inputs)
    })
}

/// An object with nothing in force gets the labels and annotations that its injector needs. Any other gets only our marks.
fn take_metadata(content: &mut Content, wanted: Content) {
    if content.webhooks().is_empty() {
        content.labels = wanted.labels;
        content.annotations = wanted.annotations;
    } else {
        content.labels.extend(wanted.labels.into_iter().filter(|(key, _)| key == marks::OWNER));
        content.annotations.extend(wanted.annotations.into_iter().filter(|(key, _)| key == marks::SET));
    }
}

/// A suspended set still gets each new CA, or its tenant would be cut off when the server switches.
pub(super) fn suspended(plan: &mut SetPlan<'_>, state: &TenantState, inputs: &Inputs<'_>) {
    let Some(trust) = trust::in_force(plan.set, state, inputs) else { return };
    for live in state.live_objects(plan.set) {
        let extended =
            |it: &Value| endpoints::with_certificates(Webhook(it), &trust.current).unwrap_or_else(|| it.clone());
        let mut content = live.content.clone();
        content.set_webhooks(live.content.webhooks().iter().map(extended).collect());
        let changes = diff(&live.content, &content);
        if !changes.is_empty() {
            let write = store(&live.key, plan.set, content, Cause::Drift, changes, Some(live.clone()), inputs);
            plan.add_write(write, &state.limits, inputs.now);
        }
    }
}
