//! What a set's status has repeated of its record. It shows that a record was lost, or is from an earlier time.

use hookherd_api::{RollbackStatus, TenantSelectors, WebhookSetStatus};

use super::{SetRecord, SetView, Stage};

#[derive(Clone, Debug, Default)]
pub(crate) struct Reported {
    pub(crate) stable: Option<String>,
    rollback: Option<RollbackStatus>,
    pub(crate) command: Option<i64>,
    selectors: Option<TenantSelectors>,
}

impl Reported {
    pub(super) fn of(status: &WebhookSetStatus) -> Self {
        Self {
            stable: status.stable_revision.clone(),
            rollback: status.rollback.clone(),
            command: status.observed_command,
            selectors: status.observed_selectors.as_ref().and_then(|text| serde_json::from_str(text).ok()),
        }
    }
}

impl SetView {
    /// The selectors that the set's loop has last dealt with. A record is not written just to get them.
    pub(crate) fn known_selectors<'a>(&'a self, record: Option<&'a SetRecord>) -> Option<&'a TenantSelectors> {
        record.and_then(|record| record.membership.selectors.as_ref()).or(self.reported.selectors.as_ref())
    }

    /// The selectors from before an edit that the set's loop has yet to deal with.
    pub(crate) fn former_selectors<'a>(&'a self, record: Option<&'a SetRecord>) -> Option<&'a TenantSelectors> {
        self.known_selectors(record).filter(|known| **known != self.selectors.spec)
    }

    /// The revision that the set's status calls stable, if the record is from before that. A status that merely lags
    /// names a revision that the record knows and has moved on from.
    pub(crate) fn forgotten_stable(&self, record: &SetRecord) -> Option<&String> {
        let Reported { stable, command, .. } = &*self.reported;
        let reported = stable.as_ref().filter(|id| record.stable.as_ref() != Some(id) && record.command <= *command)?;
        let is_unknown = record.revision(reported).is_none() && record.revision(&self.target.id).is_none();
        let is_doubted = record.unproven.contains(reported) || record.failed.contains(reported);
        let is_outdated = record.stable.is_none() || record.command < *command || is_unknown || is_doubted;
        (is_outdated || *reported == self.target.id).then_some(reported)
    }

    /// The rollback of this spec that the set's status tells of, if the record is from before that.
    pub(crate) fn forgotten_rollback(&self, record: Option<&SetRecord>) -> Option<&RollbackStatus> {
        let Reported { rollback, command, .. } = &*self.reported;
        let is_known = |record: &SetRecord| {
            record.command > *command || (record.command == *command && self.rollback_in(record).is_some())
        };
        rollback.as_ref().filter(|it| it.attempt == self.attempt && !record.is_some_and(is_known))
    }

    /// The rollback of this spec that a person has asked for.
    pub fn manual_rollback_in<'a>(&self, record: &'a SetRecord) -> Option<&'a RollbackStatus> {
        record.rollback.as_ref().filter(|it| it.attempt == self.attempt)
    }

    /// That, or the one that its failed rollout has caused.
    pub(crate) fn rollback_in(&self, record: &SetRecord) -> Option<RollbackStatus> {
        self.manual_rollback_in(record).cloned().or_else(|| {
            let rollout =
                record.rollout.as_ref().filter(|it| it.attempt == self.attempt && !it.is_for_added_tenants)?;
            let Stage::RolledBack(cause) = rollout.stage.clone() else { return None };
            Some(RollbackStatus { from: rollout.revision.clone(), to: None, attempt: self.attempt.clone(), cause })
        })
    }
}
