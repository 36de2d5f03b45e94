//! The checks that ask the tenant itself: whether a backend is there, and whether the webhooks work.

use std::collections::BTreeMap;

use hookherd_api::ObjectRef;
use hookherd_api::names::is_object_name;
use hookherd_manifest::render::RenderedProbe;
use hookherd_plan::tenant::{BackendResult, ProbeResult};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kube::Api;
use kube::api::{ApiResource, ListParams, PostParams};
use kube::core::{DynamicObject, GroupVersion, Request, Resource};
use kube::discovery::{Scope, pinned_kind};
use kube::error::DiscoveryError;
use parking_lot::Mutex;
use serde_json::Value;

use super::TenantClient;
use crate::http::{CallError, call};

/// This is less than a request's own deadline, so that a webhook that hangs gets the server's words.
const PROBE_TIMEOUT: &str = "8s";

/// By apiVersion and kind, how the tenant serves the objects of probes.
pub(super) type ResourceCache = Mutex<BTreeMap<(String, String), (ApiResource, Scope)>>;

impl TenantClient {
    /// Looks whether a Service has a ready endpoint.
    pub async fn check_backend(&self, service: &ObjectRef) -> BackendResult {
        match self.service_fault(service).await.map_err(|error| self.0.errors.redact(error)) {
            Ok(fault) => fault.map_or(BackendResult::Ready, |fault| BackendResult::NotReady(fault.to_owned())),
            Err(CallError::Api { code: 403, message }) => {
                BackendResult::Unknown(format!("cannot be checked: {message}"))
            }
            Err(_) => BackendResult::Unknown("cannot be checked just now".to_owned()),
        }
    }

    async fn service_fault(
        &self,
        ObjectRef { namespace, name }: &ObjectRef,
    ) -> Result<Option<&'static str>, CallError> {
        if !is_object_name(namespace) || !is_object_name(name) {
            return Ok(Some("cannot exist"));
        }
        let services = Api::<Service>::namespaced(self.client(), namespace);
        let Some(service) = call(services.get_opt(name)).await? else { return Ok(Some("does not exist")) };
        if service.spec.is_some_and(|spec| spec.type_.as_deref() == Some("ExternalName")) {
            return Ok(None);
        }
        let params = ListParams::default().labels(&format!("kubernetes.io/service-name={name}"));
        let slices = call(Api::<EndpointSlice>::namespaced(self.client(), namespace).list(&params)).await?;
        let is_ready =
            |endpoint: Endpoint| endpoint.conditions.is_none_or(|conditions| conditions.ready != Some(false));
        Ok((!slices.into_iter().flat_map(|slice| slice.endpoints).any(is_ready)).then_some("has no ready endpoint"))
    }

    pub async fn probe(&self, probe: &RenderedProbe) -> ProbeResult {
        match self.create_as_dry_run(&probe.object).await.map_err(|error| self.0.errors.redact(error)) {
            Ok(admitted) => probe.judge(Ok(&admitted)).into(),
            // A webhook may deny with any code. Otherwise these say that none was asked.
            Err(CallError::Api { code: 408 | 410 | 429 | 502 | 503, message }) if !message.contains("webhook \"") => {
                ProbeResult::NotSent("the tenant's API server is overloaded or failing".to_owned())
            }
            Err(CallError::Api { code, message }) => {
                if code == 404 {
                    self.0.resources.lock().clear();
                }
                probe.judge(Err(&message)).into()
            }
            Err(_) => ProbeResult::NotSent("the tenant's API server gave no answer".to_owned()),
        }
    }

    async fn create_as_dry_run(&self, object: &Value) -> Result<Value, CallError> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (resource, scope) = self.discover((text(&object["apiVersion"]), text(&object["kind"]))).await?;
        let namespace =
            (scope == Scope::Namespaced).then(|| object["metadata"]["namespace"].as_str().unwrap_or("default"));
        let requests = Request::new(DynamicObject::url_path(&resource, namespace));
        let params = PostParams { dry_run: true, field_manager: None };
        call(async {
            let mut request =
                requests.create(&params, object.to_string().into_bytes()).map_err(kube::Error::BuildRequest)?;
            let uri = format!("{}?dryRun=All&timeout={PROBE_TIMEOUT}", request.uri().path());
            *request.uri_mut() =
                uri.parse().map_err(|error: http::uri::InvalidUri| kube::Error::HttpError(error.into()))?;
            self.0.client.request(request).await
        })
        .await
    }

    async fn discover(&self, key: (String, String)) -> Result<(ApiResource, Scope), CallError> {
        if let Some(known) = self.0.resources.lock().get(&key) {
            return Ok(known.clone());
        }
        let (api_version, kind) = &key;
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let unknown =
            || CallError::Api { code: 404, message: format!("it serves no kind {kind} under /{root}/{api_version}") };
        let kind = api_version.parse::<GroupVersion>().map_err(|_| unknown())?.with_kind(kind);
        let found = call(async {
            match pinned_kind(&self.0.client, &kind).await {
                Err(kube::Error::Discovery(DiscoveryError::MissingKind(_))) => Ok(None),
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
                result => result.map(Some),
            }
        });
        // The plural goes into a request's path.
        let (resource, capabilities) = found.await?.filter(|(it, _)| is_object_name(&it.plural)).ok_or_else(unknown)?;
        Ok(self.0.resources.lock().entry(key).or_insert((resource, capabilities.scope)).clone())
    }
}
