//! A stand-in for gardener-resource-manager. Like the real one, it decodes each ManagedResource's Secrets and applies
//! them after a lag, and runs again only for a new generation or when asked to.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::{Api, crds, path};

const FINALIZER: &str = "resources.gardener.cloud/gardener-resource-manager";
const OPERATION: &str = "gardener.cloud/operation";
const LAG: Duration = Duration::from_millis(300);

pub async fn install_crds(hub: &Api) -> Result<()> {
    crds::install(hub, &crds::foreign("gardener", "resources.gardener.cloud", "ManagedResource", "Namespaced")?)
        .await?;
    crds::install(hub, &crds::foreign("gardener", "extensions.gardener.cloud", "Cluster", "Cluster")?).await
}

pub fn managed_resources(namespace: &str) -> String {
    format!("/apis/resources.gardener.cloud/v1alpha1/namespaces/{namespace}/managedresources")
}

pub fn cluster(name: &str, shoot: Value) -> Value {
    let spec = json!({"cloudProfile": {}, "seed": {}, "shoot": shoot});
    json!({"apiVersion": "extensions.gardener.cloud/v1alpha1", "kind": "Cluster", "metadata": {"name": name}, "spec": spec})
}

/// The objects in a Secret.
pub fn decode(secret: &Value) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for (key, packed) in secret["data"].as_object().into_iter().flatten() {
        let bytes = BASE64_STANDARD.decode(packed.as_str().context("not text")?)?;
        let mut text = String::new();
        if key.ends_with(".br") {
            brotli::Decompressor::new(bytes.as_slice(), 4096).read_to_string(&mut text)?;
        } else {
            text = String::from_utf8(bytes)?;
        }
        objects.extend(serde_saphyr::from_multiple::<Value>(&text)?);
    }
    Ok(objects)
}

/// It runs until it is dropped.
pub struct ResourceManager(#[expect(dead_code, reason = "held for its drop")] AbortOnDropHandle<()>);

impl ResourceManager {
    pub fn start(hub: &Api, namespace: &str, shoot: &Api) -> Self {
        let manager = Manager { hub: hub.clone(), namespace: namespace.to_owned(), shoot: shoot.clone() };
        Self(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut done = BTreeMap::new();
            loop {
                // An error is a race with another writer, and the next pass starts afresh.
                _ = manager.pass(&mut done).await;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        })))
    }
}

struct Manager {
    hub: Api,
    namespace: String,
    shoot: Api,
}

fn items(array: &Value) -> Vec<Value> {
    array.as_array().cloned().unwrap_or_default()
}

fn reference(object: &Value) -> Value {
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "name": object["metadata"]["name"]})
}

impl Manager {
    /// `done` is, by UID, the generation that was last run for.
    async fn pass(&self, done: &mut BTreeMap<String, Value>) -> Result<()> {
        for resource in self.hub.list(&managed_resources(&self.namespace)).await? {
            let metadata = &resource["metadata"];
            let at = path(&resource);
            let uid = metadata["uid"].to_string();
            if !metadata["deletionTimestamp"].is_null() {
                tokio::time::sleep(LAG).await;
                if resource["spec"]["keepObjects"] != true {
                    self.prune(&resource, &[]).await;
                }
                self.hub.merge(&at, &json!({"metadata": {"finalizers": null}})).await?;
            } else if done.get(&uid) != Some(&metadata["generation"]) || !metadata["annotations"][OPERATION].is_null() {
                self.hub
                    .merge(&at, &json!({"metadata": {"finalizers": [FINALIZER], "annotations": {OPERATION: null}}}))
                    .await?;
                tokio::time::sleep(LAG).await;
                let status = self.run(&resource).await?;
                self.hub.merge(&format!("{at}/status"), &json!({"status": status})).await?;
                done.insert(uid, metadata["generation"].clone());
            }
        }
        Ok(())
    }

    async fn run(&self, resource: &Value) -> Result<Value> {
        let mut objects = Vec::new();
        for to in items(&resource["spec"]["secretRefs"]) {
            let name = to["name"].as_str().unwrap_or_default();
            objects.extend(decode(
                &self.hub.get(&format!("/api/v1/namespaces/{}/secrets/{name}", self.namespace)).await?,
            )?);
        }
        self.prune(resource, &objects).await;
        objects.retain(|object| object["metadata"]["annotations"]["resources.gardener.cloud/mode"] != "Ignore");
        for object in &mut objects {
            let origin =
                format!("seed:{}/{}", self.namespace, resource["metadata"]["name"].as_str().unwrap_or_default());
            object["metadata"]["annotations"]["resources.gardener.cloud/origin"] = json!(origin);
        }
        let condition = |type_: &str, status: &str, reason: &str, message: &str| -> Value {
            let at = "2027-01-01T00:00:00Z";
            json!({"type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": at, "lastUpdateTime": at})
        };
        for object in &objects {
            let result = match self.shoot.find(&path(object)).await? {
                Some(_) => self.shoot.edit(&path(object), |live| overwrite(live, object)).await,
                None => self.shoot.create(object).await,
            };
            // The real one, too, leaves observedGeneration behind when it fails.
            if let Err(error) = result {
                return Ok(
                    json!({"conditions": [condition("ResourcesApplied", "False", "ApplyFailed", &format!("{error:#}"))]}),
                );
            }
        }
        Ok(json!({
            "observedGeneration": resource["metadata"]["generation"],
            "resources": objects.iter().map(reference).collect::<Vec<Value>>(),
            "conditions": [
                condition("ResourcesApplied", "True", "ApplySucceeded", "applied"),
                condition("ResourcesHealthy", "True", "ResourcesHealthy", "healthy"),
                condition("ResourcesProgressing", "False", "ResourcesRolledOut", "rolled out"),
            ],
        }))
    }

    async fn prune(&self, resource: &Value, keep: &[Value]) {
        for mut old in items(&resource["status"]["resources"]) {
            if keep.iter().all(|object| reference(object) != old) {
                old["metadata"] = json!({"name": old["name"]});
                _ = self.shoot.delete(&path(&old)).await;
            }
        }
    }
}

fn overwrite(live: &mut Value, wanted: &Value) {
    for field in ["webhooks", "spec"].into_iter().filter(|field| wanted.get(field).is_some()) {
        live[field] = wanted[field].clone();
    }
    for map in ["labels", "annotations"] {
        for (key, value) in wanted["metadata"][map].as_object().into_iter().flatten() {
            live["metadata"][map][key] = value.clone();
        }
    }
}
