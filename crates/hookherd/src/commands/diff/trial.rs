//! Has the hub say what it would store for a WebhookSet or a TenantCluster, and how that differs from what it has.

use std::collections::BTreeSet;

use anyhow::{Context, bail};
use hookherd_client::http::call;
use hookherd_rules::{refusals, step};
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::Request;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::forecast::Field;
use crate::hub::Hub;

/// The object as the hub would store it, with the defaults of its schema. `Spec` is the type of its spec.
pub async fn on_hub<K, Spec>(hub: &Hub, mut document: Value, old: Option<&K>) -> anyhow::Result<K>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
    Spec: DeserializeOwned,
{
    let namespace = document["metadata"]["namespace"].as_str().filter(|_| K::kind(&()) == "TenantCluster");
    let requests = Request::new(K::url_path(&(), namespace));
    let mut request = match old {
        Some(old) if old.meta().deletion_timestamp.is_some() => bail!("it is being deleted: wait until it is gone"),
        Some(old) => {
            // Applying keeps the labels and annotations that others have set.
            let applied = applied_labels(old);
            let labels = old.labels().iter().filter(|(key, _)| !applied.contains(*key)).collect::<Vec<_>>();
            for (field, kept) in [("labels", labels), ("annotations", old.annotations().iter().collect())] {
                let mut all: serde_json::Map<_, _> =
                    kept.into_iter().map(|(key, value)| (key.clone(), json!(value))).collect();
                all.extend(document["metadata"][field].as_object().cloned().unwrap_or_default());
                document["metadata"][field] = all.into();
            }
            // A patch needs no resourceVersion, which every change of status would outdate.
            let replace = |path: &str| json!({"op": "add", "path": path, "value": document.pointer(path)});
            let fields = document.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
            let fields = fields.filter(|key| !["metadata", "status", "spec"].contains(key)).chain(["spec"]);
            let paths = fields.map(step).chain(["/metadata/annotations", "/metadata/labels"].map(str::to_owned));
            let patch: Value = paths.map(|path| replace(&path)).collect();
            let params = PatchParams::default().dry_run();
            requests.patch(&old.name_any(), &params, &Patch::<()>::Json(serde_json::from_value(patch)?))?
        }
        None => {
            document["metadata"].as_object_mut().and_then(|metadata| metadata.remove("resourceVersion"));
            requests.create(&PostParams { dry_run: true, field_manager: None }, document.to_string().into_bytes())?
        }
    };
    // As kubectl does, so that a misspelt field is refused and not dropped.
    *request.uri_mut() = format!("{}&fieldValidation=Strict", request.uri()).parse()?;
    call(hub.client.request(request)).await.with_context(|| {
        // The hub cannot say which field it does not know.
        let findings = refusals::decode::<Spec>(&document["spec"]).1;
        let unknown = findings.iter().find(|finding| *finding.rule == refusals::UNKNOWN_FIELD);
        let field = unknown.map(|finding| format!(", and /spec{} is no field", finding.path)).unwrap_or_default();
        format!("the hub refuses it in a dry run{field}")
    })
}

/// The labels that were applied along with the spec, and that go if the next file does not have them.
fn applied_labels(object: &impl ResourceExt) -> BTreeSet<String> {
    let last = object.annotations().get("kubectl.kubernetes.io/last-applied-configuration");
    let last: Value = last.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let applies = object.managed_fields().iter().filter(|entry| entry.operation.as_deref() == Some("Apply"));
    let fields = applies.filter_map(|entry| Some(&entry.fields_v1.as_ref()?.0)).filter(|it| it.get("f:spec").is_some());
    let maps = fields.map(|it| &it["f:metadata"]["f:labels"]).chain([&last["metadata"]["labels"]]);
    maps.filter_map(Value::as_object)
        .flat_map(|map| map.keys())
        .map(|key| key.trim_start_matches("f:").to_owned())
        .collect()
}

/// The fields under `path` that differ. A set's configurations are left out, since each tenant's writes show those.
pub fn changes(path: &str, old: &Value, new: &Value) -> Vec<Field> {
    match (old, new) {
        _ if old == new || path == "spec.configurations" => Vec::new(),
        (Value::Object(before), Value::Object(after)) => {
            let keys: BTreeSet<_> = before.keys().chain(after.keys()).collect();
            keys.into_iter().flat_map(|key| changes(&format!("{path}.{key}"), &old[key], &new[key])).collect()
        }
        _ => vec![Field { path: path.to_owned(), from: old.clone(), to: new.clone() }],
    }
}
