//! The webhooks' backends, and what an API server makes of calling them.

use std::collections::BTreeSet;

use hookherd_api::{Location, Webhook};
use hookherd_manifest::bundle;
use hookherd_manifest::check::Answer;
use hookherd_pki::Certificate;
use hookherd_plan::tenant::{AccessResult, BackendResult, CheckRequest, CheckResult, NotSent, ProbeResult, Route};
use serde_json::Value;

use crate::history::SERVICE_BACKEND;
use crate::hub::WEBHOOK;
use crate::world::World;

#[derive(Default)]
pub struct Backends {
    pub dead: BTreeSet<u8>,
    /// For each tenant, the CA of the certificate that the servers still have, while they do not reload.
    pub stale_cas: Option<Vec<Option<Certificate>>>,
}

/// The CA of the serving certificate that is in its Secret.
pub fn issued_ca(world: &World, tenant: usize) -> Option<Certificate> {
    match world.setup.ca? {
        Location::Hub => Some(world.hub.serving.as_ref()?.ca.clone()),
        Location::Tenant => {
            let secret = world.clusters[tenant].serving_secret.as_ref()?;
            bundle::certificates(secret["data"]["ca.crt"].as_str()?).first().cloned()
        }
    }
}

pub fn backend_of(webhook: &Value) -> u8 {
    Webhook(webhook).client_config().url().map_or(SERVICE_BACKEND, |url| url.as_bytes()["https://backend".len()] - b'0')
}

/// Every backend that works denies what it is asked about.
pub fn call(world: &World, tenant: usize, webhook: &Value) -> Answer {
    let served = world.backends.stale_cas.as_ref().map_or_else(|| issued_ca(world, tenant), |cas| cas[tenant].clone());
    let trusted = bundle::certificates(Webhook(webhook).ca_bundle().unwrap_or_default());
    if world.backends.dead.contains(&backend_of(webhook)) {
        Answer::Unreachable("connection refused".into())
    } else if world.setup.ca.is_some() && !served.is_some_and(|ca| trusted.contains(&ca)) {
        Answer::Untrusted("x509: certificate signed by unknown authority".into())
    } else {
        Answer::Denied("no".into())
    }
}

/// The webhook of an object, unless it matches no request.
fn called_webhook(object: &Value) -> Option<&Value> {
    let webhook = &object["webhooks"][0];
    Webhook(webhook).match_conditions().iter().all(|condition| condition["expression"] != "false").then_some(webhook)
}

/// Whether an object makes the requests that it matches fail.
pub fn fails_requests(world: &World, tenant: usize, object: &Value) -> bool {
    called_webhook(object).is_some_and(|it| Webhook(it).fails_closed() && !call(world, tenant, it).is_review())
}

/// The API server's words for a request that these webhooks should deny, or None if it is admitted.
fn admission_error<'a>(world: &World, tenant: usize, mut webhooks: impl Iterator<Item = &'a Value>) -> Option<String> {
    webhooks.find_map(|webhook| match call(world, tenant, webhook).failure() {
        Some(words) => {
            Webhook(webhook).fails_closed().then(|| format!("failed calling webhook \"{WEBHOOK}\": {words}"))
        }
        None => Some(format!("admission webhook \"{WEBHOOK}\" denied the request")),
    })
}

/// The webhooks of the stored check object that a dry run on this route would call.
fn entries<'a>(world: &'a World, tenant: usize, route: &'a Route) -> impl Iterator<Item = &'a Value> {
    let webhooks = world.clusters[tenant].check_objects.values().flat_map(Webhook::all_in).map(|webhook| webhook.0);
    webhooks.filter(|webhook| webhook["objectSelector"]["matchLabels"]["hookherd.dev/check"] == route.entry.id())
}

pub fn check(request: CheckRequest, world: &World, tenant: usize) -> CheckResult {
    let cluster = &world.clusters[tenant];
    match request {
        CheckRequest::Backend(..) => CheckResult::Backend(match world.backends.dead.contains(&SERVICE_BACKEND) {
            _ if cluster.is_disconnected => BackendResult::Unknown("cannot be checked".into()),
            true => BackendResult::NotReady("has no ready endpoint".into()),
            false => BackendResult::Ready,
        }),
        CheckRequest::Probe(probe, route) => {
            let error = match &route {
                Some(route) => admission_error(world, tenant, entries(world, tenant, route)),
                None => admission_error(world, tenant, cluster.objects.values().filter_map(called_webhook)),
            };
            CheckResult::Probe(match error {
                _ if cluster.is_disconnected => ProbeResult::NotSent("no answer".into()),
                Some(words) => probe.judge(Err(&words)).into(),
                None => probe.judge(Ok(&Value::Null)).into(),
            })
        }
        CheckRequest::Access if world.setup.lacks_check_right(tenant) => CheckResult::Access(AccessResult::Denied),
        CheckRequest::Access => CheckResult::Access(AccessResult::Allowed("default")),
        CheckRequest::Endpoint(request) => {
            let answer = entries(world, tenant, &request.route).next().map(|entry| call(world, tenant, entry));
            CheckResult::Endpoint(answer.ok_or(NotSent::Failed("the entry is not loaded".into())))
        }
        CheckRequest::Metrics(_) => CheckResult::Metrics(Err("it has no traffic".into())),
        other => panic!("{other:?} without an interpreter or an opt-out label"),
    }
}
