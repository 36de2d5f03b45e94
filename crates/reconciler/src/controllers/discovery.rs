//! The loop of one hub namespace, which keeps its discovered TenantClusters in step with what calls for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{DeletionPolicy, Delivery, marks};
use hookherd_client::backoff::Backoff;
use hookherd_client::clock;
use hookherd_client::http::{CallError, call};
use hookherd_plan::discovery::{self, DiscoveryAction, Source, SourceKind};
use hookherd_plan::model::Wakeup;
use kube::api::ListParams;
use kube::core::{DynamicObject, PartialObjectMeta};
use kube::{Api, ResourceExt};
use serde_json::{Map, Value, json};
use tracing::{info, warn};

use crate::context::Context;
use crate::hub::Writer;
use crate::key::Key;
use crate::queue::{Reconciler, Requeue};

/// How long a Secret must stay gone. Some tools renew one by deleting and creating it.
const GRACE: Duration = Duration::from_secs(10);

/// The least time between two passes over one namespace.
const PAUSE: Duration = Duration::from_millis(200);

pub(super) struct DiscoveryReconciler {
    context: Arc<Context>,
    namespace: String,
    /// When each TenantCluster that nothing calls for any more is to be removed.
    removals: BTreeMap<Key, Duration>,
    backoff: Backoff,
}

impl DiscoveryReconciler {
    pub(super) fn new(context: Arc<Context>, namespace: &str) -> Self {
        Self { context, namespace: namespace.to_owned(), removals: BTreeMap::new(), backoff: Backoff::default() }
    }
}

impl Reconciler for DiscoveryReconciler {
    async fn reconcile(&mut self) -> Requeue {
        let context = &*self.context;
        let Some((candidates, clusters)) = context.store.discovered(&self.namespace) else { return Requeue::Never };
        // Where Secrets cannot be seen, their absence means nothing.
        let sees_secrets = context.settings.reads_secrets_in(&self.namespace);
        let clusters: Vec<_> = clusters
            .iter()
            .map(AsRef::as_ref)
            .filter(|it| sees_secrets || it.spec.delivery != Delivery::Direct)
            .collect();
        let earlier = std::mem::take(&mut self.removals);
        let mut wakeup = Wakeup::default();
        let mut has_failed = false;
        for action in discovery::plan(&context.settings.discover, &candidates, &clusters) {
            let key = match &action {
                DiscoveryAction::Create(cluster) => Key::of(&**cluster),
                DiscoveryAction::Relabel(cluster, ..) | DiscoveryAction::Remove(cluster, _) => Key::of(*cluster),
            };
            if matches!(action, DiscoveryAction::Remove(..)) {
                let due = earlier.get(&key).copied().unwrap_or(clock::tick() + GRACE);
                self.removals.insert(key.clone(), due);
                if due > clock::tick() {
                    wakeup.at(due);
                    continue;
                }
            }
            let _busy = context.health.busy("discovery");
            match carry_out(context, &key, &action).await {
                Ok(Some(done)) => info!(tenant = %key, "discovery {done} the TenantCluster"),
                Ok(None) => {
                    self.removals.remove(&key);
                    wakeup.at(clock::tick() + PAUSE);
                }
                Err(error) => {
                    warn!(tenant = %key, %error, "discovery cannot write the TenantCluster");
                    has_failed = true;
                }
            }
        }
        if has_failed {
            wakeup.at(clock::tick() + self.backoff.next_pause());
        } else if candidates.is_empty() && clusters.is_empty() {
            return Requeue::Never;
        } else {
            self.backoff.reset();
        }
        Requeue::Later { at: wakeup.tick(), pause: PAUSE }
    }
}

/// Returns what was done, or None if things were not as they seemed.
async fn carry_out(
    context: &Context,
    key: &Key,
    action: &DiscoveryAction<'_>,
) -> Result<Option<&'static str>, CallError> {
    let writer = Writer(context);
    Ok(match action {
        DiscoveryAction::Create(cluster) => writer.create(&**cluster).await?.then_some("created"),
        DiscoveryAction::Relabel(cluster, labels, keys) => {
            let mut patch: Map<_, _> = cluster.labels().keys().map(|key| (key.clone(), Value::Null)).collect();
            patch.extend(labels.iter().map(|(key, value)| (key.clone(), json!(value))));
            let metadata = json!({"labels": patch, "annotations": {marks::MANAGED_LABELS: keys}});
            writer.metadata(*cluster, metadata).await?.then_some("relabelled")
        }
        DiscoveryAction::Remove(_, source) if is_called_for(context, key, source).await? => None,
        // A label that vanishes from a namespace is not a decision to take the cluster's policy away.
        DiscoveryAction::Remove(cluster, source)
            if source.kind == SourceKind::Namespace && cluster.spec.deletion_policy == DeletionPolicy::Delete =>
        {
            writer.spec(*cluster, json!({"deletionPolicy": DeletionPolicy::Orphan})).await?.then_some("orphaned")
        }
        DiscoveryAction::Remove(cluster, _) => writer.delete(*cluster).await?.then_some("deleted"),
    })
}

/// Asks the server itself, in one whole list, because the watch that showed the object going may have failed since.
async fn is_called_for(context: &Context, tenant: &Key, source: &'static Source) -> Result<bool, CallError> {
    let client = context.client.clone();
    let resource = source.kind.api_resource();
    let (api, field_selector): (Api<PartialObjectMeta<DynamicObject>>, _) = match source.kind {
        SourceKind::Secret => {
            (Api::namespaced_with(client, &tenant.namespace, &resource), source.field_selector.map(str::to_owned))
        }
        SourceKind::Namespace => {
            (Api::all_with(client, &resource), Some(format!("metadata.name={}", tenant.namespace)))
        }
    };
    let params = ListParams { field_selector, ..ListParams::default().labels(source.label_selector) };
    Ok(call(api.list(&params)).await?.into_iter().any(|object| {
        // A namespace that is terminating takes the TenantCluster along by itself.
        (source.kind == SourceKind::Namespace && object.metadata.deletion_timestamp.is_some())
            || source.candidate(object.metadata).is_some_and(|candidate| candidate.name == tenant.name)
    }))
}
