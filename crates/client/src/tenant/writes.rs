//! Sends planned writes to a tenant.

use hookherd_plan::ca::SecretWrite;
use hookherd_plan::tenant::{Cause, Outcome, SecretOutcome, Write, WriteAction};
use http::uri::InvalidUri;
use kube::api::{DeleteParams, DynamicObject, PostParams};
use tracing::{info, warn};

use super::{ConnectionError, TenantClient};
use crate::http::{CallError, call, delete, post_params, write_result};
use crate::secrets::{self, Sent};

impl TenantClient {
    pub async fn send(&self, write: &Write, dry_run: bool) -> Result<Outcome, ConnectionError> {
        let result = call(self.request(write, dry_run)).await;
        if !dry_run {
            self.report(write, &result);
        }
        match result {
            Ok(stored) => Ok(Outcome::Done(self.admit(write.key.kind, stored)?.map(Box::new))),
            Err(error) => self.0.errors.write_outcome(write, error),
        }
    }

    pub async fn send_secret(&self, write: &SecretWrite) -> Result<SecretOutcome, ConnectionError> {
        let (tenant, metrics) = self.0.reporting.as_ref().map(|(name, metrics)| (name.as_str(), metrics)).unzip();
        match secrets::send(self.client(), write, tenant.unwrap_or_default(), metrics).await {
            Ok(Sent::Done(stored)) => Ok(SecretOutcome::Done(stored)),
            Ok(Sent::Stale) => Ok(SecretOutcome::Stale),
            Err(error) => {
                let shown = self.0.errors.redact(error.clone());
                warn!(tenant, set = write.set, object = format!("Secret {}", write.place), error = %shown, "the tenant did not take a write");
                self.0.errors.secret_outcome(write, error)
            }
        }
    }

    async fn request(&self, write: &Write, dry_run: bool) -> kube::Result<Option<DynamicObject>> {
        let api = self.api(write.key.kind);
        let name = &write.key.name;
        let requests = kube::core::Request::new(api.resource_url());
        let params = PostParams { dry_run, ..post_params() };
        let json = |object: &DynamicObject| {
            serde_json::to_vec(&self.as_served(write.key.kind, object.clone())).map_err(kube::Error::SerdeError)
        };
        let request = match &write.action {
            WriteAction::Create(object) => requests.create(&params, json(object)?),
            WriteAction::Update(object) => requests.replace(name, &params, json(object)?),
            WriteAction::Delete(preconditions) => {
                let params = DeleteParams { dry_run, ..DeleteParams::default() }.preconditions(preconditions.clone());
                // Only somebody's finalizer keeps a deleted object.
                return Ok(delete(&api, name, &params)
                    .await?
                    .filter(|object| object.metadata.deletion_timestamp.is_some()));
            }
        };
        let mut request = request.map_err(kube::Error::BuildRequest)?;
        // Without this the server would drop a misspelt field in silence. kube has no parameter for it.
        let strict = format!("{}&fieldValidation=Strict", request.uri());
        *request.uri_mut() = strict.parse().map_err(|error: InvalidUri| kube::Error::HttpError(error.into()))?;
        self.0.client.request(request).await.map(Some)
    }

    /// Logs and counts a write.
    fn report(&self, write: &Write, result: &Result<Option<DynamicObject>, CallError>) {
        let Some((tenant, metrics)) = &self.0.reporting else { return };
        let Write { key, set, action, cause, changes, .. } = write;
        let verb = action.verb();
        let object = key.to_string();
        let diff = changes.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
        match result {
            Ok(_) if *cause == Cause::ParamCheck => info!(tenant, object, verb, "wrote a parameter check"),
            Ok(_) if *cause == Cause::Check => info!(tenant, object, verb, "wrote the check object"),
            Ok(_) => info!(tenant, set, object, verb, ?cause, diff, "wrote to the tenant"),
            Err(error) => {
                let error = self.0.errors.redact(error.clone());
                warn!(tenant, set, object, verb, ?cause, diff, %error, "the tenant did not take a write");
            }
        }
        metrics.wrote(key.kind.into(), verb, write_result(result));
        if result.is_ok() && *cause == Cause::Drift {
            metrics.repaired_drift(set);
        }
    }
}
