//! A failed call, in a form that is safe to show.

use std::collections::BTreeSet;
use std::error::Error;

use kube::core::Status;
use rustls::CertificateError;

/// Holds no response body other than the message of a Kubernetes Status: a proxy's error page may echo headers, and
/// a decoding error may quote a Secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CallError {
    #[error("no answer in time")]
    Timeout,
    #[error("HTTP {code}: {message}")]
    Api { code: u16, message: String },
    #[error("TLS failed: {0}")]
    Tls(&'static str),
    #[error("the answer is not what a Kubernetes API server sends")]
    Garbled,
    #[error("{0}")]
    Transport(String),
}

impl CallError {
    pub fn code(&self) -> Option<u16> {
        if let Self::Api { code, .. } = self { Some(*code) } else { None }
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
        Self::Api { code: status.code, message }
    }
}

impl From<kube::Error> for CallError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => return (*status).into(),
            kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => return Self::Garbled,
            kube::Error::Auth(_) => return Self::Transport("the kubeconfig's credential plugin failed".to_owned()),
            _ => {}
        }
        let mut root: &(dyn Error + 'static) = &error;
        loop {
            if let Some(tls) = root.downcast_ref::<rustls::Error>() {
                return Self::Tls(describe(tls));
            }
            if root.is::<tower::timeout::error::Elapsed>() || root.downcast_ref().is_some_and(hyper::Error::is_timeout)
            {
                return Self::Timeout;
            }
            // An io::Error's `source` skips the error that it wraps.
            let wrapped = root.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref());
            match wrapped.map(|inner| inner as &(dyn Error + 'static)).or_else(|| root.source()) {
                Some(next) => root = next,
                None => return Self::Transport(root.to_string()),
            }
        }
    }
}

/// rustls's own words hold the present time, and status may not.
fn describe(error: &rustls::Error) -> &'static str {
    use CertificateError as C;
    match error {
        rustls::Error::InvalidCertificate(C::Expired | C::ExpiredContext { .. }) => {
            "the server's certificate has expired"
        }
        rustls::Error::InvalidCertificate(C::NotValidYet | C::NotValidYetContext { .. }) => {
            "the server's certificate is not valid yet"
        }
        rustls::Error::InvalidCertificate(C::NotValidForName | C::NotValidForNameContext { .. }) => {
            "the server's certificate is for another name"
        }
        rustls::Error::InvalidCertificate(C::UnknownIssuer | C::BadSignature) => {
            "the server's certificate is not signed by the CA that is trusted for it"
        }
        rustls::Error::InvalidCertificate(_) => "the server's certificate is not acceptable",
        rustls::Error::InvalidMessage(_) => "the server does not speak TLS",
        _ => "the server refused the handshake",
    }
}
