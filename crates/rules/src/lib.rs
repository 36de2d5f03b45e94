//! Finds what is wrong with a webhook configuration. This crate does no I/O, reads no clock, and accepts any JSON.
//!
//! - [`lock_outs`] and [`hazards`] find what holds a delivery back.
//! - [`check`] finds those and the warnings about one configuration, and [`between`] what concerns several.
//! - [`policies`] finds the admission policies that deny what a cluster needs.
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
mod hazard;
mod hub;
mod interpreter;
pub mod karmada;
mod lock_out;
pub mod matcher;
mod opt_out;
mod placeholders;
mod pointer;
pub mod policies;
mod raw_finding;
pub mod refusals;
mod request;
mod resources;
mod rule;
mod subject;
mod together;

use hookherd_api::{Family, Kind, Webhook};
use jiff::Timestamp;
use serde_json::{Map, Value};

pub use self::backend::{INJECT_ANNOTATIONS, NO_CA, UNPROVEN_PATH, asks_for_ca};
use self::checked_webhook::CheckedWebhook;
pub use self::hub::{BLOCKS_HOOKHERD, blocks_hookherd};
pub use self::opt_out::{OptOut, opt_outs};
pub use self::pointer::step;
pub use self::rule::{Finding, Level, Rule};
pub use self::subject::Subject;
pub use self::together::{MUTUAL_DEADLOCK, mutual_deadlocks};

fn of_one_webhook() -> impl Iterator<Item = &'static Rule> {
    (lock_out::RULES.iter().chain(hazard::RULES))
        .chain([&critical::OWN_BACKEND])
        .chain(critical::RULES)
        .chain(resources::RULES)
        .chain(backend::RULES)
        .chain([&NO_CA])
        .chain(placeholders::RULES)
}

/// Lists every rule of this crate.
pub fn rules() -> impl Iterator<Item = &'static Rule> {
    [&refusals::INVALID, &refusals::UNKNOWN_FIELD]
        .into_iter()
        .chain(of_one_webhook())
        .chain([
            &together::MUTUAL_DEADLOCK,
            &hub::BLOCKS_HOOKHERD,
            &together::SUMMED_TIMEOUTS,
            &interpreter::SHADOWED,
            &UNPROVEN_PATH,
        ])
        .chain(policies::RULES)
}

/// Checks the rules that a tenant's API server cannot be relied on to enforce. `body` is a normalised object's fields
/// other than `apiVersion`, `kind` and `metadata`.
pub fn validate(kind: Kind, body: &Map<String, Value>) -> Vec<karmada::Violation> {
    match kind.info().family {
        Family::AdmissionWebhook | Family::Policy | Family::PolicyBinding => Vec::new(),
        Family::InterpreterWebhook => karmada::validate(body),
    }
}

/// Finds the errors that hold a delivery until they are acknowledged. Without `now`, no CA counts as expired.
pub fn lock_outs(subject: &Subject<'_>, now: Option<Timestamp>) -> Vec<Finding> {
    run(|| lock_out::RULES.iter(), subject, now)
}

/// Finds the errors that hold a revision which brings them, until they are acknowledged.
pub fn hazards(subject: &Subject<'_>) -> Vec<Finding> {
    run(|| hazard::RULES.iter(), subject, None)
}

/// Finds what is wrong between `subjects`, which must all end up in the same cluster. Each finding comes with the index
/// of its subject.
pub fn between(subjects: &[Subject<'_>]) -> Vec<(usize, Finding)> {
    let of_admission = mutual_deadlocks(subjects).into_iter().chain(together::summed_timeouts(subjects));
    of_admission.chain(interpreter::shadowed(subjects)).chain(policies::all(subjects)).collect()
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
        let first = findings.len();
        for rule in rules() {
            if findings[first..].iter().all(|found: &Finding| found.rule.sharpens != Some(rule.id)) {
                findings.extend((rule.find)(&webhook).into_iter().map(|raw| Finding::from_raw(raw, rule, index, view)));
            }
        }
    }
    findings
}

/// This is [`Webhook::fails_closed`] for a bare JSON value.
pub fn fails_closed(webhook: &Value) -> bool {
    Webhook(webhook).fails_closed()
}
