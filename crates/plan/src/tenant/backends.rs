//! Keeps a new webhook that fails closed away until something is there to answer it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{ObjectRef, Reason, Verdict, Webhook};
use hookherd_manifest::ObjectKey;
use hookherd_manifest::render::{Desired, Rendering};
use serde_json::Value;

use super::Tenant;
use super::errands::{Answer, Errand, Topic};
use super::intent::{Delivery, Inputs};

/// The Service without which requests are refused.
pub(super) fn service_of(webhook: &Value) -> Option<ObjectRef> {
    Webhook(webhook).required_service()
}

impl Tenant {
    /// Holds back each object that waits, or if another rendering is in force the whole change.
    pub(super) fn await_backends(&mut self, delivery: &mut Delivery, inputs: &Inputs<'_>, now: Duration) {
        let can_tell = self.courier.as_ref().is_none_or(|courier| courier.line.is_some());
        let Some(rendering) = delivery.rendering.clone().filter(|_| delivery.set.waits_for_backend && can_tell) else {
            return;
        };
        let mut waiting = BTreeMap::new();
        for desired in &rendering.objects {
            for service in self.new_services(desired) {
                let problem = self.check_backend(&desired.key, service, now);
                problem.into_iter().for_each(|problem| _ = waiting.entry(desired.key.clone()).or_insert(problem));
            }
        }
        if waiting.is_empty() {
            return;
        }
        delivery.is_asking = waiting.values().any(|problem| problem.reason == Reason::Progressing);
        let is_in_place =
            |other: &Arc<Rendering>| other.objects.iter().all(|desired| self.new_services(desired).is_empty());
        match self.fallbacks(&delivery.set.name, None, inputs).into_iter().find(is_in_place) {
            Some(fallback) => {
                let problems: Vec<Verdict> = waiting.into_values().collect();
                delivery.claims.extend(fallback.objects.iter().map(|object| object.key.clone()));
                (delivery.rendering, delivery.setback) =
                    (Some(fallback), delivery.setback.take().or(Verdict::worst(&problems)));
            }
            None => delivery.waiting = waiting,
        }
    }

    /// Those that the tenant does not depend on yet. A repair brings nothing new.
    fn new_services(&self, desired: &Desired) -> BTreeSet<ObjectRef> {
        let is_repair = self.inventory.get(&desired.key).is_some_and(|held| held.hashes.desired == desired.hash);
        if is_repair
            || !desired.key.kind.is_admission_webhook()
            || desired.content.webhooks().iter().all(|it| service_of(it).is_none())
        {
            return BTreeSet::new();
        }
        let live = self.live.get(&desired.key);
        let if_new = |webhook: &Value| -> Option<ObjectRef> {
            let old = live.and_then(|live| service_of(live.content.webhook(Webhook(webhook).name())?));
            service_of(webhook).filter(|new| old.as_ref() != Some(new))
        };
        self.compare(desired).0.webhooks().iter().filter_map(if_new).collect()
    }

    fn check_backend(&mut self, key: &ObjectKey, service: ObjectRef, now: Duration) -> Option<Verdict> {
        let why = match self
            .errands
            .ask(Topic::Backend(service.clone()), String::new(), now, || Errand::Backend(service.clone()))
        {
            Some(Answer::Yes | Answer::Object(_)) => return None,
            Some(Answer::No(why) | Answer::Error(why)) => why,
            None => {
                return Some(Verdict::new(Reason::Progressing, format!("{key} waits for a look at Service {service}")));
            }
        };
        let message = format!(
            "{key} is held back, because it fails closed and Service {service} {why}. Start the backend, or if that needs \
             this configuration to become ready, set waitForBackend: false"
        );
        Some(Verdict::new(Reason::BackendNotReady, message))
    }
}
