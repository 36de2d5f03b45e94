//! Lenient reading of untyped objects. A value that is absent, or of another type, reads as empty.

use serde_json::Value;

/// Reads a string. An API server also takes a null for the empty string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Reads the `metadata.name` of a whole object.
pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}
