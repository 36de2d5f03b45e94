//! Looks whether a binding's parameter is in the tenant, and asks the API server what it sees of it.

use std::time::Duration;

use hookherd_api::Policy;
use hookherd_api::json::text;
use hookherd_api::names::is_object_name;
use hookherd_manifest::param_check::{ParamCheck, Reply, SUBJECT, built_in_kind};
use hookherd_plan::tenant::{MissingParam, ParamCheckState, ParamReport, ParamRequest, ParamResult};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::Api;
use kube::api::{DynamicObject, ListParams};
use kube::core::Selector;
use kube::discovery::Scope;
use serde::Deserialize;
use serde_json::Value;

use super::TenantClient;
use crate::http::{CallError, call};

/// The API server's cache may be behind for all of these pauses before that is reported.
const WHILE_BEHIND: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(3)];

/// The objects among which a binding's parameters are.
struct Place<'a> {
    api: Api<DynamicObject>,
    reference: &'a Value,
    /// These words follow the name of an object.
    words: String,
}

impl Place<'_> {
    fn selector(&self) -> Option<Selector> {
        Selector::try_from(LabelSelector::deserialize(&self.reference["selector"]).ok()?).ok()
    }

    /// What the reference names, in words that follow the kind.
    fn which(&self) -> String {
        let which = self.selector().map(|selector| format!("with the labels `{selector}`"));
        format!("{}{}", which.as_deref().unwrap_or(text(&self.reference["name"])), self.words)
    }

    async fn has_any(&self) -> Result<bool, CallError> {
        let Some(selector) = self.selector() else {
            return Ok(self.resource_version(text(&self.reference["name"])).await?.is_some());
        };
        Ok(!call(self.api.list_metadata(&ListParams::default().labels_from(&selector).limit(1)))
            .await?
            .items
            .is_empty())
    }

    async fn resource_version(&self, name: &str) -> Result<Option<String>, CallError> {
        if matches!(name, "" | "." | "..") || name.contains(['/', '%']) {
            return Ok(None);
        }
        Ok(call(self.api.get_metadata_opt(name)).await?.map(|it| it.metadata.resource_version.unwrap_or_default()))
    }
}

fn missing(what: String, is_kind: bool, policy: Policy<'_>) -> MissingParam {
    MissingParam { what, exists: false, is_kind, fails_closed: policy.fails_closed() }
}

impl TenantClient {
    pub async fn check_param(&self, request: &ParamRequest) -> ParamReport {
        self.find_param(request).await.unwrap_or_else(|error| match error.code() {
            Some(403) => ParamResult::Forbidden.into(),
            _ => ParamResult::Unknown.into(),
        })
    }

    async fn policy_spec(&self, ParamRequest { policy, spec, .. }: &ParamRequest) -> Result<Option<Value>, CallError> {
        if spec.is_some() || !is_object_name(&policy.name) {
            return Ok(spec.clone());
        }
        self.find_version(policy.kind).await?;
        let object = call(self.api(policy.kind).get_opt(&policy.name)).await?;
        Ok(object.map(|mut object| object.data.get_mut("spec").map(Value::take).unwrap_or_default()))
    }

