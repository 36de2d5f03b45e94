//! A hub that is restored from before a rotation does not know the managed CA that its tenants have. A server may still use
//! that, so it stays in their bundles like any replaced CA: for `keepPrevious`, and then until it is proven not to be needed.

use std::time::Duration;

use hookherd_manifest::CaSource;

use super::inputs::LocalTrusts;
use super::state::TenantState;
use super::trust;
use crate::model::{Now, TenantView, Wakeup};

/// Adds the hub's trust, with such CAs, for each set that has one. Returns when the first of them is due to go.
pub(super) fn keep(trusts: &mut LocalTrusts, state: &mut TenantState, view: &TenantView, now: Now) -> Option<Duration> {
    let mut wakeup = Wakeup::default();
    for set in view.sets.views.values() {
        let source = set.target.spec.ca.as_ref().filter(|source| matches!(source, CaSource::Managed { .. }));
        let Some((id, on_hub)) = source.and_then(|it| view.record(&set.name)?.cas.get_key_value(&it.id())) else {
            continue;
        };
        let Some(newest) = on_hub.current.iter().map(|certificate| certificate.not_before).max() else { continue };
        let live = trust::live_bundles(&set.name, state);
        let Some(known) = state.sets.get_mut(&set.name).map(|known| &mut known.newer_cas) else { continue };
        known.retain(|(certificate, _)| !on_hub.has(certificate) && live.iter().any(|it| it.contains(certificate)));
        for certificate in live.iter().flat_map(|bundle| bundle.iter()).filter(|it| it.not_before > newest) {
            if !on_hub.has(certificate)
                && certificate.is_managed_authority()
                && known.iter().all(|it| it.0 != *certificate)
            {
                known.push((certificate.clone(), now.tick));
            }
        }
        for (certificate, since) in known {
            let end = *since + set.ca.keep_previous.unsigned_abs();
            if now.tick < end {
                trusts
                    .entry((set.name.clone(), id.clone()))
                    .or_insert_with(|| on_hub.clone())
                    .hold(certificate.clone());
                wakeup.at(end);
            }
        }
    }
    wakeup.tick()
}
