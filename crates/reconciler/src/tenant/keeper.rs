//! The tenant half of a tenant's task: connect, bring it up to date, wait for a reason to do so again.

use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{TenantCluster, TenantClusterStatus, marks};
use hookherd_plan::Problem;
use hookherd_plan::hub::{Sets, TenantView};
use hookherd_plan::tenant::{Step, Tenant};
use kube::core::FinalizerExt;
use tokio::sync::watch;
use tracing::{debug, warn};

use super::access::{Access, Wallet};
use super::diagnose::Broken;
use super::session::Session;
use crate::backoff::Backoff;
use crate::ca::LocalCas;
use crate::client::CallError;
use crate::clock;
use crate::controller::Context;
use crate::gauges::TenantCas;
use crate::health::Handle;
use crate::hub::{Key, Signal};

/// For all the requests of one step together.
const STEP_DEADLINE: Duration = Duration::from_secs(60);

/// A change takes a handful of steps. Many more mean a race with another writer, which is then run more slowly.
const BRISK_STEPS: usize = 30;

/// A connection that lasted this long was sound, and its end starts the backoff afresh.
const SOUND_AFTER: Duration = Duration::from_secs(10);

/// A missed ping can surface as a cut connection, and a whole deadline on top of it would hide a hang for too long.
const SECOND_CHANCE: Duration = Duration::from_secs(4);

/// Why a connection ended, other than by breaking.
enum End {
    /// New credentials are due.
    Renew,
    CleanedUp,
    /// The tenant is no longer ours to manage.
    Left,
}

pub(super) struct Keeper<'a> {
    context: &'a Context,
    key: &'a Key,
    pub(super) tenant: Tenant,
    wallet: Wallet,
    publish: watch::Sender<Option<TenantClusterStatus>>,
    own_changes: Signal,
    set_changes: watch::Receiver<Arc<Sets>>,
    /// Whether the present connection has given a verdict.
    settled: bool,
}

impl<'a> Keeper<'a> {
    pub(super) fn new(
        context: &'a Context,
        key: &'a Key,
        cluster: &TenantCluster,
        publish: watch::Sender<Option<TenantClusterStatus>>,
    ) -> Self {
        Self {
            context,
            key,
            tenant: Tenant::new(&context.settings.instance, cluster),
            wallet: Wallet::default(),
            publish,
            own_changes: context.hub.on_tenant(key),
            set_changes: context.hub.deliveries(),
            settled: false,
        }
    }

    /// Returns, once the tenant is terminating and no more can be done, whether its clean-up was confirmed; and None if
    /// it has left.
    pub(super) async fn run(&mut self) -> Option<bool> {
        let (context, key): (&Context, &Key) = (self.context, self.key);
        let mut backoff: Backoff = Backoff::default();
        let (mut last_error, mut unsaid): (Option<CallError>, Option<Problem>) = (None, None);
        loop {
            let (access, started): (Access, Duration) = (Access::of(context, key)?, clock::tick());
            self.settled = false;
            let end: Result<End, Option<Broken>> = tokio::select! {
                end = self.connect(&access, unsaid.take()) => end,
                () = access.changed(context, key) => Ok(End::Renew),
            };
            let broken: Option<Broken> = match end {
                Ok(End::Renew) => continue,
                Ok(End::CleanedUp) => return Some(true),
                Ok(End::Left) => return None,
                Err(broken) => broken,
            };
            if self.settled && clock::tick() > started + SOUND_AFTER {
                backoff.reset();
            }
            let (mut problem, error): (Option<Problem>, Option<CallError>) =
                broken.map_or((None, None), |broken| (Some(broken.problem), broken.error));
            if let Some(error) = error.as_ref().filter(|error| self.settled || last_error.as_ref() != Some(error)) {
                warn!(tenant = %key, %error, "no connection to the tenant");
            }
            // A good connection that was merely cut gets one more try before the status says anything.
            unsaid = problem.take_if(|_| self.settled && error != Some(CallError::Timeout));
            problem.iter().for_each(|problem| context.metrics.concluded(problem.reason));
            last_error = error;
            if let Some(problem) = &problem
                && self.tenant.has_nothing_to_wait_for(&context.hub.tenant(key)?, problem)
            {
                return Some(false);
            }
            tokio::select! {
                alive = self.wait_disconnected(problem.as_ref(), clock::tick() + backoff.next()) => alive?,
                () = access.changed(context, key) => backoff.reset(),
            }
        }
    }

    /// Serves one connection. An error without a [`Broken`] is the hub's. `unsaid` ended the last connection, and stands
    /// unless this one opens quickly.
    async fn connect(&mut self, access: &Access, unsaid: Option<Problem>) -> Result<End, Option<Broken>> {
        let context: &Context = self.context;
        let Some(view) = context.hub.tenant(self.key) else { return Ok(End::Left) };
        let open = async {
            let _busy: Handle = context.health.busy(format!("tenant {}", self.key));
            let credentials = self.wallet.open(context, access, view.terminating()).await.map_err(|error| {
                warn!(tenant = %self.key, %error, "cannot fetch Secret {} from the hub", access.secret);
                None
            })?;
            Session::open(context, self.key, access, &credentials.map_err(Broken::from)?, &mut self.tenant)
                .await
                .map_err(Some)
        };
        let open = async {
            match unsaid {
                Some(problem) => {
                    tokio::time::timeout(SECOND_CHANCE, open).await.unwrap_or_else(|_| Err(Some(problem.into())))
                }
                None => open.await,
            }
        };
        let mut session: Session = context.tenant_slots.run(open).await?;
        debug!(tenant = %self.key, "connected");
        Ok(self.serve(&mut session).await?)
    }

