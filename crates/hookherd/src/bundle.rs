//! A `caBundle` for people.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hookherd_pki::Certificate;

/// Empty for anything but whole certificates.
pub fn certificates(bundle: &str) -> Vec<Certificate> {
    Certificate::all_in(&BASE64_STANDARD.decode(bundle).unwrap_or_default()).unwrap_or_default()
}

pub fn describe(certificate: &Certificate) -> String {
    format!("{}, SHA-256 {}, expires {}", certificate.subject(), certificate.fingerprint(), certificate.not_after)
}
