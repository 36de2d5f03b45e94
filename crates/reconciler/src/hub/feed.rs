//! The watches that keep the [`Store`] current.

use std::collections::BTreeMap;

use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use hookherd_api::{Kind, TenantCluster, WebhookSet, marks};
use hookherd_client::backoff::Backoff;
use hookherd_client::clock;
use hookherd_client::http::{CallError, call};
use hookherd_client::watch::watch;
use hookherd_plan::discovery::SourceKind;
use hookherd_plan::model::{ManagedResource, Shoot, WatchEvent};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::{ApiResource, DynamicObject, PartialObjectMeta};
use kube::{Api, Client, CustomResourceExt};
use kube_runtime::watcher;
use tracing::{error, info};

use crate::context::Context;
use crate::health::Handle;
use crate::key::Key;
use crate::store::{
    Clusters, Deletion, Discovered, Interpreters, ManagedResources, Namespaces, Overrides, Records, Secrets, Shoots,
    WatchedKind, WebhookSets, uses_managed_resource,
};

/// A Secret's metadata can hold its whole body, in the last-applied annotation.
const SECRET_PAGE: u32 = 50;

/// A Cluster holds a whole cloud profile.
const CLUSTER_PAGE: u32 = 20;

/// Runs all hub watches, for ever. `synced` is dropped once each has listed.
pub(crate) async fn feed(context: &Context, synced: impl Clone + Send + Sync) {
    let client = &context.client;
    let all = watcher::Config::default();
    let records = Api::namespaced(client.clone(), &context.settings.namespace);
    let mut feeds = vec![
        follow(context, Namespaces, Api::all(client.clone()), all.clone(), synced.clone()).boxed(),
        follow(context, Clusters, Api::all(client.clone()), all.clone(), synced.clone()).boxed(),
        follow(context, WebhookSets, Api::all(client.clone()), all.clone(), synced.clone()).boxed(),
        follow(context, Overrides, Api::all(client.clone()), all.clone(), synced.clone()).boxed(),
        follow(context, Records, records, all.clone().labels(marks::RECORD), synced.clone()).boxed(),
    ];
    for api in context.apis_of_secrets() {
        feeds.push(follow(context, Secrets, api, all.clone().page_size(SECRET_PAGE), synced.clone()).boxed());
    }
    for source in &context.settings.discover {
        let field_selector = source.field_selector.map(str::to_owned);
        let config =
            watcher::Config { field_selector, ..all.clone().labels(source.label_selector).page_size(SECRET_PAGE) };
        let resource = source.kind.api_resource();
        let apis = match (source.kind, context.settings.secret_namespaces.as_slice()) {
            (SourceKind::Namespace, _) | (_, []) => vec![Api::all_with(client.clone(), &resource)],
            (SourceKind::Secret, names) => {
                names.iter().map(|name| Api::namespaced_with(client.clone(), name, &resource)).collect()
            }
        };
        feeds.extend(
            apis.into_iter()
                .map(|api| follow(context, Discovered(source), api, config.clone(), synced.clone()).boxed()),
        );
    }
    if context.settings.interpreters {
        let api = Api::all_with(client.clone(), &Kind::ResourceInterpreterWebhookConfiguration.api_resource());
        feeds.push(follow(context, Interpreters, api, all, synced.clone()).boxed());
    }
    feeds.push(follow_gardener(context).boxed());
    drop(synced);
    join_all(feeds).await;
}

/// Starts with the first tenant that needs it. Only those tenants wait for its lists.
async fn follow_gardener(context: &Context) {
    let mut tasks = context.store.on_tasks();
    while !context.store.state().clusters.values().any(|entry| uses_managed_resource(&entry.object)) {
        tasks.changed().await;
    }
    let api = |resource: ApiResource| -> Api<DynamicObject> { Api::all_with(context.client.clone(), &resource) };
    let config = watcher::Config::default();
    tokio::join!(
        follow(context, ManagedResources, api(ManagedResource::resource()), config.clone(), ()),
        follow(context, Shoots, api(Shoot::cluster_resource()), config.page_size(CLUSTER_PAGE), ()),
    );
}

