//! Going to many clusters at once, for the commands that do not leave that to the controller.

use std::fmt::Debug;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use futures::{StreamExt, stream};
use hookherd_api::{CredentialSource, Reason, TenantCluster, Verdict};
use hookherd_client::config::{Config, Invalid};
use hookherd_client::credentials::{self, AllowedCommand, ClusterProfile, Providers};
use hookherd_client::http::{CallError, call};
use hookherd_client::tenant::{TenantClient, invalid_credentials};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};
use serde::de::DeserializeOwned;

use crate::cluster::KUBECONFIG;
use crate::hub::Hub;

#[derive(clap::Args)]
pub struct Reach {
    /// A whole command line that a Secret may name as its exec plugin, as for `run`. Repeatable
    #[arg(long, value_name = "COMMAND")]
    allow_exec: Vec<AllowedCommand>,
    /// The plugins for tenants that are reached through a ClusterProfile, as for `run`
    #[arg(long, value_name = "FILE", value_parser = providers)]
    clusterprofile_provider_file: Option<Providers>,
    #[command(flatten)]
    pub parallel: Parallel,
}

#[derive(clap::Args)]
pub struct Parallel {
    /// How many clusters are worked on at once
    #[arg(long, value_name = "N", default_value = "64")]
    concurrency: NonZeroUsize,
    /// How long each cluster may take
    #[arg(long, value_name = "DURATION", default_value = "1m")]
    timeout: humantime::Duration,
}

impl Reach {
    pub async fn connect(&self, hub: &Hub, cluster: &TenantCluster) -> Result<TenantClient, Verdict> {
        let no_source = || Verdict::new(Reason::SecretMissing, "the TenantCluster has no secretRef");
        let source = cluster.spec.credential_source().ok_or_else(no_source)?;
        let namespace = cluster.namespace().unwrap_or_default();
        let place = source.in_namespace(&namespace);
        let server = cluster.spec.server.as_deref();
        let config = match &source {
            CredentialSource::Secret(name) => {
                let secret: Secret = fetch(Api::namespaced(hub.client.clone(), &namespace), name, &place).await?;
                let key = cluster.spec.secret_ref.as_ref().and_then(|secret| secret.key.as_deref());
                credentials::from_secret(&secret.data.unwrap_or_default(), key, server, &self.allow_exec)
            }
            CredentialSource::ClusterProfile(name) => {
                let profile: ClusterProfile =
                    fetch(Api::namespaced(hub.client.clone(), &namespace), name, &place).await?;
                self.clusterprofile_provider_file.clone().unwrap_or_default().config(&profile.status, server)
            }
        };
        TenantClient::for_command(&config.map_err(|why| invalid_credentials(&place, &why))?, &place).await
    }
}

async fn fetch<K: Clone + Debug + DeserializeOwned>(api: Api<K>, name: &str, place: &str) -> Result<K, Verdict> {
    let unread = |error: CallError| {
        Verdict::new(on_hub(error.clone()).reason, format!("{place} cannot be read from the hub: {error}"))
    };
    let object = call(api.get_opt(name)).await.map_err(unread)?;
    object.ok_or_else(|| Verdict::new(Reason::SecretMissing, format!("{place} does not exist")))
}

/// Connects with one context of a person's own kubeconfig.
pub async fn connect_context(config: &Result<Config, Invalid>) -> Result<TenantClient, Verdict> {
    let config = config.as_ref().map_err(|why| invalid_credentials(KUBECONFIG, why))?;
    TenantClient::for_command(config, KUBECONFIG).await
}

pub fn providers(path: &str) -> Result<Providers, String> {
    Providers::load(path.as_ref()).map_err(|error| format!("{error:#}"))
}

impl Parallel {
    /// The result of each job, in their order. A slow one keeps no other from starting.
    pub async fn each<T>(
        &self,
        jobs: impl IntoIterator<Item = impl Future<Output = Result<T, Verdict>>>,
    ) -> Vec<Result<T, Verdict>> {
        let late =
            |_| Err(Verdict::new(Reason::Unreachable, format!("not done within the --timeout of {}", self.timeout)));
        let bounded = jobs.into_iter().enumerate().map(|(index, job)| async move {
            (index, tokio::time::timeout(self.timeout.into(), job).await.unwrap_or_else(late))
        });
        let mut results: Vec<(usize, Result<T, Verdict>)> =
            stream::iter(bounded).buffer_unordered(self.concurrency.get()).collect().await;
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}

/// A call to the hub that failed on behalf of one tenant.
pub fn on_hub(error: CallError) -> Verdict {
    let reason = if error.code() == Some(403) { Reason::Forbidden } else { Reason::Unreachable };
    Verdict::new(reason, format!("on the hub: {error}"))
}

/// A cluster that was missed is never fine, and with all of them missed the command could not run.
pub fn exit_code(has_findings: bool, missed: usize, clusters: usize) -> ExitCode {
    ExitCode::from(if missed > 0 && missed == clusters { 2 } else { u8::from(has_findings || missed > 0) })
}
