//! Other projects' CRDs.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Api, wait};

/// The project's own if `HOOKHERD_SHARED` is set, and otherwise one that takes any content.
pub fn foreign(project: &str, group: &str, kind: &str, scope: &str) -> Result<Value> {
    let plural = format!("{}s", kind.to_lowercase());
    if let Some(shared) = std::env::var_os("HOOKHERD_SHARED") {
        let text = std::fs::read_to_string(Path::new(&shared).join(format!("crds/{project}-{plural}.yaml")))?;
        return Ok(serde_saphyr::from_str(&text)?);
    }
    Ok(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": "v1alpha1", "served": true, "storage": true, "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            }],
        },
    }))
}

/// Applies a CRD, and waits until it is served.
pub async fn install(api: &Api, crd: &Value) -> Result<()> {
    api.apply(crd).await?;
    let [group, version, plural] = ["/spec/group", "/spec/versions/0/name", "/spec/names/plural"]
        .map(|pointer| crd.pointer(pointer).and_then(Value::as_str).unwrap_or_default());
    wait::until("the CRD to be served", async || api.get(&format!("/apis/{group}/{version}/{plural}")).await.map(drop))
        .await
}
