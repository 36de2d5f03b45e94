//! Clusters, tools and files as they really are.

mod files;
mod gitops;
mod hub_objects;
mod kubeconfigs;
pub mod profiles;
mod replies;
mod routes;

use std::process::{Command, Stdio};

use hookherd_testbed::tools::Tool;
use hookherd_testbed::{Scratch, fixtures, path};
use serde_json::{Value, json};

use crate::world::*;

async fn tool(tool: Tool) -> Command {
    let mut command = tokio::task::spawn_blocking(move || tool.command().unwrap()).await.unwrap();
    command.stdin(Stdio::null());
    command
}

/// kubectl and hookherd, each with a command that needs a working login, and with no environment.
async fn both_clients(dir: &Scratch) -> [Command; 2] {
    let mut commands = [tool(Tool::Kubectl).await, Command::new(binary())];
    commands[0].args(["get", "--raw", OVERRIDES, "--request-timeout=10s"]);
    commands[1].args(["override", "list"]);
    for command in &mut commands {
        command.env_clear().env("HOME", dir.path()).env("PATH", "/usr/bin:/bin").stdin(Stdio::null());
    }
    commands
}

/// Onboards a kubeconfig in a namespace that the test's sets select, and returns the TenantCluster's path.
async fn onboard(world: &World, name: &str, kubeconfig: impl AsRef<[u8]>) -> String {
    use base64::prelude::*;
    let namespace = format!("{}-outside", world.id);
    world.hub.apply(&fixtures::namespace(&namespace, json!({"test": world.id}))).await.unwrap();
    let mut secret = fixtures::secret(&namespace, name, Value::Null);
    secret["data"] = json!({"value": BASE64_STANDARD.encode(kubeconfig)});
    world.hub.create(&secret).await.unwrap();
    path(&world.hub.create(&fixtures::tenant_cluster(&namespace, name)).await.unwrap())
}
