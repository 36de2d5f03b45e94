//! What the tenants of a wave report while its policies only warn.

use hookherd_api::{Rollout, WarnState};

use super::{FleetView, list, status, waves};
use crate::model::{RolloutState, SetView};

#[derive(Default)]
pub(super) struct Warnings {
    pub(super) violations: u64,
    pub(super) errors: u64,
    /// For the tenant with the most errors, or else violations: those, and what it says.
    worst: Option<((u64, u64), String)>,
    rejection: Option<String>,
    done: usize,
    unchanged: usize,
    pending: Vec<String>,
    unreachable: Vec<String>,
    /// For each tenant whose counts cannot be had, a clause that says why.
    not_read: Vec<String>,
}

impl Warnings {
    pub(super) fn of(rollout: &RolloutState, set: &SetView, view: &FleetView<'_>) -> Self {
        let mut all = Self::default();
        for tenant in view.tenants.iter().filter(|tenant| tenant.is_selected_by(set) && !tenant.is_idle(set)) {
            let name = tenant.cluster.qualified_name();
            if !rollout.current.contains(&name) {
                continue;
            }
            let found =
                tenant.entry(&set.name).and_then(|it| it.warnings.as_ref()).filter(|it| it.rollout == rollout.id);
            let words = || format!("in {name}, {}", found.map_or("", |it| &it.message));
            let counts = found.map_or((0, 0), |it| (it.evaluation_errors, it.violations));
            all.errors = all.errors.saturating_add(counts.0);
            all.violations = all.violations.saturating_add(counts.1);
            if counts > all.worst.as_ref().map_or((0, 0), |(most, _)| *most) {
                all.worst = Some((counts, words()));
            }
            match found.map(|it| it.state) {
                Some(WarnState::Done) => all.done += 1,
                Some(WarnState::Unchanged) => all.unchanged += 1,
                Some(WarnState::Rejected) => _ = all.rejection.get_or_insert_with(words),
                _ if waves::is_unreachable(status::reported_verdict(tenant, set).0) => all.unreachable.push(name),
                Some(WarnState::NotRead) => all.not_read.push(words()),
                Some(WarnState::Warning) | None => all.pending.push(name),
            }
        }
        all
    }

    /// Why the wave must not enforce.
    pub(super) fn objection(&self, spec: &Rollout) -> Option<String> {
        let Self { violations, errors, .. } = self;
        let worst = self.worst.as_ref().map_or("", |(_, words)| words);
        if *errors > 0 {
            Some(format!("its policies had {errors} evaluation errors while they only warned; {worst}"))
        } else if *violations > spec.max_warnings.into() {
            let limit = spec.max_warnings;
            Some(format!(
                "its policies had {violations} violations while they only warned, and maxWarnings is {limit}; {worst}"
            ))
        } else {
            self.rejection.clone()
        }
    }

    /// Whether the wave may enforce. With `needs_no_success`, earlier waves vouch for one that has nobody who could report.
    pub(super) fn has_passed(&self, is_overdue: bool, needs_no_success: bool) -> bool {
        let has_evidence = self.done > 0 || (self.not_read.is_empty() && (self.unchanged > 0 || needs_no_success));
        has_evidence && self.pending.is_empty() && (is_overdue || self.unreachable.is_empty())
    }

    /// Why it has not passed.
    pub(super) fn obstacle(&self) -> String {
        if !self.pending.is_empty() {
            format!("waiting for {}", list(&self.pending))
        } else if !self.unreachable.is_empty() {
            format!("cannot reach {}", list(&self.unreachable))
        } else {
            let nobody = "the wave has no tenant that is awake and not suspended";
            self.not_read.first().map_or(nobody, String::as_str).to_owned()
        }
    }
}
