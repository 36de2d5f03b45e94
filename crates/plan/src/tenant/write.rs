//! Writes as data, and what can come of them.

use std::sync::Arc;

use hookherd_api::Verdict;
use hookherd_manifest::diff::Change;
use hookherd_manifest::render::Desired;
use hookherd_manifest::{Content, LiveObject, ObjectKey};
use kube::core::DynamicObject;
use kube::core::params::Preconditions;

#[derive(Clone, Debug)]
pub enum Action {
    Create(DynamicObject),
    /// A PUT with the resourceVersion that was read. Server-side apply would leave added fields in place.
    Update(DynamicObject),
    Delete(Preconditions),
}

impl Action {
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create(_) => "create",
            Self::Update(_) => "update",
            Self::Delete(_) => "delete",
        }
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Cause {
    /// What is wanted has changed.
    Change,
    /// What is wanted was applied before, and the tenant moved away from it.
    Drift,
    Removal,
    /// An override begins or ends, or was tampered with.
    Override,
}

#[derive(Clone, Debug)]
pub struct Write {
    pub key: ObjectKey,
    pub set: String,
    pub action: Action,
    pub cause: Cause,
    pub changes: Vec<Change>,
    /// Identifies what the write is for, so that refusals and fights end when that changes.
    pub(super) goal: String,
    /// None for a removal, or a change to a live object that has no rendering.
    pub(super) desired: Option<Arc<Desired>>,
    pub(super) replaces: Option<Arc<LiveObject>>,
    /// The Retain hook that was consulted, and what it wants stored.
    pub(super) retained: Option<Arc<(String, Content)>>,
}

impl Write {
    /// A write to a live object that is not made from a rendering.
    pub(super) fn over(live: &Arc<LiveObject>, set: &str, action: Action, cause: Cause, changes: Vec<Change>) -> Self {
        let key = live.key.clone();
        let goal = action.verb().to_owned();
        let replaces = Some(live.clone());
        Self { key, set: set.to_owned(), action, cause, changes, goal, desired: None, replaces, retained: None }
    }
}

/// The writes of one set, which do not depend on each other.
#[derive(Clone, Debug)]
pub struct Batch {
    pub writes: Vec<Write>,
    /// Send none unless all pass a dry run.
    pub dry_run_first: bool,
}

#[derive(Debug)]
pub enum Outcome {
    /// The object as it is now stored, if there still is one.
    Done(Option<Box<LiveObject>>),
    /// The object was not as we thought.
    Stale,
    /// The tenant will not take this write.
    Refused(Verdict),
    /// The tenant could not take it just now.
    Failed(Verdict),
}
