//! Carries out ManagedResource delivery's reads and writes in a tenant's hub namespace.

use futures::future::join_all;
use hookherd_api::names::is_object_name;
use hookherd_api::{Reason, Verdict};
use hookherd_plan::gardener::HubWrite;
use hookherd_plan::tenant::Tenant;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use tracing::{info, warn};

use crate::client::{CallError, call};
use crate::clock;
use crate::context::Context;
use crate::hub::{Key, Writer};

/// Returns whether the hub gave them all.
pub(super) async fn fetch(context: &Context, key: &Key, names: Vec<String>, tenant: &mut Tenant) -> bool {
    let api: Api<Secret> = Api::namespaced(context.client.clone(), &key.namespace);
    for name in names {
        // Anybody may have written the reference, and the client would put anything into the path.
        let secret = if is_object_name(&name) { call(api.get_opt(&name)).await } else { Ok(None) };
        match secret {
            Ok(secret) => tenant.fetched(&name, secret.map(|secret| secret.data.unwrap_or_default())),
            Err(error) => {
                warn!(tenant = %key, %error, "cannot fetch Secret {name} from the hub");
                return false;
            }
        }
    }
    true
}

pub(super) async fn ship(context: &Context, key: &Key, writes: &[HubWrite], tenant: &mut Tenant) {
    let results = join_all(writes.iter().map(|write| Writer(context).ship(key, write))).await;
    for (write, result) in writes.iter().zip(results) {
        let set = &write.set;
        let verb = write.change.verb();
        let object = format!("{}/{}", <&str>::from(write.target), write.name);
        match result {
            Ok(None) => {}
            Ok(Some(version)) => {
                info!(tenant = %key, set, object, verb, repair = write.is_repair, "wrote to the tenant's hub namespace");
                if write.is_repair {
                    context.metrics.repaired_drift(set);
                }
                tenant.shipped(write, Ok(version), clock::now());
            }
            Err(error) => {
                warn!(tenant = %key, set, object, verb, %error, "the hub did not take a write");
                tenant.shipped(write, Err(refusal(&object, &error)), clock::now());
            }
        }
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
