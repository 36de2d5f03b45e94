//! A reason with its message.

use std::borrow::Borrow;

use crate::Reason;

/// Events take at most 1 KiB, and status must stay small.
const MAX_MESSAGE: usize = 1000;

/// Whether something is ready, and why. The message names the object, the cause and the fix. It is the same every time
/// that the cause is, because a changed message is a write. Messages are for people, and no code searches one.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{reason}: {message}")]
pub struct Verdict {
    pub reason: Reason,
    pub message: String,
    /// This identifies the cause where the message quotes words that differ from one attempt to the next.
    pub cause: Option<String>,
}

impl Verdict {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: Self::clip(message.into()), cause: None }
    }

    #[must_use]
    pub fn with_cause(self, cause: String) -> Self {
        Self { cause: Some(cause), ..self }
    }

    #[must_use]
    pub fn followed_by(self, words: &str) -> Self {
        Self { message: Self::clip(self.message + words), ..self }
    }

    /// A long message loses its middle, since the object comes first and the fix last.
    pub fn clip(mut message: String) -> String {
        if message.len() > MAX_MESSAGE {
            let head = message.floor_char_boundary(MAX_MESSAGE * 2 / 3);
            let tail = message.ceil_char_boundary(message.len() - MAX_MESSAGE * 3 / 10);
            message.replace_range(head..tail, " [...] ");
        }
        message
    }

    /// Whether the two differ only in how somebody else worded the cause this time.
    pub fn has_cause_of(&self, other: &Self) -> bool {
        self.cause.is_some() && self.cause == other.cause && self.reason == other.reason
    }

    /// The first of the gravest verdicts, with a count of the rest.
    pub fn worst<'a>(verdicts: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let all: Vec<_> = verdicts.into_iter().collect();
        let gravity = |verdict: &&&Self| (verdict.reason.state(), !verdict.reason.is_intended());
        let worst = (*all.iter().rev().max_by_key(gravity)?).clone();
        Some(match all.len() - 1 {
            0 => worst,
            more => {
                let cause = worst.cause.as_ref().map(|cause| format!("{cause}+{more}"));
                Self { cause, ..worst.followed_by(&format!(" (and {more} more)")) }
            }
        })
    }
}

/// At most `limit` of the names, and how many more there are.
pub fn first_few(names: &[impl Borrow<str>], limit: usize) -> String {
    match names.split_at(names.len().min(limit)) {
        (all, []) => all.join(", "),
        (first, more) => format!("{} and {} more", first.join(", "), more.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_both_ends() {
        let message = Verdict::new(Reason::Rejected, format!("object {} fix", "é".repeat(5000))).message;
        assert!(message.len() <= MAX_MESSAGE && message.starts_with("object é") && message.ends_with("é fix"));
    }
}
