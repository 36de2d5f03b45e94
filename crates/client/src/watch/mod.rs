//! A watch that can be trusted: a list arrives whole or not at all, has a deadline, and any failure is told.
//!
//! kube's watcher fails for good on one object that it cannot decode, resumes in silence after an error, and starts a watch that
//! keeps ending again without a pause.

mod decode;
mod list;

use std::io::ErrorKind;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{AsyncBufReadExt, StreamExt};
use hookherd_plan::model::WatchEvent;
use kube::api::WatchParams;
use kube::core::{Request, Status};
use kube::{Api, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::Instant;

use self::decode::decode;
pub use self::decode::{Decoded, Flaw};
pub(crate) use self::list::MAX_OF_TENANT;
pub use self::list::{Query, get, list, list_with};
use crate::backoff::Backoff;
use crate::http::{CallError, call};

/// The next watch starts no sooner than this after the last one did.
const SHORTEST: Duration = Duration::from_secs(1);

/// This many watches in a row that end sooner than that are a failure.
const MAX_SHORT: u32 = 3;

/// A watch that has given no error for this long after its list does work.
pub const PROVEN_AFTER: Duration = Duration::from_secs(5);

/// A server that has not ended a watch this long after it should have is taken to have hung.
const OVERTIME: Duration = Duration::from_secs(5);

pub type Watch<T> = BoxStream<'static, Result<WatchEvent<T>, CallError>>;

/// Starts with [`WatchEvent::Listed`], and ends after its first error. `shrink` runs as objects arrive, so that a list is never
/// held in full.
pub fn watch<K, T>(
    api: Api<K>,
    query: Query,
    shrink: impl Fn(Decoded<K>) -> Result<T, CallError> + Send + Sync + 'static,
) -> Watch<T>
where
    K: Resource + Clone + DeserializeOwned + Send + Sync + 'static,
    T: Send + 'static,
{
    let watcher = Watcher { api, query, version: None, open: None, short_watches: 0 };
    let next = async |(mut watcher, shrink)| {
        let event = Watcher::next(&mut watcher, &shrink).await?;
        Ok(Some((event, (watcher, shrink))))
    };
    stream::try_unfold((watcher, shrink), next).boxed()
}

struct Watcher<K> {
    api: Api<K>,
    query: Query,
    /// Where the next watch starts. Without it, a list comes first.
    version: Option<String>,
    open: Option<(BoxStream<'static, std::io::Result<String>>, Instant)>,
    short_watches: u32,
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    type_: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl<K: Resource + Clone + DeserializeOwned> Watcher<K> {
    async fn next<T>(
        &mut self,
        shrink: &impl Fn(Decoded<K>) -> Result<T, CallError>,
    ) -> Result<WatchEvent<T>, CallError> {
        loop {
            let Some(version) = &self.version else {
                let (objects, version) = Box::pin(list_with(&self.api, &self.query, shrink)).await?;
                self.version = Some(version.ok_or(CallError::Garbled)?);
                return Ok(WatchEvent::Listed(objects));
            };
            let Some((lines, since)) = &mut self.open else {
                let since = Instant::now();
                match Box::pin(start(&self.api, &self.query, version)).await {
                    Ok(lines) => self.open = Some((lines, Instant::now())),
                    Err(error) => self.recover(error, since).await?,
                }
                continue;
            };
            let since = *since;
            let deadline = since + Duration::from_secs(self.query.watch_seconds.into()) + OVERTIME;
            match tokio::time::timeout_at(deadline, lines.next()).await {
                Ok(Some(Ok(line))) => match self.read(&line, shrink) {
                    Ok(Some(event)) => return Ok(event),
                    Ok(None) => {}
                    Err(error) => self.recover(error, since).await?,
                },
                Ok(Some(Err(error))) if error.kind() != ErrorKind::UnexpectedEof => return Err(CallError::of(&error)),
                _ => self.close(since).await?,
            }
        }
    }

    fn read<T>(
        &mut self,
        line: &str,
        shrink: impl Fn(Decoded<K>) -> Result<T, CallError>,
    ) -> Result<Option<WatchEvent<T>>, CallError> {
        let Line { type_, object } = match serde_json::from_str(line) {
            // The watch was cut in the middle of this line, and the next one brings it again.
            Err(error) if error.is_eof() => return Ok(None),
            line => line.map_err(|_| CallError::Garbled)?,
        };
        let event: fn(T) -> WatchEvent<T> = match type_ {
            "ADDED" | "MODIFIED" => WatchEvent::Changed,
            "DELETED" => WatchEvent::Deleted,
            "BOOKMARK" => return self.advance(decode::<K>(object.get())?).map(|_| None),
            _ => return Err(serde_json::from_str::<Status>(object.get()).map_or(CallError::Garbled, CallError::from)),
        };
        Ok(Some(event(shrink(self.advance(decode(object.get())?)?)?)))
    }

    fn advance(&mut self, object: Decoded<K>) -> Result<Decoded<K>, CallError> {
        let version = object.metadata().resource_version.clone().filter(|version| !version.is_empty());
        self.version = Some(version.ok_or(CallError::Garbled)?);
        Ok(object)
    }

    /// That the server has forgotten where we were is routine, and calls for a new list.
    async fn recover(&mut self, error: CallError, since: Instant) -> Result<(), CallError> {
        if error.code() != Some(410) {
            return Err(error);
        }
        self.version = None;
        self.close(since).await
    }

    async fn close(&mut self, since: Instant) -> Result<(), CallError> {
        self.open = None;
        self.short_watches = if since.elapsed() < SHORTEST { self.short_watches + 1 } else { 0 };
        if self.short_watches >= MAX_SHORT {
            return Err(CallError::WatchEnds);
        }
        tokio::time::sleep_until(since + SHORTEST).await;
        Ok(())
    }
}

async fn start<K: Resource + Clone>(
    api: &Api<K>,
    query: &Query,
    version: &str,
) -> Result<BoxStream<'static, std::io::Result<String>>, CallError> {
    let params = WatchParams {
        label_selector: query.labels.clone(),
        field_selector: query.fields.clone(),
        timeout: Some(query.watch_seconds),
        ..WatchParams::default()
    };
    let requests = Request::new(api.resource_url());
    let request =
        if K::metadata_api() { requests.watch_metadata(&params, version) } else { requests.watch(&params, version) };
    let client = api.clone().into_client();
    Ok(call(client.request_stream(request.map_err(kube::Error::BuildRequest)?)).await?.lines().boxed())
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
pub fn watch_named<K>(api: Api<K>, query: Query, name: &str) -> Watch<K>
where
    K: Resource + Clone + DeserializeOwned + Send + Sync + 'static,
{
    let query = query.named(name);
    restarting(move || watch(api.clone(), query.clone(), Decoded::readable))
}
