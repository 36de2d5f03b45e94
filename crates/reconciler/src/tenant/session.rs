//! One connection to a tenant, and its watches.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use futures::stream::{self, AbortHandle, BoxStream, SelectAll};
use futures::{FutureExt, StreamExt, TryStreamExt};
use hookherd_api::{Kind, Reason, Verdict, marks};
use hookherd_manifest::{LiveObject, Owner};
use hookherd_plan::tenant::Live;
use http::Version;
use kube::Api;
use kube::api::{DynamicObject, WatchParams};
use kube_runtime::watcher;

use super::access::Access;
use super::checks::Checks;
use super::diagnose::{Broken, Diagnoser};
use super::link::Link;
use crate::backoff::Backoff;
use crate::client::{self, CallError, call};
use crate::clock;
use crate::context::Context;
use crate::credentials::{Credentials, Invalid, Login};
use crate::hub::Key;
use crate::watch::{Sighting, Watch, watch};

/// HTTP/1 has no pings, so there a watch is kept short, and a hung server shows when it does not end on time.
const HTTP1_WATCH_SECONDS: u32 = 10;

pub(super) type News = (Kind, Result<Sighting<LiveObject>, CallError>);

pub(super) struct Session {
    link: Link,
    pub(super) checks: Checks,
    config: watcher::Config,
    watches: SelectAll<BoxStream<'static, News>>,
    /// The first list of each built-in kind, until it is taken in.
    lists: Vec<News>,
    custom: BTreeMap<Kind, AbortHandle>,
    pub(super) version: Option<String>,
    /// When the credentials are about to expire.
    pub(super) renew_at: Option<Duration>,
}

impl Session {
    /// Returns once every built-in kind is listed.
    pub(super) async fn open(
        context: &Context,
        key: &Key,
        access: &Access,
        credentials: &Credentials,
        owner: &Owner,
    ) -> Result<Self, Broken> {
        let Login { config, renew_in } = credentials.login().await.map_err(|why| access.invalid(&why))?;
        let client = client::build(&config, context.fence.clone()).map_err(|error| access.invalid(&unusable(error)))?;
        let diagnoser = Diagnoser {
            server: credentials.server().to_owned(),
            secret: access.secret.clone(),
            token: config.auth_info.token,
        };
        let link = Link::new(key.to_string(), client, diagnoser, context.metrics.clone());

        let (protocol, version) = link.greet().await.map_err(|error| link.diagnoser.broken(error))?;
        let mut config = watcher::Config::default().labels(&format!("{}={}", marks::OWNER, owner.as_str()));
        config.timeout = (protocol != Version::HTTP_2).then_some(HTTP1_WATCH_SECONDS);
        let mut watches = Kind::all()
            .filter(|kind| kind.is_built_in())
            .map(|kind| objects(link.api(kind), kind, config.clone()).map(move |seen| (kind, seen)).boxed())
            .collect::<Vec<_>>();
        let lists: Vec<News> = join_all(watches.iter_mut().map(StreamExt::next)).await.into_iter().flatten().collect();
        // In the order of the kinds, so that the same fault always gives the same message.
        if let Some(error) = lists.iter().find_map(|(_, list)| list.as_ref().err()) {
            return Err(link.diagnoser.broken(error.clone()));
        }
        let renew_at = renew_in.map(|time| clock::tick() + time);
        Ok(Self {
            checks: Checks::new(link.client(), link.diagnoser.clone()),
            link,
            config,
            watches: watches.into_iter().collect(),
            lists,
            custom: BTreeMap::new(),
            version,
            renew_at,
        })
    }

    /// Waits for the watches to show something. Safe to cancel.
    pub(super) async fn sight(&mut self) -> Option<News> {
        match self.lists.pop() {
            Some(list) => Some(list),
            None => self.watches.next().await,
        }
    }

