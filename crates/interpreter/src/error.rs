//! Why a call failed, in words that are fit for a status.

use std::fmt::Display;
use std::io::ErrorKind;

use crate::MAX_REPLY_BYTES;

/// Its text is short, and the same whenever the cause is. It does not name the hook, which the caller knows.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the webhook's configuration is not valid: {0}")]
    Malformed(String),
    #[error("the object has no {0}")]
    Object(&'static str),
    #[error("Service {name} {cause}")]
    Service { name: String, cause: String },
    #[error("the host name {0} cannot be resolved")]
    Dns(String),
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: String, cause: ErrorKind },
    #[error("TLS failed: {0}")]
    Tls(String),
    #[error("the connection ended without a whole HTTP reply: see the webhook's log")]
    Broken,
    #[error("timed out: no reply within {0} s; see the webhook's log, or raise timeoutSeconds")]
    Timeout(u64),
    #[error("the webhook answered HTTP {0}, and redirects are not followed: configure the final URL")]
    Redirect(u16),
    #[error("the webhook answered HTTP {0}: check the path, and the webhook's log")]
    Status(u16),
    #[error("the reply is too large: the limit is {} MiB", MAX_REPLY_BYTES >> 20)]
    TooLarge,
    #[error("the reply is not JSON: check that the path leads to an interpreter webhook")]
    NotJson,
    #[error("the reply has the wrong uid: response.uid must repeat request.uid")]
    WrongUid,
    #[error("the webhook reported a failure{}: {message}", code.map(|code| format!(" (code {code})")).unwrap_or_default())]
    Refused { code: Option<i64>, message: String },
    #[error("the reply is missing {0}")]
    Missing(String),
    #[error("the reply's {field} must be {expected}")]
    Invalid { field: String, expected: &'static str },
    #[error("the reply's patch {0}")]
    Patch(String),
    #[error("the reply's patch changes {0}, and may not change the object's identity")]
    Identity(&'static str),
}

impl Error {
    /// Returns the error's label in metrics.
    pub(crate) fn outcome(&self) -> &'static str {
        match self {
            Self::Malformed(_) | Self::Object(_) => "invalid",
            Self::Service { .. } | Self::Dns(_) | Self::Connect { .. } | Self::Broken => "unreachable",
            Self::Tls(_) => "tls",
            Self::Timeout(_) => "timeout",
            Self::Redirect(_) | Self::Status(_) => "http",
            Self::Refused { .. } => "refused",
            Self::TooLarge | Self::NotJson | Self::WrongUid | Self::Missing(_) | Self::Invalid { .. } => "bad_reply",
            Self::Patch(_) | Self::Identity(_) => "bad_patch",
        }
    }
}

/// Cuts text from outside hookherd to one short line.
pub(crate) fn clip(text: impl Display) -> String {
    const MAX_BYTES: usize = 256;
    let mut line = text.to_string().replace(char::is_control, " ");
    if line.len() > MAX_BYTES {
        line.truncate(line.floor_char_boundary(MAX_BYTES));
        line.push_str("...");
    }
    line
}
