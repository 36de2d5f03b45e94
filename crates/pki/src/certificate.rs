//! Reads X.509 certificates.

use std::collections::BTreeSet;
use std::net::IpAddr;

use jiff::Timestamp;
use pem::{EncodeConfig, LineEnding, Pem};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;

const TAG: &str = "CERTIFICATE";

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("not a whole PEM certificate")]
pub struct Damaged;

/// One X.509 certificate. It is stored as its PEM.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Certificate {
    der: Vec<u8>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Certificate {
    pub fn from_der(der: Vec<u8>) -> Result<Self, Damaged> {
        let (_, parsed) = x509_parser::parse_x509_certificate(&der).map_err(|_| Damaged)?;
        // The year 9999 stands for no end, and its last day is past what a Timestamp holds.
        let time = |seconds: i64| Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX);
        let validity = parsed.validity();
        let not_before = time(validity.not_before.timestamp());
        let not_after = time(validity.not_after.timestamp());
        Ok(Self { der, not_before, not_after })
    }

    /// Parses every certificate in PEM text. Other blocks, such as keys, are ignored.
    pub fn all_in(text: &[u8]) -> Result<Vec<Self>, Damaged> {
        let blocks = pem::parse_many(text).map_err(|_| Damaged)?;
        blocks
            .into_iter()
            .filter(|block| block.tag() == TAG)
            .map(|block| Self::from_der(block.into_contents()))
            .collect()
    }

    pub fn pem(&self) -> String {
        pem::encode_config(&Pem::new(TAG, self.der.clone()), EncodeConfig::new().set_line_ending(LineEnding::LF))
    }

    fn parsed(&self) -> Option<X509Certificate<'_>> {
        x509_parser::parse_x509_certificate(&self.der).ok().map(|(_, parsed)| parsed)
    }

    pub fn subject(&self) -> String {
        self.parsed().map(|parsed| parsed.subject().to_string()).unwrap_or_default()
    }

    /// Returns the SHA-256 of the DER, in hex.
    pub fn fingerprint(&self) -> String {
        hex::encode(Sha256::digest(&self.der))
    }

    /// Returns the host names and addresses that the certificate is valid for.
    pub fn names(&self) -> BTreeSet<String> {
        let name = |name: &GeneralName<'_>| match name {
            GeneralName::DNSName(name) => Some((*name).to_owned()),
            GeneralName::IPAddress(bytes) => (<[u8; 4]>::try_from(*bytes).map(IpAddr::from))
                .or_else(|_| <[u8; 16]>::try_from(*bytes).map(IpAddr::from))
                .ok()
                .map(|address| address.to_string()),
            _ => None,
        };
        let names = |parsed: X509Certificate<'_>| {
            Some(parsed.subject_alternative_name().ok()??.value.general_names.iter().filter_map(name).collect())
        };
        self.parsed().and_then(names).unwrap_or_default()
    }

    pub fn is_signed_by(&self, issuer: &Self) -> bool {
        self.parsed()
            .zip(issuer.parsed())
            .is_some_and(|(own, issuer)| own.verify_signature(Some(issuer.public_key())).is_ok())
    }

    pub(crate) fn has_public_key(&self, key: &[u8]) -> bool {
        self.parsed().is_some_and(|parsed| *parsed.public_key().subject_public_key.data == *key)
    }
}

impl TryFrom<String> for Certificate {
    type Error = Damaged;

    fn try_from(text: String) -> Result<Self, Damaged> {
        Self::all_in(text.as_bytes())?.into_iter().next().ok_or(Damaged)
    }
}

impl From<Certificate> for String {
    fn from(certificate: Certificate) -> Self {
        certificate.pem()
    }
}
