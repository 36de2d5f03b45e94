//! Puts what a watch shows into the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use hookherd_api::{DeletionPolicy, TenantCluster, WebhookSet};
use hookherd_client::clock;
use hookherd_client::http::{CallError, call};
use hookherd_client::watch::Decoded;
use hookherd_plan::model::WatchEvent;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::Patch;
use kube::core::{ApiResource, DynamicObject, ObjectMeta, PartialObjectMeta};
use kube::{Api, Client, CustomResourceExt};
use serde_json::json;
use tracing::warn;

use super::writer::patch_params;
use crate::context::Context;
use crate::key::Key;
use crate::store::{Deletion, Flawed, WatchedKind};

/// The finalizer that `kubectl delete --cascade=orphan` adds.
const ORPHAN: &str = "orphan";

/// What the store is to have of one object.
pub(super) struct Update<S: WatchedKind> {
    kept: Option<S::Kept>,
    flawed: Option<Flawed>,
}

impl<S: WatchedKind> Update<S> {
    const GONE: Self = Self { kept: None, flawed: None };

    pub(super) fn of(source: S, object: Decoded<S::Object>) -> (Key, Self) {
        let ((key, kept), flaw) = match object {
            Decoded::Whole(object) => (source.keep(object), None),
            Decoded::Mended(object, flaw) => (source.keep(object), Some(flaw)),
            Decoded::Unreadable(flaw) => {
                let key = Key::of_metadata(&flaw.metadata);
                warn!(object = %key, "one of the hub's {} cannot be read, and is ignored", source.plural());
                ((key, None), Some(flaw))
            }
        };
        let flawed = S::OWN.zip(flaw).map(|(resource, flaw)| Flawed {
            resource,
            flaw: Arc::from(flaw),
            is_usable: kept.is_some(),
        });
        (key, Self { kept, flawed })
    }
}

/// Fails if a deletion could not be looked into. The rest is applied, and the next list brings that one again.
pub(super) async fn apply<S: WatchedKind>(
    context: &Context,
    source: S,
    namespace: Option<&str>,
    event: WatchEvent<(Key, Update<S>)>,
) -> Result<(), CallError> {
    let store = &context.store;
    let mut updates = BTreeMap::new();
    match event {
        WatchEvent::Changed((key, update)) => _ = updates.insert(key, update),
        WatchEvent::Deleted((key, _)) => _ = updates.insert(key, Update::GONE),
        WatchEvent::Listed(objects) => {
            let mut state = store.state();
            let flawed = state.flawed.get(S::PLURAL).into_iter().flat_map(BTreeMap::keys);
            updates.extend(flawed.map(|key| (key.clone(), Update::GONE)));
            // Records are keyed by their set, and have only the one watch.
            let known = source.cache(&mut state).keys();
            let listed =
                |key: &&Key| -> bool { key.namespace.is_empty() || namespace.is_none_or(|name| name == key.namespace) };
            updates.extend(known.filter(listed).map(|key| (key.clone(), Update::GONE)).chain(objects));
        }
    }

    let mut uninstalling = None;
    let mut postponed = Vec::new();
    for (key, Update { kept, .. }) in &mut updates {
        let Some((metadata, deletion)) = kept.as_mut().and_then(S::terminating) else { continue };
        *deletion = (source.cache(&mut store.state()).get_mut(key).and_then(S::terminating))
            .and_then(|(known, deletion)| deletion.filter(|_| known.uid == metadata.uid));
        if deletion.is_none() {
            if uninstalling.is_none() {
                uninstalling = Some(is_uninstalling(&context.client).await);
            }
            match uninstalling {
                Some(Ok(uninstalling)) => {
                    *deletion =
                        Some(Deletion { since: clock::tick(), uninstalling, orphans: false, is_policy_stored: false })
                }
                _ => postponed.push(key.clone()),
            }
        }
        let Some((deletion, resource)) = deletion.as_mut().zip(S::OWN) else { continue };
        deletion.orphans |= metadata.finalizers.iter().flatten().any(|name| name == ORPHAN);
        if deletion.orphans && !deletion.is_policy_stored {
            deletion.is_policy_stored = store_orphan_policy(&context.client, &resource(), key, metadata).await;
        }
    }
    for key in &postponed {
        updates.remove(key);
    }

    let mut state = store.state();
    for (key, Update { kept, flawed }) in updates {
        let of_kind = state.flawed.entry(S::PLURAL).or_default();
        of_kind.remove(&key);
        if let Some(flawed) = flawed {
            of_kind.insert(key.clone(), flawed);
            store.flaws_changed.send_replace(());
        }
        let old = match kept {
            Some(kept) => source.cache(&mut state).insert(key.clone(), kept),
            None => source.cache(&mut state).remove(&key),
        };
        S::announce(store, &mut state, &key, old);
    }
    uninstalling.transpose().map(drop)
}

/// Asked of the server before a deletion is acted on, because a watch on CRDs could lag behind the one that shows it.
async fn is_uninstalling(client: &Client) -> Result<bool, CallError> {
    let crds: Api<PartialObjectMeta<CustomResourceDefinition>> = Api::all(client.clone());
    for name in [TenantCluster::crd_name(), WebhookSet::crd_name()] {
        if call(crds.get_opt(name)).await?.is_none_or(|crd| crd.metadata.deletion_timestamp.is_some()) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The garbage collector removes its finalizer within moments, and the next controller must still know of it. Returns
/// whether the write went through. If not, the next change to the object brings another try.
async fn store_orphan_policy(client: &Client, resource: &ApiResource, key: &Key, metadata: &ObjectMeta) -> bool {
    let api: Api<DynamicObject> = match &metadata.namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, resource),
        None => Api::all_with(client.clone(), resource),
    };
    let patch = json!({"metadata": {"uid": metadata.uid}, "spec": {"deletionPolicy": DeletionPolicy::Orphan}});
    let failed = |error: &CallError| {
        warn!(kind = resource.kind, object = %key, %error, "cannot store that it was deleted with --cascade=orphan");
    };
    call(api.patch(&key.name, &patch_params(), &Patch::Merge(patch))).await.inspect_err(failed).is_ok()
}
