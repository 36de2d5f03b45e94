//! The errands that ask the tenant itself: whether a backend is there, and whether the webhooks work.

use std::collections::BTreeMap;
use std::sync::Arc;

use hookherd_api::ObjectRef;
use hookherd_api::names::is_object_name;
use hookherd_manifest::render::RenderedProbe;
use hookherd_plan::tenant::Answer;
use http::Request;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::api::ListParams;
use kube::core::ObjectList;
use kube::{Api, Client};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::diagnose::Diagnoser;
use crate::client::{CallError, call};

/// Less than a request's own deadline, so that a webhook that hangs gets the server's words.
const PROBE_TIMEOUT: &str = "8s";

#[derive(Clone)]
pub(super) struct Checks {
    client: Client,
    diagnoser: Diagnoser,
    /// By apiVersion and kind: the plural, and whether it is namespaced.
    resources: Arc<Mutex<BTreeMap<String, (String, bool)>>>,
}

impl Checks {
    pub(super) fn new(client: Client, diagnoser: Diagnoser) -> Self {
        Self { client, diagnoser, resources: Arc::default() }
    }

    pub(super) async fn backend(self, service: ObjectRef) -> Answer {
        match self.fault_of(&service).await.map_err(|error| self.diagnoser.redact(error)) {
            Ok(fault) => fault.map_or(Answer::Yes, |fault| Answer::No(fault.to_owned())),
            Err(CallError::Api { code: 403, message }) => Answer::Error(format!("cannot be checked: {message}")),
            Err(_) => Answer::Error("cannot be checked just now".to_owned()),
        }
    }

    async fn fault_of(&self, ObjectRef { namespace, name }: &ObjectRef) -> Result<Option<&'static str>, CallError> {
        if !is_object_name(namespace) || !is_object_name(name) {
            return Ok(Some("cannot exist"));
        }
        let services: Api<Service> = Api::namespaced(self.client.clone(), namespace);
        let Some(service) = call(services.get_opt(name)).await? else { return Ok(Some("does not exist")) };
        if service.spec.is_some_and(|spec| spec.type_.as_deref() == Some("ExternalName")) {
            return Ok(None);
        }
        let slices = Api::namespaced(self.client.clone(), namespace);
        let slices: ObjectList<EndpointSlice> =
            call(slices.list(&ListParams::default().labels(&format!("kubernetes.io/service-name={name}")))).await?;
        let is_ready =
            |endpoint: Endpoint| endpoint.conditions.is_none_or(|conditions| conditions.ready != Some(false));
        Ok((!slices.into_iter().flat_map(|slice| slice.endpoints).any(is_ready)).then_some("has no ready endpoint"))
    }

    pub(super) async fn probe(self, trial: Arc<RenderedProbe>) -> Answer {
        match self.dry_run(&trial.object).await.map_err(|error| self.diagnoser.redact(error)) {
            Ok(admitted) => trial.judge(Ok(&admitted)).map_or_else(|it| Answer::No(it.to_string()), |()| Answer::Yes),
            // A webhook may deny with any code. Otherwise these say that none was asked.
            Err(CallError::Api { code: 408 | 410 | 429 | 502 | 503, message }) if !message.contains("webhook \"") => {
                Answer::Error("the tenant's API server is overloaded or failing".to_owned())
            }
            Err(CallError::Api { code, message }) => {
                self.resources.lock().retain(|_, _| code != 404);
                trial.judge(Err(&message)).map_or_else(|it| Answer::No(it.to_string()), |()| Answer::Yes)
            }
            Err(_) => Answer::Error("the tenant's API server gave no answer".to_owned()),
        }
    }

    async fn dry_run(&self, object: &Value) -> Result<Value, CallError> {
        let [version, kind] = ["apiVersion", "kind"].map(|key| object[key].as_str().unwrap_or_default());
        let root = format!("/{}/{version}", if version.contains('/') { "apis" } else { "api" });
        let (plural, is_namespaced) = self.resource(&root, kind).await?;
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        let scope = if is_namespaced { format!("/namespaces/{namespace}") } else { String::new() };
        let request = Request::post(format!("{root}{scope}/{plural}?dryRun=All&timeout={PROBE_TIMEOUT}"))
            .header("content-type", "application/json")
            .body(json!(object).to_string().into_bytes());
        call(async { self.client.request(request.map_err(kube::Error::HttpError)?).await }).await
    }

    async fn resource(&self, root: &str, kind: &str) -> Result<(String, bool), CallError> {
        let key = format!("{root}/{kind}");
        if let Some(known) = self.resources.lock().get(&key) {
            return Ok(known.clone());
        }
        let request = Request::get(root).body(Vec::new());
        let unknown = || CallError::Api { code: 404, message: format!("it serves no kind {kind} under {root}") };
        let all: APIResourceList = call(async { self.client.request(request.map_err(kube::Error::HttpError)?).await })
            .await
            .map_err(|error| if error.code() == Some(404) { unknown() } else { error })?;
        let found =
            all.resources.into_iter().find(|it| it.kind == kind && is_object_name(&it.name)).ok_or_else(unknown)?;
        Ok(self.resources.lock().entry(key).or_insert((found.name, found.namespaced)).clone())
    }
}
