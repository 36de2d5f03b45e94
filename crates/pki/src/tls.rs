//! TLS clients that accept the certificates that Go accepts, and so those that kubectl and Karmada do.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, OtherError, RootCertStore, SignatureScheme};
use x509_parser::certificate::X509Certificate;
use x509_parser::public_key::PublicKey;

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| rustls::crypto::aws_lc_rs::default_provider().into());

/// What Go accepts in a server's certificate and rustls does not. rustls's own error would name another cause.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{}", self.words())]
pub enum Unsupported {
    MarkedAsCa,
    SmallRsaKey,
    CriticalExtension,
}

impl Unsupported {
    pub fn in_error(error: &CertificateError) -> Option<Self> {
        let CertificateError::Other(OtherError(other)) = error else { return None };
        other.downcast_ref().copied()
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::MarkedAsCa => {
                "the server's certificate is marked CA:TRUE, and so is accepted only if it is trusted itself: reissue it \
                 with CA:FALSE, or give that very certificate as the CA"
            }
            Self::CriticalExtension => {
                "the server's certificate or an intermediate has a critical extension that is not supported, such as \
                 certificatePolicies: reissue it without the mark critical"
            }
            Self::SmallRsaKey => "the server's certificate or its CA has an RSA key of under 2048 bits: reissue it",
        }
    }
}

/// Verifies servers against a set of trusted certificates. Like Go, it also accepts a server's certificate that is itself among
/// them. `openssl req -x509` marks such a certificate as a CA, which webpki refuses in a server.
#[derive(Debug)]
pub struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl Verifier {
    /// This is None if none of the certificates can be read.
    pub fn new(trusted: Vec<CertificateDer<'static>>) -> Option<Arc<Self>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), PROVIDER.clone()).build().ok()?;
        Some(Arc::new(Self { chains, trusted }))
    }

    pub fn client_config(self: Arc<Self>) -> Result<ClientConfig, rustls::Error> {
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions()?;
        Ok(builder.dangerous().with_custom_certificate_verifier(self).with_no_client_auth())
    }

    /// Replaces the error for a refused chain where it would mislead.
    fn diagnose(&self, served: &[u8], intermediates: &[CertificateDer<'_>], error: rustls::Error) -> rustls::Error {
        let Some(served) = parse(served) else { return error };
        let others: Vec<_> = intermediates.iter().chain(&self.trusted).filter_map(|der| parse(der)).collect();
        let issuers = || others.iter().filter(|other| other.subject() == served.issuer());
        if issuers().any(has_small_rsa_key) {
            refusal(Unsupported::SmallRsaKey)
        } else if [&served].into_iter().chain(others.iter().take(intermediates.len())).any(has_critical_policy) {
            refusal(Unsupported::CriticalExtension)
        } else if !served.is_ca() || !matches!(error, rustls::Error::InvalidCertificate(CertificateError::Other(_))) {
            error
        } else if issuers().any(|issuer| served.verify_signature(Some(issuer.public_key())).is_ok()) {
            refusal(Unsupported::MarkedAsCa)
        } else {
            CertificateError::UnknownIssuer.into()
        }
    }
}

fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    x509_parser::parse_x509_certificate(der).ok().map(|(_, parsed)| parsed)
}

fn has_small_rsa_key(certificate: &X509Certificate<'_>) -> bool {
    matches!(certificate.public_key().parsed(), Ok(PublicKey::RSA(key)) if key.modulus.len() < 2048 / 8)
}

fn has_critical_policy(certificate: &X509Certificate<'_>) -> bool {
    use x509_parser::extensions::ParsedExtension::{
        CertificatePolicies, InhibitAnyPolicy, PolicyConstraints, PolicyMappings,
    };
    let mut critical = certificate.extensions().iter().filter(|it| it.critical).map(|it| it.parsed_extension());
    critical
        .any(|it| matches!(it, CertificatePolicies(_) | InhibitAnyPolicy(_) | PolicyConstraints(_) | PolicyMappings(_)))
}

fn refusal(why: Unsupported) -> rustls::Error {
    CertificateError::Other(OtherError(Arc::new(why))).into()
}

/// Checks all but the chain of a certificate that is trusted itself.
fn verify_trusted(served: &CertificateDer<'_>, name: &ServerName<'_>, now: UnixTime) -> Result<(), rustls::Error> {
    verify_server_name(&ParsedCertificate::try_from(served)?, name)?;
    let parsed = parse(served).ok_or(CertificateError::BadEncoding)?;
    let usage = parsed.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
    if now < parsed.validity().not_before.timestamp() {
        Err(CertificateError::NotValidYet.into())
    } else if now > parsed.validity().not_after.timestamp() {
        Err(CertificateError::Expired.into())
    } else if usage.is_some_and(|usage| !usage.value.server_auth && !usage.value.any) {
        Err(CertificateError::InvalidPurpose.into())
    } else {
        Ok(())
    }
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
        if parse(served).is_some_and(|parsed| has_small_rsa_key(&parsed)) {
            Err(refusal(Unsupported::SmallRsaKey))
        } else if self.trusted.contains(served) {
            verify_trusted(served, name, now).map(|()| ServerCertVerified::assertion())
        } else {
            let result = self.chains.verify_server_cert(served, intermediates, name, ocsp, now);
            result.map_err(|error| self.diagnose(served, intermediates, error))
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

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum ClientPairError {
    #[error("client certificate is not a PEM certificate")]
    Certificate,
    #[error("client key is not a PEM private key without a password")]
    Key,
    #[error(
        "client key is of a kind that is not supported: use RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519"
    )]
    KeyKind,
    #[error("client key does not belong to its client certificate")]
    Mismatch,
}

/// A client's certificate and key, from PEM. The certificate is the server's to judge, so X.509 version 1 will do.
pub fn client_pair(certificate: &[u8], key: &[u8]) -> Result<Arc<dyn ResolvesClientCert>, ClientPairError> {
    let chain = certificates(certificate);
    let leaf = chain.first().and_then(|der| parse(der)).ok_or(ClientPairError::Certificate)?;
    let blocks = pem::parse_many(key).unwrap_or_default().into_iter();
    let mut keys = blocks.filter(|block| block.tag().ends_with("PRIVATE KEY") && !block.tag().starts_with("ENCRYPTED"));
    // Go goes by a key's content, and not by its label.
    let key = keys.next().and_then(|block| PrivateKeyDer::try_from(block.into_contents()).ok());
    let key = PROVIDER.key_provider.load_private_key(key.ok_or(ClientPairError::Key)?);
    let key = key.map_err(|_| ClientPairError::KeyKind)?;
    if key.public_key().is_some_and(|public| !public.ends_with(&leaf.public_key().subject_public_key.data)) {
        return Err(ClientPairError::Mismatch);
    }
    Ok(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key))))
}

/// The certificates in PEM text. As in Go, whatever else is there is passed over.
pub fn certificates(text: &[u8]) -> Vec<CertificateDer<'static>> {
    use rustls::pki_types::pem::PemObject;
    // A block that is cut short must not swallow the next.
    let text = String::from_utf8_lossy(text);
    let blocks = text.split("-----BEGIN ").skip(1).map(|block| format!("-----BEGIN {block}"));
    blocks.filter_map(|block| CertificateDer::from_pem_slice(block.as_bytes()).ok()).collect()
}
