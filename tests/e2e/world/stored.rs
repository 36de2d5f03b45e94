//! Saving what a release has stored in a cluster, and putting it back.

use std::path::PathBuf;

use hookherd_testbed::fixtures::{MUTATING, VALIDATING};
use hookherd_testbed::{Api, path};
use serde_json::{Value, json};

use super::repository;

/// The collections of both kinds of webhook configuration.
pub fn configurations() -> [String; 2] {
    [VALIDATING, MUTATING].map(|kind| format!("/apis/admissionregistration.k8s.io/v1/{}s", kind.to_lowercase()))
}

/// The objects of `collections`, without the metadata that the API server sets, except for the keys in `keep`.
pub async fn collect(api: &Api, collections: &[String], keep: &[&str]) -> Vec<Value> {
    let keys = [&["name", "namespace", "labels", "annotations", "finalizers"], keep].concat();
    let mut objects = Vec::new();
    for collection in collections {
        let list = api.get(collection).await.unwrap();
        for mut object in list["items"].as_array().unwrap().clone() {
            object["apiVersion"] = list["apiVersion"].clone();
            object["kind"] = json!(list["kind"].as_str().unwrap().strip_suffix("List"));
            object["metadata"].as_object_mut().unwrap().retain(|key, _| keys.contains(&key.as_str()));
            objects.push(object);
        }
    }
    objects
}

/// Deletes the objects of a list, whatever their finalizers.
pub async fn clear(api: &Api, objects: &Value) {
    for object in objects.as_array().unwrap() {
        api.merge(&path(object), &json!({"metadata": {"finalizers": null}})).await.unwrap();
        api.delete(&path(object)).await.unwrap();
    }
}

/// Creates an object with its status, and returns it as it was created.
pub async fn restore(api: &Api, object: &Value) -> Value {
    let created = api.create(object).await.unwrap();
    if let Some(status) = object.get("status") {
        api.merge(&format!("{}/status", path(object)), &json!({"status": status})).await.unwrap();
    }
    created
}

/// Each release's `tests/released/NAME-VERSION.json`. If this version has none, `make` gives it under `HOOKHERD_BLESS`.
/// A file that exists is never written again.
pub async fn of_each_release(name: &str, make: impl AsyncFnOnce() -> Value) -> Vec<(PathBuf, Value)> {
    let folder = repository().join("tests/released");
    let own = folder.join(format!("{name}-{}.json", env!("CARGO_PKG_VERSION")));
    if !own.exists() && std::env::var_os("HOOKHERD_BLESS").is_some() {
        std::fs::write(&own, format!("{:#}\n", make().await)).unwrap();
    }
    assert!(own.exists(), "this version has no {own:?} yet: run this with HOOKHERD_BLESS=1");
    let files = folder.read_dir().unwrap().map(|file| file.unwrap());
    let files = files.filter(|file| file.file_name().to_string_lossy().starts_with(&format!("{name}-")));
    files.map(|file| (file.path(), serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap())).collect()
}
