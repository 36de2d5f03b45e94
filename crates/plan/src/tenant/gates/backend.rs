//! A new webhook that fails closed waits until its Service has something to answer it.

use std::collections::BTreeSet;

use hookherd_api::{ObjectRef, Reason, Verdict, Webhook};
use hookherd_manifest::ObjectKey;
use hookherd_manifest::render::{Desired, Rendering};

use super::{Context, Decision, Gate, HeldObjects, Hold};
use crate::tenant::checks::BackendResult;
use crate::tenant::record::compare;
use crate::tenant::state::TenantState;
use crate::tenant::step::Connection;

pub(super) struct Backend;

impl Gate for Backend {
    fn check(&self, rendering: &Rendering, context: &mut Context<'_>) -> Decision {
        if !context.set.waits_for_backend || context.state.connection == Connection::NotWanted {
            return Decision::Pass;
        }
        let mut held = HeldObjects::new();
        for desired in &rendering.objects {
            for service in new_services(desired, context.state) {
                if let Some(verdict) = check_service(&desired.key, &service, context) {
                    held.entry(desired.key.clone()).or_insert(verdict);
                }
            }
        }
        Hold::objects(held).map_or(Decision::Pass, Decision::Wait)
    }

    fn judges_fallbacks(&self) -> bool {
        true
    }

    fn is_avoided_by(&self, fallback: &Rendering, _: &HeldObjects, state: &TenantState) -> bool {
        fallback.objects.iter().all(|desired| new_services(desired, state).is_empty())
    }
}

/// The Services that the tenant's requests do not depend on yet. A repair brings none.
fn new_services(desired: &Desired, state: &TenantState) -> BTreeSet<ObjectRef> {
    let is_repair = state.inventory.get(&desired.key).is_some_and(|entry| entry.hashes.desired == desired.hash);
    if is_repair || !desired.needs_service() {
        return BTreeSet::new();
    }
    let live = state.objects.get(&desired.key);
    let if_new = |webhook: Webhook<'_>| {
        let old = live.and_then(|live| Webhook(live.content.webhook(webhook.name())?).required_service());
        webhook.required_service().filter(|new| old.as_ref() != Some(new))
    };
    let (content, _) = compare(desired, state);
    content.webhooks().iter().map(Webhook).filter_map(if_new).collect()
}

fn check_service(key: &ObjectKey, service: &ObjectRef, context: &mut Context<'_>) -> Option<Verdict> {
    match context.checks.backend(service, context.inputs.now.tick) {
        Some(BackendResult::Ready) => None,
        Some(BackendResult::NotReady(why) | BackendResult::Unknown(why)) => {
            let message = format!(
                "{key} is held back, because it fails closed and Service {service} {why}. Start the backend, or if that \
                 needs this configuration to become ready, set waitForBackend: false"
            );
            Some(Verdict::new(Reason::BackendNotReady, message))
        }
        None => Some(Verdict::new(Reason::Progressing, format!("{key} waits for a look at Service {service}"))),
    }
}
