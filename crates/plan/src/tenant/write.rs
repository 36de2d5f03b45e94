//! Writes as data, and what can come of them.

use std::sync::Arc;

use hookherd_api::{Binding, Reason, Verdict};
use hookherd_manifest::diff::Change;
use hookherd_manifest::render::Desired;
use hookherd_manifest::{Content, LiveObject, ObjectKey};
use kube::core::DynamicObject;
use kube::core::params::Preconditions;

#[derive(Clone, Debug)]
pub enum WriteAction {
    Create(DynamicObject),
    /// A PUT with the resourceVersion that was read. Server-side apply would leave added fields in place.
    Update(DynamicObject),
    Delete(Preconditions),
}

impl WriteAction {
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
    /// The write is to the check object.
    Check,
    /// The write is to a copy that only warns.
    WarnCopy,
    ParamCheck,
}

/// The Retain hook that was consulted about a write, and what it wants stored.
#[derive(Debug)]
pub(super) struct Retained {
    pub(super) hook: String,
    pub(super) content: Content,
}

/// What is sent in place of the wanted content, until a check passes.
#[derive(Debug)]
pub(super) struct Interim {
    /// The hash of the object that is not fully in force.
    pub(super) held: String,
    pub(super) content: Content,
}

#[derive(Clone, Debug)]
pub struct Write {
    pub key: ObjectKey,
    pub set: String,
    pub action: WriteAction,
    pub cause: Cause,
    pub changes: Vec<Change>,
    /// The write could make calls fail, and so had to pass the endpoint check.
    pub is_checked: bool,
    /// This identifies what the write is for, so that back-off and throttling end when that changes.
    pub(super) goal: String,
    /// A removal has none, and neither has a change to a live object without a rendering.
    pub(super) desired: Option<Arc<Desired>>,
    pub(super) replaces: Option<Arc<LiveObject>>,
    pub(super) retained: Option<Arc<Retained>>,
    pub(super) interim: Option<Arc<Interim>>,
}

impl Write {
    /// A write that is not made from a rendering.
    pub(super) fn new(
        key: &ObjectKey,
        set: &str,
        action: WriteAction,
        cause: Cause,
        changes: Vec<Change>,
        replaces: Option<Arc<LiveObject>>,
    ) -> Self {
        Self {
            key: key.clone(),
            set: set.to_owned(),
            goal: action.verb().to_owned(),
            action,
            cause,
            changes,
            is_checked: false,
            desired: None,
            replaces,
            retained: None,
            interim: None,
        }
    }

    /// Such a write to a live object.
    pub(super) fn over(
        live: &Arc<LiveObject>,
        set: &str,
        action: WriteAction,
        cause: Cause,
        changes: Vec<Change>,
    ) -> Self {
        Self::new(&live.key, set, action, cause, changes, Some(live.clone()))
    }

    /// Whether it must follow the other writes of its batch. A policy comes before its binding, and goes after it.
    pub fn is_late(&self) -> bool {
        match self.action {
            WriteAction::Create(_) | WriteAction::Update(_) => self.key.kind.is_binding(),
            WriteAction::Delete(_) => self.key.kind.is_policy(),
        }
    }

    /// The policy without which an API server refuses this write, even as a dry run. It cannot tell which parameters a
    /// binding would read, and so asks for the right to read everything.
    pub fn needed_policy(&self) -> Option<ObjectKey> {
        let binding = Binding(self.desired.as_ref()?.content.spec());
        binding.param_ref()?;
        Some(ObjectKey { kind: self.key.kind.bound_kind()?, name: binding.policy_name().to_owned() })
    }

    /// The object as it is before the write.
    pub fn replaced(&self) -> Option<&LiveObject> {
        self.replaces.as_deref()
    }

    /// The outcome if the object were stored exactly as it is sent.
    pub fn assumed_outcome(&self) -> Outcome {
        Outcome::Done(match &self.action {
            WriteAction::Create(object) | WriteAction::Update(object) => {
                Some(Box::new(LiveObject::new(self.key.kind, object.clone())))
            }
            WriteAction::Delete(_) => None,
        })
    }

    /// The verdict for [`Outcome::Rejected`].
    pub fn rejection(&self, words: &str) -> Verdict {
        Verdict::new(
            Reason::Rejected,
            format!("{} was rejected by the tenant: {words}: correct the WebhookSet", self.key),
        )
    }
}

/// The writes of one set. The late ones come last, and are sent only if all the others have gone through.
#[derive(Clone, Debug)]
pub struct Batch {
    pub writes: Vec<Write>,
    /// Send none unless all pass a dry run.
    pub dry_run_first: bool,
}

impl Batch {
    pub(super) fn new(mut writes: Vec<Write>, dry_run_first: bool) -> Self {
        writes.sort_by_key(Write::is_late);
        Self { writes, dry_run_first }
    }
}

#[derive(Debug)]
pub enum Outcome {
    /// The object as it is now stored, if there still is one.
    Done(Option<Box<LiveObject>>),
    /// The object was not as the planner thought.
    Stale,
    /// The tenant will not store this content. These are its words.
    Rejected(String),
    /// The credentials lack the right.
    Forbidden(Verdict),
    /// The tenant could not take the write just now.
    Failed(Verdict),
}
