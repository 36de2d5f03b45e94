//! What an API server's words about a check's dry run say of the endpoint. It gives the cause in no other form.

use super::{CALLED, EntryName, LOADED, NOT_LOADED};

/// What came of calling an endpoint. The texts are the API server's.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Admitted,
    Denied(String),
    /// The server was reached, and gave no usable review. It may only dislike the kind of the object.
    Errored(String),
    /// The connection ended without a reply. A careless handler does that, and so does a load balancer without backends.
    Dropped(String),
    /// The server was reached, and its certificate was not accepted.
    Untrusted(String),
    Unreachable(String),
    /// The entry does not match the object.
    NotCalled,
}

impl Answer {
    pub fn is_review(&self) -> bool {
        matches!(self, Self::Admitted | Self::Denied(_))
    }

    /// The words of a call that failed.
    pub fn failure(&self) -> Option<&str> {
        match self {
            Self::Errored(words) | Self::Dropped(words) | Self::Untrusted(words) | Self::Unreachable(words) => {
                Some(words)
            }
            Self::Admitted | Self::Denied(_) | Self::NotCalled => None,
        }
    }

    /// Whether the call would have failed for an object of any kind.
    pub fn fails_for_any_kind(&self) -> bool {
        matches!(self, Self::Untrusted(_) | Self::Unreachable(_))
    }
}

/// An API server's error for a dry run.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// The error is about the entry, or comes from its marker.
    OfEntry(Answer),
    /// The sentinel has ended the request, and the API server has the entry.
    Loaded,
    NotLoaded,
    /// Somebody else's webhook, or a validating policy, has ended the request. It was asked after the entry.
    OfOtherWebhook,
    /// A patch could not be applied, or left no valid object. The API server does not say whose it was.
    BadPatch,
    /// RBAC has refused the request.
    Forbidden,
    Other,
}

impl Reply {
    pub fn read(entry: &EntryName, code: u16, words: &str) -> Self {
        let name = entry.of_copy(0);
        let after = |prefix: String| words.split_once(&prefix).map(|(_, rest)| rest.trim_start_matches([':', ' ']));
        // A mutating policy may run before the entry.
        let is_of_validating_policy = words.contains("ValidatingAdmissionPolicy '");
        let lacks_key = |key: &str| words.contains(&format!("no such key: {key}"));
        if let Some(cause) = after(format!("admission webhook \"{name}\" denied the request")) {
            Self::OfEntry(Answer::Denied(cause.to_owned()))
        } else if let Some(cause) = after(format!("failed calling webhook \"{name}\"")) {
            Self::OfEntry(failed_call(cause))
        } else if lacks_key(CALLED) {
            Self::OfEntry(Answer::Admitted)
        } else if lacks_key(LOADED) {
            Self::Loaded
        } else if lacks_key(NOT_LOADED) {
            Self::NotLoaded
        } else if words.contains(&name) {
            Self::OfEntry(Answer::Errored(entry.with_real_names(words)))
        } else if words.contains("admission webhook \"")
            || words.contains("failed calling webhook \"")
            || is_of_validating_policy
        {
            Self::OfOtherWebhook
        } else if code == 500 && words.starts_with("Internal error occurred") {
            Self::BadPatch
        } else if code == 403 && words.contains(" cannot create resource ") {
            Self::Forbidden
        } else {
            Self::Other
        }
    }
}

const DROPPED: [&str; 7] = [
    "EOF",
    "connection reset",
    "connection lost",
    "broken pipe",
    "stream error",
    "server closed",
    "closed the connection",
];

/// How client-go words 503 and 504. It words 502 as it does 500, so only the body that it quotes can show that one.
const GATEWAY: [&str; 4] = ["currently unable to handle the request", "in the time allotted", "bad gateway", "502 "];

fn failed_call(cause: &str) -> Answer {
    let words = cause.strip_prefix("failed to call webhook: ").unwrap_or(cause);
    let has_any = |text: &str, parts: &[&str]| parts.iter().any(|part| text.contains(part));
    let answer = match words.strip_prefix("Post \"").and_then(|rest| rest.split_once("\": ")) {
        Some((_url, why)) if why.contains("x509: ") => Answer::Untrusted,
        Some((_url, why)) if !why.starts_with("dial ") && has_any(why, &DROPPED) => Answer::Dropped,
        Some((_url, why)) if why.contains("malformed HTTP") => Answer::Errored,
        Some(_) => Answer::Unreachable,
        None if words.starts_with("could not ") || words.contains("deadline exceeded") => Answer::Unreachable,
        None if has_any(&words.to_ascii_lowercase(), &GATEWAY) => Answer::Unreachable,
        None => Answer::Errored,
    };
    answer(words.to_owned())
}

/// What most often ends a failure with these words, as a sentence without its full stop.
pub fn likely_fix(words: &str) -> &'static str {
    const FIXES: [(&[&str], &str); 10] = [
        (
            &["unknown authority"],
            "Give the webhook the CA that signed the server's certificate, or have the server reload",
        ),
        (&["has expired or is not yet valid"], "Renew the server's certificate"),
        (&["x509: "], "Call a name that the server's certificate has, or have the server load one with this name"),
        (&["root certificates"], "Put whole PEM certificates into the caBundle"),
        (&["HTTP response to HTTPS", "not look like a TLS"], "Serve TLS on that port, as `hookherd proxy` does"),
        (&["no such host", "lookup "], "Use a host name that the tenant's API server can resolve"),
        (&["no service port"], "Use a port that the Service has"),
        (&["service \""], "Start the backend behind that Service, or correct its name and namespace"),
        (&["deadline exceeded", "imeout"], "Check the backend, and that the tenant's API server can reach it"),
        (&["could not find the requested resource"], "Correct the path"),
    ];
    // The URL has a query with the word timeout.
    let why = words.split_once("\": ").filter(|_| words.starts_with("Post \"")).map_or(words, |(_url, why)| why);
    let fix = FIXES.iter().find(|(signs, _)| signs.iter().any(|sign| why.contains(sign)));
    fix.map_or("Start or repair the backend, or correct the webhook's address", |(_, fix)| fix)
}
