//! All that the controller leaves anywhere, in a form that is equal between runs.
//!
//! What differs by nature (UIDs, generations, revision ids, certificates) is given as whether it agrees with its source.
//! So two states are equal only if their statuses are equally true.

use anyhow::Result;
use base64::prelude::*;
use hookherd_testbed::faults::mangle::pointers;
use serde_json::{Map, Value, json};

use super::fleet::Fleet;
use crate::world::ca::{Served, certificates};
use crate::world::*;

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn by_name(objects: &[Value], describe: impl Fn(&Value) -> Value) -> Value {
    objects.iter().map(|object| (text(&object["metadata"]["name"]), describe(object))).collect()
}

/// The innermost places at which two states differ.
pub fn differences(found: &Value, expected: &Value) -> Vec<String> {
    let mut places = [pointers(found, ""), pointers(expected, "")].concat();
    places.retain(|at| found.pointer(at) != expected.pointer(at));
    places.sort();
    places.dedup();
    let show = |state: &Value, at| state.pointer(at).map_or("nothing".to_owned(), Value::to_string);
    let innermost = places.iter().filter(|at| !places.iter().any(|other| other.starts_with(&format!("{at}/"))));
    innermost.map(|at| format!("{at} is {}, not {}", show(found, at), show(expected, at))).collect()
}

/// What sets and tenants have in common.
fn verdict(object: &Value) -> Value {
    let conditions: Map<_, _> = items(&object["status"]["conditions"])
        .map(|it| (text(&it["type"]).to_owned(), json!(format!("{} {}", text(&it["status"]), text(&it["reason"])))))
        .collect();
    json!({
        "conditions": conditions,
        "message": condition(object, "Ready")["message"],
        "finalizers": object["metadata"]["finalizers"],
        "isCurrent": object["status"]["observedGeneration"] == object["metadata"]["generation"],
    })
}

impl Fleet {
    /// The configurations of this test in both tenants.
    pub async fn delivered(&self) -> Result<Vec<Value>> {
        let mut objects = Vec::new();
        for tenant in &self.tenants {
            for kind in ["validating", "mutating"] {
                let path = format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations");
                objects.extend(tenant.api.list(&path).await?);
            }
        }
        objects.retain(|object| text(&object["metadata"]["name"]).starts_with(&format!("{}-", self.world.id)));
        Ok(objects)
    }

    pub async fn state(&self) -> Result<Value> {
        let World { hub, id, backend, .. } = &self.world;
        let (sets, clusters, objects) = (hub.list(SETS).await?, hub.list(TENANTS).await?, self.delivered().await?);
        let records = hub.list(&format!("/api/v1/namespaces/{id}/configmaps")).await?;
        let secrets = hub.list(&format!("/api/v1/namespaces/{id}/secrets")).await?;
        let served = Served::read(hub, &self.world.serving_path()).await.ok();
        let state = json!({
            "sets": by_name(&sets, describe_set),
            "tenants": by_name(&clusters, |cluster| describe_tenant(cluster, &sets, &objects)),
            "objects": by_name(&objects, |object| self.describe_object(object, served.as_ref())),
            "records": by_name(&records, |record| describe_record(record, &sets)),
            "secrets": secrets.iter().map(|secret| &secret["type"]).collect::<Vec<_>>(),
        });
        let mut state = state.to_string().replace(&backend.url(""), "<backend>");
        for set in &sets {
            if let Some(revision) = set["status"]["revision"].as_str() {
                state = state.replace(revision, &format!("<revision of {}>", text(&set["metadata"]["name"])));
            }
        }
        for end in ['-', '"', '/'] {
            state = state.replace(&format!("{id}{end}"), &format!("<id>{end}"));
        }
        Ok(serde_json::from_str(&state)?)
    }

    fn describe_object(&self, object: &Value, served: Option<&Served>) -> Value {
        let mut webhooks = object["webhooks"].clone();
        for webhook in webhooks.as_array_mut().into_iter().flatten() {
            let bundle = &mut webhook["clientConfig"]["caBundle"];
            let pem = String::from_utf8(BASE64_STANDARD.decode(text(bundle)).unwrap()).unwrap();
            *bundle = if pem == self.world.backend.ca.pem() {
                json!("the backend's")
            } else {
                let is_served = |ca| served.is_some_and(|served| served.ca == ca);
                certificates(&pem).into_iter().map(|ca| if is_served(ca) { "served" } else { "other" }).collect()
            };
        }
        let labels: Vec<_> = object["metadata"]["labels"].as_object().into_iter().flat_map(Map::keys).collect();
        json!({"labels": labels, "annotations": object["metadata"]["annotations"], "webhooks": webhooks})
    }
}

fn describe_set(set: &Value) -> Value {
    let mut described = verdict(set);
    for field in ["tenants", "problems", "rollout", "revision", "stableRevision"] {
        described[field] = set["status"][field].clone();
    }
    described
}

fn describe_tenant(cluster: &Value, sets: &[Value], objects: &[Value]) -> Value {
    let metadata = |among: &[Value], name: &Value| {
        among.iter().map(|it| &it["metadata"]).find(|it| it["name"] == *name).cloned().unwrap_or_default()
    };
    let mut described = verdict(cluster);
    for entry in items(&cluster["status"]["sets"]) {
        let held: Map<_, _> = items(&entry["objects"])
            .map(|it| (text(&it["name"]).to_owned(), json!(it["uid"] == metadata(objects, &it["name"])["uid"])))
            .collect();
        described["sets"][text(&entry["name"])] = json!({
            "reason": entry["reason"],
            "revision": entry["revision"],
            "wantedRevision": entry["wantedRevision"],
            "ca": entry["caHash"].as_str().map(|_| "confirmed"),
            "isCurrent": entry["setGeneration"] == metadata(sets, &entry["name"])["generation"],
            "hasTheUidOf": held,
        });
    }
    described
}

/// Without its history, which depends on the edits that the controller happened to see.
fn describe_record(map: &Value, sets: &[Value]) -> Value {
    let record = unpack_record(map);
    let name = &map["metadata"]["annotations"]["hookherd.dev/set"];
    let mut described = json!({"hasSet": sets.iter().any(|set| set["metadata"]["name"] == *name)});
    for field in ["stable", "failed", "unproven", "rollout", "tombstone"] {
        described[field] = record[field].clone();
    }
    described
}
