use std::borrow::Borrow;

use hookherd_api::Reason;

/// Events take at most 1 KiB, and status must stay small.
const MAX_MESSAGE: usize = 1000;

/// Why something is not ready. The message names the object, the cause and the fix, and is the same every time that
/// the cause is, because a changed message is a write.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{reason}: {message}")]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: Self::clip(message.into()) }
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
    pub(crate) fn has_cause_of(&self, other: &Self) -> bool {
        let is_quoted = matches!(self.reason, Reason::ProbeFailed | Reason::InterpreterFailed | Reason::HealthUnknown);
        is_quoted && self.reason == other.reason && gist(&self.message) == gist(&other.message)
    }

    /// The first of the gravest problems, with a count of the rest.
    pub(crate) fn worst(problems: &[Self]) -> Option<Self> {
        let worst = problems.iter().rev().max_by_key(|problem| problem.reason.state())?;
        Some(match problems.len() - 1 {
            0 => worst.clone(),
            more => Self::new(worst.reason, format!("{} (and {more} more)", worst.message)),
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

/// How an API server words it that a backend is down, which refuses one connection, resets the next and lets a third
/// time out.
const DOWN: [&str; 10] = [
    "connection refused",
    "connection reset",
    "connection lost",
    "no route to host",
    "broken pipe",
    "closed",
    "EOF",
    "timeout",
    "deadline exceeded",
    "canceled",
];

/// Without what differs from one attempt to the next: a port, a time, and the way in which a backend is down.
fn gist(message: &str) -> String {
    let is_down = |call: &str| -> bool {
        let cause = call.split_once("\": ").map_or("", |(_url, cause)| cause);
        !cause.contains("x509: ") && DOWN.iter().any(|words| cause.contains(words))
    };
    let call = message.split_once("failed to call webhook: Post ");
    let words = call.filter(|(_, call)| is_down(call)).map_or(message, |(webhook, _)| webhook);
    words.replace(|c: char| c.is_ascii_digit(), "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backend_that_is_down_is_one_cause_and_any_other_fault_its_own() {
        let failed = |webhook: &str, cause: &str| {
            let words = format!(
                r#"failed calling webhook "{webhook}": failed to call webhook: Post "https://h/?timeout=10s": {cause}"#
            );
            Problem::new(Reason::ProbeFailed, words)
        };
        let down = failed("a", "EOF");
        for cause in ["read tcp 127.0.0.1:1->127.0.0.1:2: read: connection reset by peer", "context deadline exceeded"]
        {
            assert!(down.has_cause_of(&failed("a", cause)));
        }
        for cause in ["tls: first record does not look like a TLS handshake", "dial tcp: lookup h: no such host"] {
            assert!(!down.has_cause_of(&failed("a", cause)));
        }
        let expired = |time: &str| failed("a", &format!("tls: x509: certificate has expired: current time {time}"));
        assert!(expired("10:00").has_cause_of(&expired("10:05")));
        assert!(!down.has_cause_of(&expired("10:00")) && !down.has_cause_of(&failed("b", "EOF")));
        assert!(!expired("10:00").has_cause_of(&failed("a", "tls: x509: certificate signed by unknown authority")));
    }

    #[test]
    fn a_long_message_keeps_both_ends() {
        let message = Problem::new(Reason::Rejected, format!("object {} fix", "é".repeat(5000))).message;
        assert!(message.len() <= MAX_MESSAGE && message.starts_with("object é") && message.ends_with("é fix"));
    }
}
