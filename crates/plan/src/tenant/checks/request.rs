//! The checks that there are, their results, and how often each is repeated.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{Kind, ObjectRef};
use hookherd_manifest::check::{Answer, CheckObject, EntryName};
use hookherd_manifest::render::{ProbeFailure, RenderedProbe};
use hookherd_manifest::{Labels, ObjectKey};
use serde_json::Value;

use super::params::{ParamReport, ParamRequest, ParamResult};
use crate::model::Scrape;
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
    pub(in crate::tenant) subject: String,
}

/// At most one check runs for each key, since a newer one makes the older one useless.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum CheckKey {
    Retain(ObjectKey),
    Health(ObjectKey),
    /// A port of a Service, and at rest the pause between two looks at it.
    Backend(ObjectRef, i64, Option<Duration>),
    /// The probe of the set with this name.
    Probe(String),
    Access,
    /// The call with this id through the check object.
    Endpoint(String),
    Namespace(String),
    IsHub,
    /// A reading of the API server's metrics for the set with this name.
    Metrics(String),
    /// The hash of a [`ParamRequest`], and whether a write or a command waits for it.
    Param(String, bool),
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
    /// Look whether this Service has this port, and a ready endpoint.
    Backend(ObjectRef, i64),
    /// Send the probe's objects. With a route, they go to copies of the webhooks, since an override hides the real ones.
    Probe(Arc<RenderedProbe>, Option<Box<Route>>),
    /// Find a namespace in which hookherd may send the endpoint check's dry runs.
    Access,
    Endpoint(Box<EndpointCall>),
    /// Read this namespace's labels.
    Namespace(String),
    /// Look whether the tenant serves hookherd's own kinds.
    IsHub,
    /// Read what the API server has counted of the webhooks and policies with these names.
    Metrics(BTreeSet<String>),
    Param(Box<ParamRequest>),
}

/// The way to an entry of the check object.
#[derive(Clone, Debug)]
pub struct Route {
    pub check_object: CheckObject,
    pub entry: EntryName,
    /// The namespace for the check's ConfigMaps.
    pub namespace: &'static str,
}

#[derive(Clone, Debug)]
pub struct EndpointCall {
    /// A set that has this endpoint, for the metrics.
    pub set: String,
    pub route: Route,
    /// What to ask about, if not the check's ConfigMap.
    pub object: Option<Value>,
    /// An earlier call has shown that the API server has loaded the entry.
    pub is_loaded: bool,
    /// The last call was admitted, so this one can do without the sentinel.
    pub was_admitted: bool,
}

/// Why an endpoint was not called, in the API server's words or ours.
#[derive(Clone, Debug, PartialEq)]
pub enum NotSent {
    Forbidden(String),
    /// The namespace for the check's ConfigMaps does not exist.
    NoNamespace(String),
    Failed(String),
}

impl NotSent {
    pub fn words(&self) -> &str {
        let (Self::Forbidden(words) | Self::NoNamespace(words) | Self::Failed(words)) = self;
        words
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum AccessResult {
    Allowed(&'static str),
    Denied,
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum NamespaceResult {
    /// A namespace that does not exist has none.
    Labels(Labels),
    Forbidden,
    Unknown,
}

#[derive(Clone, Debug)]
pub enum CheckResult {
    /// The object to store, or why the hook gave none.
    Retain(Result<Value, String>),
    Health(HealthResult),
    Backend(BackendResult),
    Probe(ProbeResult),
    Access(AccessResult),
    Endpoint(Result<Answer, NotSent>),
    Namespace(NamespaceResult),
    /// This is None if the tenant gave no answer.
    IsHub(Option<bool>),
    /// The text says why the metrics cannot be read.
    Metrics(Result<Arc<Scrape>, String>),
    Param(ParamReport),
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
            Self::Access(result) => !matches!(result, AccessResult::Unknown(_)),
            Self::Endpoint(result) => result.as_ref().is_ok_and(Answer::is_review),
            Self::Namespace(result) => *result != NamespaceResult::Unknown,
            Self::IsHub(result) => result.is_some(),
            Self::Metrics(result) => result.is_ok(),
            Self::Param(report) => {
                !matches!(report.result, ParamResult::Missing(_) | ParamResult::Outdated(_) | ParamResult::Unknown)
            }
        }
    }

    /// Whether the result stands until its subject changes, or something else shows that it is wrong.
    pub(super) fn is_final(&self) -> bool {
        matches!(self, Self::Retain(Ok(_)) | Self::Access(AccessResult::Allowed(_)) | Self::Metrics(_))
    }
}

impl CheckKey {
    /// An API server enforces a configuration a moment after it has stored it, so a probe starts late.
    pub(super) fn delay(&self) -> Duration {
        Duration::from_secs(matches!(self, Self::Probe(_)).into())
    }

    /// How many bad results in a row leave the earlier result standing.
    pub(super) fn tolerated_misses(&self) -> u32 {
        if matches!(self, Self::Probe(_) | Self::Access | Self::Backend(.., Some(_))) { 2 } else { 0 }
    }

    /// How long a result stands, after this many bad ones in a row.
    pub(super) fn pause(&self, misses: u32) -> Duration {
        let seconds = Duration::from_secs;
        match (self, misses) {
            (Self::Backend(.., Some(interval)), 0) => *interval,
            (Self::Namespace(_), _) | (Self::Backend(..), 0) => seconds(5),
            (_, 0) => seconds(30),
            (Self::Backend(..) | Self::IsHub | Self::Metrics(_), _) => seconds(2),
            (Self::Probe(_) | Self::Access, 1 | 2) => seconds(1),
            (Self::Probe(_) | Self::Access | Self::Endpoint(_) | Self::Param(..), _) => seconds(5),
            (Self::Retain(_) | Self::Health(_), _) => {
                Schedule { first: seconds(1), longest: seconds(10) }.pause(misses - 1)
            }
        }
    }
}
