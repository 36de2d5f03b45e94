//! A stand-in for gardener-resource-manager. It runs for a new generation or on request, restores deleted objects, and
//! prunes before it applies.

use std::collections::BTreeMap;

use hookherd_testbed::gardener::decode;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Writer};

const OPERATION: &str = "gardener.cloud/operation";

pub type Namespace = BTreeMap<(String, String), Value>;

pub fn bump_version(object: &mut Value) {
    let version = object["metadata"]["resourceVersion"].as_str().map_or(0, |text| text.parse::<u64>().unwrap());
    object["metadata"]["resourceVersion"] = json!((version + 1).to_string());
}

/// Takes one step for one tenant, and returns whether there was anything to do.
pub fn step(namespace: &mut Namespace, cluster: &mut Cluster) -> bool {
    let keys: Vec<_> = namespace.keys().filter(|(kind, _)| kind == "ManagedResource").cloned().collect();
    keys.into_iter().any(|key| run(key, namespace, cluster))
}

fn run(key: (String, String), namespace: &mut Namespace, cluster: &mut Cluster) -> bool {
    let mut resource = namespace[&key].clone();
    let applied = resource["status"]["resources"].as_array().cloned().unwrap_or_default();
    let applied: Vec<_> = applied.iter().map(|it| it["name"].as_str().unwrap()).collect();
    if !resource["metadata"]["deletionTimestamp"].is_null() {
        if resource["spec"]["keepObjects"] != true {
            prune(cluster, &applied, &[]);
        }
        namespace.remove(&key);
        return true;
    }
    let is_due = resource["status"]["observedGeneration"] != resource["metadata"]["generation"]
        || !resource["metadata"]["annotations"][OPERATION].is_null()
        || applied.iter().any(|name| !cluster.objects.contains_key(*name));
    if !is_due {
        return false;
    }

    let secret = resource["spec"]["secretRefs"][0]["name"].as_str().unwrap();
    let mut objects = decode(&namespace[&("Secret".to_owned(), secret.to_owned())]).unwrap();
    prune(cluster, &applied, &objects);
    objects.retain(|object| object["metadata"]["annotations"]["resources.gardener.cloud/mode"] != "Ignore");
    for object in &mut objects {
        let origin = format!("{}/{}", resource["metadata"]["namespace"].as_str().unwrap(), key.1);
        object["metadata"]["annotations"]["resources.gardener.cloud/origin"] = json!(origin);
        cluster.store(Writer::ResourceManager, object["metadata"]["name"].as_str().unwrap(), Some(object.clone()));
    }
    resource["metadata"]["annotations"].as_object_mut().unwrap().remove(OPERATION);
    resource["status"] = json!({
        "observedGeneration": resource["metadata"]["generation"],
        "resources": objects.iter().map(|it| json!({"kind": it["kind"], "name": it["metadata"]["name"]})).collect::<Value>(),
        "conditions": [
            {"type": "ResourcesApplied", "status": "True"},
            {"type": "ResourcesHealthy", "status": "True"},
            {"type": "ResourcesProgressing", "status": "False"},
        ],
    });
    bump_version(&mut resource);
    namespace.insert(key, resource);
    true
}

fn prune(cluster: &mut Cluster, applied: &[&str], keep: &[Value]) {
    for name in applied {
        if keep.iter().all(|object| object["metadata"]["name"] != *name) && cluster.objects.contains_key(*name) {
            cluster.store(Writer::ResourceManager, name, None);
        }
    }
}
