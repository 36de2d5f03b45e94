//! Reading certificates out of clusters.

use std::process::Command;

use base64::prelude::*;
use hookherd_pki::Certificate;
use hookherd_testbed::{Api, Issued, check};
use serde_json::{Value, json};

use super::{Tenant, World, binary, condition, eventually, run};

fn decode(text: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text.as_str().unwrap_or_default()).unwrap()).unwrap()
}

pub fn certificates(pem: &str) -> Vec<Certificate> {
    Certificate::all_in(pem.as_bytes()).unwrap()
}

/// A `kubernetes.io/tls` Secret.
#[derive(Clone, PartialEq)]
pub struct Served {
    pub pair: Issued,
    pub ca: Certificate,
}

impl Served {
    pub async fn read(api: &Api, path: &str) -> anyhow::Result<Self> {
        let secret = api.get(path).await?;
        assert_eq!(secret["type"], "kubernetes.io/tls");
        let [certificate, key, ca] = ["tls.crt", "tls.key", "ca.crt"].map(|key| decode(&secret["data"][key]));
        Ok(Self { pair: Issued { certificate, key }, ca: certificates(&ca).remove(0) })
    }

    pub fn names(&self) -> Vec<String> {
        certificates(&self.pair.certificate)[0].names().into_iter().collect()
    }
}

impl Tenant {
    /// The PEM of the first webhook.
    pub async fn bundle(&self, configuration: &Value) -> String {
        decode(&self.object(configuration).await.unwrap_or_default()["webhooks"][0]["clientConfig"]["caBundle"])
    }

    pub async fn trusts(&self, configuration: &Value, expected: &[&Certificate]) {
        eventually("the bundle", async || {
            let found = certificates(&self.bundle(configuration).await);
            check!(
                found.iter().eq(expected.iter().copied()),
                "{} certificates, not these {}",
                found.len(),
                expected.len()
            )
        })
        .await;
    }
}

impl World {
    /// `spec.ca` for a managed CA whose serving Secret is [`Self::serving_path`], with `settings` of `managed` added.
    pub fn managed(&self, mut settings: Value, keep_previous: &str) -> Value {
        settings["servingSecret"] = json!({"namespace": self.id, "name": "tls"});
        json!({"managed": settings, "keepPrevious": keep_previous})
    }

    pub fn serving_path(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets/tls", self.id)
    }

    pub async fn served(&self) -> Served {
        eventually("the serving Secret", async || Served::read(&self.hub, &self.serving_path()).await).await
    }

    pub async fn rotate_ca(&self, set: &str) -> super::Ran {
        let mut command = Command::new(binary());
        command.args(["rotate-ca", set]).env("KUBECONFIG", self.hub_cluster().admin_kubeconfig().unwrap());
        run(command).await
    }

    pub async fn ca_trusted(&self, set: &str, status: &str, words: &str) {
        eventually("CATrusted", async || {
            let set = self.hub.get(set).await?;
            let trusted = condition(&set, "CATrusted");
            check!(trusted["status"] == status && trusted["message"].to_string().contains(words), "{}", set["status"])
        })
        .await;
    }
}