/// Notes whether an optional kind could be listed. Once it was, only its CRD's end takes away what is known of it.
async fn note_listing<S: WatchedKind>(context: &Context, source: S, result: &Result<(), CallError>) {
    let Some(tell) = S::ON_LISTING else { return };
    let known = context.store.state().optional.get(S::PLURAL).cloned();
    match result.as_ref().map_err(CallError::code) {
        _ if known.as_ref() == Some(result) => return,
        Ok(()) => {}
        Err(Some(404)) => _ = apply(context, source, None, WatchEvent::Listed(Vec::new())).await,
        Err(Some(403)) if known != Some(Ok(())) => {}
        Err(_) => return,
    }
    let mut state = context.store.state();
    state.optional.insert(S::PLURAL, result.clone());
    tell(&context.store, &mut state);
}

async fn follow<S: WatchedKind>(
    context: &Context,
    source: S,
    api: Api<S::Object>,
    config: watcher::Config,
    synced: impl Send,
) {
    let what = source.plural() + &api.namespace().map(|name| format!(" in {name}")).unwrap_or_default();
    let unready = || -> Option<Handle> {
        S::ON_LISTING.is_none().then(|| context.health.unready(format!("not watching the hub's {what}")))
    };
    let mut outage = unready();
    let mut synced = Some(synced);
    let mut backoff = Backoff::default();
    let mut last_error = None;
    loop {
        let mut events = watch(api.clone(), config.clone(), move |object| source.keep(object));
        while let Some(event) = events.next().await {
            let _busy = context.health.busy(format!("the hub's {what}"));
            let has_event = event.is_ok();
            let result = async { apply(context, source, api.namespace(), event?).await }.await;
            // A namespace that is deleted takes our Role along. That concerns its own tenants, and nobody else.
            let is_local = S::IS_PER_TENANT
                && api.namespace().is_some()
                && result.as_ref().is_err_and(|error| error.code() == Some(403));
            note_listing(context, source, &result).await;
            synced.take_if(|_| has_event || is_local || context.store.state().optional.contains_key(S::PLURAL));
            if let Err(error) = result {
                match error.code() {
                    _ if last_error.as_ref() == Some(&error) => {}
                    Some(404) if S::ON_LISTING.is_some() => info!("the hub has no {what}"),
                    _ => error!(%error, "cannot watch the hub's {what}: {}", advice(&error)),
                }
                (last_error, outage) = (Some(error), outage.or_else(unready).filter(|_| !is_local));
                break;
            }
            // A list alone does not show that the watch after it works.
            if outage.take().is_none() && last_error.is_none() {
                backoff.reset();
            }
            if last_error.take().is_some() {
                info!("watching the hub's {what} again");
            }
        }
        backoff.pause().await;
    }
}

fn advice(error: &CallError) -> &'static str {
    match error.code() {
        Some(404) => "install the CRDs with `hookherd crds | kubectl apply --server-side -f -`",
        Some(401 | 403) => "check the controller's credentials and RBAC",
        _ => "tenants are held as they are until it works again",
    }
}

/// Fails if a deletion could not be looked into. The rest is applied, and the next list brings that one again.
async fn apply<S: WatchedKind>(
    context: &Context,
    source: S,
    namespace: Option<&str>,
    event: WatchEvent<(Key, Option<S::Kept>)>,
) -> Result<(), CallError> {
    let store = &context.store;
    let mut updates = BTreeMap::new();
    match event {
        WatchEvent::Changed((key, kept)) => _ = updates.insert(key, kept),
        WatchEvent::Deleted((key, _)) => _ = updates.insert(key, None),
        WatchEvent::Listed(objects) => {
            let mut state = store.state();
            // Records are keyed by their set, and have only the one watch.
            let known = source.cache(&mut state).keys();
            let listed =
                |key: &&Key| -> bool { key.namespace.is_empty() || namespace.is_none_or(|name| name == key.namespace) };
            updates.extend(known.filter(listed).map(|key| (key.clone(), None)).chain(objects));
        }
    }

    let mut uninstalling = None;
    let mut postponed = Vec::new();
    for (key, kept) in &mut updates {
        let Some((uid, deletion)) = kept.as_mut().and_then(S::terminating) else { continue };
        *deletion = (source.cache(&mut store.state()).get_mut(key).and_then(S::terminating))
            .and_then(|(known, deletion)| deletion.filter(|_| known == uid));
        if deletion.is_none() {
            if uninstalling.is_none() {
                uninstalling = Some(is_uninstalling(&context.client).await);
            }
            match uninstalling {
                Some(Ok(uninstalling)) => *deletion = Some(Deletion { since: clock::tick(), uninstalling }),
                _ => postponed.push(key.clone()),
            }
        }
    }
    for key in &postponed {
        updates.remove(key);
    }

    let mut state = store.state();
    for (key, kept) in updates {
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
