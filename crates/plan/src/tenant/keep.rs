//! The writes to objects that no rendering covers. Their webhooks stay as they are, but for their CA, since their server will
//! move on to it. A change that waits for the endpoint check adds its disarmed webhooks here too.

use std::collections::BTreeSet;
use std::sync::Arc;

use hookherd_api::{Webhook, marks};
use hookherd_manifest::diff::diff;
use hookherd_manifest::pause::{enable, has_rescued};
use hookherd_manifest::render::Rendering;
use hookherd_manifest::{Content, LiveObject, ObjectKey, bundle, hash};
use hookherd_pki::Certificate;
use serde_json::Value;

use super::apply::{Given, store};
use super::checks::Checks;
use super::endpoints;
use super::inputs::Inputs;
use super::record::compare;
use super::set_plan::SetPlan;
use super::state::TenantState;
use super::target::Selection;
use super::write::{Cause, Interim, Write};
use super::{pause, trust};

pub(super) fn outside_rendering(
    selection: &Selection,
    plan: &mut SetPlan<'_>,
    given: Given<'_>,
    state: &TenantState,
    checks: &mut Checks,
) {
    let has_no_writes = plan.writes.is_empty();
    let is_kept = |key: &ObjectKey| {
        let is_beside = |rendering: &Arc<Rendering>| {
            rendering.object(key).is_none() && state.inventory.get(key).is_some_and(|it| it.is_inherited || it.is_stray)
        };
        has_no_writes && selection.rendering.as_ref().is_none_or(is_beside)
    };
    let may_change = |live: &&Arc<LiveObject>| {
        selection.bundle.is_some() || has_rescued(&live.content) || given.pauses(state).paused(&live.key).is_some()
    };
    let kept = state.live_objects(plan.set).filter(|live| is_kept(&live.key)).filter(may_change).map(|live| &live.key);
    let is_free = |key: &&ObjectKey| {
        selection.objects().all(|desired| desired.key != **key)
            && state.objects.why_unavailable(key.kind).is_none()
            && given.ownership.conflict(plan.set, key).is_none()
            && state.inventory.get(key).is_none_or(|entry| entry.set == plan.set)
    };
    let new =
        selection.unproven.iter().flat_map(|it| &it.rendering.objects).map(|desired| &desired.key).filter(is_free);
    for key in kept.chain(new).collect::<BTreeSet<_>>() {
        let bundle = selection.bundle.as_deref().filter(|_| is_kept(key) && state.inventory.get(key).is_some());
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
    let certificates = bundle::certificates(bundle.unwrap_or_default());
    if let Some(content) = given.pauses(state).content(key, |webhook| with_certificates(webhook, &certificates)) {
        let changes = diff(&stored, &content);
        return (!changes.is_empty()).then(|| store(key, plan.set, content, Cause::Drift, changes, live, given.inputs));
    }
    let mut content = stored.clone();
    content.set_webhooks(stored.armed_webhooks().map(|webhook| webhook.0.clone()).collect());
    // A rescue can be taken out without a rendering.
    let ends_rescue = has_rescued(&stored) && !selection.awaits_check;
    if ends_rescue {
        enable(&mut content);
        pause::remove_ended(&mut content, given.inputs.now.wall);
    }
    if ends_rescue || bundle.is_some() {
        if let Some(bundle) = bundle {
            content.set_bundle(bundle);
        }
        content =
            endpoints::hold_back(&mut given.prover(selection, state, checks), key, content, ends_rescue, plan)?.content;
    }
    let Some((webhooks, held)) = endpoints::staged(selection, key, &content, state) else {
        let changes = diff(&stored, &content);
        let is_due = !changes.is_empty() && content.takes_part_in_admission();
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

fn with_certificates(webhook: Webhook<'_>, certificates: &[Certificate]) -> Value {
    bundle::with_certificates(webhook, certificates).unwrap_or_else(|| webhook.0.clone())
}

/// An object with nothing in force gets the labels and annotations that its injector needs. Any other gets only our marks.
fn take_metadata(content: &mut Content, wanted: Content) {
    if content.webhooks().is_empty() {
        content.labels = wanted.labels;
        content.annotations = wanted.annotations;
    } else {
        content.labels.extend(wanted.labels.into_iter().filter(|(key, _)| key == marks::OWNER));
        content.annotations.extend(
            wanted
                .annotations
                .into_iter()
                .filter(|(key, _)| [marks::SET, marks::ADOPTED, marks::NAME].contains(&key.as_str())),
        );
    }
}

/// A suspended set still gets each new CA, or its tenant would be cut off when the server switches.
pub(super) fn suspended(
    plan: &mut SetPlan<'_>,
    incoming: Option<&Rendering>,
    state: &TenantState,
    inputs: &Inputs<'_>,
) {
    let of_source = trust::in_force(plan.set, state, inputs).map_or(&[][..], |trust| &trust.current);
    for live in state.live_objects(plan.set) {
        let extended = |webhook: &Value| {
            let name = Webhook(webhook).name();
            // A bundle that the tenant has injected is left to its injector.
            let is_ours = webhook_in(state.rendering_in_force(plan.set).map(AsRef::as_ref), &live.key, name)
                .is_some_and(|it| Webhook(it).ca_bundle().is_some());
            let webhook = bundle::with_certificates_of(
                Webhook(webhook),
                webhook_in(incoming, &live.key, name).filter(|_| is_ours),
            );
            with_certificates(Webhook(&webhook), of_source)
        };
        let mut content = live.content.clone();
        content.set_webhooks(live.content.webhooks().iter().map(extended).collect());
        let changes = diff(&live.content, &content);
        if !changes.is_empty() {
            let write = store(&live.key, plan.set, content, Cause::Drift, changes, Some(live.clone()), inputs);
            plan.add_write(write, &state.limits, inputs.now);
        }
    }
}

fn webhook_in<'a>(rendering: Option<&'a Rendering>, key: &ObjectKey, name: &str) -> Option<&'a Value> {
    rendering?.object(key)?.content.webhook(name)
}
