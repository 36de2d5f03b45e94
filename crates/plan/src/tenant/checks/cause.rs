//! Identifies the cause of a failed check. Other programs word the same cause differently each time, and a changed
//! message would be a status write.

use hookherd_manifest::render::ProbeFailure;
use hookherd_manifest::{ObjectKey, hash};
use serde::Serialize;

/// How an API server says that a backend is down. Such a backend refuses one connection, resets the next, and lets a
/// third time out.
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

pub(super) fn of_probe(failure: &ProbeFailure) -> String {
    let ProbeFailure::Refused { words, .. } = failure else { return hash(&failure.to_string(), 8) };
    let call = words.split_once("failed to call webhook: ").filter(|(_, call)| is_down(call));
    hash(&without_digits(call.map_or(words, |(webhook, _)| webhook)), 8)
}

/// `subject` is all that the message says beside the API server's words about a failed call.
pub(in crate::tenant) fn of_call(subject: &impl Serialize, words: &str) -> String {
    hash(&(subject, (!is_down(words)).then(|| without_digits(words))), 8)
}

fn is_down(call: &str) -> bool {
    let cause = call.strip_prefix("Post ").and_then(|call| call.split_once("\": ")).map_or("", |(_url, cause)| cause);
    !cause.contains("x509: ") && DOWN.iter().any(|words| cause.contains(words))
}

pub(super) fn of_hook(object: &ObjectKey, error: &str) -> String {
    hash(&(object, without_digits(error)), 8)
}

/// Ports and times differ from one attempt to the next.
fn without_digits(words: &str) -> String {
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
            of_probe(&ProbeFailure::Refused { words, advice: String::new() })
        };
        let down = failed("a", "EOF");
        for cause in ["read tcp 127.0.0.1:1->127.0.0.1:2: read: connection reset by peer", "context deadline exceeded"]
        {
            assert_eq!(down, failed("a", cause));
        }
        for cause in ["tls: first record does not look like a TLS handshake", "dial tcp: lookup h: no such host"] {
            assert_ne!(down, failed("a", cause));
        }
        let expired = |time: &str| failed("a", &format!("tls: x509: certificate has expired: current time {time}"));
        assert_eq!(expired("10:00"), expired("10:05"));
        assert!(down != expired("10:00") && down != failed("b", "EOF"));
        assert_ne!(expired("10:00"), failed("a", "tls: x509: certificate signed by unknown authority"));
    }
}
