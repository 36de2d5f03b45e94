//! Replies, damaged at random.

use base64::prelude::*;
use hookherd_testbed::faults::mangle;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::reply::verify;
use crate::{Reply, Request};

const WORDS: &[&str] = &[
    "uid",
    "name",
    "status",
    "message",
    "from",
    "value",
    "move",
    "copy",
    "remove",
    "/metadata",
    "/kind",
    "/spec",
    "/-",
    "/0",
    "/18446744073709551616",
    "~1",
    "Exists",
];

fn object() -> Value {
    json!({"apiVersion": "v1", "kind": "K", "metadata": {"name": "n", "uid": "1"}, "spec": {"a": [1, {"b": 2}]}})
}

fn patch() -> Value {
    json!([
        {"op": "test", "path": "/spec/a/0", "value": 1},
        {"op": "add", "path": "/spec/a/-", "value": {"c": []}},
        {"op": "copy", "from": "/metadata", "path": "/spec/b"},
        {"op": "move", "from": "/spec/a/1", "path": "/metadata/labels"},
        {"op": "replace", "path": "/spec/b/name", "value": "m"},
        {"op": "remove", "path": "/spec/a/0"},
    ])
}

/// It answers every operation at once.
fn reply(patch: &Value) -> Value {
    let selector =
        json!({"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}]});
    json!({"response": {
        "uid": "u",
        "successful": true,
        "status": {"code": 200, "message": "fine"},
        "healthy": true,
        "rawStatus": {"a": 1},
        "replicas": 1,
        "replicaRequirements": {},
        "components": [{"name": "a", "replicas": 1}],
        "dependencies": [{"apiVersion": "v1", "kind": "Secret", "labelSelector": selector}],
        "patchType": "JSONPatch",
        "patch": BASE64_STANDARD.encode(patch.to_string()),
    }})
}

/// Counts the operations that accept the reply. It asserts that an accepted reply is a success with our uid, and keeps
/// the object's identity.
#[tokio::main(flavor = "current_thread")]
async fn judge(body: &[u8]) -> usize {
    let mut accepted = 0;
    for request in [
        Request::InterpretReplica { object: object() },
        Request::InterpretComponent { object: object() },
        Request::InterpretDependency { object: object() },
        Request::InterpretHealth { object: object() },
        Request::InterpretStatus { object: object() },
        Request::Retain { object: object(), observed: object() },
    ] {
        let Ok(reply) = verify(&request, "u", body).await else { continue };
        accepted += 1;
        let response = serde_json::from_slice::<Value>(body).unwrap()["response"].take();
        assert!(response["uid"] == "u" && response["successful"] == true);
        match reply {
            Reply::Replicas { replicas, .. } => assert!(replicas >= 0 && response["replicas"] == replicas),
            Reply::Object(patched) => {
                for field in ["/apiVersion", "/kind", "/metadata/name", "/metadata/uid"] {
                    assert_eq!(patched.pointer(field), object().pointer(field));
                }
            }
            _ => {}
        }
    }
    accepted
}

#[test]
fn the_undamaged_input_is_accepted() {
    assert_eq!(judge(reply(&patch()).to_string().as_bytes()), 6);
}

proptest! {
    #![proptest_config(mangle::config())]

    #[test]
    fn a_reply_of_any_shape(reply in mangle::value(reply(&patch()), WORDS)) {
        judge(reply.to_string().as_bytes());
    }

    #[test]
    fn a_reply_of_any_bytes(body in mangle::bytes(reply(&patch()).to_string(), WORDS)) {
        judge(&body);
    }

    #[test]
    fn a_patch_of_any_shape(patch in mangle::value(patch(), WORDS)) {
        judge(reply(&patch).to_string().as_bytes());
    }
}
