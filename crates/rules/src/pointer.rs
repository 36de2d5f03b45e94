//! JSON pointers, which say where in an object a finding is.

use jsonptr::PointerBuf;

/// Escapes a key as one step of a JSON pointer, with its leading slash.
pub fn step(key: &str) -> String {
    PointerBuf::from_tokens([key]).to_string()
}
