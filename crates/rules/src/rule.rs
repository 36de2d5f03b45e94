//! Rules, and what they find.

use hookherd_api::Acknowledge;
use serde::Serialize;
use strum::Display;

use crate::hook::{Hook, Spot};
use crate::{Subject, lock_out};

#[derive(Clone, Copy, Debug, Display, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    Error,
    Warning,
    Info,
}

#[derive(Debug)]
pub struct Rule {
    /// Never changes: sets name it in `acknowledge`.
    pub id: &'static str,
    pub level: Level,
    /// What is found and why it matters, in whole sentences.
    pub reason: &'static str,
    /// One line that can follow a colon. What there is to paste stands in backticks.
    pub fix: &'static str,
    pub(crate) find: fn(&Hook<'_>) -> Vec<Spot>,
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Rule {
    /// A rule about more than one webhook alone, whose findings other code makes.
    pub const fn new(id: &'static str, level: Level, reason: &'static str, fix: &'static str) -> Self {
        Self { id, level, reason, fix, find: |_| Vec::new() }
    }

    /// Whether its findings hold a delivery back.
    pub fn is_lock_out(&self) -> bool {
        lock_out::RULES.contains(self)
    }

    /// A risk can be accepted. What cannot be stored at all cannot.
    pub fn can_be_acknowledged(&self) -> bool {
        self.level != Level::Error || self.is_lock_out()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub rule: &'static Rule,
    /// Its name. Empty if the finding is about no single webhook.
    pub webhook: String,
    /// A JSON pointer into the configuration, as in `/webhooks/0/rules/1`. Its end may not exist.
    pub path: String,
    /// It names the webhook, and is the same whenever the configuration is.
    pub message: String,
}

impl Finding {
    pub fn is_acknowledged(&self, subject: &Subject<'_>, entries: &[Acknowledge]) -> bool {
        let fits = |entry: &Acknowledge| -> bool {
            entry.rule == self.rule.id && entry.target().fits(subject.kind, subject.name, &self.webhook)
        };
        entries.iter().any(fits) && self.rule.can_be_acknowledged()
    }
}
