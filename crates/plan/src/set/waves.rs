//! Who is in a wave, and how they fare.

use std::cell::LazyCell;

use hookherd_api::{AnalysisState, Category, Delivery, Reason, SetStatus, State, Wave};
use hookherd_manifest::{Override, hash, risk};
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use super::{FleetView, list, status};
use crate::model::{RolloutState, SetView, TenantSummary};

impl TenantSummary {
    /// Whether the set has a probe that cannot be sent to it.
    pub(super) fn cannot_be_probed(&self, set: &SetView) -> bool {
        set.target.spec.probe.is_some()
            && self.cluster.spec.delivery != Delivery::Direct
            && self.cluster.spec.secret_ref.is_none()
    }

    /// Whether it is likely to give no verdict just now.
    fn cannot_report(&self, set: &SetView) -> bool {
        self.is_idle(set)
            || self.is_overridden(set)
            || self.cannot_be_probed(set)
            || self
                .entry(&set.name)
                .is_some_and(|entry| is_unreachable(entry.reason) || entry.reason == Reason::PausedInTenant)
    }

    /// Whether it is suspended or asleep, and so counts neither for nor against a revision.
    pub(super) fn is_idle(&self, set: &SetView) -> bool {
        self.cluster.spec.suspend || self.entry(&set.name).is_some_and(|entry| entry.reason.is_asleep())
    }

    pub(super) fn is_overridden(&self, set: &SetView) -> bool {
        self.entry(&set.name).is_some_and(|entry| !entry.overrides.is_empty())
    }
}

/// The overrides that a tenant reports, each as None if the hub no longer has it in that form.
fn overrides_of<'a>(entry: &'a SetStatus, view: &'a FleetView<'_>) -> impl Iterator<Item = Option<&'a Override>> {
    let find = |name| view.overrides.get(name).map(AsRef::as_ref).filter(|it| entry.override_hashes.contains(&it.hash));
    entry.overrides.iter().map(find)
}

/// Whether overrides take the meaning out of a tenant's verdict. A probe that they let through is evidence as ever.
/// Without a probe, an override that is newer than the rollout suggests that this very revision does harm.
fn is_masked(entry: &SetStatus, rollout: &RolloutState, set: &SetView, view: &FleetView<'_>) -> bool {
    overrides_of(entry, view).any(|it| {
        it.is_none_or(|it| match &set.target.spec.probe {
            Some(probe) => it.hides(probe.objects()),
            None => !rollout.overrides.contains(&it.name),
        })
    })
}

/// Adds the tenants whose webhooks were all disabled before the rollout began, and the overridden ones whose backend is
/// down. The revision is probably the fix, and it must be in place by the time that the override ends.
pub(super) fn admit_overridden(rollout: &mut RolloutState, set: &SetView, view: &FleetView<'_>) {
    let disables = |it: &Override| rollout.overrides.contains(&it.name) && it.disables_all(&set.target.spec);
    let needs_fix = |entry: &SetStatus| {
        overrides_of(entry, view).flatten().any(disables) || (!entry.overrides.is_empty() && entry.is_backend_down())
    };
    let tenants = view.tenants.iter().filter(|it| it.is_selected_by(set) && it.entry(&set.name).is_some_and(needs_fix));
    let names: Vec<_> = tenants.map(|it| it.cluster.qualified_name()).filter(|name| !rollout.admits(name)).collect();
    rollout.current.extend(names);
}

/// Whether the set's revision asks no more of any backend than the stable one does. It is then not why a backend is down,
/// and may well be what keeps requests from failing meanwhile.
fn is_harmless(set: &SetView, view: &FleetView<'_>) -> bool {
    let stable = view.record.and_then(|record| record.revision(record.stable.as_ref()?));
    stable.is_some_and(|stable| risk::only_relaxes(&stable.spec, &set.target.spec))
}

pub(super) fn is_unreachable(reason: Reason) -> bool {
    matches!(reason.category(), Category::Connection | Category::NoCluster)
}

/// Adds the tenants that the wave calls for by now. Without a `wave` that is all the rest. Returns whether it is to be
/// passed over, because earlier waves have all that it asks for.
pub(super) fn fill(rollout: &mut RolloutState, wave: Option<&Wave>, set: &SetView, view: &FleetView<'_>) -> bool {
    let selected = view.tenants.iter().filter(|tenant| tenant.is_selected_by(set));
    let (admitted, mut rest): (Vec<_>, Vec<_>) =
        selected.map(|tenant| (tenant.cluster.qualified_name(), tenant)).partition(|(name, _)| rollout.admits(name));
    let is_covered: bool = match wave {
        None => false,
        Some(Wave { percent: Some(percent), .. }) => {
            let missing =
                ((admitted.len() + rest.len()) * usize::from(*percent)).div_ceil(100).saturating_sub(admitted.len());
            if missing > 0 {
                // Those that can give a verdict go first.
                rest.sort_by_cached_key(|(name, tenant)| (tenant.cannot_report(set), hash(&(&set.name, name), 16)));
            }
            rest.truncate(missing);
            true
        }
        Some(Wave { cluster_selector, .. }) => {
            let selector: Option<Selector> = cluster_selector.clone().and_then(|selector| selector.try_into().ok());
            let matches = |(_, tenant): &(String, &TenantSummary)| {
                selector.as_ref().is_some_and(|it| it.matches(tenant.cluster.labels()))
            };
            rest.retain(matches);
            // A selector that matches nobody may be mistyped, and must not let the next wave go first.
            rollout.is_for_added_tenants || admitted.iter().any(matches)
        }
    };
    rollout.current.extend(rest.into_iter().map(|(name, _)| name));
    is_covered && rollout.current.is_empty()
}

