//! Finds what is wrong with a webhook configuration. This crate does no I/O, reads no clock, and accepts any JSON.
//!
//! - [`lock_outs`] finds what holds a delivery back.
//! - [`check`] finds those and every other hazard of one configuration, and [`shadowed`] those between several.
//! - [`refusals`] finds what an API server would not store.
//! - [`matcher`] says whether an API server calls a webhook for a request.
//!
//! A rule is one entry, with its id, reason, fix and test, in the `RULES` of the module that fits its subject.

mod acknowledge;
mod backend;
mod checked_webhook;
pub mod client_config;
mod conditions;
mod critical;
mod interpreter;
pub mod karmada;
mod lock_out;
pub mod matcher;
mod placeholders;
mod pointer;
mod raw_finding;
pub mod refusals;
mod request;
mod resources;
mod rule;
mod subject;

use hookherd_api::{Family, Kind, Webhook};
use jiff::Timestamp;
use serde_json::{Map, Value};

pub use self::backend::{INJECT_ANNOTATIONS, NO_CA, asks_for_ca};
use self::checked_webhook::CheckedWebhook;
pub use self::interpreter::shadowed;
pub use self::pointer::step;
pub use self::rule::{Finding, Level, Rule};
pub use self::subject::Subject;

fn of_one_webhook() -> impl Iterator<Item = &'static Rule> {
    (lock_out::RULES.iter().chain(critical::RULES).chain(resources::RULES))
        .chain(backend::RULES)
        .chain([&NO_CA])
        .chain(placeholders::RULES)
}

/// Lists every rule of this crate.
pub fn rules() -> impl Iterator<Item = &'static Rule> {
    [&refusals::INVALID, &refusals::UNKNOWN_FIELD].into_iter().chain(of_one_webhook()).chain([&interpreter::SHADOWED])
}

/// Checks the rules that a tenant's API server cannot be relied on to enforce. `body` is a normalised object's fields
/// other than `apiVersion`, `kind` and `metadata`.
pub fn validate(kind: Kind, body: &Map<String, Value>) -> Vec<karmada::Violation> {
    match kind.info().family {
        Family::AdmissionWebhook => Vec::new(),
        Family::InterpreterWebhook => karmada::validate(body),
    }
}

/// Finds the errors that hold a delivery until they are acknowledged. Without `now`, no CA counts as expired.
pub fn lock_outs(subject: &Subject<'_>, now: Option<Timestamp>) -> Vec<Finding> {
    run(|| lock_out::RULES.iter(), subject, now)
}

/// Finds the lock-outs and the warnings. A caller that knows of a CA from elsewhere drops the findings of [`NO_CA`].
pub fn check(subject: &Subject<'_>, now: Option<Timestamp>) -> Vec<Finding> {
    run(of_one_webhook, subject, now)
}

fn run<I: Iterator<Item = &'static Rule>>(
    rules: fn() -> I,
    subject: &Subject<'_>,
    now: Option<Timestamp>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (index, view) in subject.webhooks.iter().map(Webhook).enumerate() {
        let webhook = CheckedWebhook { kind: subject.kind, view, now };
        for rule in rules() {
            findings.extend((rule.find)(&webhook).into_iter().map(|raw| Finding::from_raw(raw, rule, index, view)));
        }
    }
    findings
}

/// This is [`Webhook::fails_closed`] for a bare JSON value.
pub fn fails_closed(webhook: &Value) -> bool {
    Webhook(webhook).fails_closed()
}
