//! The fleet's gauges, read off the stored status wherever that has them, so that the two cannot disagree.

use std::collections::BTreeMap;

use hookherd_api::{ConditionType, Reason};
use hookherd_metrics::{Fleet, OverrideSample, SetSample, TenantSample, Troubles};
use hookherd_plan::model::Trust;
use jiff::Timestamp;

use crate::context::Context;

/// The terms are those that run the fleet's loops, and tenants'. With shards, a process may have either alone.
pub(crate) fn sample(of_fleet: Option<&Context>, of_tenants: Option<&Context>) -> Option<Fleet> {
    let store = &of_fleet.or(of_tenants)?.store;
    let sets = store.sets();
    let in_tenants = of_tenants.map(|context| context.tenant_cas.lock().clone()).unwrap_or_default();
    let mut fleet = Fleet { is_partial: of_fleet.is_none(), ..Fleet::default() };
    let mut troubles = BTreeMap::<_, Troubles>::new();
    for tenant in store.all_tenants().iter().filter(|tenant| tenant.is_managed()) {
        let status = tenant.cluster.status.as_ref();
        let reason =
            status.and_then(|status| status.conditions.ready()).map_or(Reason::Progressing, |ready| ready.reason);
        fleet.tenants.push(TenantSample { name: tenant.cluster.qualified_name(), reason });
        for set in status.iter().flat_map(|status| &status.sets) {
            troubles.entry(set.name.clone()).or_default().add(set);
        }
    }
    for (key, set) in &store.state().sets {
        let status = set.entry.object.status.as_ref();
        let cas = || sets.records.get(&key.name).into_iter().flat_map(|record| record.cas.values());
        let expiries = in_tenants
            .values()
            .filter_map(|cas| cas.expiries.get(&key.name).copied())
            .chain(cas().filter_map(Trust::expiry));
        fleet.sets.push(SetSample {
            ca_expiry: expiries.min().map(|time| time.as_second()),
            awaits_ca_switch: cas().any(Trust::awaits_switch)
                || in_tenants.values().any(|cas| cas.rotating.contains(&key.name)),
            name: key.name.clone(),
            tenants: status.map(|status| status.tenants).unwrap_or_default(),
            stalled: status.is_some_and(|status| status.conditions.get(ConditionType::Stalled).is_some()),
            wave: status.and_then(|status| status.rollout.as_ref()).map_or(0, |rollout| rollout.wave),
            troubles: troubles.get(&key.name).copied().unwrap_or_default(),
        });
    }
    let active = sets.overrides.values().filter(|it| it.is_active(Timestamp::now()));
    fleet.overrides = active
        .map(|it| OverrideSample {
            set: it.spec.set.clone(),
            action: it.spec.action,
            expiry: it.spec.expires_at.0.as_second(),
        })
        .collect();
    Some(fleet)
}
