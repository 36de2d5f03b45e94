use anyhow::ensure;
use hookherd_manifest::Owner;
use hookherd_manifest::check::CheckObject;
use hookherd_testbed::{Api, ApiError, Cluster, Relay, Request, fixtures, path};
use serde_json::{Value, json};

use super::{eventually, reaches};

/// An account on a shared server, behind a relay of its own, and its place on the hub.
pub struct Tenant {
    pub name: String,
    /// On the hub. It is also the name of the account in the tenant.
    pub namespace: String,
    pub cluster: &'static Cluster,
    pub api: Api,
    pub relay: Relay,
    pub token: String,
}

impl Tenant {
    pub fn resource(&self) -> Value {
        fixtures::tenant_cluster(&self.namespace, &self.name)
    }

    pub fn path(&self) -> String {
        path(&self.resource())
    }

    pub fn namespace_path(&self) -> String {
        format!("/api/v1/namespaces/{}", self.namespace)
    }

    pub fn secret(&self, data: Value) -> Value {
        fixtures::secret(&self.namespace, &self.name, data)
    }

    pub fn kubeconfig(&self) -> Value {
        self.cluster.kubeconfig(&self.relay.url(), &self.token)
    }

    /// Lets the account keep a serving Secret.
    pub async fn allow_secrets(&self) {
        let verbs = ["list", "watch", "create", "update", "delete"];
        self.grant("secrets", json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": verbs}])).await;
    }

    pub fn requests(&self) -> Vec<Request> {
        self.cluster.requests("default", &self.namespace).unwrap()
    }

    /// How many probes it has been sent.
    pub fn probes(&self) -> usize {
        self.requests()
            .iter()
            .filter(|request| {
                request.uri.contains("/configmaps?dryRun=All") && !request.name.is_empty() && !request.is_of_check()
            })
            .count()
    }

    /// The writes to what is delivered.
    pub fn writes(&self) -> Vec<Request> {
        self.all_writes().into_iter().filter(|request| !request.is_of_check()).collect()
    }

    /// Those, and the writes to the check object.
    pub fn all_writes(&self) -> Vec<Request> {
        self.requests().into_iter().filter(Request::is_write).collect()
    }

    /// Where the check object of this TenantCluster is.
    pub fn check_object_path(&self) -> String {
        let owner = Owner::new("default", &self.namespace, &self.name);
        format!(
            "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{}",
            CheckObject::of(&owner).key.name
        )
    }

    /// Gives the account further rights.
    pub async fn grant(&self, what: &str, rules: Value) {
        let user = format!("system:serviceaccount:default:{}", self.namespace);
        self.api.grant(&format!("{}-{what}", self.namespace), &user, &rules).await.unwrap();
    }

    /// Where a set's configuration is in this tenant.
    pub fn object_path(&self, configuration: &Value) -> String {
        path(configuration).replace("${tenant.name}", &self.name)
    }

    pub async fn object(&self, configuration: &Value) -> Option<Value> {
        self.api.find(&self.object_path(configuration)).await.unwrap()
    }

    pub async fn has(&self, configuration: &Value, pointer: &str, value: Value) -> Value {
        reaches(&self.api, &self.object_path(configuration), pointer, value).await
    }

    pub async fn loses(&self, configuration: &Value) {
        super::gone(&self.api, &self.object_path(configuration)).await;
    }

    pub async fn edit(&self, configuration: &Value, change: impl Fn(&mut Value)) -> Value {
        self.api.edit(&self.object_path(configuration), change).await.unwrap()
    }

    /// Waits until the tenant's own API server really refuses what the webhooks of `scope` should.
    pub async fn denies(&self, scope: &str) {
        eventually("a denial", async || {
            let error = self.api.try_create(&fixtures::subject(scope, "deny")).await.err();
            let message = error.and_then(|error| error.downcast::<ApiError>().ok()).map(|error| error.message);
            ensure!(message.as_ref().is_some_and(|it| it.contains("denied the request")), "{message:?}");
            Ok(())
        })
        .await;
    }

    pub async fn mutates(&self, scope: &str) {
        eventually("a mutation", async || {
            let admitted = self.api.try_create(&fixtures::subject(scope, "allow")).await?;
            ensure!(admitted["metadata"]["annotations"] == json!({"mutated": "yes"}), "{admitted}");
            Ok(())
        })
        .await;
    }

    pub async fn admits(&self, scope: &str) {
        eventually("an admission", async || self.api.try_create(&fixtures::subject(scope, "deny")).await).await;
    }
}
