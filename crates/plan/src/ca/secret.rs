//! The Secrets that hold a managed CA. hookherd never writes one that is somebody else's.

use std::fmt;

use hookherd_api::{ObjectRef, marks};
use hookherd_manifest::Owner;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::Data;

pub const TLS: &str = "kubernetes.io/tls";

/// The data of a Secret, which is empty if there is none.
pub fn secret_data(secret: Option<&Secret>) -> Data {
    let entries = secret.into_iter().flat_map(|secret| &secret.data).flatten();
    entries.map(|(key, value)| (key.clone(), value.0.clone())).collect()
}

/// The set that a Secret is marked as belonging to.
pub fn set_of(secret: Option<&Secret>) -> Option<&str> {
    secret?.annotations().get(marks::SET).map(String::as_str)
}

#[derive(Clone)]
pub struct SecretWrite {
    pub place: ObjectRef,
    pub set: String,
    /// The cause, for the log.
    pub why: &'static str,
    pub change: SecretChange,
    pub old_data: Data,
}

/// A write holds private keys, so only its place is shown.
impl fmt::Debug for SecretWrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} Secret {}", self.change.verb(), self.place)
    }
}

#[derive(Clone)]
pub enum SecretChange {
    Create(Box<Secret>),
    Update(Box<Secret>),
    Delete { resource_version: Option<String> },
}

impl SecretChange {
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create(_) => "create",
            Self::Update(_) => "update",
            Self::Delete { .. } => "delete",
        }
    }

    /// The Secret that is sent.
    pub fn secret(&self) -> Option<&Secret> {
        match self {
            Self::Create(secret) | Self::Update(secret) => Some(secret),
            Self::Delete { .. } => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct OwnedSecret<'a> {
    pub place: &'a ObjectRef,
    pub type_: &'static str,
    pub owner: &'a Owner,
    pub set: &'a str,
}

impl OwnedSecret<'_> {
    /// Fails if the Secret that was found is somebody else's. The other methods take only one that has passed.
    pub fn verify(&self, found: Option<&Secret>) -> Result<(), String> {
        let Some(secret) = found else { return Ok(()) };
        let is_ours = match secret.labels().get(marks::OWNER) {
            Some(owner) => {
                owner == self.owner.as_str() && secret.annotations().get(marks::SET).is_some_and(|set| set == self.set)
            }
            None => secret.labels().contains_key(marks::SERVING_SECRET),
        };
        if is_ours && secret.type_.as_deref() == Some(self.type_) {
            return Ok(());
        }
        Err(format!(
            "Secret {} exists and is not this set's: name another, or delete it or the set that has it",
            self.place
        ))
    }

    pub fn write(&self, found: Option<&Secret>, data: Data, why: &'static str) -> SecretWrite {
        let mut secret = Box::new(Secret {
            metadata: found.map(|secret| secret.metadata.clone()).unwrap_or_default(),
            type_: Some(self.type_.to_owned()),
            data: Some(data.into_iter().map(|(key, value)| (key, ByteString(value))).collect()),
            ..Secret::default()
        });
        secret.metadata.name = Some(self.place.name.clone());
        secret.labels_mut().insert(marks::OWNER.to_owned(), self.owner.as_str().to_owned());
        secret.annotations_mut().insert(marks::SET.to_owned(), self.set.to_owned());
        self.change(
            found,
            if found.is_some() { SecretChange::Update(secret) } else { SecretChange::Create(secret) },
            why,
        )
    }

    /// A Secret that a person made for us stays theirs to delete.
    pub fn delete(&self, found: Option<&Secret>) -> Option<SecretWrite> {
        let secret = found.filter(|it| {
            !it.labels().contains_key(marks::SERVING_SECRET) && it.metadata.deletion_timestamp.is_none()
        })?;
        Some(self.change(
            found,
            SecretChange::Delete { resource_version: secret.resource_version() },
            "its webhooks are gone",
        ))
    }

    fn change(&self, found: Option<&Secret>, change: SecretChange, why: &'static str) -> SecretWrite {
        SecretWrite { place: self.place.clone(), set: self.set.to_owned(), why, change, old_data: secret_data(found) }
    }
}