    async fn find_param(&self, request: &ParamRequest) -> Result<ParamReport, CallError> {
        let Some(spec) = self.policy_spec(request).await? else { return Ok(ParamResult::NoPolicy.into()) };
        let policy = Policy(&spec);
        let Some((api_version, kind)) = policy.param_kind() else { return Ok(ParamResult::Found.into()) };
        let impossible = |what| Ok(ParamResult::Missing(missing(what, true, policy)).into());
        let not_served = || impossible(format!("the tenant serves no {kind} in {api_version}"));
        if !api_version.splitn(2, '/').all(is_object_name) {
            return not_served();
        }
        let (resource, scope) = match self.discover((api_version.to_owned(), kind.to_owned())).await {
            Err(error) if error.code() == Some(404) => return not_served(),
            found => found?,
        };
        let reference = request.reference.as_ref().unwrap_or(&Value::Null);
        let place = match (scope == Scope::Namespaced, text(&reference["namespace"])) {
            _ if reference.is_null() => None,
            (true, "") => None,
            (false, "") => {
                Some(Place { api: Api::all_with(self.client(), &resource), reference, words: String::new() })
            }
            (true, namespace) if is_object_name(namespace) => {
                let api = Api::namespaced_with(self.client(), namespace, &resource);
                Some(Place { api, reference, words: format!(" in namespace {namespace}") })
            }
            (_, namespace) => return impossible(format!("no {kind} can be in a namespace {namespace}")),
        };
        let check = request
            .owner
            .as_ref()
            .map(|owner| ParamCheck::new(owner, request.policy.kind, &spec, place.as_ref().map(|_| reference)));
        let mut pauses = WHILE_BEHIND.into_iter();
        loop {
            let is_per_namespace = !reference.is_null() && reference["parameterNotFoundAction"] != "Allow";
            let stored = match &place {
                Some(place) if place.has_any().await? => ParamResult::Found,
                Some(place) => {
                    ParamResult::Missing(missing(format!("there is no {kind} {}", place.which()), false, policy))
                }
                None if is_per_namespace && policy.fails_closed() => ParamResult::PerNamespace,
                None => ParamResult::Found,
            };
            let Some(check) = &check else { return Ok(stored.into()) };
            let (state, lag) = self.ask_param_check(check, place.as_ref(), policy).await?;
            // What does not exist need not be seen, but a kind that is not loaded denies requests in any case.
            let lag = lag.filter(|lag| {
                !matches!(stored, ParamResult::Missing(_)) || matches!(lag, ParamResult::Missing(it) if it.is_kind)
            });
            let Some(pause) = pauses.next().filter(|_| lag.is_some() && state == ParamCheckState::Answered) else {
                return Ok(ParamReport { result: lag.unwrap_or(stored), check: Some((check.clone(), state)) });
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// Sends the dry run. The result says how the API server is behind, if the parameter exists.
    async fn ask_param_check(
        &self,
        check: &ParamCheck,
        place: Option<&Place<'_>>,
        policy: Policy<'_>,
    ) -> Result<(ParamCheckState, Option<ParamResult>), CallError> {
        let (code, denial) =
            match self.post_dry_run(self.api(SUBJECT).resource_url().to_owned(), &check.subject()).await {
                Ok(_) => return Ok((ParamCheckState::NotLoaded, None)),
                Err(CallError::Api { code: code @ (400 | 403..=405 | 409 | 422), message }) => (code, message),
                Err(error) => return Err(error),
            };
        let kind = check.kind();
        let unseen =
            |what, is_kind| ParamResult::Missing(MissingParam { exists: true, ..missing(what, is_kind, policy) });
        let lag = match (check.read(&denial), place) {
            (Reply::Other, _) => {
                let refusal = self.0.errors.redact(CallError::Api { code, message: denial.clone() }).to_string();
                let result = ParamResult::Unproven { refusal, is_built_in: built_in_kind(policy.0).is_some() };
                return Ok((ParamCheckState::Unavailable, place.map(|_| result)));
            }
            (Reply::KindNotLoaded, _) => Some(unseen(format!("the API server's cache lacks the kind {kind}"), true)),
            (Reply::NotFound, Some(place)) => {
                Some(unseen(format!("the API server's cache lacks the {kind} {}", place.which()), false))
            }
            (Reply::Sees { name, resource_version }, Some(place)) => {
                let what = format!("the API server's cache has an old version of {kind} {name}{}", place.words);
                (place.resource_version(name).await?.as_deref() != Some(resource_version))
                    .then_some(ParamResult::Outdated(what))
            }
            _ => None,
        };
        Ok((ParamCheckState::Answered, lag))
    }
}
