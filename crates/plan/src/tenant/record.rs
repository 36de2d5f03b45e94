//! Compares an object with what is wanted, and records what a write has made of it.

use std::time::Duration;

use hookherd_api::{Hashes, marks};
use hookherd_manifest::diff::{Change, diff};
use hookherd_manifest::merge::merge;
use hookherd_manifest::render::Desired;
use hookherd_manifest::{Content, hash, overwritten};

use super::backoff::Schedule;
use super::checks::Checks;
use super::contention;
use super::state::{InventoryEntry, Origin, TenantState};
use super::write::{Cause, Interim, Outcome, Write};
use crate::model::Now;

/// After an override, failed writes wait this long. One that hangs again would keep the status from showing the override.
const TIME_TO_REPORT: Duration = Duration::from_secs(1);

/// What the tenant should store for `desired`, and how that differs from what it does.
pub(super) fn compare(desired: &Desired, state: &TenantState) -> (Content, Vec<Change>) {
    let objects = &state.objects;
    let live = objects.get(&desired.key).map(|object| &object.content);
    let mut content = match state.uses_payloads {
        // No tenant writes into a payload, so it has no fields of theirs to keep.
        true => merge(desired, &objects.owner, None, &[]),
        false => merge(desired, &objects.owner, live, objects.removed_webhooks(&desired.key)),
    };
    let is_foreign = objects.get(&desired.key).is_some_and(|object| !objects.owner.marked(object));
    let is_adopted = is_foreign && state.inventory.get(&desired.key).is_none();
    if is_adopted {
        content.annotations.insert(marks::ADOPTED.to_owned(), "true".to_owned());
    }
    // An object from before this mark is not written just to get it.
    if is_adopted || (live.is_none() && !state.uses_payloads) {
        content.annotations.insert(marks::NAME.to_owned(), desired.key.name.clone());
    }
    if let Some(origin) = live.and_then(Origin::of) {
        origin.mark(&mut content);
    }
    if let Some(live) = live.filter(|_| !state.uses_payloads) {
        let before = state.rendering_in_force(&desired.set).and_then(|rendering| rendering.object(&desired.key));
        let before = before.filter(|it| it.hash != desired.hash && !state.inventory.has_applied(desired));
        overwritten::hand_over(&mut content, desired, before.map(AsRef::as_ref), live);
    }
    let changes = diff(live.unwrap_or(&Content::default()), &content);
    (content, changes)
}

/// The hash of the changes that the tenant made to an object while it stored it.
pub(super) fn altered_hash(remaining: &[Change]) -> Option<String> {
    (!remaining.is_empty()).then(|| hash(remaining, 16))
}

/// The hash that says that this hook, asked to make these changes, wants none of them.
pub(super) fn retained_hash(hook: &str, remaining: &[Change]) -> Option<String> {
    (!remaining.is_empty()).then(|| hash(&(hook, remaining), 16))
}

/// Records that `desired` is applied, except for what is `held`. What still differs is the doing of the Retain `hook`, or
/// without one of the tenant.
pub(super) fn applied(
    desired: &Desired,
    held: Option<String>,
    remaining: &[Change],
    hook: Option<&str>,
    state: &mut TenantState,
) {
    let live = state.objects.get(&desired.key);
    let uid = live.and_then(|object| object.metadata.uid.clone());
    let entry = InventoryEntry {
        set: desired.set.clone(),
        is_adopted: live.is_some_and(|object| object.content.annotations.contains_key(marks::ADOPTED))
            || state.inventory.get(&desired.key).is_some_and(|old| old.is_adopted && old.uid == uid),
        uid,
        hashes: Hashes {
            desired: desired.hash.clone(),
            altered: altered_hash(remaining).filter(|_| hook.is_none()),
            retained: hook.and_then(|hook| retained_hash(hook, remaining)),
            held,
        },
        origin: live.and_then(|object| Origin::of(&object.content)),
        is_inherited: false,
        is_stray: false,
    };
    state.inventory.insert(desired.key.clone(), entry);
    state.limits.backoff.clear(&desired.key, &desired.hash);
}

pub(crate) fn write(write: &Write, outcome: Outcome, state: &mut TenantState, checks: &mut Checks, now: Now) {
    let Write { key, goal, cause, .. } = write;
    let (verdict, schedule) = match outcome {
        Outcome::Done(stored) => {
            state.objects.store_reply(key, stored.map(|object| *object), now.tick);
            let limits = &mut state.limits;
            let limiter = if *cause == Cause::Override { &mut limits.override_repairs } else { &mut limits.repairs };
            limiter.record(key, goal, *cause != Cause::Change, || contention::contested(write), now.tick);
            state.limits.backoff.clear(key, goal);
            if *cause == Cause::Override {
                state.limits.backoff.postpone(now.tick + TIME_TO_REPORT);
            }
            return written(write, state);
        }
        Outcome::Stale => return state.objects.invalidate(key),
        Outcome::Rejected(words) if was_changed_by_hook(write, state) => {
            let why = format!("with its changes, {key} was rejected by the tenant: {words}");
            return checks.reject_retained(key, why, now.tick);
        }
        Outcome::Rejected(words) => (write.rejection(&words), Schedule::AFTER_REFUSAL),
        Outcome::Forbidden(verdict) => (verdict, Schedule::AFTER_REFUSAL),
        Outcome::Failed(verdict) => (verdict, Schedule::AFTER_FAILURE),
    };
    state.limits.backoff.record(key, goal, verdict, schedule, now.tick);
}

fn written(write: &Write, state: &mut TenantState) {
    let stored = state.objects.get(&write.key).map(|object| &object.content);
    match (&write.desired, write.interim.as_deref()) {
        (Some(desired), None) => {
            let hook = write.retained.as_deref().filter(|it| Some(&it.content) == stored).map(|it| it.hook.as_str());
            let (_, remaining) = compare(desired, state);
            applied(desired, None, &remaining, hook, state);
        }
        (Some(desired), Some(Interim { held, content })) => {
            let remaining = stored.map(|stored| diff(stored, content)).unwrap_or_default();
            applied(desired, Some(held.clone()), &remaining, None, state);
        }
        (None, Some(Interim { held, .. })) => {
            take_into_inventory(write, state);
            state.inventory.set_held(&write.key, held.clone());
        }
        (None, None) => take_into_inventory(write, state),
    }
}

/// For an object that a set has written without a rendering, and that may be new or have been another set's.
fn take_into_inventory(Write { key, set, .. }: &Write, state: &mut TenantState) {
    let holder = state.inventory.get(key).map(|entry| &entry.set);
    if let Some(live) = state.objects.get(key).filter(|live| state.objects.owner.marked(live) && holder != Some(set)) {
        let entry = InventoryEntry { is_inherited: holder.is_some(), ..InventoryEntry::found(set, live) };
        state.inventory.insert(key.clone(), entry);
    }
}

fn was_changed_by_hook(write: &Write, state: &TenantState) -> bool {
    let retained = write.retained.as_deref().zip(write.desired.as_ref());
    retained.is_some_and(|(retained, desired)| retained.content != compare(desired, state).0)
}
