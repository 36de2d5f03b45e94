//! The requests to one tenant: the execution of planned reads and writes.

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use hookherd_api::Kind;
use hookherd_manifest::{LiveObject, ObjectKey};
use hookherd_metrics::Metrics;
use hookherd_plan::tenant::{Action, Batch, Cause, Live, Outcome, Tenant, Write};
use http::{Request, Version};
use kube::api::{DeleteParams, DynamicObject, PostParams};
use kube::client::Body;
use kube::{Api, Client};
use tracing::{info, warn};

use super::diagnose::{Broken, Diagnoser};
use crate::client::{self, CallError, call};
use crate::clock;
use crate::hub::outcome;

/// Requests in flight for one set in one tenant.
const PARALLEL: usize = 8;

pub(super) struct Link {
    tenant: String,
    client: Client,
    pub(super) diagnoser: Diagnoser,
    metrics: Metrics,
}

impl Link {
    pub(super) fn new(tenant: String, client: Client, diagnoser: Diagnoser, metrics: Metrics) -> Self {
        Self { tenant, client, diagnoser, metrics }
    }

    pub(super) fn client(&self) -> Client {
        self.client.clone()
    }

    pub(super) fn api(&self, kind: Kind) -> Api<DynamicObject> {
        Api::all_with(self.client.clone(), &kind.api_resource())
    }

    /// The first request goes alone, so that all later ones find its connection. A cluster may keep its version secret.
    pub(super) async fn greet(&self) -> Result<(Version, Option<String>), CallError> {
        call(async {
            let request = Request::get("/version").body(Body::empty()).map_err(kube::Error::HttpError)?;
            let response = self.client.send(request).await?;
            let protocol = response.version();
            let info: serde_json::Value =
                serde_json::from_slice(&response.into_body().collect_bytes().await?).unwrap_or_default();
            Ok((protocol, info["gitVersion"].as_str().map(|version| version.chars().take(64).collect())))
        })
        .await
    }

    pub(super) async fn read(&self, keys: Vec<ObjectKey>, live: &mut Live) -> Result<(), Broken> {
        let get = |key: ObjectKey| async move {
            call(self.api(key.kind).get_opt(&key.name)).await.map(|object| (key, object))
        };
        let mut answers = stream::iter(keys).map(get).buffered(PARALLEL);
        while let Some((key, object)) = answers.try_next().await.map_err(|error| self.diagnoser.broken(error))? {
            live.answered(&key, object.map(|object| LiveObject::new(key.kind, object)), clock::tick());
        }
        Ok(())
    }

    pub(super) async fn write(&self, batches: &[Batch], tenant: &mut Tenant) -> Result<(), Broken> {
        let mut broken = Ok(());
        for (write, outcome) in join_all(batches.iter().map(|batch| self.batch(batch))).await.into_iter().flatten() {
            match outcome {
                Ok(outcome) => tenant.record(write, outcome, clock::now()),
                Err(error) => broken = broken.and(Err(error)),
            }
        }
        broken
    }

    async fn batch<'a>(&self, batch: &'a Batch) -> Vec<(&'a Write, Result<Outcome, Broken>)> {
        if batch.dry_run_first {
            let mut failures = self.send_all(batch, true).await;
            failures.retain(|(_, outcome)| !matches!(outcome, Ok(Outcome::Done(_))));
            if !failures.is_empty() {
                return failures;
            }
        }
        self.send_all(batch, false).await
    }

    async fn send_all<'a>(&self, batch: &'a Batch, dry_run: bool) -> Vec<(&'a Write, Result<Outcome, Broken>)> {
        let mut outcomes = Vec::new();
        for writes in batch.writes.chunks(PARALLEL) {
            outcomes.extend(writes.iter().zip(join_all(writes.iter().map(|write| self.send(write, dry_run))).await));
            if outcomes.iter().any(|(_, outcome)| outcome.is_err()) {
                break;
            }
        }
        outcomes
    }

    pub(super) async fn send(&self, write: &Write, dry_run: bool) -> Result<Outcome, Broken> {
        let result = call(self.request(write, dry_run)).await;
        if !dry_run {
            self.account(write, &result);
        }
        match result {
            Ok(stored) => Ok(Outcome::Done(stored.map(|object| Box::new(LiveObject::new(write.key.kind, object))))),
            Err(error) => self.diagnoser.outcome(write, error),
        }
    }

    async fn request(&self, write: &Write, dry_run: bool) -> kube::Result<Option<DynamicObject>> {
        let api = self.api(write.key.kind);
        let name = &write.key.name;
        let requests = kube::core::Request::new(api.resource_url());
        let params = PostParams { dry_run, ..client::post_params() };
        let json = |object: &DynamicObject| serde_json::to_vec(object).map_err(kube::Error::SerdeError);
        let mut request = match &write.action {
            Action::Create(object) => requests.create(&params, json(object)?),
            Action::Update(object) => requests.replace(name, &params, json(object)?),
            Action::Delete(preconditions) => {
                let params = DeleteParams { dry_run, ..DeleteParams::default() }.preconditions(preconditions.clone());
                // Only somebody's finalizer keeps a deleted object.
                return Ok(client::delete(&api, name, &params)
                    .await?
                    .filter(|object| object.metadata.deletion_timestamp.is_some()));
            }
        }
        .map_err(kube::Error::BuildRequest)?;
        // Without this the server would drop a misspelt field in silence. kube has no parameter for it.
        let strict = format!("{}&fieldValidation=Strict", request.uri());
        *request.uri_mut() =
            strict.parse().map_err(|error: http::uri::InvalidUri| kube::Error::HttpError(error.into()))?;
        self.client.request(request).await.map(Some)
    }

    /// One log line and one count for each write.
    fn account(&self, write: &Write, result: &Result<Option<DynamicObject>, CallError>) {
        let Write { key, set, action, cause, changes, .. } = write;
        let verb = action.verb();
        let object = key.to_string();
        let diff = changes.iter().map(ToString::to_string).collect::<Vec<String>>().join("; ");
        match result {
            Ok(_) => info!(tenant = self.tenant, set, object, verb, ?cause, diff, "wrote to the tenant"),
            Err(error) => {
                let error = self.diagnoser.redact(error.clone());
                warn!(tenant = self.tenant, set, object, verb, ?cause, diff, %error, "the tenant did not take a write");
            }
        }
        self.metrics.wrote(key.kind.into(), verb, outcome(result));
        if result.is_ok() && *cause == Cause::Drift {
            self.metrics.repaired_drift(set);
        }
    }
}
