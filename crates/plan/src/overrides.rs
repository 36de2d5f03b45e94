//! An override's status, from what the tenants report.

use hookherd_api::{Kind, Reason, State, TenantCounts, TenantProblem, Verdict, WebhookOverrideStatus, WebhookRef};
use hookherd_manifest::Override;
use jiff::Timestamp;
use serde_json::Value;

use crate::model::{MAX_PROBLEMS, SetView, TenantSummary};

/// What has become of an override in each tenant that it selects and that has objects of its set. `Synced` means that it
/// is in force, and `Progressing` that it is on its way.
pub fn outcomes(it: &Override, tenants: &[TenantSummary]) -> Vec<TenantProblem> {
    let outcome = |tenant: &TenantSummary| {
        let entry = tenant.entry(&it.spec.set).filter(|entry| !entry.objects.is_empty())?;
        tenant.namespace_labels.as_ref().filter(|labels| it.selects(&tenant.cluster, labels))?;
        let (reason, message) = match entry.unapplied_overrides.iter().find(|other| other.name == it.name) {
            _ if entry.override_hashes.contains(&it.hash) => (Reason::Synced, String::new()),
            _ if entry.reason.is_of_connection() => (entry.reason, entry.message.clone()),
            Some(unapplied) => (unapplied.reason, unapplied.message.clone()),
            None => (Reason::Progressing, String::new()),
        };
        Some(TenantProblem { tenant: tenant.cluster.qualified_name(), reason, message })
    };
    tenants.iter().filter_map(outcome).collect()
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
    generation: Option<i64>,
    old: &WebhookOverrideStatus,
    set: Option<&SetView>,
    tenants: &[TenantSummary],
    refusal: Option<Verdict>,
    now: Timestamp,
) -> WebhookOverrideStatus {
    let mut outcomes = if it.is_active(now) { outcomes(it, tenants) } else { Vec::new() };
    let mut tenants = TenantCounts::default();
    for outcome in &outcomes {
        tenants.add(outcome.reason.state());
    }
    outcomes.retain(|outcome| !matches!(outcome.reason, Reason::Synced | Reason::Progressing));
    outcomes.truncate(MAX_PROBLEMS);

    let action = it.spec.action;
    let name = &it.spec.set;
    let why = &it.spec.reason;
    let tally = format!(
        "{action} of WebhookSet {name} is in force in {} of {} tenants ({why})",
        tenants.ready, tenants.matched
    );
    let verdict = || -> Verdict {
        match outcomes.first() {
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
    WebhookOverrideStatus { conditions, observed_generation: generation, tenants, problems: outcomes }
}
