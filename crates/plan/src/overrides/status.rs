//! An override's status, from what the tenants report.

use hookherd_api::{Kind, Reason, State, TenantCounts, TenantProblem, Verdict, WebhookOverrideStatus, WebhookRef};
use hookherd_manifest::Override;
use jiff::Timestamp;
use serde_json::Value;

use super::Remark;
use crate::fleet::{MAX_PROBLEMS, Member};
use crate::hub::SetView;

/// How an override stands in one tenant. `Synced` is in force, and `Progressing` is on its way.
pub type Standing = TenantProblem;

/// Of each tenant that it selects and that has objects of its set.
pub fn standings(it: &Override, members: &[Member]) -> Vec<Standing> {
    let standing = |member: &Member| -> Option<Standing> {
        let entry = member.entry(&it.spec.set).filter(|entry| !entry.objects.is_empty())?;
        member.namespace_labels.as_ref().filter(|labels| it.selects(&member.cluster, labels))?;
        let (reason, message): (Reason, &str) = match entry.reason {
            _ if entry.override_hashes.contains(&it.hash) => (Reason::Synced, ""),
            _ if Remark::FitsNothing(&it.name).is_in(&entry.message) => (Reason::NotOverridable, &entry.message),
            _ if Remark::Yields(&it.name).is_in(&entry.message) => (Reason::Conflict, &entry.message),
            reason if reason.is_of_connection() || Remark::Stuck.is_in(&entry.message) => (reason, &entry.message),
            _ => (Reason::Progressing, ""),
        };
        Some(Standing { tenant: member.cluster.qualified_name(), reason, message: message.to_owned() })
    };
    members.iter().filter_map(standing).collect()
}

/// Why the override, or a part of it, can have no effect on the set as it is written.
pub fn objection(it: &Override, set: &SetView) -> Option<Verdict> {
    let text = |value: &Value| -> String { value.as_str().unwrap_or_default().to_owned() };
    let webhooks = set.target.spec.configurations.iter().flat_map(|manifest| {
        let kind = Kind::of(manifest);
        let name = text(&manifest["metadata"]["name"]);
        let all = manifest["webhooks"].as_array().into_iter().flatten();
        all.filter_map(move |webhook| Some((kind?, name.clone(), text(&webhook["name"]))))
    });
    let (able, unable): (Vec<_>, Vec<_>) = webhooks.partition(|(kind, ..)| kind.is_admission_webhook());
    let fits = |entry: &WebhookRef, (kind, configuration, webhook): &(Kind, String, String)| -> bool {
        // What a name with a variable is depends on the tenant.
        entry.fits_by(*kind, configuration, webhook, |written, named| written == named || written.contains("${"))
    };
    let cannot = |kind: &Kind| format!("a {kind} cannot be overridden: it has no failurePolicy and no matchConditions");
    let message = match it.spec.webhooks.iter().find(|entry| !able.iter().any(|webhook| fits(entry, webhook))) {
        Some(entry) => unable.iter().find(|webhook| fits(entry, webhook)).map_or_else(
            || {
                let names: Vec<&str> = able.iter().map(|(.., name)| name.as_str()).collect();
                format!("WebhookSet {} has no such webhook as {}; it has {}", set.name, entry.webhook, names.join(", "))
            },
            |(kind, ..)| cannot(kind),
        ),
        None => cannot(&unable.first().filter(|_| able.is_empty())?.0),
    };
    Some(Verdict::new(Reason::NotOverridable, message))
}

/// `refusal` is why the controller does not apply it at all, if so.
pub fn status(
    it: &Override,
    (generation, old): (Option<i64>, &WebhookOverrideStatus),
    set: Option<&SetView>,
    members: &[Member],
    refusal: Option<Verdict>,
    now: Timestamp,
) -> WebhookOverrideStatus {
    let mut standings = if it.is_active(now) { standings(it, members) } else { Vec::new() };
    let mut tenants = TenantCounts::default();
    standings.iter().for_each(|standing| tenants.add(standing.reason.state()));
    standings.retain(|standing| !matches!(standing.reason, Reason::Synced | Reason::Progressing));
    standings.truncate(MAX_PROBLEMS);

    let action = it.spec.action;
    let name = &it.spec.set;
    let why = &it.spec.reason;
    let tally = format!(
        "{action} of WebhookSet {name} is in force in {} of {} tenants ({why})",
        tenants.ready, tenants.matched
    );
    let verdict = || -> Verdict {
        match standings.first() {
            Some(first) => {
                Verdict::new(Reason::TenantsNotReady, format!("{tally}; {} is {}", first.tenant, first.reason))
            }
            None if tenants.ready < tenants.matched => Verdict::new(Reason::Progressing, &tally),
            None if set.is_none() && tenants.matched == 0 => {
                Verdict::new(Reason::SetMissing, format!("the hub has no WebhookSet {name}"))
            }
            None => Verdict::new(Reason::Synced, &tally),
        }
    };
    let ended = (!it.is_active(now))
        .then(|| Verdict::new(Reason::Expired, format!("{action} of WebhookSet {name} has ended ({why})")));
    // Tenants at an earlier revision may have a webhook that the set no longer does, and get the override all the same.
    let Verdict { reason, message, .. } = ended.or(refusal).or_else(|| objection(it, set?)).unwrap_or_else(verdict);
    let state = if reason == Reason::TenantsNotReady && tenants.failed == 0 { State::Unknown } else { reason.state() };
    let conditions = old.conditions.next(state, reason, &message, generation, now);
    WebhookOverrideStatus { conditions, observed_generation: generation, tenants, problems: standings }
}
