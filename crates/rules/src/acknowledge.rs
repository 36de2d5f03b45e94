//! Which findings a set's `acknowledge` entries accept.

use hookherd_api::Acknowledge;

use crate::{Finding, Level, Rule, Subject, lock_out};

impl Rule {
    /// Says whether the rule's findings hold a delivery back.
    pub fn is_lock_out(&self) -> bool {
        lock_out::RULES.contains(self)
    }

    /// A person can accept a risk, but not an object that no API server would store.
    pub fn can_be_acknowledged(&self) -> bool {
        self.level != Level::Error || self.is_lock_out()
    }
}

impl Finding {
    pub fn is_acknowledged(&self, subject: &Subject<'_>, entries: &[Acknowledge]) -> bool {
        let fits = |entry: &Acknowledge| {
            entry.rule == self.rule.id && entry.target().fits(subject.kind, subject.name, &self.webhook)
        };
        entries.iter().any(fits) && self.rule.can_be_acknowledged()
    }
}
