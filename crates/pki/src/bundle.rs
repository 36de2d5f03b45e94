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
