//! Runs a tenant's checks beside its loop. Each has a deadline of its own.

use std::collections::BTreeMap;

use futures::FutureExt;
use futures::future::BoxFuture;
use hookherd_api::ObjectRef;
use hookherd_interpreter::{Reply, Request};
use hookherd_plan::tenant::{
    BackendResult, CheckId, CheckKey, CheckRequest, CheckResult, Event, HealthResult, ProbeResult,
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
        CheckRequest::Backend(service) => async move { backend(&service, client.as_ref()).await }.boxed(),
        CheckRequest::Probe(probe) => async move {
            CheckResult::Probe(match client {
                Some(client) => client.probe(&probe).await,
                None => ProbeResult::NotSent(NO_CONNECTION.to_owned()),
            })
        }
        .boxed(),
    }
}

pub(super) async fn backend(service: &ObjectRef, client: Option<&TenantClient>) -> CheckResult {
    CheckResult::Backend(match client {
        Some(client) => client.check_backend(service).await,
        None => BackendResult::Unknown(NO_CONNECTION.to_owned()),
    })
}
