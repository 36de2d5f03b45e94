//! Keeps a connection to one tenant for its worker, for as long as the credentials stay the same.

use std::time::Duration;

use hookherd_api::{Reason, Verdict};
use hookherd_client::backoff::Backoff;
use hookherd_client::clock;
use hookherd_client::http::CallError;
use hookherd_client::tenant::{ConnectionError, Session, TenantClient};
use hookherd_manifest::Owner;
use hookherd_plan::tenant::{Connection, Event};
use tracing::{debug, warn};

use super::credentials::{CredentialsCache, CredentialsKey};
use super::worker::{End, Worker};
use crate::context::Context;
use crate::key::Key;

/// A connection that lasted this long was sound, and its end starts the backoff afresh.
const SOUND_AFTER: Duration = Duration::from_secs(10);

/// A missed ping can surface as a cut connection, and a whole deadline on top of it would hide a hang for too long.
const SECOND_CHANCE: Duration = Duration::from_secs(4);

/// Why an attempt to connect and work has ended.
enum Failure {
    Tenant(ConnectionError),
    /// The hub did not give the credentials, which says nothing about the tenant.
    Hub,
}

impl<E: Into<ConnectionError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Tenant(error.into())
    }
}

struct Opened {
    session: Session,
    first_events: Vec<Event>,
}

pub(super) struct ConnectionManager<'a> {
    context: &'a Context,
    key: &'a Key,
    pub(super) worker: Worker<'a>,
    credentials: CredentialsCache,
    backoff: Backoff,
    last_error: Option<CallError>,
    /// What the status says of the connection while the next one is tried.
    reported: Option<Verdict>,
    /// What ended the last connection. It is reported unless the next one opens quickly.
    unreported: Option<Verdict>,
    /// The result of the last attempt, which may have been another process's.
    was_unreachable: bool,
}

impl<'a> ConnectionManager<'a> {
    pub(super) fn new(context: &'a Context, key: &'a Key, worker: Worker<'a>) -> Self {
        Self {
            context,
            key,
            was_unreachable: worker
                .planner
                .status()
                .conditions
                .ready()
                .is_some_and(|it| it.reason == Reason::Unreachable),
            worker,
            credentials: CredentialsCache::default(),
            backoff: Backoff::default(),
            last_error: None,
            reported: None,
            unreported: None,
        }
    }

    /// Once the tenant is terminating and no more can be done, this returns whether its clean-up was confirmed. It returns
    /// None if the tenant has left.
    pub(super) async fn run(&mut self) -> Option<bool> {
        let Self { context, key, .. } = *self;
        loop {
            let wanted = CredentialsKey::of(context, key)?;
            let end =
                tokio::select! { end = self.attempt(&wanted) => end, () = wanted.changed(context, key) => End::Renew };
            match end {
                End::Retry => {}
                End::Renew => {
                    self.backoff.reset();
                    self.reported = None;
                    self.was_unreachable = false;
                }
                End::CleanedUp { confirmed } => return Some(confirmed),
                End::Left => return None,
            }
        }
    }

