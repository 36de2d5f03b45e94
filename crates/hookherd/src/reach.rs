//! Going to many clusters at once, for the commands that do not leave that to the controller.

use std::num::NonZeroUsize;
use std::process::ExitCode;

use futures::{StreamExt, stream};
use hookherd_api::{Reason, TenantCluster, Verdict};
use hookherd_client::credentials::AllowedCommand;
use hookherd_client::http::CallError;
use hookherd_client::tenant::TenantClient;

use crate::hub::Hub;

#[derive(clap::Args)]
pub struct Reach {
    /// A whole command line that a Secret may name as its exec plugin, as for `run`. Repeatable
    #[arg(long, value_name = "COMMAND")]
    allow_exec: Vec<AllowedCommand>,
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
        TenantClient::from_secret(&hub.client, cluster, &self.allow_exec).await
    }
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