    /// Takes in what the watches have shown already, and sees to it that exactly the `custom` kinds are watched too.
    pub(super) async fn catch_up(&mut self, custom: BTreeSet<Kind>, live: &mut Live) -> Result<(), Broken> {
        for (kind, watch) in self.custom.extract_if(.., |kind, _| !custom.contains(kind)) {
            watch.abort();
            live.listed(kind, []);
        }
        for kind in custom {
            if !self.custom.contains_key(&kind) {
                let (mut news, handle) =
                    stream::abortable(custom_objects(self.link.api(kind), kind, self.config.clone()));
                let first = news.next().await;
                self.absorb(first, live)?;
                self.watches.push(news.boxed());
                self.custom.insert(kind, handle);
            }
        }
        while let Some(news) = self.sight().now_or_never() {
            self.absorb(news, live)?;
        }
        Ok(())
    }

    pub(super) fn absorb(&self, news: Option<News>, live: &mut Live) -> Result<(), Broken> {
        let diagnoser = &self.link.diagnoser;
        match news.ok_or_else(|| diagnoser.broken(CallError::Garbled))? {
            (kind, Ok(Sighting::Listed(objects))) => live.listed(kind, objects),
            (_, Ok(Sighting::Changed(object))) => live.changed(object),
            (_, Ok(Sighting::Deleted(object))) => live.vanished(&object),
            // What ails a custom kind must not keep the built-in ones from being delivered.
            (kind, Err(CallError::Api { code: code @ 402.., .. })) if !kind.is_built_in() => {
                live.unlisted(kind, unlisted(kind, code, diagnoser))
            }
            (_, Err(error)) => return Err(diagnoser.broken(error)),
        }
        Ok(())
    }

    pub(super) fn link(&self) -> &Link {
        &self.link
    }
}

pub(super) fn unusable(error: client::BuildError) -> Invalid {
    Invalid::Malformed(match error {
        client::BuildError::Kube(_) => "CA, client certificate or key is not usable PEM".to_owned(),
        other => format!("settings are not usable: {other}"),
    })
}

fn objects(api: Api<DynamicObject>, kind: Kind, config: watcher::Config) -> Watch<LiveObject> {
    let start = async move {
        // The right to list does not bring the right to watch, and without that Ready would be untrue.
        let one_name = WatchParams::default().fields("metadata.name=hookherd-may-watch");
        drop(Box::pin(call(api.watch(&one_name, "0"))).await?);
        Ok::<_, CallError>(watch(api, config, move |object| LiveObject::new(kind, object)))
    };
    stream::once(start).try_flatten().boxed()
}

/// Starts over after each error, so that a CRD or a right that comes later is found.
fn custom_objects(api: Api<DynamicObject>, kind: Kind, config: watcher::Config) -> BoxStream<'static, News> {
    let client = api.clone().into_client();
    let mut backoff = Backoff::default();
    let pauses = std::iter::once(Duration::ZERO).chain(std::iter::repeat_with(move || backoff.next()));
    let attempts =
        stream::iter(pauses).then(tokio::time::sleep).flat_map(move |()| objects(api.clone(), kind, config.clone()));
    // A server refuses before it looks whether it has the kind at all, and so the list of its kinds is asked.
    let tell_apart = move |seen: Result<Sighting<LiveObject>, CallError>| {
        let client = client.clone();
        let resource = kind.api_resource();
        async move {
            if seen.as_ref().is_err_and(|error| error.code() == Some(403)) {
                let served = call(client.list_api_group_resources(&resource.api_version)).await;
                if served.map_or_else(
                    |error| error.code() == Some(404),
                    |all| all.resources.iter().all(|it| it.name != resource.plural),
                ) {
                    return (kind, Err(CallError::Api { code: 404, message: String::new() }));
                }
            }
            (kind, seen)
        }
    };
    attempts.then(tell_apart).boxed()
}

pub(super) fn unlisted(kind: Kind, code: u16, Diagnoser { secret, .. }: &Diagnoser) -> Verdict {
    let hookherd_api::KindInfo { group, plural, .. } = kind.info();
    match code {
        404 => Verdict::new(
            Reason::KindNotServed,
            format!("the tenant does not serve {kind}: install the CRD {plural}.{group} there"),
        ),
        403 => Verdict::new(
            Reason::Forbidden,
            format!(
                "grant the credentials in Secret {secret} get, list, watch, create, update and delete on {plural}.{group}"
            ),
        ),
        _ => Verdict::new(Reason::Progressing, format!("the tenant cannot list {plural}.{group} just now")),
    }
}
