//! Any client may write an object's `managedFields`, with times that Rust's types cannot hold. They are of little use to us,
//! so they are dropped from an object that they would make unreadable.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};

/// Raw values are skipped and not decoded, so this works however odd or deep they are.
pub(crate) fn without_managed_fields(object: &str) -> Option<String> {
    let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_str(object).ok()?;
    let mut metadata: BTreeMap<&str, &RawValue> = serde_json::from_str(fields.get("metadata")?.get()).ok()?;
    metadata.remove("managedFields")?;
    let metadata = to_raw_value(&metadata).ok()?;
    fields.insert("metadata", &metadata);
    serde_json::to_string(&fields).ok()
}

/// Returns a reply of one object without its `managedFields`, if those may have such a time.
pub(super) fn mend(reply: &[u8]) -> Option<String> {
    let reply = std::str::from_utf8(reply).ok()?;
    let has_odd_time = reply.split(r#""time":""#).skip(1).any(|time| !time.starts_with('2'));
    has_odd_time.then(|| without_managed_fields(reply))?
}
