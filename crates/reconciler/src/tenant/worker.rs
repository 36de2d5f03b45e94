//! The loop of one tenant: plan, execute, and wait for a reason to do so again.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use hookherd_api::{TenantCluster, TenantClusterStatus, Verdict};
use hookherd_client::backoff::Backoff;
use hookherd_client::clock;
use hookherd_client::executor::{Executor, Mode, StepError};
use hookherd_client::http::CallError;
use hookherd_client::tenant::{ConnectionError, Session};
use hookherd_client::watch::PROVEN_AFTER;
use hookherd_plan::delivery;
use hookherd_plan::model::{Sets, TenantView, WatchEvent};
use hookherd_plan::tenant::{Cause, Connection, Event, Planner, Step};
use tokio::sync::watch;
use tracing::warn;

use super::hub_access::TenantHub;
use crate::context::{Context, TenantCas};
use crate::key::Key;
use crate::limits::Slot;
use crate::store::Signal;

/// The deadline for all the requests of one step together.
const STEP_DEADLINE: Duration = Duration::from_secs(60);

/// A change takes a handful of steps. Many more mean a race with another writer, which is then run more slowly.
const STEPS_WITHOUT_PAUSE: usize = 30;

/// How long a tenant waits for a new revision to be stored before it plans without it.
const STORING: Duration = Duration::from_millis(200);

/// Objects are often deleted several at a time. The repair waits this long for the rest, which can save it a round trip.
const DELETIONS: Duration = Duration::from_millis(25);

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

enum Reconciled {
    /// Plan again when anything changes, and at this tick.
    Until(Option<Duration>),
    Ended(End),
}

