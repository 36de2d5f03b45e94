//! The loop of one tenant: plan, act, and wait for a reason to do so again.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use hookherd_api::{TenantCluster, TenantClusterStatus, Verdict, marks};
use hookherd_plan::hub::Sets;
use hookherd_plan::tenant::{Cause, Step, Tenant};
use kube::core::FinalizerExt;
use tokio::sync::watch;

use super::diagnose::Broken;
use super::errands::Runner;
use super::session::Session;
use super::shipping;
use crate::backoff::Backoff;
use crate::ca::LocalCas;
use crate::client::CallError;
use crate::clock;
use crate::context::Context;
use crate::gauges::TenantCas;
use crate::hub::{Key, Signal};

/// For all the requests of one step together.
const STEP_DEADLINE: Duration = Duration::from_secs(60);

/// A change takes a handful of steps. Many more mean a race with another writer, which is then run more slowly.
const BRISK_STEPS: usize = 30;

const STORING: Duration = Duration::from_millis(200);

/// Why the work ended, other than by a connection that broke.
pub(super) enum End {
    Retry,
    /// A new connection is due at once.
    Renew,
    CleanedUp {
        confirmed: bool,
    },
    /// The tenant is no longer ours to manage.
    Left,
}

/// Why there is no connection.
#[derive(Clone, Copy)]
pub(super) enum Offline<'a> {
    /// Nothing can be said yet, so the status stands.
    Connecting,
    Broken(&'a Verdict),
    ByDesign,
}

impl<'a> Offline<'a> {
    pub(super) fn of(problem: Option<&'a Verdict>) -> Self {
        problem.map_or(Self::Connecting, Self::Broken)
    }
}

/// When to plan again, or why not to.
type Rest = Result<Option<Duration>, End>;

pub(super) struct Worker<'a> {
    context: &'a Context,
    key: &'a Key,
    pub(super) tenant: Tenant,
    publish: watch::Sender<Option<TenantClusterStatus>>,
    own_changes: Signal,
    set_changes: watch::Receiver<Arc<Sets>>,
    errands: Runner,
    /// Whether the present connection has given a verdict.
    pub(super) settled: bool,
}

