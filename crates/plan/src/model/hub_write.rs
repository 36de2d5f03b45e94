//! Writes in a tenant's hub namespace, and what comes back from there.

use hookherd_api::Verdict;
use k8s_openapi::api::core::v1::Secret;
use kube::core::ApiResource;
use serde_json::Value;

use super::{ManagedResource, SecretData};

/// One write in a tenant's hub namespace.
#[derive(Clone, Debug)]
pub struct HubWrite {
    pub set: String,
    pub kind: HubKind,
    pub name: String,
    /// The resourceVersion that it was decided on. None for a creation.
    pub version: Option<String>,
    pub change: HubChange,
    /// It undoes somebody else's change.
    pub is_repair: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, strum::IntoStaticStr)]
pub enum HubKind {
    Secret,
    ManagedResource,
}

impl HubKind {
    pub fn resource(self) -> ApiResource {
        match self {
            Self::Secret => ApiResource::erase::<Secret>(&()),
            Self::ManagedResource => ManagedResource::resource(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum HubChange {
    Create(Value),
    Merge(Value),
    Delete,
}

impl HubChange {
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create(_) => "create",
            Self::Merge(_) => "patch",
            Self::Delete => "delete",
        }
    }
}

pub enum HubEvent {
    /// The content of the Secret with this name, if it exists.
    Secret(String, Option<SecretData>),
    /// The object's new resourceVersion if it has one, or why the write was not taken. A write that only found the
    /// object changed needs no event.
    Written(Box<HubWrite>, Result<Option<String>, Verdict>),
}
