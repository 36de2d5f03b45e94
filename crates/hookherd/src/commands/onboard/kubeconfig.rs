//! The kubeconfig that is stored on the hub.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hookherd_client::config::{Config, Invalid};
use hookherd_pki::tls::certificates;
use serde_json::{Value, json};

use super::objects::NAME;

/// The parts of an administrator's kubeconfig that are no credential.
pub struct Address {
    pub server: String,
    cluster: Value,
}

impl Address {
    pub fn new(admin: &Config, server: Option<&str>) -> Result<Self, Invalid> {
        let server = server.map_or_else(|| admin.server().to_string(), str::to_owned).trim_end_matches('/').to_owned();
        let mut cluster = json!({"server": server});
        if let Some(ca) = &admin.cluster().ca {
            // The CA's file may hold a key too, so only its certificates are taken.
            let blocks: Vec<_> =
                certificates(&ca.read()?).iter().map(|der| pem::Pem::new("CERTIFICATE", der.to_vec())).collect();
            let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
            cluster["certificate-authority-data"] =
                json!(BASE64_STANDARD.encode(pem::encode_many_config(&blocks, unix)));
        }
        if let Some(name) = &admin.cluster().server_name {
            cluster["tls-server-name"] = json!(name);
        }
        Ok(Self { server, cluster })
    }

    pub fn has_ca_of(&self, cluster: &Value) -> bool {
        self.cluster["certificate-authority-data"] == cluster["certificate-authority-data"]
    }

    pub fn kubeconfig(&self, token: &str) -> String {
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": NAME, "cluster": self.cluster}],
            "users": [{"name": NAME, "user": {"token": token}}],
            "contexts": [{"name": NAME, "context": {"cluster": NAME, "user": NAME}}],
            "current-context": NAME,
        });
        format!("{kubeconfig:#}\n")
    }
}
