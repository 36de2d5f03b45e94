//! The base64 layer of a webhook's `caBundle`.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};

/// Decodes a `caBundle` as Go does, and so as an API server and Karmada do. Go ignores line breaks and the unused bits
/// of the last character.
pub fn decode_bundle(encoded: &str) -> Option<Vec<u8>> {
    const AS_GO: GeneralPurpose =
        GeneralPurpose::new(&STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));
    // Most bundles are one line, and need no copy.
    AS_GO.decode(encoded).or_else(|_| AS_GO.decode(encoded.replace(['\r', '\n'], ""))).ok()
}

/// Whether some BEGIN or END of a certificate is not on a line of its own. Go skips such a certificate, and most other
/// readers take it.
pub fn has_misplaced_boundary(pem: &[u8]) -> bool {
    let is_misplaced = |line: &str| {
        ["-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"]
            .iter()
            .any(|boundary| line.contains(boundary) && line.trim_end_matches([' ', '\t']) != *boundary)
    };
    String::from_utf8_lossy(pem).lines().any(is_misplaced)
}
