//! Whether a controller is running.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::future::try_join_all;
use hookherd_client::watch::{Query, list};
use hookherd_reconciler::lease::{DURATION, holder, is_ours};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt};
use tokio::time::{Instant, sleep};

use crate::hub::Hub;
use crate::output;

/// In any of these namespaces, or without one anywhere. The hub's clock may differ from ours, so a Lease counts as held
/// only once it is seen to be renewed.
pub async fn ensure_none_is_held(hub: &Hub, namespaces: &BTreeSet<String>) -> anyhow::Result<()> {
    let mut apis: Vec<Api<Lease>> = namespaces.iter().map(|it| Api::namespaced(hub.client.clone(), it)).collect();
    apis.extend(namespaces.is_empty().then(|| Api::all(hub.client.clone())));
    let held = async || -> anyhow::Result<Vec<Lease>> {
        let all = Query::HUB;
        let lists = (try_join_all(apis.iter().map(|api| list(api, &all))).await)
            .context("cannot tell whether a controller is running")?;
        Ok(lists.into_iter().flatten().filter(|lease| is_ours(&lease.name_any()) && holder(lease).is_some()).collect())
    };
    let first = held().await?;
    let until = Instant::now() + DURATION;
    if first.is_empty() {
        return Ok(());
    }
    output::say("a controller's Lease has a holder: waiting to see whether it is renewed");
    while Instant::now() < until {
        sleep(Duration::from_millis(500)).await;
        if let Some(lease) = held().await?.iter().find(|lease| !first.contains(lease)) {
            bail!(
                "a controller is running, and would deliver everything again: {} holds the Lease {}/{}. Stop it first, or \
                 pass --ignore-controller",
                holder(lease).unwrap_or_default(),
                lease.namespace().unwrap_or_default(),
                lease.name_any()
            );
        }
    }
    Ok(())
}
