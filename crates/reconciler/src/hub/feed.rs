//! The watches that keep the [`Store`] current.

use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use hookherd_api::{Kind, marks};
use hookherd_client::backoff::Backoff;
use hookherd_client::clock;
use hookherd_client::credentials::ClusterProfile;
use hookherd_client::http::CallError;
use hookherd_client::watch::{PROVEN_AFTER, Query, watch};
use hookherd_plan::discovery::SourceKind;
use hookherd_plan::model::{ManagedResource, Shoot, WatchEvent};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::core::{ApiResource, DynamicObject, PartialObjectMeta};
use kube::{Api, Client};
use tracing::{error, info};

use super::apply::{Update, apply};
use crate::context::Context;
use crate::health::Handle;
use crate::store::{
    Clusters, Discovered, Interpreters, ManagedResources, Namespaces, Overrides, Profiles, Records, Secrets, Shoots,
    WatchedKind, WebhookSets, uses_managed_resource,
};

/// A Secret's metadata can hold its whole body, in the last-applied annotation.
const SECRET_PAGE: u32 = 50;

/// A Cluster holds a whole cloud profile.
const CLUSTER_PAGE: u32 = 20;

/// Runs all hub watches, for ever. `synced` is dropped once each has listed.
pub(crate) async fn feed(context: &Context, synced: impl Clone + Send + Sync) {
    let client = &context.client;
    let all = Query::HUB;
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
        let query = all.clone().labels(source.label_selector).page_size(SECRET_PAGE);
        let apis = match (source.kind, context.settings.secret_namespaces.as_slice()) {
            (SourceKind::ClusterProfile, _) => continue,
            (SourceKind::Namespace, _) | (_, []) => vec![source_api(client, source.kind, None)],
            (SourceKind::Secret, names) => {
                names.iter().map(|name| source_api(client, source.kind, Some(name))).collect()
            }
        };
        feeds.extend(
            apis.into_iter().map(|api| follow(context, Discovered(source), api, query.clone(), synced.clone()).boxed()),
        );
    }
    if !context.settings.providers.is_empty() {
        feeds.push(follow(context, Profiles, Api::all(client.clone()), all.clone(), synced.clone()).boxed());
    }
    if context.settings.interpreters {
        let api = Api::all_with(client.clone(), &Kind::ResourceInterpreterWebhookConfiguration.api_resource());
        feeds.push(follow(context, Interpreters, api, all, synced.clone()).boxed());
    }
    feeds.push(follow_gardener(context).boxed());
    drop(synced);
    join_all(feeds).await;
}

/// The metadata of a discovery source's objects.
pub(crate) fn source_api(
    client: &Client,
    kind: SourceKind,
    namespace: Option<&str>,
) -> Api<PartialObjectMeta<DynamicObject>> {
    let resource = match kind {
        SourceKind::Secret => ApiResource::erase::<Secret>(&()),
        SourceKind::Namespace => ApiResource::erase::<Namespace>(&()),
        SourceKind::ClusterProfile => ApiResource::erase::<ClusterProfile>(&()),
    };
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    }
}

/// Starts with the first tenant that needs it. Only those tenants wait for its lists.
async fn follow_gardener(context: &Context) {
    let mut tasks = context.store.on_tasks();
    while !context.store.state().clusters.values().any(|entry| uses_managed_resource(&entry.object)) {
        tasks.changed().await;
    }
    let api = |resource: ApiResource| -> Api<DynamicObject> { Api::all_with(context.client.clone(), &resource) };
    let query = Query::HUB;
    tokio::join!(
        follow(context, ManagedResources, api(ManagedResource::resource()), query.clone(), ()),
        follow(context, Shoots, api(Shoot::cluster_resource()), query.page_size(CLUSTER_PAGE), ()),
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

async fn follow<S: WatchedKind>(context: &Context, source: S, api: Api<S::Object>, query: Query, synced: impl Send) {
    let what = source.plural() + &api.namespace().map(|name| format!(" in {name}")).unwrap_or_default();
    let unready = || -> Option<Handle> {
        S::ON_LISTING.is_none().then(|| context.health.unready(format!("not watching the hub's {what}")))
    };
    let mut outage = unready();
    let mut synced = Some(synced);
    let mut backoff = Backoff::default();
    let mut last_error = None;
    loop {
        let mut events = watch(api.clone(), query.clone(), move |object| Ok(Update::of(source, object)));
        // When a watch that has kept ending at once will count as working again.
        let mut proven_at = None;
        loop {
            let event = tokio::select! {
                event = events.next() => match event { Some(event) => event, None => break },
                () = clock::until(proven_at) => {
                    (outage, last_error, proven_at) = (None, None, None);
                    info!("watching the hub's {what} again");
                    continue;
                }
            };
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
            if last_error == Some(CallError::WatchEnds) {
                proven_at.get_or_insert(clock::tick() + PROVEN_AFTER);
                continue;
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
