//! The checks that there are, their results, and how often each is repeated.

use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{Kind, ObjectRef};
use hookherd_manifest::ObjectKey;
use hookherd_manifest::render::{ProbeFailure, RenderedProbe};
use serde_json::Value;

use crate::tenant::backoff::Schedule;

#[derive(Clone, Debug)]
pub struct Check {
    pub id: CheckId,
    pub request: CheckRequest,
}

#[derive(Clone, Debug)]
pub struct CheckId {
    pub key: CheckKey,
    /// This identifies all that the result depends on.
    pub(super) subject: String,
}

/// At most one check runs for each key, since a newer one makes the older one useless.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum CheckKey {
    Retain(ObjectKey),
    Health(ObjectKey),
    Backend(ObjectRef),
    /// The probe of the set with this name.
    Probe(String),
}

#[derive(Clone, Debug)]
pub enum CheckRequest {
    /// Ask the hub's Retain hook what to store in place of `object`.
    Retain {
        kind: Kind,
        object: Value,
        observed: Value,
    },
    /// Ask the hub's InterpretHealth hook.
    Health {
        kind: Kind,
        object: Value,
    },
    /// Look whether this Service has a ready endpoint.
    Backend(ObjectRef),
    Probe(Arc<RenderedProbe>),
}

#[derive(Clone, Debug)]
pub enum CheckResult {
    /// The object to store, or why the hook gave none.
    Retain(Result<Value, String>),
    Health(HealthResult),
    Backend(BackendResult),
    Probe(ProbeResult),
}

#[derive(Clone, Debug, PartialEq)]
pub enum HealthResult {
    Healthy,
    Unhealthy {
        hook: String,
    },
    /// Why the hook gave no answer.
    Unknown(String),
}

/// The texts complete a sentence that begins with the Service.
#[derive(Clone, Debug, PartialEq)]
pub enum BackendResult {
    Ready,
    NotReady(String),
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ProbeResult {
    Passed,
    Failed(ProbeFailure),
    /// Why no webhook was asked.
    NotSent(String),
}

impl From<Result<(), ProbeFailure>> for ProbeResult {
    fn from(result: Result<(), ProbeFailure>) -> Self {
        result.map_or_else(Self::Failed, |()| Self::Passed)
    }
}

impl CheckResult {
    pub(super) fn is_good(&self) -> bool {
        match self {
            Self::Retain(result) => result.is_ok(),
            Self::Health(result) => *result == HealthResult::Healthy,
            Self::Backend(result) => *result == BackendResult::Ready,
            Self::Probe(result) => *result == ProbeResult::Passed,
        }
    }
}

impl CheckKey {
    /// An API server enforces a configuration a moment after it has stored it, so a probe starts late.
    pub(super) fn delay(&self) -> Duration {
        Duration::from_secs(matches!(self, Self::Probe(_)).into())
    }

    /// How many bad results in a row leave the earlier result standing.
    pub(super) fn tolerated_misses(&self) -> u32 {
        if matches!(self, Self::Probe(_)) { 2 } else { 0 }
    }

    /// How long a result stands, after this many bad ones in a row.
    pub(super) fn pause(&self, misses: u32) -> Duration {
        let seconds = Duration::from_secs;
        match (self, misses) {
            (_, 0) => seconds(30),
            (Self::Backend(_), _) => seconds(2),
            (Self::Probe(_), 1 | 2) => seconds(1),
            (Self::Probe(_), _) => seconds(5),
            (Self::Retain(_) | Self::Health(_), _) => {
                Schedule { first: seconds(1), longest: seconds(10) }.pause(misses - 1)
            }
        }
    }
}
