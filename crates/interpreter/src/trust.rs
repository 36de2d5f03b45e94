//! Which servers a hook trusts: those that its caBundle vouches for, or without one, the system's roots.

use std::sync::Arc;

use hookherd_pki::{Certificate, decode_bundle};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::Error;

/// Builds the TLS configuration. If `ca_bundle` is empty, this blocks to read the system's roots from disk.
pub(crate) fn config(ca_bundle: &str) -> Result<ClientConfig, Error> {
    let (trusted, if_none) = if ca_bundle.is_empty() {
        let if_none = Error::Tls("the system has no root certificates: set clientConfig.caBundle".to_owned());
        (rustls_native_certs::load_native_certs().certs, if_none)
    } else {
        let pem = decode_bundle(ca_bundle).unwrap_or_default();
        let if_none = Error::Malformed("clientConfig.caBundle must be PEM certificates in base64".to_owned());
        (CertificateDer::pem_slice_iter(&pem).filter_map(Result::ok).collect(), if_none)
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    #[expect(deprecated, reason = "the workspace's one provider")]
    let provider: Arc<CryptoProvider> = rustls::crypto::ring::default_provider().into();
    let chains =
        WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build().map_err(|_| if_none)?;
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| Error::Tls(error.to_string()))?.dangerous();
    Ok(builder.with_custom_certificate_verifier(Arc::new(Verifier { chains, trusted })).with_no_client_auth())
}

/// Like Go, and so like Karmada, this verifier also accepts a server certificate that is itself in the bundle. `openssl
/// req -x509` marks such a certificate as a CA, which webpki refuses in a server.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        served: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.trusted.contains(served) {
            return self.chains.verify_server_cert(served, intermediates, name, ocsp, now);
        }
        verify_server_name(&ParsedCertificate::try_from(served)?, name)?;
        let read = Certificate::from_der(served.to_vec()).map_err(|_| CertificateError::BadEncoding)?;
        match i64::try_from(now.as_secs()).unwrap_or(i64::MAX) {
            now if now < read.not_before.as_second() => Err(CertificateError::NotValidYet.into()),
            now if now > read.not_after.as_second() => Err(CertificateError::Expired.into()),
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        served: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, served, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        served: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, served, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

/// Words a TLS error without the current time, which rustls includes, so that the message stays the same.
pub(crate) fn explain(error: &rustls::Error, host: &str, has_bundle: bool) -> Error {
    use CertificateError as C;
    let fault = match error {
        rustls::Error::InvalidCertificate(fault) => fault,
        rustls::Error::InvalidMessage(_) => return Error::Tls("the port does not speak TLS".to_owned()),
        _ => return Error::Tls("the webhook refused the handshake".to_owned()),
    };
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
