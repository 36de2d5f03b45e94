//! The loop that keeps discovered TenantClusters in step with their Secrets and namespaces.

use std::collections::BTreeMap;
use std::time::Duration;

use hookherd_api::{DeletionPolicy, Delivery, TenantCluster, marks};
use hookherd_plan::discover::{self, Action, Candidate, Tool};
use hookherd_plan::fleet::Member;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::api::ListParams;
use kube::core::PartialObjectMeta;
use kube::{Api, ResourceExt};
use serde_json::{Map, Value, json};
use tracing::{info, warn};

use crate::backoff::Backoff;
use crate::client::{CallError, call};
use crate::clock;
use crate::context::Context;
use crate::hub::{Key, Writer};

/// How long a Secret must stay gone. Some tools renew one by deleting and creating it.
const GRACE: Duration = Duration::from_secs(10);

/// The least time between two looks at the whole fleet.
const PAUSE: Duration = Duration::from_millis(200);

pub(crate) async fn run(context: &Context) {
    let mut changes = context.hub.on_fleet();
    let mut removals = BTreeMap::new();
    let mut backoff = Backoff::default();
    loop {
        let members = context.hub.members();
        // Where Secrets cannot be seen, their absence means nothing.
        let is_seen = |member: &&Member| -> bool {
            member.namespace_labels.is_some()
                && (member.cluster.spec.delivery != Delivery::Direct
                    || context.settings.reads_secrets_in(&Key::of(&*member.cluster).namespace))
        };
        let clusters: Vec<&TenantCluster> = members.iter().filter(is_seen).map(|member| &*member.cluster).collect();
        let earlier = std::mem::take(&mut removals);
        let mut failed = false;
        for action in discover::plan(&context.settings.discover, &context.hub.candidates(), &clusters) {
            let key = match &action {
                Action::Create(cluster) => Key::of(&**cluster),
                Action::Relabel(cluster, ..) | Action::Remove(cluster, _) => Key::of(*cluster),
            };
            if matches!(action, Action::Remove(..)) {
                let due = earlier.get(&key).copied().unwrap_or(clock::tick() + GRACE);
                removals.insert(key.clone(), due);
                if due > clock::tick() {
                    continue;
                }
            }
            let _busy = context.health.busy("discovery");
            match carry_out(context, &key, &action).await {
                Ok(Some(done)) => info!(tenant = %key, "discovery {done} the TenantCluster"),
                Ok(None) => _ = removals.remove(&key),
                Err(error) => {
                    warn!(tenant = %key, %error, "discovery cannot write the TenantCluster");
                    failed = true;
                }
            }
        }
        let now = clock::tick();
        let retry_at = failed.then(|| now + backoff.next());
        if !failed {
            backoff.reset();
        }
        tokio::time::sleep(PAUSE).await;
        let wake_at = removals.values().copied().filter(|due| *due > now || !failed).chain(retry_at).min();
        tokio::select! { () = changes.changed() => {}, () = clock::until(wake_at) => {} }
    }
}

/// What was done, or None if things were not as they seemed.
async fn carry_out(context: &Context, key: &Key, action: &Action<'_>) -> Result<Option<&'static str>, CallError> {
    let writer = Writer(context);
    Ok(match action {
        Action::Create(cluster) => writer.create(&**cluster).await?.then_some("created"),
        Action::Relabel(cluster, labels, keys) => {
            let mut patch: Map<String, Value> = cluster.labels().keys().map(|key| (key.clone(), Value::Null)).collect();
            patch.extend(labels.iter().map(|(key, value)| (key.clone(), json!(value))));
            writer
                .metadata(*cluster, json!({"labels": patch, "annotations": {marks::MANAGED_LABELS: keys}}))
                .await?
                .then_some("relabelled")
        }
        Action::Remove(_, tool) if is_called_for(context, key, *tool).await? => None,
        // A label that vanishes is not a decision to take the shoot's policy away.
        Action::Remove(cluster, Tool::Gardener) if cluster.spec.deletion_policy == DeletionPolicy::Delete => {
            writer.spec(*cluster, json!({"deletionPolicy": DeletionPolicy::Orphan})).await?.then_some("orphaned")
        }
        Action::Remove(cluster, _) => writer.delete(*cluster).await?.then_some("deleted"),
    })
}

/// Asks the server itself, in one whole list, because the watch that showed the Secret going may have failed since.
async fn is_called_for(context: &Context, tenant: &Key, tool: Tool) -> Result<bool, CallError> {
    if tool == Tool::Gardener {
        let api: Api<PartialObjectMeta<Namespace>> = Api::all(context.client.clone());
        let params: ListParams =
            ListParams::default().labels(tool.selectors().0).fields(&format!("metadata.name={}", tenant.namespace));
        return Ok(call(api.list(&params)).await?.into_iter().any(|namespace| {
            // One that is terminating takes the TenantCluster along by itself.
            namespace.metadata.deletion_timestamp.is_some() || tool.candidate(namespace.metadata).is_some()
        }));
    }
    let api: Api<PartialObjectMeta<Secret>> = Api::namespaced(context.client.clone(), &tenant.namespace);
    let (labels, fields) = tool.selectors();
    let params: ListParams =
        ListParams { field_selector: fields.map(str::to_owned), ..ListParams::default().labels(labels) };
    let mut candidates =
        call(api.list(&params)).await?.into_iter().filter_map(|secret| tool.candidate(secret.metadata));
    Ok(candidates.any(|candidate: Candidate| candidate.name == tenant.name))
}
