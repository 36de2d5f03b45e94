//! Sends the writes to a managed CA's Secrets, on the hub and in tenants alike.

use hookherd_metrics::Metrics;
use hookherd_plan::ca::{SecretChange, SecretWrite};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use tracing::info;

use crate::http::{CallError, call, only_at, post_params, write_result};

pub enum Sent {
    /// The Secret as it is now stored, if there still is one.
    Done(Option<Box<Secret>>),
    /// The Secret was not as the write assumed.
    Stale,
}

/// `site` is the hub or the tenant, for the log.
pub async fn send(
    client: Client,
    write: &SecretWrite,
    site: &str,
    metrics: Option<&Metrics>,
) -> Result<Sent, CallError> {
    let SecretWrite { place, set, why, change, .. } = write;
    let api = Api::<Secret>::namespaced(client, &place.namespace);
    let result = match change {
        SecretChange::Create(secret) => call(api.create(&post_params(), secret)).await.map(Some),
        SecretChange::Update(secret) => call(api.replace(&place.name, &post_params(), secret)).await.map(Some),
        SecretChange::Delete { resource_version } => {
            let reply = call(api.delete(&place.name, &only_at(resource_version.clone()))).await;
            // Only somebody's finalizer keeps a deleted Secret.
            reply.map(|reply| reply.left().filter(|secret| secret.metadata.deletion_timestamp.is_some()))
        }
    };
    let verb = change.verb();
    if let Some(metrics) = metrics {
        metrics.wrote("Secret", verb, write_result(&result));
    }
    match result {
        Ok(stored) => {
            info!(site, set, object = format!("Secret {place}"), verb, "wrote a Secret: {why}");
            Ok(Sent::Done(stored.map(Box::new)))
        }
        // A create that finds no namespace is not cured by waiting for the watch.
        Err(error) if error.code() == Some(404) && matches!(change, SecretChange::Create(_)) => Err(error),
        Err(error) if error.is_stale() => Ok(Sent::Stale),
        Err(error) => Err(error),
    }
}

/// Why the object that holds a CA could not be read or written.
pub enum Failure {
    /// It takes a person to mend this, and the words say how.
    Permanent(String),
    /// Nothing is known just now.
    Transient(CallError),
}

impl Failure {
    /// `doing` completes "cannot ...".
    pub fn of(error: CallError, doing: &str) -> Self {
        match error.code() {
            Some(403) => Self::Permanent(format!("cannot {doing}: grant hookherd that right")),
            Some(404) => Self::Permanent(format!("cannot {doing}: its namespace or its kind does not exist")),
            Some(400 | 413 | 422) => Self::Permanent(format!("cannot {doing}: it is refused; is it immutable?")),
            _ => Self::Transient(error),
        }
    }
}
