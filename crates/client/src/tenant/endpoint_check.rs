//! Sends the dry runs that make the tenant's API server call an endpoint through the check object.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::future::join_all;
use hookherd_manifest::check::{Answer, NAMESPACES, Reply, quiet_config_map};
use hookherd_metrics::CheckOutcome;
use hookherd_plan::tenant::{AccessResult, EndpointCall, NotSent, Route};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Resource;
use kube::api::ApiResource;
use serde_json::Value;

use super::TenantClient;
use crate::clock;
use crate::http::CallError;

/// The pauses while an API server loads a check object that was just written. They add up to about three seconds.
fn loading_pauses() -> impl Iterator<Item = Duration> {
    let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(10));
    pauses.with_max_delay(Duration::from_millis(500)).with_max_times(11).build()
}

/// What came of one dry run. It is None if the object was admitted.
type Refusal = Option<(Reply, String)>;

impl TenantClient {
    /// Finds a namespace in which hookherd may create ConfigMaps.
    pub async fn check_access(&self) -> AccessResult {
        // An API server refuses a body that names another namespace after it has authorized the request, and before it
        // asks any webhook. An access review would go through the webhooks, which may be down.
        let ask = async |namespace| {
            self.post_dry_run(ConfigMap::url_path(&(), Some(namespace)), &quiet_config_map("none")).await
        };
        let mut result = AccessResult::Denied;
        for (namespace, reply) in NAMESPACES.into_iter().zip(join_all(NAMESPACES.map(ask)).await) {
            match reply {
                Ok(_) | Err(CallError::Api { code: 400, .. }) => return AccessResult::Allowed(namespace),
                Err(CallError::Api { code: 403..=405, .. }) => {}
                Err(_) => result = AccessResult::Unknown(NO_ANSWER.to_owned()),
            }
        }
        result
    }

    pub async fn check_endpoint(&self, call: &EndpointCall) -> Result<Answer, NotSent> {
        let started = clock::tick();
        let result = match &call.object {
            Some(object) => self.ask_about(object, &call.route).await,
            None => self.ask_about_config_map(call).await,
        };
        if let Some((_, metrics)) = &self.0.reporting {
            let outcome = match &result {
                Ok(answer) if answer.fails_for_any_kind() => CheckOutcome::Unanswered,
                Ok(answer) if answer.failure().is_some() => CheckOutcome::Error,
                Ok(Answer::NotCalled) | Err(_) => CheckOutcome::NotSent,
                Ok(_) => CheckOutcome::Answered,
            };
            metrics.checked(&call.set, outcome, clock::tick() - started);
        }
        result
    }

    async fn ask_about_config_map(&self, call: &EndpointCall) -> Result<Answer, NotSent> {
        let route @ Route { check_object, entry, namespace } = &call.route;
        if call.was_admitted {
            match self.send_config_map(entry.label(quiet_config_map(namespace)), route).await {
                Ok(None | Some((Reply::OfOtherWebhook, _))) => return Ok(Answer::Admitted),
                Ok(Some((Reply::OfEntry(answer), _))) => return Ok(answer),
                // Whatever this was, it may have come after the entry. The sentinel leaves no such doubt.
                Ok(Some(_)) | Err(_) => {}
            }
        }
        let mut is_loaded = call.is_loaded;
        for _ in 0..2 {
            match self.send_config_map(entry.label(check_object.config_map(entry, namespace)), route).await {
                Ok(Some((Reply::Loaded, _))) => return Ok(Answer::Admitted),
                Ok(Some((Reply::OfEntry(answer), _))) => return Ok(answer),
                Ok(Some((Reply::Forbidden, words))) => return Err(NotSent::Forbidden(words)),
                // Once the entry is loaded, only its backend comes between the request and the sentinel.
                Ok(Some((Reply::BadPatch, words))) if is_loaded => return Ok(Answer::Errored(words)),
                _ => self.await_loaded(route).await?,
            }
            is_loaded = true;
        }
        Err(NotSent::Failed("the check's dry run does not get as far as the endpoint".to_owned()))
    }

    /// Returns once the API server has loaded the entry. This calls no endpoint.
    pub(super) async fn await_loaded(&self, route: &Route) -> Result<(), NotSent> {
        let config_map = route.check_object.config_map(&route.entry, route.namespace);
        let mut pauses = loading_pauses();
        loop {
            let why = match self.send_config_map(config_map.clone(), route).await? {
                Some((Reply::Loaded, _)) => return Ok(()),
                Some((Reply::Forbidden, words)) => return Err(NotSent::Forbidden(words)),
                None | Some((Reply::NotLoaded, _)) => {
                    format!("the API server does not apply {}", route.check_object.key)
                }
                Some((_, words)) if words == format!("namespaces \"{}\" not found", route.namespace) => {
                    return Err(NotSent::NoNamespace(words));
                }
                Some((_, words)) => {
                    format!("something ends the check's dry run before it reaches the endpoint: {words}")
                }
            };
            tokio::time::sleep(pauses.next().ok_or(NotSent::Failed(why))?).await;
        }
    }

    async fn ask_about(&self, object: &Value, route: &Route) -> Result<Answer, NotSent> {
        self.await_loaded(route).await?;
        match self.read_reply(self.create_as_dry_run(&route.entry.label(object.clone())).await, route)? {
            Some((Reply::OfEntry(answer), _)) => Ok(answer),
            Some((Reply::BadPatch, words)) => Ok(Answer::Errored(words)),
            None | Some((Reply::OfOtherWebhook, _)) => Ok(Answer::NotCalled),
            Some((Reply::Forbidden, words)) => Err(NotSent::Forbidden(words)),
            Some((_, words)) => Err(NotSent::Failed(words)),
        }
    }

    async fn send_config_map(&self, config_map: Value, route: &Route) -> Result<Refusal, NotSent> {
        let _in_flight = self.0.dry_runs.start();
        let reply = self.post_dry_run(ConfigMap::url_path(&(), Some(route.namespace)), &config_map).await;
        self.0.dry_runs.add(&ApiResource::erase::<ConfigMap>(&()), route.namespace, &config_map, &reply);
        self.read_reply(reply, route)
    }

    fn read_reply(&self, reply: Result<Value, CallError>, route: &Route) -> Result<Refusal, NotSent> {
        match reply.map_err(|error| self.0.errors.redact(error)) {
            Ok(_) => Ok(None),
            Err(CallError::Api { code, message }) => match Reply::read(&route.entry, code, &message) {
                Reply::Other if matches!(code, 408 | 410 | 429 | 502..) => Err(NotSent::Failed(NO_ANSWER.to_owned())),
                reply => Ok(Some((reply, message))),
            },
            Err(_) => Err(NotSent::Failed(NO_ANSWER.to_owned())),
        }
    }
}

const NO_ANSWER: &str = "the tenant's API server is overloaded, or gives no answer";
