//! The watches on one connection to a tenant, as events for its planner.

use std::collections::BTreeMap;

use futures::future::{join, join_all};
use futures::stream::{self, AbortHandle, BoxStream, SelectAll};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use hookherd_api::{Kind, ObjectRef};
use hookherd_manifest::{LiveObject, Owner};
use hookherd_plan::model::WatchEvent;
use hookherd_plan::tenant::{Connection, Event, Watches};
use http::Version;
use kube::Api;
use kube::api::WatchParams;

use super::{ConnectionError, TenantClient, owner_selector};
use crate::http::{CallError, call};
use crate::watch::{Decoded, Query, Watch, restarting, watch, watch_named};

/// HTTP/1 has no pings, so there a watch is kept short, and a hung server shows when it does not end on time.
const HTTP1_WATCH_SECONDS: u32 = 10;

type Events = BoxStream<'static, Result<Event, ConnectionError>>;

#[derive(Eq, Ord, PartialEq, PartialOrd)]
enum Watched {
    Kind(Kind),
    Secret(ObjectRef),
}

pub struct Session {
    client: TenantClient,
    query: Query,
    streams: SelectAll<Events>,
    /// The watches that the planner has asked for, beside those of the built-in kinds.
    optional: BTreeMap<Watched, AbortHandle>,
}

impl Session {
    /// Returns once every built-in kind is listed, with the events that tell the planner of this connection.
    pub async fn open(client: TenantClient, owner: &Owner) -> Result<(Self, Vec<Event>), ConnectionError> {
        let mut query = Query::TENANT.labels(&owner_selector(owner));
        if client.0.protocol != Version::HTTP_2 {
            query.watch_seconds = HTTP1_WATCH_SECONDS;
        }
        let built_in = Kind::all().filter(|kind| kind.is_built_in());
        let mut streams: Vec<_> = built_in.map(|kind| built_in_objects(client.clone(), kind, query.clone())).collect();
        let (lists, cluster_id) = join(join_all(streams.iter_mut().map(StreamExt::next)), client.cluster_id()).await;
        let kubernetes_version = client.0.kubernetes_version.clone();
        let mut events = vec![Event::Connection(Connection::Up { kubernetes_version, cluster_id })];
        // The lists are in the order of the kinds, so the same fault always gives the same message.
        for list in lists.into_iter().flatten() {
            events.push(list?);
        }
        Ok((Self { client, query, streams: streams.into_iter().collect(), optional: BTreeMap::new() }, events))
    }

    pub fn client(&self) -> &TenantClient {
        &self.client
    }

    /// Waits for the watches to show something. This is safe to cancel.
    pub async fn next_event(&mut self) -> Result<Event, ConnectionError> {
        self.streams.next().await.unwrap_or_else(|| Err(self.client.broken(CallError::Garbled)))
    }

    /// An event that the watches have shown already.
    pub fn ready_event(&mut self) -> Result<Option<Event>, ConnectionError> {
        self.next_event().now_or_never().transpose()
    }

    /// Starts and ends watches until there are exactly these. Returns the first event of each new one.
    pub async fn watch(&mut self, Watches { kinds, secrets }: Watches) -> Result<Vec<Event>, ConnectionError> {
        let wanted: Vec<_> =
            kinds.into_iter().map(Watched::Kind).chain(secrets.into_iter().map(Watched::Secret)).collect();
        let mut events = Vec::new();
        for (watched, handle) in self.optional.extract_if(.., |watched, _| !wanted.contains(watched)) {
            handle.abort();
            if let Watched::Kind(kind) = watched {
                events.push(Event::Objects(kind, WatchEvent::Listed(Vec::new())));
            }
        }
        let start = async |watched: Watched| {
            let (mut stream, handle) = stream::abortable(match &watched {
                Watched::Kind(kind) => custom_objects(self.client.clone(), *kind, self.query.clone()),
                Watched::Secret(place) => secret(self.client.clone(), place.clone()),
            });
            let mut first = Vec::from_iter(stream.try_next().await?);
            if matches!(first[..], [Event::Served(..)]) {
                first.extend(stream.try_next().await?);
            }
            Ok::<_, ConnectionError>((watched, handle, stream, first))
        };
        let starts: Vec<_> = wanted.into_iter().filter(|it| !self.optional.contains_key(it)).map(start).collect();
        for started in join_all(starts).await {
            let (watched, handle, stream, first) = started?;
            events.extend(first);
            self.streams.push(stream.boxed());
            self.optional.insert(watched, handle);
        }
        Ok(events)
    }
}

fn objects(client: &TenantClient, kind: Kind, query: Query) -> Watch<LiveObject> {
    let (admitting, observing) = (client.clone(), client.clone());
    let start = async move {
        admitting.find_version(kind).await?;
        let api = admitting.api(kind);
        // The right to list does not bring the right to watch, and without that Ready would be untrue.
        let one_name = WatchParams::default().fields("metadata.name=hookherd-may-watch");
        let admit = move |object: Decoded<_>| admitting.0.footprint.admit(kind, object.readable()?);
        let mut events = watch(api.clone(), query, admit);
        let may_watch = Box::pin(call(api.watch(&one_name, "0"))).map_ok(drop);
        let (may_watch, list) = join(may_watch, events.next()).await;
        may_watch.map(|()| stream::iter(list).chain(events))
    };
    stream::once(start).try_flatten().inspect_ok(move |event| observing.0.footprint.observe(kind, event)).boxed()
}

/// Any failure of this watch ends the connection.
fn built_in_objects(client: TenantClient, kind: Kind, query: Query) -> Events {
    let events = objects(&client, kind, query).map_ok(move |event| Event::Objects(kind, event));
    events.map_err(move |error| client.broken(error)).boxed()
}

/// What ails a custom kind must not keep the built-in ones from being delivered.
fn custom_objects(client: TenantClient, kind: Kind, query: Query) -> Events {
    let (watcher, lister) = (client.clone(), client.clone());
    let with_version = move |event| {
        let is_list = matches!(event, Ok(Event::Objects(_, WatchEvent::Listed(_))));
        stream::iter(is_list.then(|| Ok(Event::Served(kind, lister.version(kind)))).into_iter().chain([event]))
    };
    let classify = move |result| {
        let client = client.clone();
        async move {
            let code = match result {
                Ok(event) => return Ok(Event::Objects(kind, event)),
                // A server refuses before it looks whether it has the kind at all.
                Err(CallError::Api { code: 403, .. })
                    if client.serves(kind, client.version(kind)).await.is_ok_and(|it| !it) =>
                {
                    404
                }
                Err(CallError::Api { code: code @ 402.., .. }) => code,
                Err(CallError::Throttled { .. } | CallError::WatchEnds) => 503,
                Err(error) => return Err(client.broken(error)),
            };
            Ok(Event::KindUnavailable(kind, client.0.errors.kind_unavailable(kind, code)))
        }
    };
    restarting(move || objects(&watcher, kind, query.clone())).then(classify).flat_map(with_version).boxed()
}

fn secret(client: TenantClient, place: ObjectRef) -> Events {
    let events = watch_named(Api::namespaced(client.client(), &place.namespace), Query::TENANT, &place.name);
    let classify = move |result| match result {
        Ok(event) => Ok(Event::Secret(place.clone(), Ok(event))),
        Err(error) => Ok(Event::Secret(place.clone(), Err(client.0.errors.secret_unreadable(&place, error)?))),
    };
    events.map(classify).boxed()
}
