//! Looks whether a binding's parameter is in the tenant.

use hookherd_api::Policy;
use hookherd_api::json::text;
use hookherd_api::names::is_object_name;
use hookherd_plan::tenant::{ParamRequest, ParamResult};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::Api;
use kube::api::{DynamicObject, ListParams};
use kube::core::Selector;
use kube::discovery::Scope;
use serde::Deserialize;

use super::TenantClient;
use crate::http::{CallError, call};

impl TenantClient {
    pub async fn check_param(&self, request: &ParamRequest) -> ParamResult {
        self.find_param(request).await.unwrap_or_else(|error| match error.code() {
            Some(403) => ParamResult::Forbidden,
            _ => ParamResult::Unknown,
        })
    }

    async fn find_param(
        &self,
        ParamRequest { policy, spec, reference }: &ParamRequest,
    ) -> Result<ParamResult, CallError> {
        let spec = match spec {
            Some(spec) => spec.clone(),
            None if !is_object_name(&policy.name) => return Ok(ParamResult::NoPolicy),
            None => {
                self.find_version(policy.kind).await?;
                let Some(mut object) = call(self.api(policy.kind).get_opt(&policy.name)).await? else {
                    return Ok(ParamResult::NoPolicy);
                };
                object.data.get_mut("spec").map(serde_json::Value::take).unwrap_or_default()
            }
        };
        let Some((api_version, kind)) = Policy(&spec).param_kind() else { return Ok(ParamResult::Found) };
        let missing =
            |what, is_kind| ParamResult::Missing { what, is_kind, fails_closed: Policy(&spec).fails_closed() };
        let not_served = || Ok(missing(format!("the tenant serves no {kind} in {api_version}"), true));
        if !api_version.splitn(2, '/').all(is_object_name) {
            return not_served();
        }
        let (resource, scope) = match self.discover((api_version.to_owned(), kind.to_owned())).await {
            Err(error) if error.code() == Some(404) => return not_served(),
            found => found?,
        };
        let Some(reference) = reference else { return Ok(ParamResult::Found) };
        let (namespace, name) = (text(&reference["namespace"]), text(&reference["name"]));
        let (api, place) = match (scope == Scope::Namespaced, namespace) {
            (true, "") if Policy(&spec).fails_closed() && reference["parameterNotFoundAction"] != "Allow" => {
                return Ok(ParamResult::PerNamespace);
            }
            (true, "") => return Ok(ParamResult::Found),
            (false, "") => (Api::<DynamicObject>::all_with(self.client(), &resource), String::new()),
            (true, _) if is_object_name(namespace) => {
                (Api::namespaced_with(self.client(), namespace, &resource), format!(" in namespace {namespace}"))
            }
            _ => return Ok(missing(format!("no {kind} can be in a namespace {namespace}"), true)),
        };
        let selector =
            LabelSelector::deserialize(&reference["selector"]).ok().and_then(|it| Selector::try_from(it).ok());
        let (is_there, which) = match selector {
            Some(selector) => {
                let found = call(api.list_metadata(&ListParams::default().labels_from(&selector).limit(1))).await?;
                (!found.items.is_empty(), format!("with the labels `{selector}`"))
            }
            None if matches!(name, "" | "." | "..") || name.contains(['/', '%']) => (false, name.to_owned()),
            None => (call(api.get_metadata_opt(name)).await?.is_some(), name.to_owned()),
        };
        Ok(if is_there { ParamResult::Found } else { missing(format!("there is no {kind} {which}{place}"), false) })
    }
}
