//! A `caBundle` for people.

use hookherd_pki::Certificate;
pub use hookherd_plan::bundle::certificates;

pub fn describe(certificate: &Certificate) -> String {
    format!("{}, SHA-256 {}, expires {}", certificate.subject(), certificate.fingerprint(), certificate.not_after)
}
