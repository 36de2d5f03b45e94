//! Applies a webhook's JSON Patch. The result is the same object, and of bounded size and depth.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use json_patch::{AddOperation, CopyOperation, MoveOperation, PatchOperation, ReplaceOperation};
use serde_json::Value;

use crate::error::clip;
use crate::{Error, MAX_REPLY_BYTES};

/// This is as deep as serde_json reads. Writing or dropping a much deeper value would overflow the stack.
const MAX_DEPTH: usize = 128;

pub(crate) async fn apply(original: &Value, encoded: &str) -> Result<Value, Error> {
    let text = BASE64_STANDARD.decode(encoded).map_err(|_| Error::Patch("is not base64".to_owned()))?;
    // Go writes an empty list as null.
    let steps: Option<Vec<PatchOperation>> = serde_json::from_slice(&text)
        .map_err(|_| Error::Patch("is not a list of JSON Patch (RFC 6902) operations".to_owned()))?;
    let mut object = original.clone();
    let mut placed = 0;
    for (index, step) in steps.iter().flatten().enumerate() {
        // Each short `copy` can double the object.
        if let Some(value) = placed_by(step, &object) {
            placed += value.to_string().len();
            if placed > MAX_REPLY_BYTES || step.path().count() + depth(value) > MAX_DEPTH {
                return Err(Error::Patch("makes the object too large or too deeply nested".to_owned()));
            }
        }
        // This variant only leaves out the undo log, and the object is a copy.
        json_patch::patch_unsafe(&mut object, std::slice::from_ref(step)).map_err(|error| {
            Error::Patch(format!("does not apply: operation {index} at {}: {}", clip(error.path), error.kind))
        })?;
        // Yielding here lets the deadline end a long patch.
        tokio::task::coop::consume_budget().await;
    }
    changed_identity(original, &object).map_or(Ok(object), |field| Err(Error::Identity(field)))
}

fn placed_by<'a>(step: &'a PatchOperation, object: &'a Value) -> Option<&'a Value> {
    match step {
        PatchOperation::Add(AddOperation { value, .. }) | PatchOperation::Replace(ReplaceOperation { value, .. }) => {
            Some(value)
        }
        PatchOperation::Copy(CopyOperation { from, .. }) | PatchOperation::Move(MoveOperation { from, .. }) => {
            object.pointer(from.as_str())
        }
        PatchOperation::Remove(_) | PatchOperation::Test(_) => None,
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn changed_identity(before: &Value, after: &Value) -> Option<&'static str> {
    fn get<'a>(object: &'a Value, field: &str) -> Option<&'a Value> {
        Some(field.split('.').fold(object, |value, key| &value[key])).filter(|value| !value.is_null() && *value != "")
    }
    // Retain may give an object that has no uid the one of its observed self.
    let uid = Some("metadata.uid").filter(|uid| get(before, uid).is_some());
    let mut fields = ["apiVersion", "kind", "metadata.name", "metadata.namespace"].into_iter().chain(uid);
    fields.find(|field| get(before, field) != get(after, field))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object() -> Value {
        json!({"apiVersion": "v1", "kind": "K", "metadata": {"name": "n", "uid": "u"}, "spec": {"a": [1]}})
    }

    async fn patched(patch: Value) -> Result<Value, Error> {
        apply(&object(), &BASE64_STANDARD.encode(patch.to_string())).await
    }

    #[tokio::test]
    async fn every_kind_of_step_applies_in_order() {
        let patch = json!([
            {"op": "test", "path": "/spec/a/0", "value": 1},
            {"op": "add", "path": "/spec/a/-", "value": 2},
            {"op": "copy", "from": "/spec/a", "path": "/spec/b~1c"},
            {"op": "move", "from": "/spec/a", "path": "/spec/d"},
            {"op": "replace", "path": "/spec/d/0", "value": 3},
            {"op": "remove", "path": "/spec/d/1"},
        ]);
        assert_eq!(patched(patch).await.unwrap()["spec"], json!({"b/c": [1, 2], "d": [3]}));
        assert_eq!(patched(Value::Null).await, Ok(object()));
    }

    #[tokio::test]
    async fn the_identity_stays() {
        for field in ["apiVersion", "kind", "metadata.name", "metadata.namespace", "metadata.uid"] {
            let path = format!("/{}", field.replace('.', "/"));
            assert_eq!(patched(json!([{"op": "add", "path": path, "value": "x"}])).await, Err(Error::Identity(field)));
        }
        let whole = patched(json!([{"op": "replace", "path": "", "value": 1}])).await;
        assert_eq!(whole, Err(Error::Identity("apiVersion")));
    }

    #[tokio::test]
    async fn a_short_patch_cannot_make_a_huge_or_deep_object() {
        let double = vec![json!({"op": "copy", "from": "/spec/a", "path": "/spec/a/-"}); 64];
        let wrap = [
            json!({"op": "add", "path": "/outer", "value": {}}),
            json!({"op": "move", "from": "/spec", "path": "/outer/a"}),
            json!({"op": "move", "from": "/outer", "path": "/spec"}),
        ];
        for patch in [double, wrap.iter().cycle().take(600).cloned().collect()] {
            assert!(patched(patch.into()).await.unwrap_err().to_string().contains("too large or too deeply nested"));
        }
    }
}
