//! The checks that ask the tenant itself: whether a backend is there, and whether the webhooks work.

use std::collections::BTreeMap;

use futures::future::join_all;
use hookherd_api::names::is_object_name;
use hookherd_api::{ObjectRef, WebhookSet};
use hookherd_manifest::render::RenderedProbe;
use hookherd_plan::tenant::{BackendResult, NamespaceResult, ProbeResult, Route};
use k8s_openapi::api::core::v1::{Namespace, Service};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kube::Api;
use kube::api::{ApiResource, PostParams};
use kube::core::{DynamicObject, GroupVersion, Request, Resource};
use kube::discovery::{Scope, pinned_kind};
use kube::error::DiscoveryError;
use parking_lot::Mutex;
use serde_json::Value;

use super::TenantClient;
use crate::http::{CallError, call};
use crate::watch::{Query, list};

/// This is less than a request's own deadline and more than a check's timeout, so that a webhook that hangs gets the
/// server's words.
const DRY_RUN_TIMEOUT: &str = "9s";

/// By apiVersion and kind, how the tenant serves the objects of probes.
pub(super) type ResourceCache = Mutex<BTreeMap<(String, String), (ApiResource, Scope)>>;

impl TenantClient {
    /// Looks whether a Service has this port, and a ready endpoint.
    pub async fn check_backend(&self, service: &ObjectRef, port: i64) -> BackendResult {
        match self.service_fault(service, port).await.map_err(|error| self.0.errors.redact(error)) {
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
        port: i64,
    ) -> Result<Option<&'static str>, CallError> {
        if !is_object_name(namespace) || !is_object_name(name) {
            return Ok(Some("cannot exist"));
        }
        let services = Api::<Service>::namespaced(self.client(), namespace);
        let Some(service) = call(services.get_opt(name)).await? else { return Ok(Some("does not exist")) };
        let spec = service.spec.unwrap_or_default();
        if spec.type_.as_deref() == Some("ExternalName") {
            return Ok(None);
        } else if spec.ports.iter().flatten().all(|it| i64::from(it.port) != port) {
            return Ok(Some("does not have that port"));
        }
        let query = Query::TENANT.labels(&format!("kubernetes.io/service-name={name}"));
        let slices = list(&Api::<EndpointSlice>::namespaced(self.client(), namespace), &query).await?;
        let is_ready =
            |endpoint: Endpoint| endpoint.conditions.is_none_or(|conditions| conditions.ready != Some(false));
        Ok((!slices.into_iter().flat_map(|slice| slice.endpoints).any(is_ready)).then_some("has no ready endpoint"))
    }

    pub async fn namespace_labels(&self, name: &str) -> NamespaceResult {
        if !is_object_name(name) {
            return NamespaceResult::Labels(BTreeMap::new());
        }
        match call(Api::<Namespace>::all(self.client()).get_metadata_opt(name)).await {
            Ok(found) => NamespaceResult::Labels(found.and_then(|it| it.metadata.labels).unwrap_or_default()),
            Err(CallError::Api { code: 403, .. }) => NamespaceResult::Forbidden,
            Err(_) => NamespaceResult::Unknown,
        }
    }

    /// Whether the tenant serves hookherd's own kinds. This is None if it gives no answer.
    pub async fn is_hub(&self) -> Option<bool> {
        match call(self.0.client.list_api_group_resources(&WebhookSet::api_version(&()))).await {
            Ok(_) => Some(true),
            Err(error) => matches!(error.code(), Some(403 | 404)).then_some(false),
        }
    }

    /// Sends all of the probe's objects, and returns the first result that is no pass.
    pub async fn probe(&self, probe: &RenderedProbe, route: Option<&Route>) -> ProbeResult {
        if let Some(route) = route
            && let Err(why) = self.await_loaded(route).await
        {
            return ProbeResult::NotSent(why.words().to_owned());
        }
        let objects = probe
            .object
            .iter()
            .map(|it| (None, it))
            .chain(probe.allowed.iter().enumerate().map(|(index, it)| (Some(index), it)));
        let send = async |(index, object): (Option<usize>, &Value)| {
            let reply = match self.probe_reply(object, route).await {
                Ok(reply) => reply,
                Err(why) => return ProbeResult::NotSent(why.to_owned()),
            };
            let reply = reply.as_ref().map_err(String::as_str);
            index.map_or_else(|| probe.judge(reply), |index| probe.judge_allowed(index, reply)).into()
        };
        let sends: Vec<_> = objects.map(send).collect();
        join_all(sends).await.into_iter().find(|result| *result != ProbeResult::Passed).unwrap_or(ProbeResult::Passed)
    }

    /// The admitted object or the API server's words, unless no webhook was asked.
    async fn probe_reply(&self, object: &Value, route: Option<&Route>) -> Result<Result<Value, String>, &'static str> {
        let object = route.map_or_else(|| object.clone(), |route| route.entry.label(object.clone()));
        match self.create_as_dry_run(&object).await.map_err(|error| self.0.errors.redact(error)) {
            Ok(admitted) => Ok(Ok(admitted)),
            // A webhook may deny with any code. Otherwise these say that none was asked.
            Err(CallError::Api { code: 408 | 410 | 429 | 502 | 503, message }) if !message.contains("webhook \"") => {
                Err("the tenant's API server is overloaded or failing")
            }
            Err(CallError::Api { message, .. }) => {
                Ok(Err(route.map(|route| route.entry.with_real_names(&message)).unwrap_or(message)))
            }
            Err(_) => Err("the tenant's API server gave no answer"),
        }
    }

    pub(super) async fn create_as_dry_run(&self, object: &Value) -> Result<Value, CallError> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (resource, scope) = self.discover((text(&object["apiVersion"]), text(&object["kind"]))).await?;
        let namespace =
            (scope == Scope::Namespaced).then(|| object["metadata"]["namespace"].as_str().unwrap_or("default"));
        let _in_flight = self.0.dry_runs.start();
        let reply = self.post_dry_run(DynamicObject::url_path(&resource, namespace), object).await;
        self.0.dry_runs.add(&resource, namespace.unwrap_or_default(), object, &reply);
        if reply.as_ref().is_err_and(|error| error.code() == Some(404)) {
            self.0.resources.lock().clear();
        }
        reply
    }

    pub(super) async fn post_dry_run(&self, path: String, object: &Value) -> Result<Value, CallError> {
        let params = PostParams { dry_run: true, field_manager: None };
        call(async {
            let body = object.to_string().into_bytes();
            let mut request = Request::new(path).create(&params, body).map_err(kube::Error::BuildRequest)?;
            let uri = format!(
                "{}?dryRun=All&timeout={DRY_RUN_TIMEOUT}&fieldManager={}",
                request.uri().path(),
                hookherd_api::marks::MANAGER
            );
            *request.uri_mut() =
                uri.parse().map_err(|error: http::uri::InvalidUri| kube::Error::HttpError(error.into()))?;
            self.0.client.request(request).await
        })
        .await
    }

    pub(super) async fn discover(&self, key: (String, String)) -> Result<(ApiResource, Scope), CallError> {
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
