//! The hub half of a tenant's task: its finalizer, its status and its Events.

use std::time::Duration;

use hookherd_api::{Reason, TenantClusterStatus, first_few, marks};
use hookherd_client::backoff::Backoff;
use hookherd_client::clock;
use kube::core::FinalizerExt;
use kube_runtime::events::EventType;
use tokio::sync::watch;
use tracing::warn;

use super::entry;
use crate::context::Context;
use crate::hub::{Transitions, Writer};
use crate::key::Key;

/// Folds a burst of verdicts into one.
const VERDICT_DELAY: Duration = Duration::from_millis(100);

/// `Progressing` is worth a write only if it lasts.
const PROGRESS_DELAY: Duration = Duration::from_secs(2);

/// The other tenants' writes go first, but not for ever.
const LONGEST_DELAY: Duration = Duration::from_secs(8);

/// Returns when the TenantCluster is gone. Until `latest` has a first verdict, the stored status stands.
pub(super) async fn run(context: &Context, key: &Key, mut latest: watch::Receiver<Option<TenantClusterStatus>>) {
    let writer = Writer(context);
    let mut signal = context.store.on_cluster(key);
    let mut transitions = None;
    let mut differs_since = None;
    let mut backoff = Backoff::default();
    let mut slot = None;
    while let Some(entry) = entry(context, key) {
        let cluster = entry.object;
        let stored = cluster.status.as_ref();
        let (delay, status) = {
            let latest = latest.borrow_and_update();
            let new = latest.as_ref().filter(|new| Some(*new) != stored);
            (new.map(delay), new.filter(|_| slot.is_some()).cloned())
        };
        differs_since = delay.map(|_| differs_since.unwrap_or_else(clock::tick));
        let quiet_at = if slot.is_some() { Duration::ZERO } else { context.limits.quiet_at() };
        let due =
            differs_since.zip(delay).map(|(since, delay)| (since + delay).max(quiet_at.min(since + LONGEST_DELAY)));
        let needs_finalizer = entry.deletion.is_none() && !cluster.has_finalizer(marks::FINALIZER);
        if !needs_finalizer && due.is_none_or(|due| due > clock::tick()) {
            slot = None;
            tokio::select! { _ = latest.changed() => {}, () = signal.changed() => {}, () = clock::until(due) => {} }
            continue;
        }

        if slot.is_none() {
            // The queue can be long, so the status is read again at its end.
            drop(cluster);
            slot = Some(context.status_slots.acquire().await);
            continue;
        }

        let result = Box::pin(async {
            let _busy = context.health.busy(format!("the status of {key}"));
            let Some(status) = status.filter(|_| !needs_finalizer) else {
                return writer.finalizer(&*cluster, true).await;
            };
            let written = writer.status(&*cluster, &status).await?;
            if written {
                differs_since = None;
                if let Some(note) = stored.and_then(|old| left_behind(old, &status)) {
                    writer.event(&*cluster, EventType::Warning, "ClusterChanged", &note).await;
                }
                let transitions =
                    transitions.get_or_insert_with(|| Transitions::since(stored.map(|old| &old.conditions)));
                transitions.tell(writer, &*cluster, &status.conditions).await;
            }
            Ok(written)
        })
        .await;
        slot = None;
        match result {
            Ok(_) => backoff.reset(),
            Err(error) => {
                warn!(tenant = %key, %error, "cannot write the TenantCluster");
                backoff.pause().await;
            }
        }
    }
}

/// Says what stays in the cluster that the credentials reached before, if they now reach another.
fn left_behind(old: &TenantClusterStatus, new: &TenantClusterStatus) -> Option<String> {
    let (before, now) = old.cluster_id.as_ref().zip(new.cluster_id.as_ref()).filter(|(before, now)| before != now)?;
    let objects = old.sets.iter().flat_map(|set| &set.objects).map(|object| format!("{}/{}", object.kind, object.name));
    let objects: Vec<_> = objects.collect();
    let left = if objects.is_empty() { "nothing".to_owned() } else { first_few(&objects, 10) };
    Some(format!(
        "the credentials now reach another cluster, whose kubernetes Service has the UID {now} and not {before}. Left in the \
         first, and no longer kept up to date: {left}"
    ))
}

fn delay(status: &TenantClusterStatus) -> Duration {
    if status.sets.iter().any(|set| set.reason == Reason::Progressing) { PROGRESS_DELAY } else { VERDICT_DELAY }
}
