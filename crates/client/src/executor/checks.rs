//! Runs a tenant's checks beside its loop. Each has a deadline of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use hookherd_interpreter::{Reply, Request};
use hookherd_plan::tenant::{
    AccessResult, BackendResult, CheckId, CheckKey, CheckRequest, CheckResult, Event, HealthResult, NamespaceResult,
    NotSent, ProbeResult,
};
use tokio::task::{AbortHandle, JoinError, JoinSet};

use super::HubAccess;
use crate::tenant::TenantClient;

const NO_CONNECTION: &str = "cannot be checked without a connection";

#[derive(Default)]
pub(super) struct RunningChecks {
    tasks: JoinSet<Event>,
    by_key: BTreeMap<CheckKey, AbortHandle>,
}

impl RunningChecks {
    /// This cancels an earlier check with the same key.
    pub(super) fn start(&mut self, id: CheckId, check: BoxFuture<'static, CheckResult>) {
        self.by_key.retain(|_, task| !task.is_finished());
        let key = id.key.clone();
        if let Some(outdated) =
            self.by_key.insert(key, self.tasks.spawn(check.map(|result| Event::Checked(id, result))))
        {
            outdated.abort();
        }
    }

    pub(super) async fn next(&mut self) -> Event {
        while let Some(result) = self.tasks.join_next().await {
            match result.map_err(JoinError::try_into_panic) {
                Ok(event) => return event,
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                Err(Err(_aborted)) => {}
            }
        }
        std::future::pending().await
    }
}

pub(super) fn run(
    request: CheckRequest,
    client: Option<&TenantClient>,
    hub: &dyn HubAccess,
) -> BoxFuture<'static, CheckResult> {
    let client = client.cloned();
    match request {
        CheckRequest::Retain { kind, object, observed } => {
            let result = |reply| match reply {
                Ok((_, Reply::Object(object))) => Ok(object),
                Ok((hook, _)) => Err(format!("{hook} returned no object")),
                Err(why) => Err(why),
            };
            hub.interpret(kind, Request::Retain { object, observed }).map(result).map(CheckResult::Retain).boxed()
        }
        CheckRequest::Health { kind, object } => {
            let result = |reply| match reply {
                Ok((_, Reply::Health(true))) => HealthResult::Healthy,
                Ok((hook, _)) => HealthResult::Unhealthy { hook },
                Err(why) => HealthResult::Unknown(why),
            };
            hub.interpret(kind, Request::InterpretHealth { object }).map(result).map(CheckResult::Health).boxed()
        }
        request => async move { of_tenant(request, client.as_ref()).await }.boxed(),
    }
}

/// Runs a check that asks the tenant itself.
pub(super) async fn of_tenant(request: CheckRequest, client: Option<&TenantClient>) -> CheckResult {
    let unconnected = || NO_CONNECTION.to_owned();
    match (request, client) {
        (CheckRequest::Backend(service, port), Some(client)) => {
            CheckResult::Backend(client.check_backend(&service, port).await)
        }
        (CheckRequest::Probe(probe, route), Some(client)) => {
            CheckResult::Probe(client.probe(&probe, route.as_deref()).await)
        }
        (CheckRequest::Access, Some(client)) => CheckResult::Access(client.check_access().await),
        (CheckRequest::Endpoint(call), Some(client)) => CheckResult::Endpoint(client.check_endpoint(&call).await),
        (CheckRequest::Namespace(name), Some(client)) => CheckResult::Namespace(client.namespace_labels(&name).await),
        (CheckRequest::IsHub, Some(client)) => CheckResult::IsHub(client.is_hub().await),
        (CheckRequest::Metrics(names), Some(client)) => {
            CheckResult::Metrics(client.read_metrics(&names).await.map(Arc::new))
        }
        (CheckRequest::Param(request), Some(client)) => CheckResult::Param(client.check_param(&request).await),
        (CheckRequest::Param(_), None) => CheckResult::Param(hookherd_plan::tenant::ParamResult::Unknown.into()),
        (CheckRequest::IsHub, None) => CheckResult::IsHub(None),
        (CheckRequest::Metrics(_), None) => CheckResult::Metrics(Err(unconnected())),
        (CheckRequest::Backend(..), None) => CheckResult::Backend(BackendResult::Unknown(unconnected())),
        (CheckRequest::Probe(..), None) => CheckResult::Probe(ProbeResult::NotSent(unconnected())),
        (CheckRequest::Access, None) => CheckResult::Access(AccessResult::Unknown(unconnected())),
        (CheckRequest::Endpoint(_), None) => CheckResult::Endpoint(Err(NotSent::Failed(unconnected()))),
        (CheckRequest::Namespace(_), None) => CheckResult::Namespace(NamespaceResult::Unknown),
        // Without the hub's interpreters, an object stays as it is and counts as healthy.
        (CheckRequest::Retain { object, .. }, _) => CheckResult::Retain(Ok(object)),
        (CheckRequest::Health { .. }, _) => CheckResult::Health(HealthResult::Healthy),
    }
}
