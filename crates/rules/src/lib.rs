//! What is wrong with a webhook configuration. No I/O and no clock, and any JSON may be passed in.
//!
//! - [`lock_outs`] finds what holds a delivery back.
//! - [`check`] finds those and every other hazard of one configuration, and [`shadowed`] those between several.
//! - [`refusals`] finds what an API server would not store.
//! - [`matcher`] says whether an API server calls a webhook for a request.
//!
//! A rule is one entry, with its id, reason, fix and test, in the `RULES` of the module that fits its subject.

mod backend;
pub mod client_config;
mod conditions;
mod critical;
mod hook;
mod interpreter;
pub mod karmada;
mod lock_out;
pub mod matcher;
mod placeholders;
pub mod refusals;
mod resources;
mod rule;
mod url;

use hookherd_api::{Family, Kind};
use jiff::Timestamp;
use serde_json::{Map, Value};

pub use self::backend::{INJECT_ANNOTATIONS, NO_CA, asks_for_ca};
pub use self::hook::fails_closed;
use self::hook::{Hook, Spot};
pub use self::interpreter::shadowed;
pub use self::rule::{Finding, Level, Rule};

/// One configuration.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub kind: Kind,
    pub name: &'a str,
    /// With or without the defaults of v1 filled in.
    pub webhooks: &'a [Value],
}

impl<'a> Subject<'a> {
    /// `object` is a whole configuration.
    pub fn of(kind: Kind, object: &'a Value) -> Self {
        Self { kind, name: text(&object["metadata"]["name"]), webhooks: list(&object["webhooks"]) }
    }
}

fn of_one_webhook() -> impl Iterator<Item = &'static Rule> {
    (lock_out::RULES.iter().chain(critical::RULES).chain(resources::RULES))
        .chain(backend::RULES)
        .chain([&NO_CA])
        .chain(placeholders::RULES)
}

/// Every rule of this crate.
pub fn rules() -> impl Iterator<Item = &'static Rule> {
    [&refusals::INVALID, &refusals::UNKNOWN_FIELD].into_iter().chain(of_one_webhook()).chain([&interpreter::SHADOWED])
}

/// What breaks the rules that a tenant's API server cannot be relied on to enforce. `body` is a normalised object's
/// fields other than `apiVersion`, `kind` and `metadata`.
pub fn validate(kind: Kind, body: &Map<String, Value>) -> Vec<karmada::Violation> {
    match kind.info().family {
        Family::AdmissionWebhook => Vec::new(),
        Family::InterpreterWebhook => karmada::validate(body),
    }
}

/// The errors that hold a delivery until they are acknowledged. Without `now`, no CA counts as expired.
pub fn lock_outs(subject: &Subject<'_>, now: Option<Timestamp>) -> Vec<Finding> {
    run(|| lock_out::RULES.iter(), subject, now)
}

/// The lock-outs and the warnings. Whoever knows of a CA from elsewhere drops the findings of [`NO_CA`].
pub fn check(subject: &Subject<'_>, now: Option<Timestamp>) -> Vec<Finding> {
    run(of_one_webhook, subject, now)
}

fn run<I: Iterator<Item = &'static Rule>>(
    rules: fn() -> I,
    subject: &Subject<'_>,
    now: Option<Timestamp>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (index, json) in subject.webhooks.iter().enumerate() {
        let hook = Hook { kind: subject.kind, json, now };
        for rule in rules() {
            findings.extend((rule.find)(&hook).into_iter().map(|spot: Spot| spot.finding(rule, index, json)));
        }
    }
    findings
}

/// The API server reads a null as the empty text.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A key as one step of a JSON pointer.
pub fn step(key: &str) -> String {
    format!("/{}", key.replace('~', "~0").replace('/', "~1"))
}
