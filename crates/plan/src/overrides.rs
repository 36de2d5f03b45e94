//! An override's status, from what the tenants report.

use hookherd_api::json::name_of;
use hookherd_api::{
    Kind, Reason, SetStatus, State, TenantCounts, TenantProblem, Verdict, WebhookOverrideStatus, WebhookRef,
};
use hookherd_manifest::Override;
use hookherd_manifest::names_in;
use jiff::Timestamp;

use crate::model::{MAX_PROBLEMS, SetView, TenantSummary};

/// The entry of the set under which a tenant has the override in force. That is not the override's own set if the object
/// has changed hands.
pub fn entry_in_force<'a>(it: &Override, tenant: &'a TenantSummary) -> Option<&'a SetStatus> {
    tenant.cluster.status.as_ref()?.sets.iter().find(|entry| entry.override_hashes.contains(&it.hash))
}

/// What has become of an override in each tenant that it selects and that has objects of its set. `Synced` means that it
/// is in force, and `Progressing` that it is on its way.
pub fn outcomes(it: &Override, tenants: &[TenantSummary]) -> Vec<TenantProblem> {
    let outcome = |tenant: &TenantSummary| {
        let in_force = entry_in_force(it, tenant);
        let entry = in_force.or(tenant.entry(&it.spec.set))?;
        // An object of that name is in the tenant, and may be the very one that fails requests.
        let is_foreign =
            entry.reason == Reason::Conflict && (entry.objects.is_empty() || entry.wanted_revision.is_none());
        tenant.namespace_labels.as_ref().filter(|labels| it.selects(&tenant.cluster, labels))?;
        let (reason, message) = match entry.unapplied_overrides.iter().find(|other| other.name == it.name) {
            _ if is_foreign => (entry.reason, format!("no override reaches this object: {}", entry.message)),
            _ if entry.objects.is_empty() => return None,
            _ if entry.reason.is_of_connection() => (entry.reason, entry.message.clone()),
            _ if in_force.is_some() => (Reason::Synced, String::new()),
            Some(unapplied) => (unapplied.reason, unapplied.message.clone()),
            None => (Reason::Progressing, String::new()),
        };
        Some(TenantProblem { tenant: tenant.cluster.qualified_name(), reason, message })
    };
    tenants.iter().filter_map(outcome).collect()
}

/// The tenants that have not taken an override out yet.
pub fn leftovers(it: &Override, tenants: &[TenantSummary]) -> Vec<TenantProblem> {
    let leftover = |tenant: &TenantSummary| {
        let entry = entry_in_force(it, tenant)?;
        let reason = Some(entry.reason).filter(|reason| reason.is_of_connection()).unwrap_or(Reason::Progressing);
        let message = if reason == Reason::Progressing { "it is being ended" } else { &entry.message };
        Some(TenantProblem { tenant: tenant.cluster.qualified_name(), reason, message: message.to_owned() })
    };
    tenants.iter().filter_map(leftover).collect()
}

/// Why the override, or a part of it, can have no effect on the set as it is written.
pub fn objection(it: &Override, set: &SetView) -> Option<Verdict> {
    let webhooks = set.target.spec.configurations.iter().flat_map(|manifest| {
        let kind = Kind::of(manifest);
        names_in(manifest).filter_map(move |name| Some((kind?, name_of(manifest).to_owned(), name.to_owned())))
    });
    let can_take = |kind: Kind| kind.is_admission_webhook() || (kind.is_policy_or_binding() && !it.is_redirect());
    let (able, unable): (Vec<_>, Vec<_>) = webhooks.partition(|(kind, ..)| can_take(*kind));
    let fits = |entry: &WebhookRef, (kind, configuration, webhook): &(Kind, String, String)| -> bool {
        // What a name with a variable is depends on the tenant.
        entry.fits_by(*kind, configuration, webhook, |written, named| written == named || written.contains("${"))
    };
    let cannot = |kind: &Kind| match kind.is_policy_or_binding() {
        true => format!("a {kind} cannot be redirected: it calls no server"),
        false => format!("a {kind} cannot be overridden: it has no failurePolicy and no matchConditions"),
    };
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
    let mut outcomes = if it.is_active(now) { outcomes(it, tenants) } else { leftovers(it, tenants) };
    let mut tenants = TenantCounts::default();
    for outcome in &outcomes {
        tenants.add(outcome.reason.state());
    }
    outcomes.retain(|outcome| !it.is_active(now) || !matches!(outcome.reason, Reason::Synced | Reason::Progressing));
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
    let ended = (!it.is_active(now)).then(|| {
        let state = match outcomes.first() {
            Some(first) => {
                format!("has expired, and is still in force in {} tenants, such as {}", tenants.matched, first.tenant)
            }
            None => "has ended".to_owned(),
        };
        Verdict::new(Reason::Expired, format!("{action} of WebhookSet {name} {state} ({why})"))
    });
    // Tenants at an earlier revision may have a webhook that the set no longer does, and get the override all the same.
    let Verdict { reason, message, .. } = ended.or(refusal).or_else(|| objection(it, set?)).unwrap_or_else(verdict);
    let state = if reason == Reason::TenantsNotReady && tenants.failed == 0 { State::Unknown } else { reason.state() };
    let conditions = old.conditions.next(state, reason, &message, generation, now);
    WebhookOverrideStatus { conditions, observed_generation: generation, tenants, problems: outcomes }
}
