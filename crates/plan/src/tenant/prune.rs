//! Takes away what a set holds and no longer wants.

use hookherd_api::{DeletionPolicy, Reason, Verdict};
use hookherd_manifest::diff::diff;
use hookherd_manifest::merge::unmark;
use hookherd_manifest::{Content, LiveObject};

use super::ownership::Ownership;
use super::set_plan::SetPlan;
use super::state::TenantState;
use super::write::{Cause, Write, WriteAction};
use crate::model::Now;

/// Deletes or orphans each object of the set that no set claims.
pub(super) fn unwanted(
    policy: DeletionPolicy,
    plan: &mut SetPlan<'_>,
    ownership: &Ownership,
    state: &mut TenantState,
    now: Now,
) {
    let keys: Vec<_> = state.inventory.of_set(plan.set).cloned().collect();
    for key in keys {
        let waiting = |why: String| Verdict::new(Reason::Progressing, format!("{key} {why}"));
        if let Some(writer) = ownership.writer(&key) {
            if writer != plan.set {
                plan.problems.push(waiting(format!("waits for WebhookSet {writer} to take it over")));
            }
            continue;
        }
        if state.objects.is_hidden(key.kind) {
            plan.problems.extend(state.objects.why_unavailable(key.kind).cloned());
            continue;
        }
        let Some(live) = state.objects.get(&key) else {
            state.inventory.remove(&key);
            continue;
        };
        let rest = if policy == DeletionPolicy::Orphan { unmark(&live.content) } else { Content::default() };
        let changes = diff(&live.content, &rest);
        let action = match policy {
            DeletionPolicy::Orphan if changes.is_empty() => {
                state.inventory.remove(&key);
                continue;
            }
            DeletionPolicy::Orphan => WriteAction::Update(LiveObject::request(&key, rest, Some(live))),
            DeletionPolicy::Delete if live.metadata.deletion_timestamp.is_some() => {
                let finalizers = live.metadata.finalizers.clone().unwrap_or_default().join(", ");
                plan.problems.push(waiting(format!("is deleted, and waits for the finalizers {finalizers}")));
                continue;
            }
            DeletionPolicy::Delete => WriteAction::Delete(live.preconditions()),
        };
        plan.add_write(Write::over(live, plan.set, action, Cause::Removal, changes), &state.limits, now);
    }
}

/// Drops from the inventory those of the set's objects that somebody else has deleted.
pub(super) fn forget_deleted(set: &str, state: &mut TenantState) {
    let objects = &state.objects;
    let deleted = state.inventory.of_set(set).filter(|key| objects.get(key).is_none() && !objects.is_hidden(key.kind));
    for key in deleted.cloned().collect::<Vec<_>>() {
        state.inventory.remove(&key);
    }
}
