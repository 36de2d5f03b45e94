//! Reads a `caBundle`, and tells a real one from the placeholders that vendors ship in its place.

use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hookherd_api::Webhook;
use hookherd_pki::{Certificate, decode_bundle};
use quick_cache::sync::Cache;
use serde_json::Value;

/// Results are cached, because most tenants have the same few bundles and every plan reads them.
type Memo<T> = LazyLock<Cache<String, T>>;

const CACHE_SIZE: usize = 64;

fn cached<T: Clone>(memo: &Memo<T>, text: &str, read: fn(&str) -> T) -> T {
    memo.get(text).unwrap_or_else(|| {
        let reading = read(text);
        memo.insert(text.to_owned(), reading.clone());
        reading
    })
}

/// Parses a bundle as an API server stores it. The result is empty unless the bundle holds whole certificates.
pub fn certificates(bundle: &str) -> Arc<[Certificate]> {
    static MEMO: Memo<Arc<[Certificate]>> = LazyLock::new(|| Cache::new(CACHE_SIZE));
    cached(&MEMO, bundle, |text| {
        Certificate::all_in(&decode_bundle(text).unwrap_or_default()).unwrap_or_default().into()
    })
}

/// Encodes certificates as a `caBundle`.
pub fn encode<'a>(certificates: impl IntoIterator<Item = &'a Certificate>) -> String {
    BASE64_STANDARD.encode(certificates.into_iter().map(Certificate::pem).collect::<String>())
}

/// The webhook with these certificates added to its bundle, unless it has them all or has no bundle.
pub fn with_certificates(webhook: Webhook<'_>, added: &[Certificate]) -> Option<Value> {
    let present = certificates(webhook.ca_bundle()?);
    let added: Vec<_> = added.iter().filter(|it| !present.contains(it)).collect();
    (!added.is_empty()).then(|| {
        let mut copy = webhook.0.clone();
        copy["clientConfig"]["caBundle"] = encode(present.iter().chain(added)).into();
        copy
    })
}

/// The webhook with the certificates that `new`, if there is one, has for the same server. Adding a certificate waits for
/// nothing, even if the rest of the webhook does.
pub fn with_certificates_of(old: Webhook<'_>, new: Option<&Value>) -> Value {
    let new = new.map(Webhook).filter(|new| old.client_config().server() == new.client_config().server());
    let added = new.and_then(Webhook::ca_bundle).filter(|bundle| old.ca_bundle() != Some(bundle)).map(certificates);
    added.and_then(|added| with_certificates(old, &added)).unwrap_or_else(|| old.0.clone())
}

/// Identifies a certificate in statuses and records.
pub fn id_of(certificate: &Certificate) -> String {
    let mut id = certificate.fingerprint();
    id.truncate(8);
    id
}

#[derive(Clone, Debug, PartialEq)]
pub enum Bundle {
    /// The text is empty, or has no PEM in it.
    Placeholder,
    /// This holds the bundle in the base64 form that an API server returns.
    Certificates(String),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum BundleError {
    #[error("holds a private key, which is never published: keep only the CA certificate")]
    PrivateKey,
    #[error(
        "is not a whole PEM certificate, in base64 once: paste the CA again, or remove it to keep each tenant's own"
    )]
    Damaged,
}

/// Reads the text of a `caBundle` field. PEM whose base64 layer was forgotten is accepted.
pub fn classify(text: &str) -> Result<Bundle, BundleError> {
    static MEMO: Memo<Result<Bundle, BundleError>> = LazyLock::new(|| Cache::new(CACHE_SIZE));
    cached(&MEMO, text, read)
}

fn read(text: &str) -> Result<Bundle, BundleError> {
    let packed: String = text.split_ascii_whitespace().collect();
    let pem = decode_bundle(&packed).unwrap_or_else(|| text.as_bytes().to_vec());
    let contains = |needle: &[u8]| pem.windows(needle.len()).any(|window| window == needle);
    if contains(b"PRIVATE KEY-----") {
        return Err(BundleError::PrivateKey);
    }
    if Certificate::all_in(&pem).is_ok_and(|certificates| !certificates.is_empty()) {
        return Ok(Bundle::Certificates(BASE64_STANDARD.encode(&pem)));
    }
    // `LS0tLS1CRUdJT` is `-----BEGIN` in base64. It remains when a paste was cut short or encoded twice.
    if contains(b"-----BEGIN") || contains(b"LS0tLS1CRUdJT") || Certificate::from_der(pem.clone()).is_ok() {
        return Err(BundleError::Damaged);
    }
    Ok(Bundle::Placeholder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_certificates_from_everything_else() {
        let issued = rcgen::generate_simple_self_signed(["a".to_owned()]).unwrap();
        let pem = issued.cert.pem();
        let encoded = BASE64_STANDARD.encode(&pem);
        let wrapped = format!("{}\n{}\n", &encoded[..76], &encoded[76..]);
        for text in [&encoded, &wrapped, &pem] {
            assert_eq!(classify(text), Ok(Bundle::Certificates(encoded.clone())));
        }
        for text in ["", "Cg==", "KUBE_CA", "${CA}", "PGNhYnVuZGxlPgo="] {
            assert_eq!(classify(text), Ok(Bundle::Placeholder));
        }
        assert_eq!(classify(&encoded[..200]), Err(BundleError::Damaged));
        assert_eq!(classify(&encoded[..201]), Err(BundleError::Damaged));
        for wrong in [BASE64_STANDARD.encode(&encoded), BASE64_STANDARD.encode(issued.cert.der())] {
            assert_eq!(classify(&wrong), Err(BundleError::Damaged));
        }
        let with_key = BASE64_STANDARD.encode(pem + &issued.signing_key.serialize_pem());
        assert_eq!(classify(&with_key), Err(BundleError::PrivateKey));
    }
}