impl<'a> Worker<'a> {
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
            publish,
            own_changes: context.hub.on_tenant(key),
            set_changes: context.hub.deliveries(),
            errands: Runner::default(),
            settled: false,
        }
    }

    pub(super) async fn serve(&mut self, session: &mut Session) -> Result<End, Broken> {
        let mut cas = LocalCas::new(session.link().client(), self.context.metrics.clone());
        self.tenant.connected(session.version.take());
        loop {
            let wake_at = match Box::pin(self.reconcile(Some((session, &mut cas)))).await? {
                Ok(wake_at) => wake_at,
                Err(end) => return Ok(end),
            };
            self.settled = true;
            let renew_at = session.renew_at;
            tokio::select! {
                sighted = session.sight() => session.absorb(sighted, self.tenant.watched())?,
                () = self.news(wake_at) => {}
                () = cas.changed() => {}
                () = clock::until(renew_at) => return Ok(End::Renew),
            }
        }
    }

    /// Keeps the status true to the hub, and delivers what needs no connection. A deletion brings the next one forward.
    pub(super) async fn offline(&mut self, why: Offline<'_>) -> End {
        let mut was_terminating = None;
        loop {
            let Some(view) = self.context.hub.tenant(self.key) else { return End::Left };
            if *was_terminating.get_or_insert(view.terminating()) != view.terminating() {
                return End::Renew;
            }
            let problem = if let Offline::Broken(problem) = why { Some(problem) } else { None };
            let mut wake_at = None;
            if self.tenant.is_indirect() && !matches!(why, Offline::Connecting) {
                self.tenant.offline(problem.cloned());
                match Box::pin(self.reconcile(None)).await {
                    Ok(Ok(at)) => wake_at = at,
                    Ok(Err(end)) => return end,
                    Err(_) => return End::Retry,
                }
            } else if let Some(problem) = problem {
                self.tenant.disconnected(&view, problem, clock::now());
                self.announce();
            }
            self.news(wake_at).await;
        }
    }

    /// Waits for the hub, an errand or a timer. Safe to cancel.
    async fn news(&mut self, wake_at: Option<Duration>) {
        tokio::select! {
            () = self.own_changes.changed() => {}
            () = next_sets(&mut self.set_changes) => {}
            (ticket, answer) = self.errands.next() => self.tenant.errands.answered(&ticket, answer, clock::tick()),
            () = clock::until(wake_at) => {}
        }
    }

    /// Plans and acts until there is nothing to do.
    async fn reconcile(&mut self, mut line: Option<(&mut Session, &mut LocalCas)>) -> Result<Rest, Broken> {
        let context = self.context;
        let started = clock::tick();
        let mut steps = 0;
        let mut backoff = Backoff::default();
        loop {
            self.set_changes.mark_unchanged();
            let Some(mut view) = context.hub.tenant(self.key) else { return Ok(Err(End::Left)) };
            // The finalizer comes before the first write, and the other half of the task is adding it.
            if !view.cluster.has_finalizer(marks::FINALIZER) || !self.tenant.can_plan(&view) {
                return Ok(Ok(None));
            }
            let busy = context.health.busy(format!("tenant {}", self.key));
            if let Some((session, cas)) = &mut line {
                session.catch_up(self.tenant.custom_kinds(&view), self.tenant.watched()).await?;
                cas.advance(&mut view, &self.tenant).await.map_err(|error| session.link().diagnoser.broken(error))?;
            }
            let step = self.tenant.plan(&view, clock::now());
            drop(busy);
            self.errands.start(context, line.as_ref().map(|(session, _)| &session.checks), self.tenant.errands.take());
            if let Step::Settled { wake_at } = step {
                let behind = line.iter().flat_map(|(_, cas)| cas.behind.clone()).collect();
                context
                    .tenant_cas
                    .lock()
                    .insert(self.key.clone(), TenantCas { expiries: self.tenant.ca_expiries(), behind });
                if view.terminating() && self.tenant.cleaned_up() {
                    return Ok(Err(End::CleanedUp { confirmed: true }));
                }
                // A pass that finds all in order and changes no verdict is not worth counting.
                if self.announce() || steps > 0 {
                    context.metrics.reconciled(clock::tick() - started);
                    self.tenant.status().sets.iter().for_each(|set| context.metrics.concluded(set.reason));
                }
                return Ok(Ok(wake_at));
            }
            let session = line.as_mut().map(|(session, _)| &mut **session);
            let is_on_track = context.tenant_slots.steps.run(|| self.execute(step, session)).await?;
            steps += 1;
            if steps > BRISK_STEPS || !is_on_track {
                backoff.pause().await;
            }
        }
    }

    /// False if the hub could not be read.
    async fn execute(&mut self, step: Step, session: Option<&mut Session>) -> Result<bool, Broken> {
        let _busy = self.context.health.busy(format!("tenant {}", self.key));
        let link = session.map(|session| session.link());
        let requests = async {
            match (step, link) {
                (Step::Read(keys), Some(link)) => link.read(keys, &mut self.tenant.live).await?,
                (Step::Write(batches), Some(link)) => {
                    link.write(&batches, &mut self.tenant).await?;
                    if batches.iter().flat_map(|batch| &batch.writes).any(|write| write.cause == Cause::Change) {
                        self.context.tenant_slots.note_change();
                    }
                }
                (Step::Fetch(names), _) => {
                    return Ok(shipping::fetch(self.context, self.key, names, &mut self.tenant).await);
                }
                (Step::Ship(writes), _) => shipping::ship(self.context, self.key, &writes, &mut self.tenant).await,
                _ => {}
            }
            Ok(true)
        };
        let timed_out = |_| link.map_or(Ok(false), |link| Err(link.diagnoser.broken(CallError::Timeout)));
        tokio::time::timeout(STEP_DEADLINE, requests).await.unwrap_or_else(timed_out)
    }

    /// Hands the status to the hub half, and says whether it is news.
    fn announce(&self) -> bool {
        let status = self.tenant.status();
        let is_news = self.publish.borrow().as_ref() != Some(status);
        if is_news {
            self.publish.send_replace(Some(status.clone()));
        }
        is_news
    }
}

/// A new revision is stored within moments. Planning without it would only take time from that write.
async fn next_sets(changes: &mut watch::Receiver<Arc<Sets>>) {
    _ = changes.changed().await;
    _ = tokio::time::timeout(STORING, changes.wait_for(|sets| !sets.awaits_revision()).map(drop)).await;
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        self.context.tenant_cas.lock().remove(self.key);
    }
}
