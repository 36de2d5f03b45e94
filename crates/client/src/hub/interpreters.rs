//! Which of the hub's interpreter webhooks are consulted about which kind.

use std::collections::BTreeMap;

use hookherd_api::Kind;
use hookherd_interpreter::{Cache, Operation};
use hookherd_manifest::hash;
use kube::core::DynamicObject;
use serde_json::{Value, json};

/// The part of a ResourceInterpreterWebhookConfiguration that the cache needs.
pub fn configuration(object: &DynamicObject) -> Value {
    json!({"metadata": {"name": object.metadata.name}, "webhooks": object.data["webhooks"]})
}

/// A hash of the hook for each kind that has one. While the hooks are not known, every kind counts as having one.
pub fn hooks_for(cache: &Cache, operation: Operation) -> BTreeMap<Kind, String> {
    let hook = |kind: Kind| match cache.select(operation, &kind.api_version(), kind.into()) {
        Ok(selection) => Some((kind, hash(&*selection?.winner, 16))),
        Err(_) => Some((kind, String::new())),
    };
    Kind::all().filter_map(hook).collect()
}
