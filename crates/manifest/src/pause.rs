//! A pause, which somebody in the tenant sets on one object, and the rescue that comes with one.

use hookherd_api::{Webhook, marks};
use jiff::{SignedDuration, Timestamp};

use crate::{Content, conditions, normalise};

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

/// Disables each webhook, and pauses the object.
pub fn rescue(content: &mut Content, until: Timestamp, reason: &str) {
    for webhook in normalise::items(content.body.get_mut("webhooks")) {
        if !is_rescued(Webhook(webhook)) {
            conditions::add(webhook, marks::RESCUED, "false");
        }
    }
    content.annotations.insert(marks::PAUSED_UNTIL.to_owned(), until.to_string());
    content.annotations.insert(marks::PAUSED_REASON.to_owned(), reason.to_owned());
}

/// Enables the webhooks that [`rescue`] has disabled.
pub fn enable(content: &mut Content) {
    // Changing a body copies it.
    if content.webhooks().iter().map(Webhook).any(is_rescued) {
        for webhook in normalise::items(content.body.get_mut("webhooks")) {
            conditions::remove(webhook, &[marks::RESCUED]);
        }
    }
}

pub fn remove_marks(content: &mut Content) {
    content.annotations.retain(|key, _| !MARKS.contains(&key.as_str()));
}

/// Gives `content` the webhooks and the pause of `paused`.
pub fn copy(paused: &Content, content: &mut Content) {
    content.set_webhooks(paused.webhooks().to_vec());
    remove_marks(content);
    let marks = paused.annotations.iter().filter(|(key, _)| MARKS.contains(&key.as_str()));
    content.annotations.extend(marks.map(|(key, value)| (key.clone(), value.clone())));
}
