//! Carries out the tenant planner's steps, and tells the planner what came of each. The controller and `hookherd diff`
//! both go through [`Executor::execute`], and differ only in its [`Mode`].

mod checks;
mod dry_run;
mod hub;
mod writes;

use std::time::Duration;

use futures::future::{BoxFuture, Shared, join};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use hookherd_api::Kind;
use hookherd_interpreter::{Reply, Request};
use hookherd_plan::model::HubWrite;
use hookherd_plan::tenant::{Event, Planner, Step};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};

use self::checks::RunningChecks;
pub use self::dry_run::{DryRun, DryRunResult, PlannedSecretWrite, PlannedWrite};
use crate::clock;
use crate::http::CallError;
use crate::tenant::{ConnectionError, Session};

/// The number of requests in flight for one set in one tenant.
const PARALLEL: usize = 32;

/// A step that has taken this long makes way for an override.
const SLOW: Duration = Duration::from_millis(300);

/// This ends when the requests of a step are to be given up, so that the planner can put an override into force.
type Interrupt = Shared<BoxFuture<'static, ()>>;

fn interrupt(hub: &dyn HubAccess) -> Interrupt {
    join(hub.new_override(), tokio::time::sleep(SLOW)).map(drop).boxed().shared()
}

pub enum Mode<'a> {
    /// The writes are real.
    Live(&'a dyn HubAccess),
    /// The writes are sent as dry runs at most, and are noted here.
    DryRun(&'a mut DryRun),
}

/// What only a running controller can do on the hub.
pub trait HubAccess: Sync {
    /// Returns once the planner's view of the hub shows the write, or whatever kept it from happening.
    fn write<'a>(&'a self, write: &'a HubWrite) -> BoxFuture<'a, Result<HubWritten, CallError>>;

    /// Ends when the tenant has an override that the step was not planned with.
    fn new_override(&self) -> BoxFuture<'static, ()>;

    /// Calls the interpreter webhook for a kind, and gives its name with its reply.
    fn interpret(&self, kind: Kind, request: Request) -> BoxFuture<'static, Result<(String, Reply), String>>;
}

pub enum HubWritten {
    /// The object's new resourceVersion, unless it was deleted.
    Done(Option<String>),
    /// The object had changed.
    Stale,
}

pub enum StepError {
    Connection(ConnectionError),
    /// The Secret with this name could not be read from the hub.
    HubSecret(String, CallError),
}

impl From<ConnectionError> for StepError {
    fn from(error: ConnectionError) -> Self {
        Self::Connection(error)
    }
}

/// This outlives each connection to its tenant.
pub struct Executor {
    tenant: String,
    hub_secrets: Api<Secret>,
    checks: RunningChecks,
}

impl Executor {
    /// `namespace` and `name` are those of the TenantCluster.
    pub fn new(hub: Client, namespace: &str, name: &str) -> Self {
        Self {
            tenant: format!("{namespace}/{name}"),
            hub_secrets: Api::namespaced(hub, namespace),
            checks: RunningChecks::default(),
        }
    }

    /// The planner asks for a step that needs the tenant only while there is a session.
    pub async fn execute(
        &mut self,
        step: Step,
        mode: Mode<'_>,
        session: Option<&mut Session>,
        planner: &mut Planner,
    ) -> Result<(), StepError> {
        // The planner asks again for what it has heard nothing of.
        let interrupt = match (&step, &mode) {
            (Step::Read(_) | Step::WriteSecrets(_), Mode::Live(hub)) => interrupt(*hub).left_future(),
            _ => std::future::pending().right_future(),
        };
        tokio::select! {
            result = self.carry_out(step, mode, session, planner) => result,
            () = interrupt => Ok(()),
        }
    }

    async fn carry_out(
        &mut self,
        step: Step,
        mode: Mode<'_>,
        session: Option<&mut Session>,
        planner: &mut Planner,
    ) -> Result<(), StepError> {
        let frozen = if let Mode::DryRun(dry_run) = &mode { Some(dry_run.now) } else { None };
        let mut observe = |event| planner.observe(event, frozen.unwrap_or_else(clock::now));
        match (step, session, mode) {
            (Step::Watch(watches), Some(session), _) => {
                for event in session.watch(watches).await? {
                    observe(event);
                }
            }
            (Step::Read(keys), Some(session), _) => {
                let client = session.client();
                let get = async |key| client.get(&key).await.map(|object| Event::Read(key, object));
                let mut replies = stream::iter(keys).map(get).buffered(PARALLEL);
                while let Some(event) = replies.try_next().await? {
                    observe(event);
                }
            }
            (Step::Write(batches), Some(session), Mode::Live(hub)) => {
                writes::send(batches, session.client(), &interrupt(hub), observe).await?
            }
            (Step::Write(batches), Some(session), Mode::DryRun(dry_run)) => {
                for batch in batches {
                    dry_run.try_batch(batch, session.client(), &mut observe).await?;
                }
            }
            (Step::WriteSecrets(writes), Some(session), mut mode) => {
                for write in writes {
                    let outcome = match &mut mode {
                        Mode::Live(_) => session.client().send_secret(&write).await?,
                        Mode::DryRun(dry_run) => dry_run.note_secret(&write),
                    };
                    observe(Event::SecretWritten(write.place, outcome));
                }
            }
            (Step::Check(checks), session, mut mode) => {
                let client = session.as_deref().map(Session::client);
                for check in checks {
                    match &mut mode {
                        Mode::Live(hub) => self.checks.start(check.id, checks::run(check.request, client, *hub)),
                        Mode::DryRun(dry_run) => observe(dry_run.check(check, client).await),
                    }
                }
            }
            (Step::Staged(writes), _, Mode::DryRun(dry_run)) => dry_run.note_staged(writes),
            (Step::ReadHubSecrets(names), ..) => hub::read_secrets(&self.hub_secrets, names, observe).await?,
            (Step::WriteHub(writes), _, Mode::Live(hub)) => hub::write(&self.tenant, writes, hub, observe).await,
            (Step::WriteHub(writes), _, Mode::DryRun(dry_run)) => dry_run.note_hub_writes(writes, observe),
            (Step::Watch(_) | Step::Read(_) | Step::Write(_) | Step::WriteSecrets(_), None, _)
            | (Step::Staged(_) | Step::Settled { .. } | Step::Disconnected(_) | Step::Idle, ..) => {}
        }
        Ok(())
    }

    /// Waits for a check to end. This is safe to cancel.
    pub async fn next_check_result(&mut self) -> Event {
        self.checks.next().await
    }
}
