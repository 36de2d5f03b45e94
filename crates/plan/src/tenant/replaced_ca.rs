//! Times the certificates that are on their way out of a set's bundles. A tenant that cannot be checked has no proof that
//! its server has switched, so it keeps each for `keepPrevious`, whatever has replaced it.

use std::collections::BTreeMap;
use std::time::Duration;

use hookherd_api::{ReplacedCertificate, Webhook};
use hookherd_manifest::bundle;
use hookherd_manifest::render::Rendering;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::inputs::Inputs;
use super::state::TenantState;
use super::target::Targets;
use crate::model::{SetView, Wakeup};

/// Call this once the objects are read. Returns when the next certificate's time is up.
pub(super) fn note(targets: &Targets, state: &mut TenantState, inputs: &Inputs<'_>) -> Option<Duration> {
    let now = inputs.now;
    let second = Timestamp::from_second(now.wall.as_second()).unwrap_or(now.wall);
    let mut wakeup = Wakeup::default();
    for selection in targets.values().filter_map(|target| target.selection()) {
        let Some(rendering) = &selection.rendering else { continue };
        let found = unwanted_certificates(rendering, state, inputs);
        let known = &mut state.sets.entry(rendering.set.clone()).or_default().replaced_certificates;
        known.retain(|it| found.contains_key(&it.id));
        for (id, is_replaced) in found {
            if is_replaced && known.iter().all(|it| it.id != id) {
                known.push(ReplacedCertificate { id, since: Time(second) });
            }
        }
        for end in known.iter().filter_map(|it| end(it, &selection.set)).filter(|end| *end > now.wall) {
            wakeup.at_time(end, now);
        }
    }
    wakeup.tick()
}

/// By id, the certificates in the set's live webhooks that are not their current CA, each with whether hookherd is replacing
/// it just now. One that somebody has added in the tenant is drift, and gets no time.
fn unwanted_certificates(rendering: &Rendering, state: &TenantState, inputs: &Inputs<'_>) -> BTreeMap<String, bool> {
    let trust = rendering.ca.as_ref().and_then(|source| inputs.trust(&rendering.set, source));
    let mut found = BTreeMap::new();
    for desired in &rendering.objects {
        let Some(live) = state.objects.get(&desired.key) else { continue };
        let is_change = !state.inventory.has_applied(desired);
        for old in live.content.armed_webhooks() {
            let new = desired.content.webhook(old.name()).and_then(|new| Webhook(new).ca_bundle());
            let Some((old, new)) = old.ca_bundle().zip(new).filter(|(old, new)| old != new || trust.is_some()) else {
                continue;
            };
            let wanted = bundle::certificates(new);
            for certificate in bundle::certificates(old).iter() {
                let is_previous = trust.is_some_and(|it| it.has(certificate) && !it.current.contains(certificate));
                if is_previous || !wanted.contains(certificate) {
                    *found.entry(bundle::id_of(certificate)).or_default() |= is_previous || is_change;
                }
            }
        }
    }
    found
}

fn end(replaced: &ReplacedCertificate, set: &SetView) -> Option<Timestamp> {
    replaced.since.0.checked_add(set.ca.keep_previous).ok()
}

/// Why a tenant that cannot be checked keeps a certificate.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Kept {
    Until(Timestamp),
    LikeCheckedTenants,
}

impl Kept {
    /// This is None if the certificate with this id may go.
    pub(super) fn of(id: &String, set: &SetView, state: &TenantState, inputs: &Inputs<'_>) -> Option<Self> {
        match inputs.view.record(&set.name) {
            Some(record) if record.needed_certificates.contains(id) => Some(Self::LikeCheckedTenants),
            Some(record) if record.dropped_certificates.contains(id) => None,
            // The record is about to be written again, and will say.
            None => Some(Self::LikeCheckedTenants),
            Some(_) => {
                let replaced = state.sets.get(&set.name)?.replaced_certificates.iter().find(|it| it.id == *id)?;
                Some(end(replaced, set).unwrap_or(Timestamp::MAX)).filter(|end| *end > inputs.now.wall).map(Self::Until)
            }
        }
    }

    pub(super) fn words(self) -> String {
        match self {
            Self::Until(end) => format!("keeps its old CA until {end}, and its server must have switched by then"),
            Self::LikeCheckedTenants => "keeps its old CA for as long as the checked tenants do".to_owned(),
        }
    }
}
