//! The label selectors of webhooks and bindings.

use hookherd_api::json::list;
use serde_json::Value;

pub const SELECTORS: [&str; 2] = ["namespaceSelector", "objectSelector"];

pub fn terms(selector: &Value) -> &[Value] {
    list(&selector["matchExpressions"])
}

/// Returns the key of a term that only excludes labelled objects. Cluster providers add such terms.
pub fn exclusion_key(term: &Value) -> Option<&str> {
    term["key"].as_str().filter(|_| term["operator"] == "NotIn" || term["operator"] == "DoesNotExist")
}
