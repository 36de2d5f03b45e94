//! The loop of one hub namespace, which keeps its discovered TenantClusters in step with what calls for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{DeletionPolicy, marks};
use hookherd_client::backoff::Backoff;
use hookherd_client::clock;
use hookherd_client::http::CallError;
use hookherd_client::watch::{Query, list};
use hookherd_plan::discovery::{self, DiscoveryAction, PassedOver, Source, SourceKind, SourceObjects};
use hookherd_plan::model::Wakeup;
use kube::ResourceExt;
use serde_json::{Map, Value, json};
use tracing::{info, warn};

use crate::context::Context;
use crate::hub::{Writer, source_api};
use crate::key::Key;
use crate::queue::{Reconciler, Requeue};
use crate::store::DiscoveryView;

/// How long a Secret or a ClusterProfile must stay gone. Some tools renew one by deleting and creating it.
const GRACE: Duration = Duration::from_secs(10);

/// The least time between two passes over one namespace.
const PAUSE: Duration = Duration::from_millis(200);

pub(super) struct DiscoveryReconciler {
    context: Arc<Context>,
    namespace: String,
    /// When each TenantCluster that nothing calls for any more is to be removed.
    removals: BTreeMap<Key, Duration>,
    /// What has been logged, and still holds.
    passed_over: BTreeSet<PassedOver>,
    backoff: Backoff,
}

impl DiscoveryReconciler {
    pub(super) fn new(context: Arc<Context>, namespace: &str) -> Self {
        Self {
            context,
            namespace: namespace.to_owned(),
            removals: BTreeMap::new(),
            passed_over: BTreeSet::new(),
            backoff: Backoff::default(),
        }
    }

    fn log_once(&mut self, passed_over: Vec<PassedOver>) {
        let logged = std::mem::replace(&mut self.passed_over, passed_over.into_iter().collect());
        for PassedOver { object, why } in self.passed_over.difference(&logged) {
            info!(namespace = self.namespace, "discovery passes over {object}, because {why}");
        }
    }
}

impl Reconciler for DiscoveryReconciler {
    async fn reconcile(&mut self) -> Requeue {
        let context = &*self.context.clone();
        let DiscoveryView { found, clusters, is_covered } = context.store.discovery_view(&self.namespace);
        let clusters: Vec<_> = clusters.iter().map(AsRef::as_ref).collect();
        let (actions, passed_over) = match is_covered {
            Some(true) => discovery::plan(&self.namespace, &found, &clusters),
            Some(false) => (Vec::new(), discovery::outside_selector(&found)),
            None => return Requeue::Never,
        };
        self.log_once(passed_over);
        let earlier = std::mem::take(&mut self.removals);
        let mut wakeup = Wakeup::default();
        let mut has_failed = false;
        for action in actions {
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
        } else if found.iter().all(|(_, objects)| objects.is_empty()) && clusters.is_empty() {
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
    let query = Query::HUB.labels(source.label_selector);
    let listed = match source.kind {
        SourceKind::Namespace => {
            list(&source_api(&context.client, source.kind, None), &query.named(&tenant.namespace)).await
        }
        _ => list(&source_api(&context.client, source.kind, Some(&tenant.namespace)), &query).await,
    };
    // A kind that the hub no longer serves has no objects.
    let listed = listed.or_else(|error| if error.code() == Some(404) { Ok(Vec::new()) } else { Err(error) })?;
    let objects = listed.into_iter().filter_map(|object| source.object(object.metadata));
    let objects: SourceObjects = objects.map(|object| (object.name.clone(), Arc::new(object))).collect();
    // A namespace that is terminating takes the TenantCluster along by itself.
    let is_leaving = source.kind == SourceKind::Namespace && objects.values().any(|object| object.is_terminating);
    Ok(is_leaving || source.calls_for(&tenant.name, &objects))
}
