//! Describes the certificates of a `caBundle` for people.

pub use hookherd_manifest::bundle::certificates;
use hookherd_pki::Certificate;

pub fn describe(certificate: &Certificate) -> String {
    format!("{}, SHA-256 {}, expires {}", certificate.subject(), certificate.fingerprint(), certificate.not_after)
}
