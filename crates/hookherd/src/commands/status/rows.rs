//! What is said of each set and tenant. An answer to an older spec, or from a controller that has stopped, is not passed on
//! as if it held.

use hookherd_api::{Reason, SetStatus, WebhookSet, WebhookSetStatus};
use hookherd_client::watch::Flaw;
use hookherd_plan::model::{SetView, TenantSummary};
use kube::ResourceExt;
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct SetRow {
    pub(super) name: String,
    pub(super) ready: bool,
    pub(super) reason: Reason,
    pub(super) message: String,
    pub(super) status: WebhookSetStatus,
}

/// One set in one tenant, or a tenant that has none.
#[derive(Serialize)]
pub(super) struct TenantRow {
    pub(super) tenant: String,
    pub(super) set: Option<String>,
    pub(super) revision: Option<String>,
    pub(super) reason: Reason,
    pub(super) overrides: Vec<String>,
    #[serde(skip)]
    pub(super) fails_requests: bool,
    pub(super) message: String,
}

impl TenantRow {
    /// Whether its webhooks work, at whichever revision.
    pub(super) fn is_working(&self) -> bool {
        self.reason == Reason::Synced || (self.reason == Reason::RolledBack && self.revision.is_some())
    }
}

/// `is_stale` says that no controller is running.
fn verdict(reason: Reason, message: &str, is_stale: bool) -> (Reason, String) {
    match reason {
        Reason::Synced if is_stale => (Reason::NoController, format!("the last report was: {message}")),
        _ => (reason, message.to_owned()),
    }
}

pub(super) fn set_row(set: WebhookSet, is_stale: bool) -> SetRow {
    let status = set.status.clone().unwrap_or_default();
    let (reason, message) = match status.conditions.ready() {
        Some(ready) if ready.observed_generation == set.metadata.generation => {
            verdict(ready.reason, &ready.message, is_stale)
        }
        _ => (Reason::Progressing, "no controller has answered this spec yet".to_owned()),
    };
    SetRow { name: set.name_any(), ready: reason == Reason::Synced, reason, message, status }
}

pub(super) fn unreadable_row(flaw: &Flaw) -> SetRow {
    let name = flaw.metadata.name.clone().unwrap_or_default();
    SetRow {
        name,
        ready: false,
        reason: Reason::Unreadable,
        message: flaw.message(),
        status: WebhookSetStatus::default(),
    }
}

pub(super) fn tenant_rows(member: &TenantSummary, sets: &[SetView], is_stale: bool) -> Vec<TenantRow> {
    let row = |set: Option<&String>, (reason, message)| TenantRow {
        tenant: member.cluster.qualified_name(),
        set: set.cloned(),
        revision: None,
        reason,
        overrides: Vec::new(),
        fails_requests: false,
        message,
    };
    let status = member.cluster.status.as_ref();
    let is_current = status.is_some_and(|status| status.observed_generation == member.cluster.metadata.generation);
    let answer = |reason: Reason, message: &str, is_current: bool| match is_current {
        true => verdict(reason, message, is_stale),
        false if reason == Reason::Synced => (Reason::Progressing, "no report on the present spec yet".to_owned()),
        false => (Reason::Progressing, format!("no report on the present spec yet; the last was {reason}: {message}")),
    };
    let of_entry = |entry: &SetStatus| {
        let set = sets.iter().find(|set| set.name == entry.name).filter(|_| !entry.reason.is_of_connection());
        let is_current = is_current && set.is_none_or(|set| set.generation == entry.set_generation);
        TenantRow {
            revision: entry.revision.clone(),
            overrides: entry.overrides.clone(),
            fails_requests: entry.check.as_ref().is_some_and(|check| check.fails_requests),
            ..row(Some(&entry.name), answer(entry.reason, &entry.message, is_current))
        }
    };
    let no_report = || match member.why_unreadable() {
        Some(why) => (Reason::Unreadable, why.to_owned()),
        None => (Reason::Progressing, "no report yet".to_owned()),
    };
    let silent = sets.iter().filter(|set| member.is_selected_by(set) && member.entry(&set.name).is_none());
    let reported = status.into_iter().flat_map(|status| &status.sets).map(of_entry);
    let mut rows: Vec<_> = reported.chain(silent.map(|set| row(Some(&set.name), no_report()))).collect();
    if rows.is_empty() {
        let ready = status.and_then(|status| status.conditions.ready());
        rows.push(row(None, ready.map_or_else(no_report, |ready| answer(ready.reason, &ready.message, is_current))));
    }
    rows
}