    /// One connection, and the pause after it.
    async fn attempt(&mut self, wanted: &CredentialsKey) -> End {
        if !wanted.is_wanted {
            return self.worker.offline(Connection::NotWanted).await;
        }
        let started = clock::tick();
        self.worker.has_settled = false;
        let (error, mut verdict) = match self.connect(wanted).await {
            Ok(end) => return end,
            Err(Failure::Tenant(broken)) => (broken.error().cloned(), Some(broken.verdict)),
            Err(Failure::Hub) => (None, None),
        };
        let was_good = self.worker.has_settled;
        let asked_wait = match &error {
            Some(CallError::Throttled { until }) => until.saturating_sub(clock::tick()),
            _ => Duration::ZERO,
        };
        if was_good && clock::tick() > started + SOUND_AFTER {
            self.backoff.reset();
            self.last_error = None;
        }
        let is_news = |error: &&CallError| match &self.last_error {
            Some(last) if shows_late(last) || last.code() == Some(429) => last.to_string() != error.to_string(),
            last => was_good || last.as_ref() != Some(error),
        };
        if let Some(error) = error.as_ref().filter(is_news) {
            warn!(tenant = %self.key, %error, "no connection to the tenant");
        }
        // A good connection that was merely cut gets one more try before the status says anything.
        let is_cut = error.as_ref().is_none_or(|error| *error != CallError::Timeout && !shows_late(error));
        self.unreported = verdict.take_if(|_| was_good && is_cut && asked_wait.is_zero());
        if let Some(verdict) = &verdict {
            self.context.metrics.concluded(verdict.reason);
        }
        self.was_unreachable = verdict.as_ref().is_some_and(|verdict| verdict.reason == Reason::Unreachable);
        self.reported = verdict;
        self.last_error = error;
        let Some(view) = self.context.store.tenant(self.key) else { return End::Left };
        if self.reported.as_ref().is_some_and(|cause| self.worker.planner.has_nothing_to_wait_for(&view, cause)) {
            return End::CleanedUp { confirmed: false };
        }
        let connection = self.while_offline();
        tokio::time::timeout(self.backoff.next_pause().max(asked_wait), self.worker.offline(connection))
            .await
            .unwrap_or(End::Retry)
    }

    fn while_offline(&self) -> Connection {
        self.reported.clone().map_or(Connection::Pending, Connection::Down)
    }

    /// Opens one connection, and lets the worker use it.
    async fn connect(&mut self, wanted: &CredentialsKey) -> Result<End, Failure> {
        let Self { context, key, .. } = *self;
        let Some(is_terminating) = context.store.tenant(key).map(|view| view.terminating()) else {
            return Ok(End::Left);
        };
        let owner = self.worker.planner.owner().clone();
        let meanwhile = self.while_offline();
        let unreported = self.unreported.take();
        let cache = &mut self.credentials;
        let attempt = || async move {
            let _busy = context.health.busy(format!("tenant {key}"));
            let opening = open(context, key, wanted, cache, &owner, is_terminating);
            match unreported {
                Some(cause) => tokio::time::timeout(SECOND_CHANCE, opening).await.unwrap_or_else(|_| Err(cause.into())),
                None => opening.await,
            }
        };
        let pool = if self.was_unreachable { &context.limits.redials } else { &context.limits.connections };
        let Opened { mut session, first_events } = tokio::select! {
            opened = pool.run(attempt) => opened?,
            end = self.worker.offline(meanwhile) => return Ok(end),
        };
        debug!(tenant = %key, "connected");
        for event in first_events {
            self.worker.planner.observe(event, clock::now());
        }
        // The fault that ended the last connections shows only after a while, so this one has to outlast it.
        let doubt = self.reported.clone().filter(|_| self.last_error.as_ref().is_some_and(shows_late));
        Ok(self.worker.serve(&mut session, doubt).await?)
    }
}

async fn open(
    context: &Context,
    key: &Key,
    wanted: &CredentialsKey,
    cache: &mut CredentialsCache,
    owner: &Owner,
    is_terminating: bool,
) -> Result<Opened, Failure> {
    let source = wanted.source();
    let config = cache.get(context, wanted, is_terminating).await.map_err(|error| {
        warn!(tenant = %key, %error, "cannot fetch {source} from the hub");
        Failure::Hub
    })??;
    let reporting = Some((key.to_string(), context.metrics.clone()));
    let client = TenantClient::connect(&config, &source, context.fence.clone(), reporting).await?;
    let (session, first_events) = Session::open(client, owner).await?;
    Ok(Opened { session, first_events })
}

/// Whether a connection can open, and settle, and only then end with this error.
fn shows_late(error: &CallError) -> bool {
    matches!(error, CallError::WatchEnds | CallError::TooLarge { .. } | CallError::Garbled)
}
