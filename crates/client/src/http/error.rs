//! A failed call, in a form that is safe to show.

use std::collections::BTreeSet;
use std::error::Error;
use std::time::Duration;

use hookherd_pki::tls::Unsupported;
use kube::core::Status;
use rustls::{AlertDescription, CertificateError};

use crate::config::Invalid;

/// More of a server's message is of no use to anybody, and some errors are kept for long.
const MAX_MESSAGE: usize = 16 << 10;

/// Holds no response body other than the message of a Kubernetes Status: a proxy's error page may echo headers, and
/// a decoding error may quote a Secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CallError {
    #[error("no answer in time")]
    Timeout,
    #[error("HTTP {code}: {message}")]
    Api { code: u16, message: String },
    /// `until` is the tick before which no request may be sent.
    #[error("HTTP 429: the server has too many requests, and has asked hookherd to wait")]
    Throttled { until: Duration },
    #[error("it sends {what} of over {mib} MiB")]
    TooLarge { what: &'static str, mib: usize },
    #[error("each watch ends at once")]
    WatchEnds,
    #[error("the credentials are not usable: {0}")]
    Credentials(Invalid),
    #[error("no connection through the proxy {0}")]
    Proxy(String),
    #[error("TLS failed: {0}")]
    Tls(&'static str),
    #[error("the answer is not what a Kubernetes API server sends")]
    Garbled,
    #[error("{0}")]
    Transport(String),
}

impl CallError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Api { code, .. } => Some(*code),
            Self::Throttled { .. } => Some(429),
            _ => None,
        }
    }

    pub(crate) fn too_large(what: &'static str, bytes: usize) -> Self {
        Self::TooLarge { what, mib: bytes >> 20 }
    }

    /// Finds what is known in a chain of errors.
    pub(crate) fn of(mut error: &(dyn Error + 'static)) -> Self {
        loop {
            if let Some(own) = error.downcast_ref::<Self>() {
                return own.clone();
            } else if let Some(tls) = error.downcast_ref::<rustls::Error>() {
                return Self::Tls(describe(tls));
            } else if error.is::<tower::timeout::error::Elapsed>()
                || error.downcast_ref().is_some_and(hyper::Error::is_timeout)
            {
                return Self::Timeout;
            }
            // An io::Error's `source` skips the error that it wraps.
            let wrapped = error.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref());
            match wrapped.map(|inner| inner as &(dyn Error + 'static)).or_else(|| error.source()) {
                Some(next) => error = next,
                None => return Self::Transport(error.to_string()),
            }
        }
    }

    /// Whether the object was not as the caller thought: changed, gone, or there after all.
    pub fn is_stale(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }
}

impl From<Status> for CallError {
    fn from(status: Status) -> Self {
        // kube wraps a body that is no Status in one with this reason.
        let is_real = status.reason != "Failed to parse error data";
        // The server lists what is wrong with a map in an order that changes from one answer to the next.
        let causes = status.details.iter().flat_map(|details| &details.causes);
        let causes: BTreeSet<String> = causes.map(|cause| format!("{}: {}", cause.field, cause.message)).collect();
        let message = match causes.len() {
            _ if !is_real => "not a Kubernetes Status".to_owned(),
            0 | 1 => status.message,
            _ => Vec::from_iter(causes).join("; "),
        };
        Self::Api { code: status.code, message: message[..message.floor_char_boundary(MAX_MESSAGE)].to_owned() }
    }
}

impl From<kube::Error> for CallError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => (*status).into(),
            kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => Self::Garbled,
            other => Self::of(&other),
        }
    }
}

/// rustls's own words hold the present time, and status may not.
fn describe(error: &rustls::Error) -> &'static str {
    use {AlertDescription as A, CertificateError as C};
    let fault = match error {
        rustls::Error::InvalidCertificate(fault) => fault,
        rustls::Error::InvalidMessage(_) => return "the server does not speak TLS",
        rustls::Error::AlertReceived(A::CertificateRequired) => return "the server wants a client certificate",
        rustls::Error::AlertReceived(
            A::BadCertificate | A::CertificateExpired | A::CertificateUnknown | A::UnknownCA,
        ) => {
            return "the server does not accept the client certificate";
        }
        rustls::Error::PeerIncompatible(_) | rustls::Error::AlertReceived(A::ProtocolVersion | A::HandshakeFailure) => {
            return "the server refused the handshake; it must offer TLS 1.3, or TLS 1.2 with ECDHE and an AEAD cipher";
        }
        _ => return "the server refused the handshake",
    };
    match fault {
        C::Expired | C::ExpiredContext { .. } => "the server's certificate has expired",
        C::NotValidYet | C::NotValidYetContext { .. } => "the server's certificate is not valid yet",
        C::NotValidForNameContext { presented, .. } if presented.is_empty() => {
            "the server's certificate has no subjectAltName, and its common name does not count"
        }
        C::NotValidForNameContext { presented, .. }
            if presented.iter().any(|it| it.contains("*.") && it.matches('.').count() == 1) =>
        {
            "the server's certificate is for another name, or has a wildcard right under a top-level domain, which does not count"
        }
        C::UnhandledCriticalExtension => Unsupported::CriticalExtension.words(),
        C::NotValidForName | C::NotValidForNameContext { .. } => "the server's certificate is for another name",
        C::UnknownIssuer | C::BadSignature => "the server's certificate is not signed by the CA that is trusted for it",
        C::InvalidPurpose | C::InvalidPurposeContext { .. } => {
            "the server's certificate is not for serverAuth, or its issuer is not; anyExtendedKeyUsage does not count"
        }
        C::UnsupportedSignatureAlgorithmContext { .. } | C::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "the server's certificate is signed with an algorithm that is not supported, such as SHA-1"
        }
        other => Unsupported::in_error(other).map_or("the server's certificate is not acceptable", Unsupported::words),
    }
}
