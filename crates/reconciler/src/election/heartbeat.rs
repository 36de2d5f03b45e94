//! Without an election there is no Lease to show that a controller is running, so it renews one that locks nothing.

use std::time::Duration;

use hookherd_client::http::{CallError, call, post_params};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::{Api, Client};
use tracing::debug;

use super::lease::{HEARTBEAT, RENEW_EVERY};

pub(crate) struct Heartbeat {
    api: Api<Lease>,
    stored: Option<Lease>,
}

impl Heartbeat {
    pub(crate) fn new(client: Client, namespace: &str) -> Self {
        Self { api: Api::namespaced(client, namespace), stored: None }
    }

    /// This never returns. Only `hookherd status` depends on it, so a failure stops nothing.
    pub(crate) async fn keep(&mut self) {
        loop {
            if let Err(error) = self.write(true).await {
                debug!(%error, "cannot renew the Lease {HEARTBEAT}");
            }
            tokio::time::sleep(RENEW_EVERY).await;
        }
    }

    pub(crate) async fn release(&mut self) {
        _ = tokio::time::timeout(Duration::from_millis(500), self.write(false)).await;
    }

    async fn write(&mut self, is_running: bool) -> Result<(), CallError> {
        let mut lease = match self.stored.take() {
            Some(lease) => lease,
            None => call(self.api.get_opt(HEARTBEAT)).await?.unwrap_or_default(),
        };
        lease.metadata.name = Some(HEARTBEAT.to_owned());
        lease.spec = Some(LeaseSpec {
            holder_identity: is_running.then(|| "hookherd".to_owned()),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        // An update creates a Lease that does not exist.
        self.stored = Some(call(self.api.replace(HEARTBEAT, &post_params(), &lease)).await?);
        Ok(())
    }
}
