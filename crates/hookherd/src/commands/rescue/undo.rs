//! Before a rescue is undone, the cluster's API server calls each endpoint through the controller's check object.

use std::collections::BTreeMap;

use futures::future::join_all;
use hookherd_api::{Binding, Reason, Verdict, Webhook};
use hookherd_client::tenant::TenantClient;
use hookherd_manifest::check::{Answer, CheckObject, Entry, covers_config_maps};
use hookherd_manifest::{LiveObject, ObjectKey, Owner, pause};
use hookherd_plan::tenant::{AccessResult, EndpointCall, ParamRequest, Route};

/// Fails if a webhook that is about to be enabled does not answer. `all` are the cluster's configurations.
pub(super) async fn check(
    client: &TenantClient,
    objects: &[&LiveObject],
    all: &[LiveObject],
    tell: &impl Fn(&str),
) -> Result<(), Verdict> {
    for binding in objects.iter().filter(|it| it.overridden.is_none() && pause::has_rescued(&it.content)) {
        check_param(client, binding, all).await?;
    }
    // Under an override, requests do not depend on the rescue.
    let objects = objects.iter().copied().filter(|object| object.overridden.is_none());
    let webhooks = objects.flat_map(|object| object.content.armed_webhooks().map(move |webhook| (object, webhook)));
    let webhooks: Vec<_> = webhooks.filter(|(_, webhook)| pause::is_rescued(*webhook)).collect();
    let access = client.check_access().await;
    let mut routes = BTreeMap::new();
    for (object, webhook) in webhooks {
        match route(object, webhook, all, &access) {
            Some(route) => _ = routes.insert(route.entry.id().to_owned(), (webhook, route)),
            None => tell(&format!("warning: webhook {} cannot be checked here", webhook.name())),
        }
    }
    let call = async |(webhook, route): (Webhook<'_>, Route)| {
        let call = EndpointCall { set: String::new(), route, object: None, is_loaded: false, was_admitted: false };
        let words = match client.check_endpoint(&call).await {
            // The backend may only dislike ConfigMaps.
            Ok(Answer::Errored(_)) if !covers_config_maps(webhook) => return Ok(()),
            Ok(answer) if answer.is_review() => return Ok(()),
            Ok(answer) => answer.failure().unwrap_or_default().to_owned(),
            Err(why) => why.words().to_owned(),
        };
        let message = format!(
            "webhook {} stays disabled, because it fails the check: {words}. To enable it regardless, add --force",
            webhook.name()
        );
        Err(Verdict::new(Reason::BackendDown, message))
    };
    join_all(routes.into_values().map(call)).await.into_iter().collect()
}

async fn check_param(client: &TenantClient, object: &LiveObject, all: &[LiveObject]) -> Result<(), Verdict> {
    let Some(kind) = object.key.kind.bound_kind() else { return Ok(()) };
    let binding = Binding(object.content.spec());
    let key = ObjectKey { kind, name: binding.policy_name().to_owned() };
    let Some(mut policy) = all.iter().find(|it| it.key == key).map(|it| it.content.clone()) else { return Ok(()) };
    pause::enable(&mut policy);
    let request = ParamRequest::new(key, Some(policy.spec()), binding, Owner::of(object));
    match client.check_param(&request).await.result.denial(binding) {
        Some(missing) => {
            let message = format!(
                "{} stays disabled, because {}. {}. To enable it regardless, add --force",
                object.key,
                missing.cause(),
                missing.fix()
            );
            Err(Verdict::new(Reason::ParamMissing, message))
        }
        None => Ok(()),
    }
}

fn route(object: &LiveObject, webhook: Webhook<'_>, all: &[LiveObject], access: &AccessResult) -> Option<Route> {
    let AccessResult::Allowed(namespace) = *access else { return None };
    let owner = Owner::of(object)?;
    let check_object = CheckObject::of(&owner);
    let entry = Entry::for_endpoint(&owner, webhook);
    entry.stored_timeout(&all.iter().find(|it| it.key == check_object.key)?.content)?;
    Some(Route { check_object, entry: entry.name, namespace })
}
