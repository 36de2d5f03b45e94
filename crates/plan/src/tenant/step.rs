//! All that passes between the planner and its executor: steps go out, and events come in.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::Duration;

use hookherd_api::{Kind, ObjectRef, Verdict};
use hookherd_manifest::{LiveObject, ObjectKey};
use k8s_openapi::api::core::v1::Secret;

use super::checks::{Check, CheckId, CheckResult};
use super::serving_secret::SecretOutcome;
use super::write::{Batch, Outcome, Write};
use crate::ca::SecretWrite;
use crate::model::{HubEvent, HubWrite, WatchEvent};

#[derive(Debug)]
pub enum Step {
    /// Watch exactly these, beside the built-in kinds. Report the first list of each new watch before planning again.
    Watch(Watches),
    /// Get these objects, and report each as [`Event::Read`].
    Read(Vec<ObjectKey>),
    /// Send these, and report each as [`Event::Written`].
    Write(Vec<Batch>),
    /// Send these to the tenant, and report each as [`Event::SecretWritten`].
    WriteSecrets(Vec<SecretWrite>),
    /// Start these without waiting for them, and report each as [`Event::Checked`] when it ends.
    Check(Vec<Check>),
    /// These writes were made to a payload in memory. There is nothing to send.
    Staged(Vec<Write>),
    /// Get these Secrets from the tenant's hub namespace, and report each as [`HubEvent::Secret`].
    ReadHubSecrets(Vec<String>),
    /// Send these to the tenant's hub namespace, and report each as [`HubEvent::Written`].
    WriteHub(Vec<HubWrite>),
    /// The status is current. Plan again when anything changes, and at `wake_at`.
    Settled { wake_at: Option<Duration> },
    /// The tenant's objects cannot be seen, and the status says why.
    Disconnected(Verdict),
    /// Nothing can be planned or said yet.
    Idle,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Watches {
    /// The kinds that a tenant need not serve.
    pub kinds: BTreeSet<Kind>,
    pub secrets: BTreeSet<ObjectRef>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Connection {
    /// An attempt is under way, so the last verdict stands.
    Pending,
    /// A new connection. The first list of each built-in kind must follow before the next plan.
    Up {
        kubernetes_version: Option<String>,
        /// This is None if the cluster would not say.
        cluster_id: Option<String>,
    },
    Down(Verdict),
    /// The tenant is delivered to without one.
    NotWanted,
}

impl Connection {
    pub fn is_up(&self) -> bool {
        matches!(self, Self::Up { .. })
    }
}

pub enum Event {
    Connection(Connection),
    /// What has ended earlier connections, until the present one has outlasted it. The tenant is served meanwhile, but its status
    /// says this.
    Doubt(Option<Verdict>),
    /// What the watch on hookherd's own objects of one kind shows.
    Objects(Kind, WatchEvent<LiveObject>),
    /// The version in which the tenant serves a kind that has several. Its list follows.
    Served(Kind, &'static str),
    /// A kind cannot be listed. That holds until the next [`WatchEvent::Listed`].
    KindUnavailable(Kind, Verdict),
    Read(ObjectKey, Option<LiveObject>),
    /// What came of a write, or of a dry run that did not pass.
    Written(Box<Write>, Outcome),
    /// What the watch on one serving Secret shows, or why it shows nothing.
    Secret(ObjectRef, Result<WatchEvent<Secret>, String>),
    SecretWritten(ObjectRef, SecretOutcome),
    Checked(CheckId, CheckResult),
    Hub(HubEvent),
}

/// Why a pass ends before the tenant has settled.
pub(crate) enum Next {
    Step(Step),
    /// The pass has changed what its earlier stages relied on.
    Replan,
}

pub(crate) type Flow<T = ()> = ControlFlow<Next, T>;

/// Ends the pass if there is a step.
pub(crate) fn stop_for(step: Option<Step>) -> Flow {
    step.map_or(Flow::Continue(()), |step| Flow::Break(Next::Step(step)))
}

/// Ends the pass with a step for these items, if there are any.
pub(crate) fn stop_for_any<T>(items: Vec<T>, step: fn(Vec<T>) -> Step) -> Flow {
    stop_for((!items.is_empty()).then(|| step(items)))
}
