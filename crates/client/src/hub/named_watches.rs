//! Watches single objects on the hub by name, for as long as they are asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::StreamExt;
use hookherd_api::ObjectRef;
use hookherd_plan::model::WatchEvent;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch::{Receiver, Sender};
use tokio_util::task::AbortOnDropHandle;

use crate::http::{CallError, DEADLINE};
use crate::watch::{Query, watch_named};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum CaKind {
    Secret,
    ConfigMap,
    Certificate,
}

/// The object if it exists, or why that is not known.
pub type Seen = Result<Option<Arc<DynamicObject>>, CallError>;

struct NamedWatch {
    /// This is None until the watch has shown anything.
    seen: Receiver<Option<Seen>>,
    _task: AbortOnDropHandle<()>,
}

pub struct NamedWatches {
    client: Client,
    watches: BTreeMap<(CaKind, ObjectRef), NamedWatch>,
    asked: BTreeSet<(CaKind, ObjectRef)>,
    on_change: Arc<dyn Fn() + Send + Sync>,
}

impl NamedWatches {
    pub fn new(client: Client, on_change: impl Fn() + Send + Sync + 'static) -> Self {
        Self { client, watches: BTreeMap::new(), asked: BTreeSet::new(), on_change: Arc::new(on_change) }
    }

    pub async fn get(&mut self, kind: CaKind, object: &ObjectRef) -> Seen {
        self.wait_for(kind, object, |_| true).await
    }

    /// Returns once the watch shows another resourceVersion than `old`, as it does after a write.
    pub async fn past(&mut self, kind: CaKind, object: &ObjectRef, old: Option<String>) -> Seen {
        self.wait_for(kind, object, |new| new.and_then(ResourceExt::resource_version) != old).await
    }

    async fn wait_for(
        &mut self,
        kind: CaKind,
        object: &ObjectRef,
        fits: impl Fn(Option<&DynamicObject>) -> bool,
    ) -> Seen {
        self.asked.insert((kind, object.clone()));
        let start = || start(self.client.clone(), kind, object, self.on_change.clone());
        let watch = self.watches.entry((kind, object.clone())).or_insert_with(start);
        let is_answer = |seen: &Option<Seen>| {
            seen.as_ref().is_some_and(|seen| seen.as_ref().map_or(true, |it| fits(it.as_deref())))
        };
        let answer = tokio::time::timeout(DEADLINE, watch.seen.wait_for(is_answer)).await;
        answer.ok().and_then(|seen| seen.ok()?.clone()).unwrap_or(Err(CallError::Timeout))
    }

    /// Ends the watches that were not asked for since the last call.
    pub fn sweep(&mut self) {
        let asked = std::mem::take(&mut self.asked);
        self.watches.retain(|key, _| asked.contains(key));
    }
}

fn start(client: Client, kind: CaKind, object: &ObjectRef, on_change: Arc<dyn Fn() + Send + Sync>) -> NamedWatch {
    let group = if kind == CaKind::Certificate { "cert-manager.io" } else { "" };
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", &format!("{kind:?}")));
    let mut events = watch_named(
        Api::<DynamicObject>::namespaced_with(client, &object.namespace, &resource),
        Query::HUB,
        &object.name,
    );
    let sender = Sender::new(None);
    let seen = sender.subscribe();
    let task = tokio::spawn(async move {
        while let Some(event) = events.next().await {
            sender.send_replace(Some(event.map(|event| match event {
                WatchEvent::Listed(mut objects) => objects.pop().map(Arc::new),
                WatchEvent::Changed(object) => Some(Arc::new(object)),
                WatchEvent::Deleted(_) => None,
            })));
            on_change();
        }
    });
    NamedWatch { seen, _task: AbortOnDropHandle::new(task) }
}
