//! A watch that can be trusted: a list arrives whole or not at all, has a deadline, and any failure is told.

use std::fmt::Debug;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use hookherd_plan::model::WatchEvent;
use kube::{Api, Resource};
use kube_runtime::watcher::{self, Event, watcher};
use serde::de::DeserializeOwned;

use crate::backoff::Backoff;
use crate::http::{CallError, DEADLINE};

pub type Watch<T> = BoxStream<'static, Result<WatchEvent<T>, CallError>>;

/// Starts with [`WatchEvent::Listed`], and ends after its first error. kube's watcher would resume in silence, and then
/// nobody could say when it is sound again. `shrink` runs as objects arrive, so that a list is never held in full.
pub fn watch<K, T>(api: Api<K>, config: watcher::Config, shrink: impl Fn(K) -> T + Send + 'static) -> Watch<T>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    T: Send + 'static,
{
    let events = watcher(api, config).map(move |event| -> watcher::Result<Event<T>> {
        Ok(match event? {
            Event::Init => Event::Init,
            Event::InitApply(object) => Event::InitApply(shrink(object)),
            Event::InitDone => Event::InitDone,
            Event::Apply(object) => Event::Apply(shrink(object)),
            Event::Delete(object) => Event::Delete(shrink(object)),
        })
    });
    stream::try_unfold(events.boxed(), |mut events| async move { Ok(Some((next(&mut events).await?, events))) }).boxed()
}

async fn next<T>(events: &mut BoxStream<'static, watcher::Result<Event<T>>>) -> Result<WatchEvent<T>, CallError> {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    let mut list = None;
    loop {
        let event = match list {
            Some(_) => tokio::time::timeout(DEADLINE, events.next()).await.map_err(|_| CallError::Timeout)?,
            None => events.next().await,
        };
        match event {
            Some(Ok(Event::Init)) => list = Some(Vec::new()),
            Some(Ok(Event::InitApply(object))) => list.get_or_insert_default().push(object),
            Some(Ok(Event::InitDone)) => return Ok(WatchEvent::Listed(list.unwrap_or_default())),
            Some(Ok(Event::Apply(object))) => return Ok(WatchEvent::Changed(object)),
            Some(Ok(Event::Delete(object))) => return Ok(WatchEvent::Deleted(object)),
            // The server has forgotten where we were, which is routine. The watcher lists again.
            Some(Err(WatchError(status))) if status.code == 410 => {}
            Some(Err(WatchError(status))) => return Err((*status).into()),
            Some(Err(InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error))) => {
                return Err(error.into());
            }
            Some(Err(NoResourceVersion)) | None => return Err(CallError::Garbled),
        }
    }
}

/// Runs one watch after another, with a pause between them, so that a CRD or a right that comes later is found.
pub fn restarting<T: Send + 'static>(mut start: impl FnMut() -> Watch<T> + Send + 'static) -> Watch<T> {
    let state = (start(), start, Backoff::default());
    let events = stream::unfold(state, async |(mut current, mut start, mut backoff)| {
        loop {
            let Some(event) = current.next().await else {
                backoff.pause().await;
                current = start();
                continue;
            };
            // A list alone does not show that the watch after it works.
            if matches!(event, Ok(WatchEvent::Changed(_) | WatchEvent::Deleted(_))) {
                backoff.reset();
            }
            return Some((event, (current, start, backoff)));
        }
    });
    events.boxed()
}

/// Watches one object by its name, without end. RBAC can grant that for one name alone.
pub fn watch_named<K>(api: Api<K>, name: &str) -> Watch<K>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    restarting(move || watch(api.clone(), config.clone(), |object| object))
}
