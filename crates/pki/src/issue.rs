//! Issues a CA, and the serving certificates that it signs.

use std::collections::BTreeSet;
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::{Certificate, Damaged};

/// An API server whose clock is behind must still take a new certificate.
const BACKDATE: SignedDuration = SignedDuration::from_mins(5);

/// The common name of each CA begins with this.
const AUTHORITY_NAME: &str = "hookherd CA";

impl Certificate {
    /// Whether it has the name of a CA that [`Pair::authority`] has made.
    pub fn is_managed_authority(&self) -> bool {
        self.subject().strip_prefix("CN=").is_some_and(|name| name.starts_with(AUTHORITY_NAME))
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Issue(#[from] rcgen::Error),
    #[error(transparent)]
    Damaged(#[from] Damaged),
    #[error("the validity is out of range")]
    Validity,
}

/// A certificate and its P-256 key.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Pair {
    pub certificate: Certificate,
    key: String,
}

impl fmt::Debug for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pair").field("certificate", &self.certificate).finish_non_exhaustive()
    }
}

fn params(name: &str, names: Vec<String>, now: Timestamp, end: Timestamp) -> Result<CertificateParams, Error> {
    let time = |seconds: i64| OffsetDateTime::from_unix_timestamp(seconds).map_err(|_| Error::Validity);
    let mut params = CertificateParams::new(names)?;
    params.not_before = time(now.as_second() - BACKDATE.as_secs())?;
    params.not_after = time(end.as_second())?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

impl Pair {
    /// Returns None unless both are PEM and the key is the certificate's.
    pub fn read(certificate: &[u8], key: &[u8]) -> Option<Self> {
        let pair = Self {
            certificate: Certificate::all_in(certificate).ok()?.into_iter().next()?,
            key: String::from_utf8(key.to_vec()).ok()?,
        };
        pair.is_whole().then_some(pair)
    }

    pub fn is_whole(&self) -> bool {
        KeyPair::from_pem(&self.key).is_ok_and(|key| self.certificate.has_public_key(key.public_key_raw()))
    }

    pub fn key_pem(&self) -> &str {
        &self.key
    }

    /// Makes a new CA, which can sign server certificates but no other CA.
    pub fn authority(now: Timestamp, validity: SignedDuration) -> Result<Self, Error> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        // The name is unique, because verifiers look an issuer up by name and a bundle may hold two of our CAs.
        let name = format!("{AUTHORITY_NAME} {:.16}", hex::encode(key.public_key_raw()));
        let mut params = params(&name, Vec::new(), now, now.checked_add(validity).map_err(|_| Error::Validity)?)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self {
            certificate: Certificate::from_der(params.self_signed(&key)?.der().to_vec())?,
            key: key.serialize_pem(),
        })
    }

    /// Issues a server certificate from this CA. It expires when the CA does.
    pub fn serve(&self, names: &BTreeSet<String>, now: Timestamp) -> Result<Self, Error> {
        let issuer = Issuer::from_ca_cert_pem(&self.certificate.pem(), KeyPair::from_pem(&self.key)?)?;
        let mut params = params("hookherd webhook", names.iter().cloned().collect(), now, self.certificate.not_after)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Ok(Self {
            certificate: Certificate::from_der(params.signed_by(&key, &issuer)?.der().to_vec())?,
            key: key.serialize_pem(),
        })
    }
}

impl Certificate {
    /// Returns the time at which `share` of the certificate's life has passed. It assumes that [`Pair`] issued it.
    pub fn after(&self, share: f64) -> Timestamp {
        let issued = self.not_before.saturating_add(BACKDATE).unwrap_or(self.not_before);
        issued.saturating_add(self.not_after.duration_since(issued).mul_f64(share)).unwrap_or(self.not_after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_issued_reads_back() {
        let at = |seconds: i64| Timestamp::from_second(1_000_000 + seconds).unwrap();
        let [ca, other] = [(); 2].map(|()| Pair::authority(at(0), SignedDuration::from_secs(100)).unwrap());
        let names = BTreeSet::from(["a.example", "127.0.0.1", "::1"].map(str::to_owned));
        let leaf = ca.serve(&names, at(10)).unwrap();
        assert_eq!(
            (leaf.certificate.names(), leaf.certificate.not_after, ca.certificate.after(0.5)),
            (names, at(100), at(50))
        );
        assert!(leaf.certificate.is_signed_by(&ca.certificate) && !leaf.certificate.is_signed_by(&other.certificate));
        for pair in [&ca, &leaf] {
            assert_eq!(KeyPair::from_pem(&pair.key).unwrap().algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
        }
        let pem = leaf.certificate.pem();
        assert_eq!(Pair::read(pem.as_bytes(), leaf.key.as_bytes()).as_ref(), Some(&leaf));
        assert_eq!(Pair::read(pem.as_bytes(), ca.key.as_bytes()), None);
        assert!(!format!("{leaf:?}").contains("PRIVATE"));
        assert_eq!(Certificate::all_in((leaf.key.clone() + &pem).as_bytes()), Ok(vec![leaf.certificate]));
    }
}