pub(super) struct Worker<'a> {
    context: &'a Context,
    key: &'a Key,
    pub(super) planner: Planner,
    executor: Executor,
    publish: watch::Sender<Option<TenantClusterStatus>>,
    own_changes: Signal,
    set_changes: watch::Receiver<Arc<Sets>>,
    /// Whether the present connection has lasted through a whole reconciliation.
    pub(super) has_settled: bool,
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
            planner: delivery::planner(&context.settings.instance, cluster),
            executor: Executor::new(context.client.clone(), &key.namespace, &key.name),
            publish,
            own_changes: context.store.on_tenant(key),
            set_changes: context.store.on_sets(),
            has_settled: false,
        }
    }

    /// Works on one connection until it breaks, or until its credentials are to be renewed. The status says `doubt`, if
    /// there is one, until the connection has proven itself.
    pub(super) async fn serve(
        &mut self,
        session: &mut Session,
        doubt: Option<Verdict>,
    ) -> Result<End, ConnectionError> {
        let renew_at = session.client().renew_at();
        let mut proven_at = doubt.as_ref().map(|_| clock::tick() + PROVEN_AFTER);
        self.planner.observe(Event::Doubt(doubt), clock::now());
        loop {
            let wake_at = match Box::pin(self.reconcile(Some(session))).await? {
                Reconciled::Until(wake_at) => wake_at,
                Reconciled::Ended(end) => return Ok(end),
            };
            self.has_settled = true;
            tokio::select! {
                event = session.next_event() => {
                    let is_deletion = matches!(event, Ok(Event::Objects(_, WatchEvent::Deleted(_))));
                    self.planner.observe(event?, clock::now());
                    if is_deletion {
                        tokio::time::sleep(DELETIONS).await;
                    }
                }
                () = self.changed(wake_at) => {}
                () = clock::until(proven_at) => {
                    proven_at = None;
                    self.planner.observe(Event::Doubt(None), clock::now());
                }
                () = clock::until(renew_at) => return Ok(End::Renew),
            }
        }
    }

    /// Keeps the status true to the hub, and delivers what needs no connection. A deletion brings the next attempt forward.
    pub(super) async fn offline(&mut self, connection: Connection) -> End {
        self.planner.observe(Event::Connection(connection), clock::now());
        let mut was_terminating = None;
        loop {
            let Some(is_terminating) = self.context.store.tenant(self.key).map(|view| view.terminating()) else {
                return End::Left;
            };
            if *was_terminating.get_or_insert(is_terminating) != is_terminating {
                return End::Renew;
            }
            match Box::pin(self.reconcile(None)).await {
                Ok(Reconciled::Until(wake_at)) => self.changed(wake_at).await,
                Ok(Reconciled::Ended(end)) => return end,
                Err(_) => return End::Retry,
            }
        }
    }

    /// Waits for the hub, a check or a timer. This is safe to cancel.
    async fn changed(&mut self, wake_at: Option<Duration>) {
        tokio::select! {
            () = self.own_changes.changed() => {}
            () = next_sets(&mut self.set_changes) => {}
            event = self.executor.next_check_result() => self.planner.observe(event, clock::now()),
            () = clock::until(wake_at) => {}
        }
    }

    /// Waits for the tenant's turn. The checks that end meanwhile are timed as they end, and one pass then serves them all.
    async fn slot(&mut self) -> Slot<'a> {
        let mut slot = pin!(self.context.limits.steps.slot());
        loop {
            tokio::select! {
                biased;
                event = self.executor.next_check_result() => self.planner.observe(event, clock::now()),
                slot = &mut slot => return slot,
            }
        }
    }

    /// Plans and executes until there is nothing to do.
    async fn reconcile(&mut self, mut session: Option<&mut Session>) -> Result<Reconciled, ConnectionError> {
        let context = self.context;
        let started = clock::tick();
        let mut steps = 0;
        let mut backoff = Backoff::default();
        let mut kept_slot = None;
        loop {
            // The slot comes before the plan, so that a tenant in the queue holds no writes, and none that are outdated.
            let slot = match kept_slot.take() {
                Some(slot) => slot,
                None => self.slot().await,
            };
            self.set_changes.mark_unchanged();
            let Some(view) = context.store.tenant(self.key) else { return Ok(Reconciled::Ended(End::Left)) };
            while let Some(event) = session.as_deref_mut().map(Session::ready_event).transpose()?.flatten() {
                self.planner.observe(event, clock::now());
            }
            let busy = context.health.busy(format!("tenant {}", self.key));
            let step = self.planner.plan(&view, clock::now());
            drop(busy);
            match step {
                Step::Idle => return Ok(Reconciled::Until(None)),
                Step::Settled { .. } | Step::Disconnected(_) if self.planner.is_cleaned_up(&view) => {
                    return Ok(Reconciled::Ended(End::CleanedUp { confirmed: true }));
                }
                Step::Disconnected(_) => {
                    self.announce();
                    return Ok(Reconciled::Until(None));
                }
                Step::Settled { wake_at } => {
                    self.report_settled(started, steps);
                    return Ok(Reconciled::Until(wake_at));
                }
                step => {
                    // These are no work on the tenant's objects, so they do not count.
                    let counts = !matches!(step, Step::Watch(_) | Step::Check(_) | Step::Staged(_));
                    steps += usize::from(counts);
                    let is_on_track;
                    (is_on_track, kept_slot) = slot.run(|| self.execute(step, &view, session.as_deref_mut())).await;
                    if !is_on_track? || (counts && steps > STEPS_WITHOUT_PAUSE) {
                        kept_slot = None;
                        backoff.pause().await;
                    }
                }
            }
        }
    }

    /// Returns false if the hub did not answer.
    async fn execute(
        &mut self,
        step: Step,
        view: &TenantView,
        mut session: Option<&mut Session>,
    ) -> Result<bool, ConnectionError> {
        let _busy = self.context.health.busy(format!("tenant {}", self.key));
        let is_change = matches!(&step, Step::Write(batches) if batches.iter().flat_map(|it| &it.writes).any(|it| matches!(it.cause, Cause::Change | Cause::Override)));
        let hub = TenantHub { context: self.context, tenant: self.key, view };
        let execution = self.executor.execute(step, Mode::Live(&hub), session.as_deref_mut(), &mut self.planner);
        match tokio::time::timeout(STEP_DEADLINE, Box::pin(execution)).await {
            Ok(Ok(())) => {
                if is_change {
                    self.context.limits.note_change();
                }
                Ok(true)
            }
            Ok(Err(StepError::Connection(error))) => Err(error),
            Ok(Err(StepError::HubSecret(name, error))) => {
                warn!(tenant = %self.key, %error, "cannot fetch Secret {name} from the hub");
                Ok(false)
            }
            Err(_) => session.map_or(Ok(false), |session| Err(session.client().broken(CallError::Timeout))),
        }
    }

    fn report_settled(&self, started: Duration, steps: usize) {
        let Context { metrics, tenant_cas, .. } = self.context;
        let cas =
            TenantCas { expiries: self.planner.ca_expiries().clone(), rotating: self.planner.rotating_sets().clone() };
        tenant_cas.lock().insert(self.key.clone(), cas);
        // A pass that finds all in order and changes no verdict is not worth counting.
        if self.announce() || steps > 0 {
            metrics.reconciled(clock::tick() - started);
            for set in &self.planner.status().sets {
                metrics.concluded(set.reason);
            }
        }
    }

    /// Hands the status to the hub half of the task, and returns whether it is news.
    fn announce(&self) -> bool {
        let status = self.planner.status();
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
