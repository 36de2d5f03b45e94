//! A hub, tenants on real API servers, and the controller between them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use hookherd_testbed::fixtures::{self, VALIDATING};
use hookherd_testbed::{Api, Backend, Cluster, Controller, Etcd, Relay, Scratch, check, install_crds, path, wait};
use serde_json::{Value, json};

/// For what takes as long as the fleet is large.
pub const PATIENCE: Duration = Duration::from_secs(600);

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
    pub hub: Api,
    pub servers: Vec<Server>,
    pub tenants: Vec<Tenant>,
    pub dir: Scratch,
    pub controller: Controller,
    backend: Backend,
    binary: PathBuf,
    _hub: Cluster,
}

fn spawn(binary: &Path, dir: &Scratch) -> Result<Controller> {
    let mut run = Command::new(binary);
    Controller::spawn(run.args(["run", "--kubeconfig"]).arg(dir.path().join("hub")), dir.path().join("log"))
}

impl Fleet {
    pub async fn start(binary: &Path, count: usize) -> Result<Self> {
        let etcd = Etcd::start().await?;
        let dir = Scratch::new()?;
        let cluster = Cluster::start(&etcd, "hub", &[]).await?;
        let hub = cluster.admin()?;
        install_crds(binary, &hub).await?;
        let token = hub.account("hookherd", &json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}])).await?;
        dir.write("hub", cluster.kubeconfig(&cluster.url(), &token).to_string())?;
        let mut servers = Vec::new();
        for index in 0..count {
            let cluster = Cluster::start(&etcd, &format!("tenants{index}"), &[]).await?;
            let admin = cluster.admin()?;
            // One binding for all, since a real tenant's authorizer does not search through its neighbours'.
            let mut rules = fixtures::tenant_rules();
            rules[0]["verbs"] = json!(["*"]);
            admin.grant("tenants", "nobody", &rules).await?;
            let everybody = json!({"subjects": [{"kind": "Group", "name": "system:serviceaccounts"}]});
            admin.merge("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/tenants", &everybody).await?;
            servers.push(Server { relay: Relay::start(cluster.port).await?, cluster, admin });
        }
        let controller = spawn(binary, &dir)?;
        let backend = Backend::start().await?;
        Ok(Self {
            hub,
            servers,
            tenants: Vec::new(),
            dir,
            controller,
            backend,
            binary: binary.to_owned(),
            _hub: cluster,
        })
    }

    pub async fn restart(&mut self) -> Result<()> {
        self.controller.stop().await?;
        self.controller = spawn(&self.binary, &self.dir)?;
        Ok(())
    }

    /// Onboards tenants until there are `count`. Each has an account, and so a connection, of its own.
    pub async fn grow(&mut self, count: usize) -> Result<()> {
        let new: Vec<Tenant> =
            stream::iter(self.tenants.len()..count).map(|index| self.onboard(index)).buffered(8).try_collect().await?;
        self.tenants.extend(new);
        Ok(())
    }

    async fn onboard(&self, index: usize) -> Result<Tenant> {
        let name = format!("t{index}");
        let server = index % self.servers.len();
        let Server { cluster, admin, relay } = &self.servers[server];
        let is_relayed = index / self.servers.len() % 10 == 9;
        admin.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": "default", "name": name}})).await?;
        let token = admin.token("default", &name).await?;
        let kubeconfig = cluster.kubeconfig(&if is_relayed { relay.url() } else { cluster.url() }, &token);
        self.hub.create(&fixtures::namespace(&name, json!({"env": "bench"}))).await?;
        self.hub.create(&fixtures::secret(&name, &name, json!({"kubeconfig": kubeconfig.to_string()}))).await?;
        self.hub.create(&fixtures::tenant_cluster(&name, &name)).await?;
        let second = admin.token("default", &name).await?;
        ensure!(second != token, "the server issued the same token twice");
        Ok(Tenant { name, server, is_relayed, kubeconfig: cluster.kubeconfig(&cluster.url(), &second) })
    }

    /// `${tenant.name}` may stand for the tenant.
    pub fn configuration(&self, prefix: &str, tenant: &str, timeout: i32) -> Value {
        let mut configuration =
            fixtures::configuration(VALIDATING, &format!("{prefix}-{tenant}"), &self.backend, "bench");
        configuration["webhooks"][0]["timeoutSeconds"] = json!(timeout);
        configuration
    }

    pub fn set(&self, name: &str, timeout: i32) -> Value {
        fixtures::webhook_set(name, json!({"env": "bench"}), vec![self.configuration(name, "${tenant.name}", timeout)])
    }

    /// Waits until the set's present spec is reported ready in `count` tenants.
    pub async fn ready(&self, name: &str, count: usize) -> Result<()> {
        let is_ready = async || -> Result<()> {
            let set = self.hub.get(&path(&self.set(name, 1))).await?;
            check!(
                set["status"]["observedGeneration"] == set["metadata"]["generation"]
                    && set["status"]["tenants"]["ready"] == count,
                "{}",
                set["status"]
            )
        };
        wait::within(PATIENCE, "the set", is_ready).await.with_context(|| self.controller.process.log_tail())
    }

    pub async fn add_set(&self, name: &str) -> Result<()> {
        self.hub.create(&self.set(name, 10)).await?;
        self.ready(name, self.tenants.len()).await
    }
}