    async fn serve(&mut self, session: &mut Session) -> Result<End, Broken> {
        let mut cas: LocalCas = LocalCas::new(session.client(), self.context.metrics.clone());
        loop {
            let wake_at: Option<Duration> = match self.reconcile(session, &mut cas).await? {
                Ok(wake_at) => wake_at,
                Err(end) => return Ok(end),
            };
            let renew_at: Option<Duration> = session.renew_at;
            tokio::select! {
                sighted = session.sight(&mut self.tenant.live) => sighted?,
                () = self.own_changes.changed() => {}
                _ = self.set_changes.changed() => {}
                () = cas.changed() => {}
                () = clock::until(wake_at) => {}
                () = clock::until(renew_at) => return Ok(End::Renew),
            }
        }
    }

    /// Plans and acts until there is nothing to do. Returns when to plan again, or why not to.
    async fn reconcile(
        &mut self,
        session: &mut Session,
        cas: &mut LocalCas,
    ) -> Result<Result<Option<Duration>, End>, Broken> {
        let (context, started): (&Context, Duration) = (self.context, clock::tick());
        let (mut steps, mut backoff): (usize, Backoff) = (0, Backoff::default());
        loop {
            session.catch_up(&mut self.tenant.live)?;
            self.set_changes.mark_unchanged();
            let Some(mut view): Option<TenantView> = context.hub.tenant(self.key) else { return Ok(Err(End::Left)) };
            // The finalizer comes before the first write, and the other half of the task is adding it.
            if !view.cluster.has_finalizer(marks::FINALIZER) {
                return Ok(Ok(None));
            }
            let step: Step = {
                let _busy: Handle = context.health.busy(format!("tenant {}", self.key));
                let advanced: Result<(), CallError> = cas.advance(&mut view, &self.tenant).await;
                advanced.map_err(|error| session.link().diagnoser.broken(error))?;
                self.tenant.plan(&view, clock::now())
            };
            if let Step::Settled { wake_at } = step {
                self.settled = true;
                context.tenant_cas.lock().insert(
                    self.key.clone(),
                    TenantCas { expiries: self.tenant.ca_expiries(), behind: cas.behind.clone() },
                );
                if view.terminating() && self.tenant.cleaned_up() {
                    return Ok(Err(End::CleanedUp));
                }
                // A pass that finds all in order and changes no verdict is not worth counting.
                if self.announce() || steps > 0 {
                    context.metrics.reconciled(clock::tick() - started);
                    self.tenant.status().sets.iter().for_each(|set| context.metrics.concluded(set.reason));
                }
                return Ok(Ok(wake_at));
            }
            context.tenant_slots.run(self.execute(step, session)).await?;
            steps += 1;
            if steps > BRISK_STEPS {
                backoff.pause().await;
            }
        }
    }

    async fn execute(&mut self, step: Step, session: &mut Session) -> Result<(), Broken> {
        let _busy: Handle = self.context.health.busy(format!("tenant {}", self.key));
        let link = session.link();
        let requests = async {
            match step {
                Step::Read(keys) => link.read(keys, &mut self.tenant.live).await,
                Step::Write(batches) => link.write(&batches, &mut self.tenant).await,
                Step::Settled { .. } => Ok(()),
            }
        };
        tokio::time::timeout(STEP_DEADLINE, requests)
            .await
            .unwrap_or_else(|_| Err(link.diagnoser.broken(CallError::Timeout)))
    }

    /// Keeps the status true to the hub until the next attempt, which a deletion brings forward. None if the tenant left.
    async fn wait_disconnected(&mut self, problem: Option<&Problem>, until: Duration) -> Option<()> {
        let was_terminating: bool = self.context.hub.tenant(self.key)?.terminating();
        loop {
            let view: TenantView = self.context.hub.tenant(self.key)?;
            if view.terminating() != was_terminating {
                return Some(());
            }
            if let Some(problem) = problem {
                self.tenant.disconnected(&view, problem, clock::now());
                self.announce();
            }
            tokio::select! {
                () = self.own_changes.changed() => {}
                _ = self.set_changes.changed() => {}
                () = clock::until(Some(until)) => return Some(()),
            }
        }
    }

    /// Hands the status to the hub half, and says whether it is news.
    fn announce(&self) -> bool {
        let status: &TenantClusterStatus = self.tenant.status();
        let is_news: bool = self.publish.borrow().as_ref() != Some(status);
        if is_news {
            self.publish.send_replace(Some(status.clone()));
        }
        is_news
    }
}

impl Drop for Keeper<'_> {
    fn drop(&mut self) {
        self.context.tenant_cas.lock().remove(self.key);
    }
}
