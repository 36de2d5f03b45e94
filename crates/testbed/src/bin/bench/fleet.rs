//! Tenants on real API servers.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use hookherd_testbed::{Api, Cluster, Relay, fixtures};
use serde_json::{Value, json};

use crate::hub::Hub;

pub struct Server {
    pub cluster: Cluster,
    pub admin: Api,
    /// The way to a tenth of its tenants.
    pub relay: Relay,
}

pub struct Tenant {
    pub name: String,
    pub server: usize,
    pub is_relayed: bool,
    /// Straight to its server, with another token than hookherd's. A server remembers a token's check for 10 s, so with
    /// one for both, a run would profit from the run before.
    pub kubeconfig: Value,
}

pub struct Fleet {
    pub servers: Vec<Server>,
    pub tenants: Vec<Tenant>,
}

impl Server {
    pub async fn start(hub: &Hub, name: &str) -> Result<Self> {
        let cluster = Cluster::start(&hub.etcd, name, &[]).await?;
        let admin = cluster.admin()?;
        // One binding for all, since a real tenant's authorizer does not search through its neighbours'.
        let mut rules = fixtures::tenant_rules();
        rules[0]["verbs"] = json!(["*"]);
        admin.grant("tenants", "nobody", &rules).await?;
        let everybody = json!({"subjects": [{"kind": "Group", "name": "system:serviceaccounts"}]});
        admin.merge("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/tenants", &everybody).await?;
        Ok(Self { relay: Relay::start(cluster.port).await?, cluster, admin })
    }

    /// Makes an account, and returns a token of it.
    pub async fn account(&self, name: &str) -> Result<String> {
        let metadata = json!({"namespace": "default", "name": name});
        self.admin.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await?;
        self.admin.token("default", name).await
    }
}

impl Fleet {
    pub async fn start(hub: &Hub, count: usize) -> Result<Self> {
        let mut servers = Vec::new();
        for index in 0..count {
            servers.push(Server::start(hub, &format!("tenants{index}")).await?);
        }
        Ok(Self { servers, tenants: Vec::new() })
    }

    /// Onboards tenants until there are `count`. Each has an account, and so a connection, of its own.
    pub async fn grow(&mut self, hub: &Hub, count: usize) -> Result<()> {
        while self.tenants.len() < count {
            // Real tenants have processors of their own. These share ours, and time out if all are delivered to at once.
            let batch = (self.tenants.len()..count).take(20);
            let new = try_join_all(batch.map(|index| self.onboard(hub, index))).await?;
            self.tenants.extend(new);
            hub.all_ready(self.tenants.len()).await?;
        }
        Ok(())
    }

    async fn onboard(&self, hub: &Hub, index: usize) -> Result<Tenant> {
        let name = format!("t{index}");
        let server = index % self.servers.len();
        let Server { cluster, admin, relay } = &self.servers[server];
        let is_relayed = index / self.servers.len() % 10 == 9;
        let token = self.servers[server].account(&name).await?;
        let kubeconfig = cluster.kubeconfig(&if is_relayed { relay.url() } else { cluster.url() }, &token);
        hub.api.create(&hub.prepare(&name, &kubeconfig).await?).await?;
        let second = admin.token("default", &name).await?;
        ensure!(second != token, "the server issued the same token twice");
        Ok(Tenant { name, server, is_relayed, kubeconfig: cluster.kubeconfig(&cluster.url(), &second) })
    }
}
