//! Which servers a hook trusts: those that its caBundle vouches for, or without one, the system's roots.

use hookherd_pki::decode_bundle;
use hookherd_pki::tls::{Unsupported, Verifier, certificates};
use rustls::{CertificateError, ClientConfig};

use crate::Error;

/// Builds the TLS configuration. If `ca_bundle` is empty, this blocks to read the system's roots from disk.
pub(crate) fn config(ca_bundle: &str) -> Result<ClientConfig, Error> {
    let (trusted, if_none) = if ca_bundle.is_empty() {
        let if_none = Error::Tls("the system has no root certificates: set clientConfig.caBundle".to_owned());
        (rustls_native_certs::load_native_certs().certs, if_none)
    } else {
        let if_none = Error::Malformed("clientConfig.caBundle must be PEM certificates in base64".to_owned());
        (certificates(&decode_bundle(ca_bundle).unwrap_or_default()), if_none)
    };
    Verifier::new(trusted).ok_or(if_none)?.client_config().map_err(|error| Error::Tls(error.to_string()))
}

/// Words a TLS error without the current time, which rustls includes, so that the message stays the same.
pub(crate) fn explain(error: &rustls::Error, host: &str, has_bundle: bool) -> Error {
    use CertificateError as C;
    let fault = match error {
        rustls::Error::InvalidCertificate(fault) => fault,
        rustls::Error::InvalidMessage(_) => return Error::Tls("the port does not speak TLS".to_owned()),
        _ => return Error::Tls("the webhook refused the handshake".to_owned()),
    };
    if let Some(unsupported) = Unsupported::in_error(fault) {
        return Error::Tls(unsupported.to_string());
    }
    let fault = match fault {
        C::Expired | C::ExpiredContext { .. } => "has expired: renew it",
        C::NotValidYet | C::NotValidYetContext { .. } => "is not valid yet: check the clocks",
        C::NotValidForName | C::NotValidForNameContext { .. } => &format!("is not for the name {host}: reissue it"),
        C::UnknownIssuer | C::BadSignature if has_bundle => "is not signed by a CA in clientConfig.caBundle",
        C::UnknownIssuer | C::BadSignature => "is not signed by one of the system's roots: set clientConfig.caBundle",
        _ => "is not a valid server certificate, or is self-signed and not in clientConfig.caBundle",
    };
    Error::Tls(format!("the webhook's certificate {fault}"))
}
