//! Tenants with ManagedResource delivery.

use hookherd_testbed::gardener::{self, ResourceManager};
use hookherd_testbed::{check, path};
use serde_json::{Value, json};

use super::{Tenant, World, eventually};

impl World {
    /// A TenantCluster with ManagedResource delivery and `spec` added, and no resource manager yet.
    pub async fn indirect(&self, name: &str, mut spec: Value) -> Tenant {
        gardener::install_crds(&self.hub).await.unwrap();
        let tenant = self.account(name, 0).await;
        self.hub.create(&tenant.secret(json!({"kubeconfig": tenant.kubeconfig().to_string()}))).await.unwrap();
        let mut resource = tenant.resource();
        spec["delivery"] = json!("ManagedResource");
        resource["spec"] = spec;
        self.hub.create(&resource).await.unwrap();
        tenant
    }

    pub fn manager(&self, tenant: &Tenant) -> ResourceManager {
        ResourceManager::start(&self.hub, &tenant.namespace, &tenant.api)
    }

    /// Waits until the tenant's namespace has `count` Secrets besides its credentials, and returns them.
    pub async fn payloads(&self, tenant: &Tenant, count: usize) -> Vec<Value> {
        eventually("the Secrets", async || {
            let mut secrets = self.hub.list(&format!("{}/secrets", tenant.namespace_path())).await?;
            secrets.retain(|secret| secret["metadata"]["name"] != tenant.name);
            check!(secrets.len() == count, "{} of them", secrets.len()).map(|()| secrets)
        })
        .await
    }

    /// What a ManagedResource holds, once `fits` says so.
    pub async fn holds(&self, resource: &str, fits: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        eventually("the payload", async || {
            let resource = self.hub.get(resource).await?;
            let metadata = json!({"namespace": resource["metadata"]["namespace"], "name": resource["spec"]["secretRefs"][0]["name"]});
            let secret = self.hub.get(&path(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}))).await?;
            let objects = gardener::decode(&secret)?;
            check!(fits(&objects), "{objects:?}").map(|()| objects)
        })
        .await
    }
}

impl Tenant {
    pub fn managed_resource(&self, name: &str) -> String {
        format!("{}/{name}", gardener::managed_resources(&self.namespace))
    }
}
