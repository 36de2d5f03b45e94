//! Which findings a set's `acknowledge` entries accept.

use hookherd_api::{Acknowledge, Kind};

use crate::{Finding, Level, Rule, Subject, hazard, hub, lock_out, together};

impl Rule {
    /// Says whether the rule's findings hold a delivery back.
    pub fn is_lock_out(&self) -> bool {
        lock_out::RULES.contains(self) || self.is_hazard()
    }

    /// Says whether the rule holds back only a revision that brings the finding.
    pub fn is_hazard(&self) -> bool {
        hazard::RULES.contains(self)
            || [
                &together::MUTUAL_DEADLOCK,
                &hub::BLOCKS_HOOKHERD,
                &crate::policies::BLOCKS_RECOVERY,
                &crate::policies::BLOCKS_DELIVERY,
                &crate::policies::LACKS_PARAM_REF,
                &crate::policies::PARAM_PER_NAMESPACE,
            ]
            .contains(&self)
    }

    /// A person can accept a risk, but not an object that no API server would store.
    pub fn can_be_acknowledged(&self) -> bool {
        self.level != Level::Error || self.is_lock_out()
    }

    pub fn is_acknowledged(&self, kind: Kind, configuration: &str, webhook: &str, entries: &[Acknowledge]) -> bool {
        let fits = |entry: &Acknowledge| {
            entry.webhook == webhook
                && (entry.rule == self.id || Some(entry.rule.as_str()) == self.sharpens)
                && entry.target().fits(kind, configuration, webhook)
        };
        entries.iter().any(fits) && self.can_be_acknowledged()
    }
}

impl Finding {
    pub fn is_acknowledged(&self, subject: &Subject<'_>, entries: &[Acknowledge]) -> bool {
        self.rule.is_acknowledged(subject.kind, subject.name, &self.webhook, entries)
    }
}
