//! Whether a controller is running. Without one, every status is as it was last written.

use std::time::Duration;

use futures::future::try_join_all;
use hookherd_api::WebhookSet;
use hookherd_client::http::call;
use hookherd_reconciler::lease::{FLEET, HEARTBEAT, RENEW_EVERY, holder};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use tokio::time::{Instant, sleep};

use crate::hub::Hub;

#[derive(Clone, Copy, PartialEq)]
pub enum Proof {
    /// A Lease that was renewed a moment ago will do.
    Recent,
    /// The Lease must be seen to be renewed, which takes up to two seconds.
    Fresh,
}

/// This is None if that cannot be known, because there is no Lease or the user may not read it.
pub async fn is_running(hub: &Hub, sets: &[WebhookSet], proof: Proof) -> Option<bool> {
    let controller = sets.iter().find_map(|set| set.status.as_ref()?.controller.as_ref())?;
    let api = Api::<Lease>::namespaced(hub.client.clone(), &controller.namespace);
    let held = async || {
        let leases = try_join_all([FLEET, HEARTBEAT].map(|name| call(api.get_opt(name)))).await.ok()?;
        leases
            .iter()
            .any(Option::is_some)
            .then(|| leases.into_iter().flatten().filter(|it| holder(it).is_some()).collect::<Vec<_>>())
    };
    let patience = RENEW_EVERY * 2;
    let is_recent = |lease: &Lease| {
        let time = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
        time.is_some_and(|time| Timestamp::now().duration_since(time.0).unsigned_abs() < patience)
    };
    let first = held().await?;
    if first.is_empty() || (proof == Proof::Recent && first.iter().any(is_recent)) {
        return Some(!first.is_empty());
    }
    // The controller's clock may differ from ours.
    let until = Instant::now() + patience;
    while Instant::now() < until {
        sleep(Duration::from_millis(250)).await;
        if held().await?.iter().any(|lease| !first.contains(lease)) {
            return Some(true);
        }
    }
    Some(false)
}