/// Failures are those of all open waves, and the rest is of the newest.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) failures: Vec<String>,
    pub(super) successes: usize,
    /// The successes that have passed the fresh probe.
    pub(super) proofs: usize,
    pub(super) pending: Vec<String>,
    /// How many of those are pending because their objects are somebody else's.
    conflicts: usize,
    pub(super) unreachable: Vec<String>,
    /// The tenants whose verdict means nothing because of an override, or a pause in the tenant.
    masked: Vec<String>,
    is_some_paused: bool,
    /// For each tenant that can give no verdict, a clause that says why.
    silent: Vec<String>,
}

impl Tally {
    pub(super) fn of(rollout: &RolloutState, set: &SetView, view: &FleetView<'_>) -> Self {
        let mut tally = Self::default();
        let is_harmless = LazyCell::new(|| !rollout.is_for_added_tenants && is_harmless(set, view));
        let is_first = view.record.is_none_or(|record| record.stable.is_none());
        for tenant in view.tenants.iter().filter(|tenant| tenant.is_selected_by(set)) {
            let name = tenant.cluster.qualified_name();
            let entry = tenant.entry(&set.name);
            let is_current = rollout.current.contains(&name);
            let (reason, message) = status::reported_verdict(tenant, set);
            let is_about_it = entry.and_then(SetStatus::subject) == Some(&rollout.revision);
            let reason =
                if reason == Reason::BackendDown && is_about_it && *is_harmless { Reason::Synced } else { reason };
            let analysis = entry.and_then(|entry| entry.analysis.as_ref()).filter(|it| it.rollout == rollout.id);
            let mut is_silent = |why: &str| tally.silent.extend(is_current.then(|| format!("{name} {why}")));
            match reason {
                _ if !rollout.admits(&name) => {}
                _ if tenant.cluster.spec.suspend || reason == Reason::Suspended => is_silent("is suspended"),
                _ if tenant.is_idle(set) => is_silent("is hibernated, leaving or skipped"),
                _ if let Some(analysis) = analysis.filter(|it| it.state == AnalysisState::Failed) => {
                    tally.failures.push(format!("in {name}, {}", analysis.message))
                }
                _ if is_unreachable(reason) => tally.unreachable.extend(is_current.then_some(name)),
                _ if reason == Reason::PausedInTenant || entry.is_some_and(|it| is_masked(it, rollout, set, view)) => {
                    tally.is_some_paused |= is_current && reason == Reason::PausedInTenant;
                    tally.masked.extend(is_current.then_some(name))
                }
                Reason::Synced if !is_current => {}
                Reason::Synced if tenant.cannot_be_probed(set) => is_silent("cannot be probed without a secretRef"),
                Reason::Synced => {
                    tally.successes += 1;
                    tally.proofs += usize::from(entry.is_some_and(|entry| entry.proof == rollout.proof(&name)));
                }
                // A set that is renamed has this until the one with its old name is deleted.
                Reason::Conflict if is_first => {
                    tally.conflicts += usize::from(is_current);
                    tally.pending.extend(is_current.then(|| format!("{name} ({reason}: {message})")))
                }
                // These may end by themselves, and have until the deadline for it.
                _ if reason.category() == Category::Dependency => {
                    tally.pending.extend(is_current.then(|| format!("{name} ({reason})")))
                }
                _ if reason.state() == State::Failed && is_about_it => {
                    tally.failures.push(format!("{name} is {reason}: {message}"))
                }
                _ => tally.pending.extend(is_current.then_some(name)),
            }
        }
        tally
    }

    /// Whether overrides are all that keeps the wave from a success.
    pub(super) fn awaits_override_end(&self) -> bool {
        self.successes == 0 && self.pending.is_empty() && !self.masked.is_empty()
    }

    /// Whether a first rollout waits only for objects that others hold. Nothing of it is in force there.
    pub(super) fn awaits_hand_over(&self) -> bool {
        self.conflicts > 0 && self.conflicts == self.pending.len()
    }

    /// Why the wave is not Ready.
    pub(super) fn obstacle(&self, set: &SetView) -> String {
        let promote = format!("run `hookherd rollout promote {}`", set.name);
        if !self.pending.is_empty() {
            format!("waiting for {}", list(&self.pending))
        } else if self.awaits_override_end() {
            let (state, way_on) = match self.is_some_paused {
                true => ("paused in the tenant or overridden", "End that"),
                false => ("overridden", "End the override once no tenant is BackendDown"),
            };
            let names = list(&self.masked);
            format!(
                "the revision cannot be proven while {names} is {state}, so the deadline does not run. {way_on}, or {promote}"
            )
        } else if !self.unreachable.is_empty() {
            format!("cannot reach {}", list(&self.unreachable))
        } else if self.silent.is_empty() {
            "the wave selects no tenant: check its clusterSelector".to_owned()
        } else {
            format!("no tenant of the wave can give a success, since {}. Change that, or {promote}", list(&self.silent))
        }
    }
}
