//! Keeps a record's history. It changes along with the rest of the record, and so costs no write of its own.

use super::{FleetView, status};
use crate::model::{HistoryEntry, Outcome, SetRecord, SetView, Stage};

/// Beyond its content, this is how long it is remembered that a revision was stable.
const MAX_ENTRIES: usize = 100;

/// Call once all else in the record is decided.
pub(super) fn update(set: &SetView, view: &FleetView<'_>, record: &mut SetRecord) {
    let target = &set.target.id;
    let is_delivered = set.rollout.is_none()
        && record.rollback.is_none()
        && record.stable.as_ref() != Some(target)
        && !record.was_good(target)
        && status::is_in_most_tenants(set, view.tenants);
    if view.record == Some(record) && !is_delivered {
        return;
    }

    let mut history = view.record.map(SetRecord::full_history).unwrap_or_default();
    if record.revision(target).is_some() && record.history.last().is_none_or(|last| last.revision != *target) {
        let earlier = history.extract_if(.., |entry| entry.revision == *target).next();
        let (manager, time) = set.author.as_ref().cloned().unzip();
        let applied_at = time.flatten().or(Some(view.now));
        history.push(HistoryEntry { revision: target.clone(), applied_at, manager, ..earlier.unwrap_or_default() });
    }
    let rollback = set.manual_rollback_in(record);
    // A rollback past several revisions withdraws them all.
    if let Some(rollback) = rollback {
        let later = history.iter_mut().skip_while(|entry| Some(&entry.revision) != rollback.to.as_ref()).skip(1);
        for entry in later.filter(|entry| entry.was_good()) {
            entry.outcome = Some(Outcome::RolledBack(rollback.cause.clone()));
        }
    }
    for HistoryEntry { revision, outcome, .. } in &mut history {
        let stage = record.rollout.as_ref().filter(|it| it.revision == *revision).map(|it| &it.stage);
        *outcome = match (stage, rollback.filter(|it| it.from == *revision)) {
            (_, Some(rollback)) => Some(Outcome::RolledBack(rollback.cause.clone())),
            _ if record.stable.as_ref() == Some(revision) => Some(Outcome::Stable),
            (Some(Stage::RolledBack(why)), _) => Some(Outcome::RolledBack(why.clone())),
            (Some(Stage::Halted(why)), _) => Some(Outcome::Halted(why.clone())),
            (Some(_), _) => None,
            (None, _) if is_delivered && revision == target => Some(Outcome::Delivered),
            (None, _) => continue,
        };
    }
    let excess = history.len().saturating_sub(MAX_ENTRIES);
    history.extract_if(..excess, |entry| record.revision(&entry.revision).is_none()).count();
    record.history = history;
}
