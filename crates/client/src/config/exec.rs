//! Runs an exec plugin as client-go does. kube would block a thread for it, three times over.

use std::collections::BTreeMap;
use std::io::{IsTerminal, stdin};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use hookherd_api::json::list;
use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use super::{Cluster, Invalid, Proxy, malformed, text};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_OUTPUT: u64 = 1 << 20;

#[derive(Clone)]
pub struct Plugin {
    /// This is never empty.
    pub(crate) command_line: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    api_version: &'static str,
    wants_cluster: bool,
    /// This is None unless the plugin is from a person's own kubeconfig.
    personal: Option<Personal>,
}

/// Such a plugin may wait for a person to log in, so it gets the terminal and has no deadline.
#[derive(Clone)]
struct Personal {
    may_read_stdin: bool,
    install_hint: Option<String>,
}

pub(super) struct Answer {
    pub(super) token: Option<Bytes>,
    /// The client certificate and its key.
    pub(super) pair: Option<(Bytes, Bytes)>,
    pub(super) lifetime: Option<Duration>,
}

impl Plugin {
    pub(crate) const VERSIONS: [&str; 2] = ["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"];

    /// Reads a kubeconfig's `exec`, Argo CD's `execProviderConfig` or a provider's `execConfig`.
    pub(crate) fn read(exec: &Value, folder: Option<&Path>) -> Result<Self, Invalid> {
        let word = |word: &Value| word.as_str().map(str::to_owned).or_else(|| text(word));
        let program = text(&exec["command"]).map(|command| match folder {
            Some(folder) if command.contains('/') => folder.join(command).display().to_string(),
            _ => command,
        });
        let command_line: Option<_> = [program].into_iter().chain(list(&exec["args"]).iter().map(word)).collect();
        let variable = |entry: &Value| Some((text(&entry["name"])?, word(&entry["value"]).unwrap_or_default()));
        Ok(Self {
            command_line: command_line
                .ok_or_else(|| malformed("exec plugin needs a command, and text as arguments"))?,
            env: list(&exec["env"]).iter().filter_map(variable).collect(),
            api_version: Self::VERSIONS
                .into_iter()
                .find(|version| exec["apiVersion"] == *version)
                .unwrap_or(Self::VERSIONS[1]),
            wants_cluster: exec["provideClusterInfo"] == true,
            personal: folder.map(|_| Personal {
                may_read_stdin: exec["interactiveMode"] != "Never",
                install_hint: text(&exec["installHint"]),
            }),
        })
    }

    pub(super) async fn run(&self, cluster: &Cluster) -> Result<Answer, Invalid> {
        let (program, arguments) = self.command_line.split_first().ok_or(Invalid::ExecNotAllowed)?;
        let failed = |how: String| Invalid::ExecFailed(program.clone(), how);
        let is_interactive = self.personal.as_ref().is_some_and(|it| it.may_read_stdin && stdin().is_terminal());
        let mut request =
            json!({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}});
        if self.wants_cluster {
            request["spec"]["cluster"] = cluster_info(cluster)?;
        }
        let terminal_if = |is_given: bool| if is_given { Stdio::inherit() } else { Stdio::null() };
        let child = Command::new(program)
            .args(arguments)
            .envs(&self.env)
            .env("KUBERNETES_EXEC_INFO", request.to_string())
            .stdin(terminal_if(is_interactive))
            .stdout(Stdio::piped())
            // What a tenant's plugin says can hold a credential, so it goes into no log.
            .stderr(terminal_if(self.personal.is_some()))
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| failed(format!("cannot be started ({}): {}", error.kind(), self.install_hint())))?;
        let timeout = if self.personal.is_some() { Duration::MAX } else { TIMEOUT };
        let output = match tokio::time::timeout(timeout, finish(child)).await {
            Ok(Ok(output)) => output,
            Ok(Err(error)) => return Err(failed(format!("failed ({error}): run it by hand to see why"))),
            Err(_) => {
                return Err(failed(format!("gave no answer in {} s: run it by hand to see why", TIMEOUT.as_secs())));
            }
        };
        Answer::read(&output).ok_or_else(|| {
            failed("did not print an ExecCredential with a token, or a client certificate and its key".to_owned())
        })
    }

    fn install_hint(&self) -> &str {
        match &self.personal {
            Some(personal) => personal.install_hint.as_deref().unwrap_or("install it"),
            None => "mount it into the controller's pod",
        }
    }
}

fn cluster_info(cluster: &Cluster) -> Result<Value, Invalid> {
    let ca = cluster.ca.as_ref().map(|ca| ca.read()).transpose()?;
    let mut info = json!({
        "server": cluster.server,
        "tls-server-name": cluster.server_name,
        "insecure-skip-tls-verify": cluster.is_insecure.then_some(true),
        "certificate-authority-data": ca.map(|ca| BASE64_STANDARD.encode(ca)),
        "proxy-url": if let Proxy::Url(url) = &cluster.proxy { Some(url.expose_secret()) } else { None },
    });
    if let Some(fields) = info.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    info["config"] = json!(cluster.plugin_config);
    Ok(info)
}

impl Answer {
    fn read(output: &[u8]) -> Option<Self> {
        let answer: Value = serde_json::from_slice(output).ok()?;
        let status = &answer["status"];
        let field = |name: &str| text(&status[name]).map(Bytes::from);
        let token = field("token");
        let pair = field("clientCertificateData").zip(field("clientKeyData"));
        let expiry = status["expirationTimestamp"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
        // An expiry in the past means that a clock is off, and running again at once would not help.
        let lifetime = expiry.map(|expiry| Timestamp::now().duration_until(expiry).try_into().unwrap_or(TIMEOUT));
        (token.is_some() || pair.is_some()).then_some(Self { token, pair, lifetime })
    }
}

async fn finish(mut child: Child) -> std::io::Result<Vec<u8>> {
    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        stdout.take(MAX_OUTPUT).read_to_end(&mut output).await?;
    }
    let status = child.wait().await?;
    if status.success() { Ok(output) } else { Err(std::io::Error::other(status.to_string())) }
}
