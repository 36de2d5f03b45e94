//! Keeps a connection to one tenant for its worker, for as long as the credentials stay the same.

use std::time::Duration;

use hookherd_api::{Reason, Verdict};
use tracing::{debug, warn};

use super::access::{Access, Wallet};
use super::diagnose::Broken;
use super::session::Session;
use super::worker::{End, Offline, Worker};
use crate::backoff::Backoff;
use crate::client::CallError;
use crate::clock;
use crate::context::Context;
use crate::hub::Key;
use crate::slots::Slots;

/// A connection that lasted this long was sound, and its end starts the backoff afresh.
const SOUND_AFTER: Duration = Duration::from_secs(10);

/// A missed ping can surface as a cut connection, and a whole deadline on top of it would hide a hang for too long.
const SECOND_CHANCE: Duration = Duration::from_secs(4);

pub(super) struct Keeper<'a> {
    context: &'a Context,
    key: &'a Key,
    pub(super) worker: Worker<'a>,
    wallet: Wallet,
    backoff: Backoff,
    last_error: Option<CallError>,
    /// What the status says of the connection while the next one is tried.
    said: Option<Verdict>,
    /// What ended the last connection. It stands unless the next one opens quickly.
    unsaid: Option<Verdict>,
    /// At the last try, which may have been another process's.
    was_unreachable: bool,
}

impl<'a> Keeper<'a> {
    pub(super) fn new(context: &'a Context, key: &'a Key, worker: Worker<'a>) -> Self {
        Self {
            context,
            key,
            was_unreachable: worker
                .tenant
                .status()
                .conditions
                .ready()
                .is_some_and(|it| it.reason == Reason::Unreachable),
            worker,
            wallet: Wallet::default(),
            backoff: Backoff::default(),
            last_error: None,
            said: None,
            unsaid: None,
        }
    }

    /// Returns, once the tenant is terminating and no more can be done, whether its clean-up was confirmed; and None if
    /// it has left.
    pub(super) async fn run(&mut self) -> Option<bool> {
        let context = self.context;
        let key = self.key;
        loop {
            let access = Access::of(context, key)?;
            let end =
                tokio::select! { end = self.attempt(&access) => end, () = access.changed(context, key) => End::Renew };
            match end {
                End::Retry => {}
                End::Renew => {
                    self.backoff.reset();
                    (self.said, self.was_unreachable) = (None, false);
                }
                End::CleanedUp { confirmed } => return Some(confirmed),
                End::Left => return None,
            }
        }
    }

    /// One connection, and the pause after it.
    async fn attempt(&mut self, access: &Access) -> End {
        if !access.is_wanted {
            return self.worker.offline(Offline::ByDesign).await;
        }
        let started = clock::tick();
        self.worker.settled = false;
        let broken = match self.connect(access).await {
            Ok(end) => return end,
            Err(broken) => broken,
        };
        let was_good = self.worker.settled;
        if was_good && clock::tick() > started + SOUND_AFTER {
            self.backoff.reset();
        }
        let (mut problem, error) = broken.map_or((None, None), |broken| (Some(broken.problem), broken.error));
        if let Some(error) = error.as_ref().filter(|error| was_good || self.last_error.as_ref() != Some(error)) {
            warn!(tenant = %self.key, %error, "no connection to the tenant");
        }
        // A good connection that was merely cut gets one more try before the status says anything.
        self.unsaid = problem.take_if(|_| was_good && error != Some(CallError::Timeout));
        problem.iter().for_each(|problem| self.context.metrics.concluded(problem.reason));
        self.was_unreachable = problem.as_ref().is_some_and(|problem| problem.reason == Reason::Unreachable);
        (self.said, self.last_error) = (problem, error);
        let Some(view) = self.context.hub.tenant(self.key) else { return End::Left };
        if self.said.as_ref().is_some_and(|problem| self.worker.tenant.has_nothing_to_wait_for(&view, problem)) {
            return End::CleanedUp { confirmed: false };
        }
        let pause = self.backoff.next();
        tokio::time::timeout(pause, self.worker.offline(Offline::of(self.said.as_ref()))).await.unwrap_or(End::Retry)
    }

    /// Serves one connection. An error without a [`Broken`] is the hub's.
    async fn connect(&mut self, access: &Access) -> Result<End, Option<Broken>> {
        let context = self.context;
        let key = self.key;
        let owner = self.worker.tenant.owner().clone();
        let Some(view) = context.hub.tenant(key) else { return Ok(End::Left) };
        let wallet = &mut self.wallet;
        let unsaid = self.unsaid.take();
        let open = || async move {
            let _busy = context.health.busy(format!("tenant {key}"));
            let open = async {
                let credentials = wallet.open(context, access, view.terminating()).await.map_err(|error| {
                    warn!(tenant = %key, %error, "cannot fetch Secret {} from the hub", access.secret);
                    None
                })?;
                Session::open(context, key, access, &credentials.map_err(Broken::from)?, &owner).await.map_err(Some)
            };
            match unsaid {
                Some(problem) => {
                    tokio::time::timeout(SECOND_CHANCE, open).await.unwrap_or_else(|_| Err(Some(problem.into())))
                }
                None => open.await,
            }
        };
        let Slots { connections, redials, .. } = &context.tenant_slots;
        let pool = if self.was_unreachable { redials } else { connections };
        let mut session = tokio::select! {
            session = pool.run(open) => session?,
            end = self.worker.offline(Offline::of(self.said.as_ref())) => return Ok(end),
        };
        debug!(tenant = %key, "connected");
        Ok(self.worker.serve(&mut session).await?)
    }
}
