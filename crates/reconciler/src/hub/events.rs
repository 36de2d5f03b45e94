//! Events on the hub's objects.

use hookherd_api::{Condition, ConditionStatus, Conditions, Reason, Verdict, marks};
use hookherd_client::http::{call, write_result};
use k8s_openapi::api::core::v1::ObjectReference;
use kube_runtime::events::{Event, EventType, Recorder, Reporter};
use tracing::{info, warn};

use super::writer::{Own, Writer};
use crate::key::Key;

impl Writer<'_> {
    pub(crate) async fn event<K: Own>(self, object: &K, type_: EventType, reason: &str, note: &str) {
        self.event_on(object.object_ref(&()), type_, reason, note).await;
    }

    /// Best effort: a namespace that is terminating takes no Events, and the log has the same words.
    pub(crate) async fn event_on(self, object: ObjectReference, type_: EventType, reason: &str, note: &str) {
        let kind = object.kind.clone().unwrap_or_default();
        let object_name = Key {
            namespace: object.namespace.clone().unwrap_or_default(),
            name: object.name.clone().unwrap_or_default(),
        };
        match type_ {
            EventType::Normal => info!(%kind, object = %object_name, reason, "{note}"),
            EventType::Warning => warn!(%kind, object = %object_name, reason, "{note}"),
        }
        let note = Verdict::clip(note.to_owned());
        let event = Event {
            type_,
            reason: reason.to_owned(),
            note: Some(note),
            action: "Reconcile".to_owned(),
            secondary: None,
        };
        // A recorder that is kept folds Events of one reason into the first, and so shows its outdated note.
        let reporter = Reporter { controller: marks::MANAGER.to_owned(), instance: self.0.settings.candidate.clone() };
        let recorder = Recorder::new(self.0.client.clone(), reporter);
        let result = call(recorder.publish(&event, &object)).await;
        self.0.metrics.wrote("Event", "create", write_result(&result));
    }
}

/// Turns changes of an object's Ready into Events. `Progressing` is passed over, or every change would cost two.
pub(crate) struct Transitions(Option<(ConditionStatus, Reason)>);

impl Transitions {
    pub(crate) fn since(conditions: Option<&Conditions>) -> Self {
        Self(conditions.and_then(Conditions::ready).map(|ready| (ready.status, ready.reason)))
    }

    pub(crate) async fn tell<K: Own>(&mut self, writer: Writer<'_>, object: &K, conditions: &Conditions) {
        let Some(Condition { status, reason, message, .. }) = conditions.ready() else { return };
        if *reason != Reason::Progressing && self.0.replace((*status, *reason)) != Some((*status, *reason)) {
            let is_normal = reason.is_intended();
            writer
                .event(object, if is_normal { EventType::Normal } else { EventType::Warning }, reason.into(), message)
                .await;
        }
    }
}
