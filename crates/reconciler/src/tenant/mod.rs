//! The task of one tenant. Its two halves share nothing but the latest status, so the hub never delays the tenant.
//!
//! There are thousands of these, mostly at rest. So what they await only now and then is boxed, and takes no room meanwhile.

mod connection;
mod credentials;
mod hub_access;
mod report;
mod worker;

use std::time::Duration;

use hookherd_api::{TenantCluster, TenantClusterStatus, marks};
use hookherd_client::backoff::Backoff;
use hookherd_client::clock;
use kube::core::FinalizerExt;
use kube_runtime::events::EventType;
use tokio::sync::watch;
use tracing::warn;

use self::connection::ConnectionManager;
use self::worker::Worker;
use crate::context::Context;
use crate::hub::Writer;
use crate::key::Key;
use crate::store::Entry;

/// Returns when the tenant is deleted, or no longer ours to manage.
pub(crate) async fn run(context: &Context, key: &Key) {
    let Some(view) = context.store.tenant(key) else { return };
    let (publish, latest) = watch::channel::<Option<TenantClusterStatus>>(None);
    let mut manager = ConnectionManager::new(context, key, Worker::new(context, key, &view.cluster, publish));
    let confirmed = tokio::select! {
        end = manager.run() => match end {
            Some(confirmed) => confirmed,
            None => return,
        },
        () = report::run(context, key, latest) => return,
        () = overdue(context, key) => false,
    };
    let left: Vec<String> = manager.worker.planner.inventory().map(ToString::to_string).collect();
    if !confirmed || !left.is_empty() {
        let left = if left.is_empty() { "nothing that is known".to_owned() } else { left.join(", ") };
        let note = format!("the clean-up of the tenant was not completed; left there: {left}");
        Box::pin(Writer(context).event(&*view.cluster, EventType::Warning, "CleanupIncomplete", &note)).await;
    }
    Box::pin(release(context, key)).await;
}

/// Returns when the tenant has been terminating for the clean-up timeout.
async fn overdue(context: &Context, key: &Key) {
    let mut signal = context.store.on_tenant(key);
    loop {
        let deadline = entry(context, key).and_then(|entry| entry.deadline(context.settings.cleanup_timeout));
        tokio::select! { () = clock::until(deadline) => return, () = signal.changed() => {} }
    }
}

/// Releases a TenantCluster that is outside `--namespace-selector`. A second controller that covers it would put the
/// finalizer back at once, so that is not fought over at full speed.
pub(crate) async fn let_go(context: &Context, key: &Key) {
    const MEMORY: Duration = Duration::from_secs(60);
    context.released.lock().retain(|_, at| *at + MEMORY > clock::tick());
    if context.released.lock().contains_key(key) {
        warn!(tenant = %key, "our finalizer is back on a tenant outside --namespace-selector: run only one controller for each hub");
        tokio::time::sleep(MEMORY / 2).await;
    }
    context.released.lock().insert(key.clone(), clock::tick());
    release(context, key).await;
    // The supervisor ends this task when it sees the finalizer gone.
    tokio::time::sleep(MEMORY / 2).await;
}

/// Removes our finalizer, and touches nothing else.
async fn release(context: &Context, key: &Key) {
    let mut backoff = Backoff::default();
    while let Some(entry) = entry(context, key).filter(|entry| entry.object.has_finalizer(marks::FINALIZER)) {
        if let Err(error) = Writer(context).finalizer(&*entry.object, false).await {
            warn!(tenant = %key, %error, "cannot remove the finalizer");
            backoff.pause().await;
        }
    }
}

fn entry(context: &Context, key: &Key) -> Option<Entry<TenantCluster>> {
    context.store.state().clusters.get(key).cloned()
}
