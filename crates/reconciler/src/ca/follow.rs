//! Watches single objects by name, for as long as they are asked for. RBAC can grant that for one name alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::StreamExt;
use hookherd_api::ObjectRef;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client, ResourceExt};
use kube_runtime::watcher;
use tokio::sync::{Notify, watch::Receiver, watch::Sender};
use tokio_util::task::AbortOnDropHandle;

use crate::backoff::Backoff;
use crate::client::{CallError, DEADLINE};
use crate::watch::{Sighting, watch};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Kind {
    Secret,
    ConfigMap,
    Certificate,
}

pub(super) type Seen = Result<Option<Arc<DynamicObject>>, CallError>;

/// What was last seen, once anything was, and the task that sees it.
type Follower = (Receiver<Option<Seen>>, AbortOnDropHandle<()>);

pub(super) struct Followed {
    client: Client,
    watches: BTreeMap<(Kind, ObjectRef), Follower>,
    asked: BTreeSet<(Kind, ObjectRef)>,
    changes: Arc<Notify>,
}

impl Followed {
    pub(super) fn new(client: Client) -> Self {
        Self { client, watches: BTreeMap::new(), asked: BTreeSet::new(), changes: Arc::default() }
    }

    pub(super) fn api(&self, kind: Kind, object: &ObjectRef) -> Api<DynamicObject> {
        let group = if kind == Kind::Certificate { "cert-manager.io" } else { "" };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", &format!("{kind:?}")));
        Api::namespaced_with(self.client.clone(), &object.namespace, &resource)
    }

    pub(super) async fn get(&mut self, kind: Kind, object: &ObjectRef) -> Seen {
        self.wait_for(kind, object, |_| true).await
    }

    /// Returns once the watch shows something other than `old`, as it does after a write.
    pub(super) async fn past(&mut self, kind: Kind, object: &ObjectRef, old: Option<&DynamicObject>) -> Seen {
        let version = old.and_then(ResourceExt::resource_version);
        self.wait_for(kind, object, |new| new.and_then(ResourceExt::resource_version) != version).await
    }

    async fn wait_for(
        &mut self,
        kind: Kind,
        object: &ObjectRef,
        fits: impl Fn(Option<&DynamicObject>) -> bool,
    ) -> Seen {
        let api = self.api(kind, object);
        let changes = self.changes.clone();
        self.asked.insert((kind, object.clone()));
        let (seen, _) = self.watches.entry((kind, object.clone())).or_insert_with(|| {
            let sender = Sender::new(None);
            (
                sender.subscribe(),
                AbortOnDropHandle::new(tokio::spawn(follow(api, object.name.clone(), sender, changes))),
            )
        });
        let is_answer = |seen: &Option<Seen>| {
            seen.as_ref().is_some_and(|seen| seen.as_ref().map_or(true, |it| fits(it.as_deref())))
        };
        let answer = tokio::time::timeout(DEADLINE, seen.wait_for(is_answer)).await;
        answer.ok().and_then(|seen| seen.ok()?.clone()).unwrap_or(Err(CallError::Timeout))
    }

    /// Ends the watches that were not asked for since the last call.
    pub(super) fn sweep(&mut self) {
        let asked = std::mem::take(&mut self.asked);
        self.watches.retain(|key, _| asked.contains(key));
    }

    pub(super) async fn changed(&self) {
        self.changes.notified().await;
    }
}

async fn follow(api: Api<DynamicObject>, name: String, seen: Sender<Option<Seen>>, changes: Arc<Notify>) {
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let mut backoff = Backoff::default();
    loop {
        let mut sightings = watch(api.clone(), config.clone(), Arc::new);
        while let Some(sighting) = sightings.next().await {
            if matches!(sighting, Ok(Sighting::Changed(_) | Sighting::Deleted(_))) {
                backoff.reset();
            }
            seen.send_replace(Some(sighting.map(|sighting| match sighting {
                Sighting::Listed(mut objects) => objects.pop(),
                Sighting::Changed(object) => Some(object),
                Sighting::Deleted(_) => None,
            })));
            changes.notify_one();
        }
        backoff.pause().await;
    }
}
