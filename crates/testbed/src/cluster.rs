//! etcd and kube-apiserver. There are no nodes, so no pod ever runs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::tools::Tool;
use crate::{Api, Authority, Process, Request, Scratch, audit, fixtures, free_port, http, wait};

/// Many servers that start together on few cores take long.
const STARTUP: Duration = Duration::from_secs(240);

pub struct Etcd {
    pub port: u16,
    _process: Process,
    _dir: Scratch,
}

impl Etcd {
    pub async fn start() -> Result<Arc<Self>> {
        let dir = Scratch::new()?;
        let port = free_port()?;
        let url = format!("http://127.0.0.1:{port}");
        let peer = format!("http://127.0.0.1:{}", free_port()?);
        let mut command = Tool::Etcd.command()?;
        command.arg("--data-dir").arg(dir.path().join("data"));
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url, "--listen-peer-urls", &peer]);
        // etcd 3.4 cannot be asked for progress, and the API server's caches need it.
        command.arg("--experimental-watch-progress-notify-interval=1s");
        let mut process = Process::spawn(&mut command, dir.path().join("log"))?;
        started(&mut process, "etcd", async || Ok(http::get(port, "/health").await?.0 == 200)).await?;
        Ok(Arc::new(Self { port, _process: process, _dir: dir }))
    }
}

/// Waits for a server, but not for one that has died.
async fn started(process: &mut Process, name: &str, is_ready: impl AsyncFn() -> Result<bool>) -> Result<()> {
    let is_alive = wait::within(STARTUP, name, async || {
        let is_alive = process.exited()?.is_none();
        ensure!(!is_alive || is_ready().await?, "not ready");
        Ok(is_alive)
    })
    .await;
    ensure!(is_alive.with_context(|| process.log_tail())?, "{name} ended:\n{}", process.log_tail());
    Ok(())
}

pub struct Cluster {
    pub port: u16,
    /// Signs the server's certificate, and is trusted for clients.
    pub ca: Authority,
    admin_token: String,
    process: Option<Process>,
    audit: Mutex<audit::Log>,
    dir: Scratch,
    _etcd: Arc<Etcd>,
}

impl Cluster {
    /// `name` must be unique among the servers that share `etcd`.
    pub async fn start(etcd: &Arc<Etcd>, name: &str, extra_arguments: &[&str]) -> Result<Self> {
        let dir = Scratch::new()?;
        let port = free_port()?;
        let ca = Authority::new(name)?;
        let serving = ca.issue(name, &["127.0.0.1", "localhost", "kubernetes"])?;
        let admin_token: String =
            rcgen::KeyPair::generate()?.public_key_raw().iter().take(20).map(|b| format!("{b:02x}")).collect();
        let mut command = Tool::ApiServer.command()?;
        for (flag, file, content) in [
            ("--tls-cert-file", "tls.crt", serving.certificate),
            ("--tls-private-key-file", "tls.key", serving.key),
            ("--client-ca-file", "ca.crt", ca.pem()),
            ("--token-auth-file", "tokens", format!("{admin_token},admin,admin,system:masters\n")),
            ("--audit-policy-file", "audit.json", audit::policy().to_string()),
            ("--audit-log-path", "audit.log", String::new()),
        ] {
            command.arg(flag).arg(dir.write(file, content)?);
        }
        let signer = crate::pki::key()?;
        command.arg("--service-account-key-file").arg(dir.write("sa.pub", signer.public_key_pem())?);
        command.arg("--service-account-signing-key-file").arg(dir.write("sa.key", signer.serialize_pem())?);
        command.args([
            format!("--etcd-servers=http://127.0.0.1:{}", etcd.port),
            format!("--etcd-prefix=/{name}"),
            format!("--secure-port={port}"),
            format!("--service-account-issuer=https://{name}.invalid"),
        ]);
        command.args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.96.0.0/16",
            "--authorization-mode=RBAC",
            // The log is read while it grows, so it must not be rotated.
            "--audit-log-maxsize=10000",
            // etcd 3.4 cannot serve streaming lists.
            "--feature-gates=WatchList=false",
        ]);
        let mut process = Process::spawn(command.args(extra_arguments), dir.path().join("log"))?;
        let mut cluster =
            Self { port, ca, admin_token, process: None, audit: Mutex::default(), dir, _etcd: etcd.clone() };
        let api = cluster.admin()?;
        // A new server may report that it is ready some seconds before it has made its own Service.
        let own_service = "/api/v1/namespaces/default/services/kubernetes";
        let is_ready = async || Ok(api.get("/readyz").await? == "ok" && api.find(own_service).await?.is_some());
        started(&mut process, name, is_ready).await?;
        cluster.process = Some(process);
        Ok(cluster)
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// For this cluster behind `server`, which may be a relay.
    pub fn kubeconfig(&self, server: &str, token: &str) -> Value {
        fixtures::kubeconfig(
            json!({"server": server, "certificate-authority-data": self.ca.base64()}),
            json!({"token": token}),
        )
    }

    pub fn admin_kubeconfig(&self) -> Result<PathBuf> {
        let path = self.dir.path().join("admin.kubeconfig");
        if path.exists() {
            return Ok(path);
        }
        // Somebody may be reading it while it is written.
        let draft = tempfile::NamedTempFile::new_in(self.dir.path())?;
        serde_json::to_writer(&draft, &self.kubeconfig(&self.url(), &self.admin_token))?;
        draft.persist(&path)?;
        Ok(path)
    }

    pub fn admin(&self) -> Result<Api> {
        Api::new(&self.kubeconfig(&self.url(), &self.admin_token))
    }

    /// Every request so far of a ServiceAccount.
    pub fn requests(&self, namespace: &str, account: &str) -> Result<Vec<Request>> {
        let user = format!("system:serviceaccount:{namespace}:{account}");
        self.audit.lock().requests(&self.dir.path().join("audit.log"), &user)
    }

    /// Starts a real kube-controller-manager with only these controllers.
    pub fn controller_manager(&self, controllers: &str) -> Result<Process> {
        let mut command = Tool::ControllerManager.command()?;
        command.arg("--kubeconfig").arg(self.admin_kubeconfig()?);
        command.arg("--service-account-private-key-file").arg(self.dir.path().join("sa.key"));
        command.arg("--root-ca-file").arg(self.dir.path().join("ca.crt"));
        command.args(["--leader-elect=false", "--secure-port=0", &format!("--controllers={controllers}")]);
        Process::spawn(&mut command, self.dir.path().join("controller-manager.log"))
    }
}
