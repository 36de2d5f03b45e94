//! What became of each revision of a set. It outlasts the revisions' content.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::SetRecord;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    pub revision: String,
    /// When the spec last came to ask for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_at: Option<Timestamp>,
    /// The field manager that wrote that spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manager: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Outcome {
    Stable,
    /// Without a rollout, most tenants took it and some did not.
    Delivered,
    /// The texts say why.
    Halted(String),
    RolledBack(String),
}

impl HistoryEntry {
    /// Whether the fleet has run on it, and it has not been withdrawn since.
    pub fn was_good(&self) -> bool {
        matches!(self.outcome, Some(Outcome::Stable | Outcome::Delivered))
    }
}

impl SetRecord {
    /// The history, oldest first, with the revisions that were stored before it was kept.
    pub fn full_history(&self) -> Vec<HistoryEntry> {
        let stored = self.revisions.iter().map(|revision| &revision.id);
        let earlier =
            stored.filter(|id| self.history.iter().all(|entry| entry.revision != **id)).map(|id| HistoryEntry {
                revision: id.clone(),
                outcome: match self.failed.contains(id) {
                    true => Some(Outcome::RolledBack("its rollout failed".to_owned())),
                    false => (self.stable.as_ref() == Some(id)).then_some(Outcome::Stable),
                },
                ..HistoryEntry::default()
            });
        earlier.chain(self.history.iter().cloned()).collect()
    }

    pub(crate) fn was_good(&self, revision: &str) -> bool {
        self.history.iter().any(|entry| entry.revision == revision && entry.was_good())
    }

    /// The revision to which `hookherd rollback` returns from `current`. The record may no longer have its content.
    pub fn previous_good(&self, current: &str) -> Option<String> {
        let good = self.full_history().into_iter().rev().filter(HistoryEntry::was_good).map(|entry| entry.revision);
        good.chain(self.stable.clone()).find(|id| id != current)
    }
}
