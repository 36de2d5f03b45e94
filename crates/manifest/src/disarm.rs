//! A disarmed webhook exists and matches nothing. Its backend, or an injector, can fill it in while it fails no request.

use hookherd_api::{Webhook, marks};
use serde_json::{Value, json};

use crate::conditions::{self, MAX_CONDITIONS};
use crate::{Content, normalise};

/// Appends a condition. If the list is full, the webhook's last condition makes room.
pub(crate) fn push_condition(webhook: &mut Value, name: &str, expression: &str) {
    let mut conditions: Vec<_> = Webhook(webhook).match_conditions().iter().take(MAX_CONDITIONS - 1).cloned().collect();
    conditions.push(json!({"name": name, "expression": expression}));
    webhook["matchConditions"] = conditions.into();
}

pub fn disarmed(webhook: Webhook<'_>) -> Value {
    let mut copy = webhook.0.clone();
    if copy.is_object() && !webhook.is_disarmed() {
        push_condition(&mut copy, marks::DISARMED, "false");
    }
    copy
}

/// Removes the disarming condition from every webhook.
pub fn arm(content: &mut Content) {
    // Changing a body copies it.
    if !content.webhooks().iter().any(|webhook| Webhook(webhook).is_disarmed()) {
        return;
    }
    for webhook in normalise::items(content.body.get_mut("webhooks")) {
        conditions::remove(webhook, &[marks::DISARMED]);
    }
}
