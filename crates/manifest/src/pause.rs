//! A pause, which somebody in the tenant sets on one object, and the rescue that comes with one.

use hookherd_api::{Policy, Webhook, marks};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{Content, conditions, normalise, terms};

pub const LONGEST: SignedDuration = SignedDuration::from_hours(24);

const MARKS: [&str; 2] = [marks::PAUSED_UNTIL, marks::PAUSED_REASON];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pause {
    Until(Timestamp),
    Ended,
    /// Its end is more than [`LONGEST`] ahead.
    TooLong(Timestamp),
    Malformed,
}

impl Pause {
    pub fn of(content: &Content, now: Timestamp) -> Option<Self> {
        Some(match content.annotations.get(marks::PAUSED_UNTIL)?.trim().parse::<Timestamp>() {
            Ok(end) if end <= now => Self::Ended,
            Ok(end) if end.duration_since(now) > LONGEST => Self::TooLong(end),
            Ok(end) => Self::Until(end),
            Err(_) => Self::Malformed,
        })
    }
}

pub fn is_rescued(webhook: Webhook<'_>) -> bool {
    conditions::has(webhook, &[marks::RESCUED])
}

/// Whether [`rescue`] has disabled any of it.
pub fn has_rescued(content: &Content) -> bool {
    content.webhooks().iter().chain([content.spec()]).map(Webhook).any(is_rescued)
        || terms::has(content, &[marks::RESCUED])
}

fn rescue_policy(content: &mut Content) {
    if terms::is_binding(content) {
        terms::match_nothing(content, marks::RESCUED);
    } else if let Some(spec) = content.body.get_mut("spec") {
        conditions::add(spec, marks::RESCUED, "false");
        open_if_rescued(spec);
    }
}

/// A missing parameter denies before any condition is asked, so a rescued policy fails open.
pub(crate) fn open_if_rescued(spec: &mut Value) {
    if is_rescued(Webhook(spec)) && Policy(spec).fails_closed() {
        conditions::add(spec, marks::RESCUED_FROM_FAIL, "false");
        spec["failurePolicy"] = "Ignore".into();
    }
}

/// Disables each webhook, or the policy or binding, and pauses the object.
pub fn rescue(content: &mut Content, until: Timestamp, reason: &str) {
    if content.spec().is_object() && !has_rescued(content) {
        rescue_policy(content);
    }
    for webhook in normalise::items(content.body.get_mut("webhooks")) {
        if !is_rescued(Webhook(webhook)) {
            conditions::add(webhook, marks::RESCUED, "false");
        }
    }
    content.annotations.insert(marks::PAUSED_UNTIL.to_owned(), until.to_string());
    content.annotations.insert(marks::PAUSED_REASON.to_owned(), reason.to_owned());
}

/// Enables what [`rescue`] has disabled.
pub fn enable(content: &mut Content) {
    // Changing a body copies it.
    if !has_rescued(content) {
        return;
    }
    for webhook in normalise::items(content.body.get_mut("webhooks")) {
        conditions::remove(webhook, &[marks::RESCUED]);
    }
    terms::remove(content, &[marks::RESCUED]);
    if let Some(spec) = content.body.get_mut("spec") {
        if conditions::has(Webhook(spec), &[marks::RESCUED_FROM_FAIL]) {
            spec["failurePolicy"] = "Fail".into();
        }
        conditions::remove(spec, &[marks::RESCUED, marks::RESCUED_FROM_FAIL]);
    }
}

pub fn remove_marks(content: &mut Content) {
    content.annotations.retain(|key, _| !MARKS.contains(&key.as_str()));
}

/// Gives `content` the webhooks or the spec, and the pause, of `paused`.
pub fn copy(paused: &Content, content: &mut Content) {
    content.body = paused.body.clone();
    remove_marks(content);
    let marks = paused.annotations.iter().filter(|(key, _)| MARKS.contains(&key.as_str()));
    content.annotations.extend(marks.map(|(key, value)| (key.clone(), value.clone())));
}
