//! Refuses, before anything is written, what would take something away from an existing tenant.

use anyhow::{Context, bail, ensure};
use hookherd_manifest::Labels;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::applier::ClusterApplier;
use super::kubeconfig::Address;
use super::objects::NamespacedName;

/// Checks the hub, and returns whether the namespace has other tenants.
pub async fn hub(
    hub: &ClusterApplier,
    target: &NamespacedName,
    address: &Address,
    labels: &Labels,
    replace: bool,
) -> anyhow::Result<bool> {
    let NamespacedName { namespace, name } = target;
    let clusters = hub.list(&target.tenant_cluster(&Labels::new())).await?;
    let secret = hub.find_ours(&target.secret("")).await?.unwrap_or_default();
    let existing = clusters.iter().find(|cluster| cluster["metadata"]["name"] == *name);
    let is_shared = clusters.len() > usize::from(existing.is_some());
    if let Some(cluster) = existing {
        ensure!(
            cluster["metadata"]["deletionTimestamp"].is_null(),
            "hub: {namespace}/{name} is being deleted: wait until it is gone"
        );
        if let Some(difference) = difference(cluster, &secret, target, address)?.filter(|_| !replace) {
            bail!(
                "hub: TenantCluster {namespace}/{name} exists, with {difference}: choose another name, or pass --replace"
            );
        }
    }

    // The namespace's labels decide which sets its tenants get.
    let present = hub.find(&target.namespace(None)).await?.unwrap_or_default();
    for (key, value) in labels.iter().filter(|_| !replace) {
        if let Some(old) = present["metadata"]["labels"][key].as_str().filter(|old| old != value) {
            let or = if is_shared { "label only the TenantCluster" } else { "change it" };
            bail!(
                "hub: namespace {namespace} has {key}={old}, not {value}: choose another namespace, or pass --replace to {or}"
            );
        }
    }
    Ok(is_shared)
}

/// Says how an existing TenantCluster differs from one that leads to `address`, if it does.
fn difference(
    cluster: &Value,
    secret: &Value,
    target: &NamespacedName,
    address: &Address,
) -> anyhow::Result<Option<String>> {
    let spec = &cluster["spec"];
    if let Some(profile) = spec["clusterProfileRef"]["name"].as_str() {
        return Ok(Some(format!("the ClusterProfile {profile}")));
    } else if spec["secretRef"] != json!({"name": target.secret_name()}) {
        return Ok(Some(format!(
            "the Secret {}",
            spec["secretRef"]["name"].as_str().context("its delivery is not Direct")?
        )));
    }
    let stored: Option<ByteString> = serde_json::from_value(secret["data"]["kubeconfig"].clone()).ok();
    let stored: Value = stored.and_then(|bytes| serde_json::from_slice(&bytes.0).ok()).unwrap_or_default();
    let stored = &stored["clusters"][0]["cluster"];
    let servers = [&spec["server"], &stored["server"]].map(Value::as_str);
    Ok(match servers.into_iter().flatten().next() {
        Some(server) if !servers.contains(&Some(&address.server)) => Some(format!("the server {server}")),
        _ if !stored.is_null() && !address.has_ca_of(stored) => {
            Some("another CA, so it may be another cluster".to_owned())
        }
        _ => None,
    })
}
