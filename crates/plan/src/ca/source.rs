//! A CA that somebody else keeps, in a Secret or a ConfigMap on the hub.

use hookherd_pki::Certificate;
use jiff::Timestamp;

use crate::model::{CaSettings, Trust};

/// Takes in what `place` holds, or why it cannot be had. Only certificates are ever taken, so no key is published.
pub fn follow(trust: &mut Trust, place: &str, content: Result<Vec<u8>, String>, settings: &CaSettings, now: Timestamp) {
    match content.and_then(|content| usable(&content, now).map_err(|why| format!("{place} {why}"))) {
        Ok(certificates) => {
            trust.problem = None;
            trust.replace(certificates);
            trust.release(now, settings.keep_previous);
            trust.expire(now);
        }
        // An error weakens nothing, so the earlier certificates stay too.
        Err(problem) => trust.problem = Some(problem),
    }
}

fn usable(content: &[u8], now: Timestamp) -> Result<Vec<Certificate>, &'static str> {
    let mut certificates = Certificate::all_in(content).unwrap_or_default();
    // The parser passes over a block that was cut short.
    if certificates.is_empty()
        || certificates.len() != String::from_utf8_lossy(content).matches("BEGIN CERTIFICATE").count()
    {
        return Err(if content.is_empty() {
            "is empty: put the CA there, in PEM"
        } else {
            "is not a PEM certificate: put the CA there"
        });
    }
    certificates.retain(|certificate| certificate.not_after > now);
    if certificates.is_empty() { Err("has expired: renew it") } else { Ok(certificates) }
}
