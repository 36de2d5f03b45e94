//! The hashes that hookherd stores in labels, statuses and records.

use serde::Serialize;
use sha2::{Digest, Sha256};

/// The first `digits` hex digits of the SHA-256 of a value's JSON. Hashes are stored, so this must never change.
pub fn hash(value: &(impl Serialize + ?Sized), digits: usize) -> String {
    // Only a map with non-string keys fails to serialise, and none is hashed.
    hash_bytes(&serde_json::to_vec(value).unwrap_or_default(), digits)
}

pub fn hash_bytes(bytes: &[u8], digits: usize) -> String {
    let mut text = hex::encode(Sha256::digest(bytes));
    text.truncate(digits);
    text
}
