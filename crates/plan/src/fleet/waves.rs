//! Who is in a wave, and how they fare.

use hookherd_api::{Delivery, Reason, SetStatus, State, Wave};
use hookherd_manifest::{Override, hash};
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use super::{FleetView, Member, Progress, list, status};
use crate::hub::SetView;

impl Member {
    /// Whether the set has a probe that cannot be sent to it.
    pub(super) fn escapes_probe(&self, set: &SetView) -> bool {
        set.target.spec.probe.is_some()
            && self.cluster.spec.delivery != Delivery::Direct
            && self.cluster.spec.secret_ref.is_none()
    }

    /// Whether it is likely to give no verdict just now.
    fn is_mute(&self, set: &SetView) -> bool {
        self.is_idle(set)
            || self.is_overridden(set)
            || self.escapes_probe(set)
            || self.entry(&set.name).is_some_and(|entry| is_unreachable(entry.reason))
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
fn is_masked(entry: &SetStatus, progress: &Progress, set: &SetView, view: &FleetView<'_>) -> bool {
    overrides_of(entry, view).any(|it| {
        it.is_none_or(|it| match &set.target.spec.probe {
            Some(probe) => it.hides(probe),
            None => !progress.overrides.contains(&it.name),
        })
    })
}

/// Adds the tenants whose webhooks were all disabled before the rollout began. The revision is probably the fix, it can
/// fail no request there, and it must be in place by the time that the override ends.
pub(super) fn admit_disabled(progress: &mut Progress, set: &SetView, view: &FleetView<'_>) {
    let disables = |it: &Override| progress.overrides.contains(&it.name) && it.disables_all(&set.target.spec);
    let is_disabled = |entry: &SetStatus| overrides_of(entry, view).flatten().any(disables);
    let members =
        view.members.iter().filter(|it| it.is_selected_by(set) && it.entry(&set.name).is_some_and(is_disabled));
    let names: Vec<_> = members.map(|it| it.cluster.qualified_name()).filter(|name| !progress.admits(name)).collect();
    progress.current.extend(names);
}

fn is_unreachable(reason: Reason) -> bool {
    reason.is_of_connection() || reason == Reason::ShootMissing
}

/// Adds the tenants that the wave calls for by now. Without a `wave` that is all the rest. Returns whether it is to be
/// passed over, because earlier waves have all that it asks for.
pub(super) fn fill(progress: &mut Progress, wave: Option<&Wave>, set: &SetView, view: &FleetView<'_>) -> bool {
    let selected = view.members.iter().filter(|member| member.is_selected_by(set));
    let (admitted, mut rest): (Vec<_>, Vec<_>) =
        selected.map(|member| (member.cluster.qualified_name(), member)).partition(|(name, _)| progress.admits(name));
    let is_covered: bool = match wave {
        None => false,
        Some(Wave { percent: Some(percent), .. }) => {
            let missing =
                ((admitted.len() + rest.len()) * usize::from(*percent)).div_ceil(100).saturating_sub(admitted.len());
            if missing > 0 {
                // Those that can give a verdict go first.
                rest.sort_by_cached_key(|(name, member)| (member.is_mute(set), hash(&(&set.name, name), 16)));
            }
            rest.truncate(missing);
            true
        }
        Some(Wave { cluster_selector, .. }) => {
            let selector: Option<Selector> = cluster_selector.clone().and_then(|selector| selector.try_into().ok());
            let matches = |(_, member): &(String, &Member)| {
                selector.as_ref().is_some_and(|it| it.matches(member.cluster.labels()))
            };
            rest.retain(matches);
            // A selector that matches nobody may be mistyped, and must not let the next wave go first.
            admitted.iter().any(matches)
        }
    };
    progress.current.extend(rest.into_iter().map(|(name, _)| name));
    is_covered && progress.current.is_empty()
}

/// Failures are those of all open waves, and the rest is of the newest.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) failures: Vec<String>,
    pub(super) successes: usize,
    /// The successes that have passed the fresh probe.
    pub(super) proofs: usize,
    pub(super) pending: Vec<String>,
    pub(super) unreachable: Vec<String>,
    /// The tenants whose verdict means nothing because of an override.
    masked: Vec<String>,
    members: usize,
}

impl Tally {
    pub(super) fn of(progress: &Progress, set: &SetView, view: &FleetView<'_>) -> Self {
        let mut tally = Self::default();
        for member in view.members.iter().filter(|member| member.is_selected_by(set)) {
            let name = member.cluster.qualified_name();
            let entry = member.entry(&set.name);
            let is_current = progress.current.contains(&name);
            let (reason, message) = status::answer(member, set);
            let is_about_it = entry.and_then(SetStatus::subject) == Some(&progress.revision);
            tally.members += usize::from(is_current);
            match reason {
                _ if !progress.admits(&name) || member.is_idle(set) || reason == Reason::Suspended => {}
                _ if is_unreachable(reason) => tally.unreachable.extend(is_current.then_some(name)),
                _ if entry.is_some_and(|entry| is_masked(entry, progress, set, view)) => {
                    tally.masked.extend(is_current.then_some(name))
                }
                Reason::Synced if !is_current || member.escapes_probe(set) => {}
                Reason::Synced => {
                    tally.successes += 1;
                    tally.proofs += usize::from(entry.is_some_and(|entry| entry.proof == progress.proof(&name)));
                }
                // These may end by themselves, and have until the deadline for it.
                Reason::BackendNotReady | Reason::CAUnavailable => {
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

    /// Why the wave is not Ready.
    pub(super) fn obstacle(&self) -> String {
        if !self.pending.is_empty() {
            format!("waiting for {}", list(&self.pending))
        } else if self.awaits_override_end() {
            format!(
                "the revision cannot be proven while {} is overridden, so the deadline does not run. End the override to go on",
                list(&self.masked)
            )
        } else if !self.unreachable.is_empty() {
            format!("cannot reach {}", list(&self.unreachable))
        } else if self.members == 0 {
            "the wave selects no tenant: check its clusterSelector".to_owned()
        } else {
            "no tenant of the wave has given a success, and one that is asleep, suspended or not probed gives none"
                .to_owned()
        }
    }
}
