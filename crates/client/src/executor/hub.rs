//! The reads and writes of ManagedResource delivery in a tenant's hub namespace.

use futures::future::join_all;
use hookherd_api::names::is_object_name;
use hookherd_api::{Reason, Verdict};
use hookherd_plan::model::{HubEvent, HubWrite};
use hookherd_plan::tenant::Event;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use tracing::{info, warn};

use super::{HubAccess, HubWritten, StepError};
use crate::http::{CallError, call};

pub(super) async fn read_secrets(
    api: &Api<Secret>,
    names: Vec<String>,
    mut observe: impl FnMut(Event),
) -> Result<(), StepError> {
    for name in names {
        // Anybody may have written the reference, and the client would put anything into the path.
        let secret = if is_object_name(&name) { call(api.get_opt(&name)).await } else { Ok(None) };
        let secret = secret.map_err(|error| StepError::HubSecret(name.clone(), error))?;
        observe(Event::Hub(HubEvent::Secret(name, secret.map(|secret| secret.data.unwrap_or_default()))));
    }
    Ok(())
}

pub(super) async fn write(tenant: &str, writes: Vec<HubWrite>, hub: &dyn HubAccess, mut observe: impl FnMut(Event)) {
    let results = join_all(writes.iter().map(|write| hub.write(write))).await;
    for (write, result) in writes.into_iter().zip(results) {
        let set = &write.set;
        let verb = write.change.verb();
        let object = format!("{}/{}", <&str>::from(write.kind), write.name);
        let result = match result {
            Ok(HubWritten::Stale) => continue,
            Ok(HubWritten::Done(version)) => {
                info!(tenant, set, object, verb, repair = write.is_repair, "wrote to the tenant's hub namespace");
                Ok(version)
            }
            Err(error) => {
                warn!(tenant, set, object, verb, %error, "the hub did not take a write");
                Err(refusal(&object, &error))
            }
        };
        observe(Event::Hub(HubEvent::Written(Box::new(write), result)));
    }
}

fn refusal(object: &str, error: &CallError) -> Verdict {
    match error {
        CallError::Api { code: 403, message } if message.contains(" cannot ") => {
            Verdict::new(Reason::Forbidden, format!("{message}: set the chart's rbac.managedResources to true"))
        }
        CallError::Api { code: 400..=407 | 409 | 411..=428, message } => {
            Verdict::new(Reason::Rejected, format!("{object} was rejected by the hub: {message}"))
        }
        _ => Verdict::new(Reason::Progressing, format!("{object} is not written yet, because the hub does not answer")),
    }
}
