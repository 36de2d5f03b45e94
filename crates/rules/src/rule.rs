//! Rules, and what they find.

use hookherd_api::Webhook;
use serde::Serialize;
use serde_json::Value;
use strum::Display;

use crate::checked_webhook::CheckedWebhook;
use crate::raw_finding::RawFinding;

#[derive(Clone, Copy, Debug, Display, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    Error,
    Warning,
    Info,
}

#[derive(Debug)]
pub struct Rule {
    /// The id never changes, because sets name it in `acknowledge`.
    pub id: &'static str,
    pub level: Level,
    /// This says what is found and why it matters, in whole sentences.
    pub reason: &'static str,
    /// This is one line that can follow a colon. Text to paste is in backticks.
    pub fix: &'static str,
    /// This is the id of a warning that says the same and more. Only this rule is reported where both apply, and
    /// acknowledging that warning accepts this rule too.
    pub(crate) sharpens: Option<&'static str>,
    pub(crate) find: fn(&CheckedWebhook<'_>) -> Vec<RawFinding>,
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Rule {
    /// Makes a rule that has no check of a single webhook. Other code makes its findings.
    pub const fn new(id: &'static str, level: Level, reason: &'static str, fix: &'static str) -> Self {
        Self { id, level, reason, fix, sharpens: None, find: |_| Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub rule: &'static Rule,
    /// This is the webhook's name. It is empty if the finding is about no single webhook.
    pub webhook: String,
    /// This is a JSON pointer into the configuration, as in `/webhooks/0/rules/1`. Its last steps may not exist.
    pub path: String,
    /// The message names the webhook, and changes only when the configuration does.
    pub message: String,
}

impl Finding {
    /// `index` is the webhook's place in its configuration.
    pub(crate) fn from_raw(raw: RawFinding, rule: &'static Rule, index: usize, webhook: Webhook<'_>) -> Self {
        let name = webhook.name();
        Self {
            rule,
            webhook: name.to_owned(),
            path: format!("/webhooks/{index}{}", raw.path),
            message: format!("webhook {} {}", if name.is_empty() { "here" } else { name }, raw.words),
        }
    }

    /// Sets `webhook` to the name of the one in `configuration` that `path` leads into, if it leads into one.
    pub fn name_webhook_from(&mut self, configuration: &Value) {
        let index = self.path.strip_prefix("/webhooks/").and_then(|rest| rest.split('/').next()?.parse().ok());
        let webhook = index.and_then(|index: usize| configuration["webhooks"].get(index)).map(Webhook);
        self.webhook = webhook.map_or("", Webhook::name).to_owned();
    }
}
