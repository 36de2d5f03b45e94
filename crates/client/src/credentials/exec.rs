//! Runs an allowed exec plugin. kube would block a thread for it, three times over, with the Secret's environment.

use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use super::{Credentials, Identity, Invalid, malformed, text};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_OUTPUT: u64 = 1 << 20;
const VERSIONS: [&str; 2] = ["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"];

#[derive(Clone)]
pub(super) struct Plugin {
    /// Never empty.
    pub(super) command_line: Vec<String>,
    api_version: &'static str,
    wants_cluster: bool,
}

impl Plugin {
    /// Reads a kubeconfig's `exec` or Argo CD's `execProviderConfig`. Their `env` is left behind: it could turn any
    /// allowed command into another.
    pub(super) fn read(exec: &Value) -> Result<Option<Self>, Invalid> {
        if exec.is_null() {
            return Ok(None);
        }
        let words = [&exec["command"]].into_iter().chain(exec["args"].as_array().into_iter().flatten());
        let command_line: Option<Vec<String>> =
            words.map(|word| word.as_str().map(str::to_owned).or_else(|| text(word))).collect();
        Ok(Some(Self {
            command_line: command_line
                .ok_or_else(|| malformed("exec plugin needs a command, and text as arguments"))?,
            api_version: VERSIONS.into_iter().find(|version| exec["apiVersion"] == *version).unwrap_or(VERSIONS[1]),
            wants_cluster: exec["provideClusterInfo"] == true,
        }))
    }

    /// The identity, and how soon to run again.
    pub(super) async fn run(&self, credentials: &Credentials) -> Result<(Identity, Option<Duration>), Invalid> {
        let (program, arguments) = self.command_line.split_first().ok_or(Invalid::ExecNotAllowed)?;
        let failed = |how: String| -> Invalid { Invalid::ExecFailed(program.clone(), how) };
        let mut request =
            json!({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": {"interactive": false}});
        if self.wants_cluster {
            request["spec"]["cluster"] = json!({
                "server": credentials.server,
                "certificate-authority-data": credentials.ca,
                "tls-server-name": credentials.server_name,
            });
        }
        let child = Command::new(program)
            .args(arguments)
            .env("KUBERNETES_EXEC_INFO", request.to_string())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            // What a plugin says about its failure can hold a credential.
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| {
                failed(format!("cannot be started ({}): mount it into the controller's pod", error.kind()))
            })?;
        let output = match tokio::time::timeout(TIMEOUT, finish(child)).await {
            Ok(Ok(output)) => output,
            Ok(Err(error)) => return Err(failed(format!("failed ({error}): run it by hand to see why"))),
            Err(_) => {
                return Err(failed(format!("gave no answer in {} s: run it by hand to see why", TIMEOUT.as_secs())));
            }
        };

        let answer: Value = serde_json::from_slice(&output).unwrap_or_default();
        let status = answer.get("status").ok_or_else(|| failed("did not print an ExecCredential".to_owned()))?;
        let pem =
            |field: &str| -> Option<String> { text(&status[field]).map(|pem| BASE64_STANDARD.encode(pem + "\n")) };
        let identity = Identity {
            token: text(&status["token"]).map(Into::into),
            certificate: pem("clientCertificateData"),
            key: pem("clientKeyData").map(Into::into),
        };
        let expiry = status["expirationTimestamp"].as_str().and_then(|time| time.parse().ok());
        // An expiry in the past means that a clock is off, and running again at once would not help.
        let left =
            |expiry: Timestamp| -> Duration { Timestamp::now().duration_until(expiry).try_into().unwrap_or(TIMEOUT) };
        Ok((identity, expiry.map(|expiry| (left(expiry) / 5 * 4).max(Duration::from_secs(1)))))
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
