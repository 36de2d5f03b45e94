//! What the fleet loop would make of a set that is not applied yet, with all waiting skipped.

use std::collections::{BTreeMap, BTreeSet};

use hookherd_api::ObjectRef;
use hookherd_manifest::CaSource;
use hookherd_pki::{Certificate, Pair};
use jiff::{SignedDuration, Timestamp};

use super::{FleetView, SetAction, ca, departures, list, next_action};
use crate::ca::Error;
use crate::model::{SetRecord, SetView, TenantSummary};

pub struct Preview {
    /// With the revision stored, every wave open and every removal released.
    pub record: SetRecord,
    /// What would really wait, and what else would happen on the hub.
    pub notes: Vec<String>,
    /// CAs that somebody else keeps and the record does not have yet. The caller reads them into it.
    pub unread: Vec<CaSource>,
    /// Stand-ins for the managed CAs that would be issued.
    pub unissued: Vec<Certificate>,
}

/// `set` must count as having its finalizer.
pub fn preview(
    set: &SetView,
    stored: Option<&SetRecord>,
    tenants: &[TenantSummary],
    now: Timestamp,
) -> Result<Preview, Error> {
    let view = FleetView {
        name: &set.name,
        set: Some(set),
        record: stored,
        tenants,
        omitted: 0,
        overrides: &BTreeMap::new(),
        cas: stored.map_or_else(BTreeMap::new, |record| record.cas.clone()),
        seen: &BTreeSet::new(),
        overdue: false,
        can_store: true,
        now,
        running_for: SignedDuration::ZERO,
        is_quiet: true,
    };
    let record = match next_action(&view) {
        Some(SetAction::Store(record)) => *record,
        _ => stored.cloned().unwrap_or_default(),
    };
    let mut preview = Preview { record, notes: Vec::new(), unread: Vec::new(), unissued: Vec::new() };
    preview.notes.extend(set.invalid.iter().map(|problem| format!("no tenant gets this revision: {problem}")));
    if !tenants.iter().any(|tenant| tenant.is_selected_by(set)) {
        preview.notes.push("it selects no tenant".to_owned());
    }
    if super::removals::emptying(set, &view).is_some() {
        preview.notes.push(set.emptying_verdict().message);
    }
    if let Some(to) = set.manual_rollback_in(&preview.record).and_then(|rollback| rollback.to.as_ref()) {
        preview.notes.push(format!("this spec is rolled back to revision {to}, and only a changed one is delivered"));
    }
    preview.open_waves(set, stored, tenants);
    preview.release(set, &departures(&view));
    for (id, wanted) in ca::wanted(set, &view) {
        match wanted.source {
            CaSource::Managed { secret, .. } => preview.issue(id, secret, wanted.names, set, now)?,
            _ if preview.record.cas.contains_key(&id) => {}
            source => preview.unread.push(source.clone()),
        }
    }
    Ok(preview)
}

impl Preview {
    fn open_waves(&mut self, set: &SetView, stored: Option<&SetRecord>, tenants: &[TenantSummary]) {
        let (Some(spec), Some(rollout)) = (&set.rollout, &mut self.record.rollout) else { return };
        if set.invalid.is_some() || set.suspend {
            return;
        }
        if !rollout.is_running() {
            return self
                .notes
                .push("this revision has failed its rollout, and only a changed spec is tried again".to_owned());
        }
        let selected = tenants.iter().filter(|tenant| tenant.is_selected_by(set));
        let joining = &self.record.membership.joining;
        let is_later =
            |name: &String| !rollout.admits(name) && (!rollout.is_for_added_tenants || joining.contains(name));
        let later: BTreeSet<String> = selected.map(|tenant| tenant.cluster.qualified_name()).filter(is_later).collect();
        let waiting =
            if later.is_empty() { String::new() } else { format!("; a later wave has {}", list(later.iter())) };
        self.notes.push(format!(
            "it is rolled out in up to {} waves, and shown as if all succeed (onFailure: {:?}){waiting}",
            spec.waves.len() + 1,
            spec.on_failure
        ));
        rollout.current.extend(later);
        if let Some(time) = set.warn_time(rollout, stored) {
            self.notes
                .push(format!("in each wave, its new and changed validating policies first only warn for {time:#}"));
        }
        rollout.has_warned = true;
    }

    fn release(&mut self, set: &SetView, leaving: &BTreeSet<String>) {
        if self.record.removals.held_since.take().is_some() {
            let names = list(leaving.iter());
            let set = &set.name;
            self.notes.push(format!("the removal guard holds the removals from {names} until: hookherd approve {set}"));
        }
        self.record.removals.released.extend(leaving.iter().map(|name| (name.clone(), None)));
    }

    fn issue(
        &mut self,
        id: String,
        secret: &ObjectRef,
        names: BTreeSet<String>,
        set: &SetView,
        now: Timestamp,
    ) -> Result<(), Error> {
        let trust = self.record.cas.entry(id).or_default();
        if let Some(problem) = &trust.problem {
            self.notes.push(problem.clone());
            return Ok(());
        }
        if trust.current.is_empty() {
            trust.current.push(Pair::authority(now, set.ca.validity)?.certificate);
            self.unissued.extend(trust.current.clone());
            self.notes.push(format!("a CA is issued, with its serving certificate in the hub's Secret {secret}"));
        } else if !trust.names.is_superset(&names) {
            self.notes
                .push(format!("the serving certificate in the hub's Secret {secret} is issued anew, for new hosts"));
        }
        trust.names.extend(names);
        Ok(())
    }
}
