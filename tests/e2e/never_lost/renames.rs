//! A tool that renames an object creates one and deletes another, in either order.

use super::*;
use crate::discovery::argo_secret;
use crate::world::ca::Served;

async fn canary_and_other(world: &World) -> (Tenant, Tenant) {
    let (a, b) = (world.tenant("a", 0).await, world.tenant("b", 1).await);
    world.label(&a.path(), "tier", Some("canary")).await;
    (a, b)
}

#[tokio::test]
async fn a_set_with_a_rollout_keeps_its_objects_and_its_override_however_long_both_names_exist() {
    let mut world = World::new().await;
    let ((a, b), configuration) = (canary_and_other(&world).await, world.validating());
    let old = world.set("old", &[&configuration], json!({})).await;
    world.ready(&old, 2).await;
    let (sentry, before) = (Sentry::post(&world, &[&a, &b]).await, uid(&b, &configuration).await);
    world.overrides("fail-open old --all --for 1h").await;

    let new =
        world.set("new", &[&configuration], json!({"rollout": with(&waves("1h"), "/deadline", json!("2s"))})).await;
    world.verdict_saying(&new, "Unknown", "Progressing", "belongs to WebhookSet old").await;
    tokio::time::sleep(A_WHILE * 2).await;
    world.patch_spec(&new, json!({"rollout": {"deadline": "1m"}})).await;
    assert_eq!(world.hub.get(&new).await.unwrap()["status"]["rollback"], Value::Null);
    world.hub.delete(&old).await.unwrap();
    gone(&world.hub, &old).await;
    let object = b.has(&configuration, SET_MARK, json!("new")).await;
    assert_eq!((&object["metadata"]["uid"], object.pointer(POLICY)), (&before, Some(&json!("Ignore"))));
    world.rests_across_restart(&[&a, &b]).await;
    sentry.saw_no_gap().await;

    // Its wave is not open, and it has the very revision.
    b.edit(&configuration, |object| object["webhooks"][0]["timeoutSeconds"] = json!(1)).await;
    b.has(&configuration, TIMEOUT, json!(10)).await;
}

#[tokio::test]
async fn a_set_that_is_deleted_first_and_edited_too_changes_hands_and_then_goes_by_waves() {
    let mut world = World::new().await;
    let ((a, b), configuration) = (canary_and_other(&world).await, world.validating());
    let old = world.set("old", &[&configuration], json!({"deletionPolicy": "Orphan"})).await;
    world.ready(&old, 2).await;
    let sentry = Sentry::post(&world, &[&a, &b]).await;
    world.hub.delete(&old).await.unwrap();
    let new = world.set("new", &[&with(&configuration, TIMEOUT, json!(7))], json!({"rollout": waves("1h")})).await;
    a.has(&configuration, TIMEOUT, json!(7)).await;
    gone(&world.hub, &old).await;
    world.verdict_saying(&new, "Unknown", "Progressing", "soaking").await;
    world.verdict_saying(&b.path(), "Unknown", "Progressing", "has not reached this tenant's wave").await;
    reaches(&world.hub, &b.path(), "/status/sets/0/check/state", json!("Checked")).await;
    reaches(&world.hub, &b.path(), "/status/sets/1", Value::Null).await;
    world.rests_across_restart(&[&a, &b]).await;
    assert_eq!(b.has(&configuration, SET_MARK, json!("new")).await.pointer(TIMEOUT), Some(&json!(10)));

    run(world.cli("rollout promote new")).await.ok();
    world.ready(&new, 2).await;
    b.has(&configuration, TIMEOUT, json!(7)).await;
    sentry.saw_no_gap().await;
}

#[tokio::test]
async fn a_set_that_is_rolled_back_stays_so_under_its_new_name_and_an_empty_one_is_held() {
    let (world, a, configuration, old) = World::delivered().await;
    let (sentry, bad) = (Sentry::post(&world, &[&a]).await, with(&configuration, TIMEOUT, json!(7)));
    world.rest(&[&a]).await;
    world.set("policy", &[&bad], json!({})).await;
    world.ready(&old, 1).await;
    run(world.cli("rollback policy")).await.ok();
    let new = world.set("new", &[&bad], json!({})).await;
    world.hub.delete(&old).await.unwrap();
    gone(&world.hub, &old).await;
    world.verdict(&new, "False", "RolledBack").await;
    assert_eq!(a.has(&configuration, SET_MARK, json!("new")).await.pointer(TIMEOUT), Some(&json!(10)));

    let empty = world.set("empty", &[&with(&configuration, "/webhooks", json!([]))], json!({})).await;
    world.hub.delete(&new).await.unwrap();
    gone(&world.hub, &new).await;
    world.verdict(&empty, "False", "RemovalHeld").await;
    world.rest(&[&a]).await;
    sentry.saw_no_gap().await;
}

async fn managed_ca(
    world: &World,
    tenant: &Tenant,
    location: &str,
) -> (Value, String, impl AsyncFn() -> Served + use<>) {
    let spec = json!({"ca": world.managed(json!({"location": location}), "1h")});
    let mut api = world.hub.clone();
    if location == "Tenant" {
        tenant.api.create(&fixtures::namespace(&world.id, json!({}))).await.unwrap();
        tenant.allow_secrets().await;
        api = tenant.api.clone();
    }
    let place = world.serving_path();
    let served = async move || eventually("the Secret", async || Served::read(&api, &place).await).await;
    let set = world.set("old", &[&named(world)], spec.clone()).await;
    world.backend.serve(&served().await.pair).unwrap();
    world.ready(&set, 1).await;
    (spec, set, served)
}

async fn a_managed_ca_moves_with_its_secret(location: &str) {
    let mut world = World::new().await;
    let (a, configuration) = (world.tenant("a", 0).await, named(&world));
    let (spec, old, served) = managed_ca(&world, &a, location).await;
    let (sentry, before) = (Sentry::post(&world, &[&a]).await, served().await);
    let new = world.set("new", &[&configuration], spec).await;
    world.verdict(&new, "False", "CAUnavailable").await;
    world.hub.delete(&old).await.unwrap();
    gone(&world.hub, &old).await;
    world.ready(&new, 1).await;
    world.rests_across_restart(&[&a]).await;
    assert!(served().await == before);
    a.trusts(&configuration, &[&before.ca]).await;
    sentry.saw_no_gap().await;
    let secrets = world.hub.list(&format!("/api/v1/namespaces/{}/secrets", world.id)).await.unwrap();
    assert!(secrets.iter().all(|secret| secret.pointer(SET_MARK) == Some(&json!("new"))));
    assert_eq!(secrets.len(), if location == "Hub" { 2 } else { 0 });
}

#[tokio::test]
async fn a_ca_on_the_hub_moves_with_its_secret() {
    a_managed_ca_moves_with_its_secret("Hub").await;
}

#[tokio::test]
async fn so_does_one_in_the_tenant() {
    a_managed_ca_moves_with_its_secret("Tenant").await;
}

/// The same cluster and credentials under the name `b`.
fn renamed(tenant: &Tenant) -> Value {
    with(&tenant.resource(), "/metadata/name", json!("b"))
}

#[tokio::test]
async fn a_tenant_cluster_keeps_its_object_with_the_injected_bundle_and_its_override() {
    let mut world = World::new().await;
    let (a, configuration) = (world.tenant("a", 0).await, without_bundle(&named(&world)));
    let set = world.set("policy", &[&configuration], json!({})).await;
    let bundle = inject(&world, &a, &configuration).await;
    world.ready(&set, 1).await;
    let (sentry, before) = (Sentry::post(&world, &[&a]).await, uid(&a, &configuration).await);
    let name = world.overrides(&format!("fail-open policy --tenant {}/a --for 1h", a.namespace)).await;

    world.hub.delete(&a.path()).await.unwrap();
    let b = path(&world.hub.create(&renamed(&a)).await.unwrap());
    gone(&world.hub, &a.path()).await;
    world.verdict_saying(&b, "True", "Synced", &name).await;
    world.rests_across_restart(&[&a]).await;
    let object = a.has(&configuration, BUNDLE, bundle).await;
    assert_eq!((&object["metadata"]["uid"], object.pointer(POLICY)), (&before, Some(&json!("Ignore"))));
    run(world.cli(&format!("override end {name}"))).await.ok();
    a.has(&configuration, POLICY, json!("Fail")).await;
    sentry.saw_no_gap().await;
}

#[tokio::test]
async fn one_that_moves_to_another_namespace_keeps_the_ca_in_its_tenant() {
    let world = World::new().await;
    let (a, configuration) = (world.tenant("a", 0).await, named(&world));
    let (_, set, served) = managed_ca(&world, &a, "Tenant").await;
    let (sentry, before) = (Sentry::post(&world, &[&a]).await, served().await);
    let b = world.account("b", 0).await;
    b.allow_secrets().await;
    world.onboard(&b, json!({"kubeconfig": b.kubeconfig().to_string()}), json!({})).await;
    world.verdict(&b.path(), "False", "CAUnavailable").await;
    world.hub.delete(&a.path()).await.unwrap();
    gone(&world.hub, &a.path()).await;
    world.ready(&set, 1).await;
    world.rest(&[&a, &b]).await;
    assert!(served().await == before);
    b.trusts(&configuration, &[&before.ca]).await;
    sentry.saw_no_gap().await;
}

#[tokio::test]
async fn an_object_that_is_named_after_its_tenant_goes_only_once_the_new_one_is_there() {
    let (world, a, configuration, set) = World::delivered().await;
    let sentry = Sentry::post(&world, &[&a]).await;
    world.hub.delete(&a.path()).await.unwrap();
    world.hub.create(&renamed(&a)).await.unwrap();
    a.loses(&configuration).await;
    world.ready(&set, 1).await;
    sentry.saw_no_gap().await;
}

#[tokio::test]
async fn a_managed_resource_keeps_its_objects_through_both_kinds_of_rename() {
    let mut world = World::new().await;
    let (a, configuration) = (world.indirect("a", json!({"secretRef": {"name": "a"}})).await, named(&world));
    let _manager = world.manager(&a);
    let old = world.set("old", &[&configuration], json!({})).await;
    world.ready(&old, 1).await;
    let (sentry, before) = (Sentry::post(&world, &[&a]).await, uid(&a, &configuration).await);
    world.hub.delete(&old).await.unwrap();
    let new = world.set("new", &[&configuration], json!({"rollout": waves("1h")})).await;
    gone(&world.hub, &old).await;
    a.has(&configuration, SET_MARK, json!("new")).await;

    world.patch_spec(&new, json!({"rollout": null})).await;
    let b = path(&world.hub.create(&with(&renamed(&a), "/spec/delivery", json!("ManagedResource"))).await.unwrap());
    world.hub.delete(&a.path()).await.unwrap();
    gone(&world.hub, &a.path()).await;
    world.verdict(&b, "True", "Synced").await;
    world.rests_across_restart(&[&a]).await;
    assert_eq!(uid(&a, &configuration).await, before);
    sentry.saw_no_gap().await;
}

#[tokio::test]
async fn a_rediscovered_tenant_takes_its_orphans_back_and_follows_the_next_rotation() {
    let mut world = World::idle().await;
    world.start(&["--discover=argocd", &format!("--namespace-selector=test={}", world.id)]).await;
    let (a, configuration) = (world.account("a", 0).await, named(&world));
    let secret = path(&world.hub.create(&argo_secret(&a)).await.unwrap());
    let (_, set, served) = managed_ca(&world, &a, "Hub").await;
    let (sentry, first) = (Sentry::post(&world, &[&a]).await, served().await.ca);
    world.hub.delete(&secret).await.unwrap();
    gone(&world.hub, &a.path()).await;
    world.hub.create(&argo_secret(&a)).await.unwrap();
    world.ready(&set, 1).await;

    world.rotate_ca("old").await.ok();
    let next = eventually("the switch", async || {
        Some(served().await).filter(|it| it.ca != first).ok_or(anyhow::anyhow!("none"))
    })
    .await;
    world.backend.serve(&next.pair).unwrap();
    a.trusts(&configuration, &[&next.ca, &first]).await;
    sentry.saw_no_gap().await;
}

#[tokio::test]
async fn a_conflict_confirms_no_ca() {
    let world = World::new().await;
    let (a, configuration) = (world.tenant("a", 0).await, named(&world));
    let (_, set, served) = managed_ca(&world, &a, "Hub").await;
    let (b, first) = (world.account("b", 1).await, served().await);
    b.api.create(&configuration).await.unwrap();
    world.onboard(&b, json!({"kubeconfig": b.kubeconfig().to_string()}), json!({})).await;
    world.verdict(&b.path(), "False", "Conflict").await;
    world.rotate_ca("old").await.ok();
    world.ca_trusted(&set, "False", &format!("not confirmed by {}/b. The serving", b.namespace)).await;
    world.rest(&[&a, &b]).await;
    assert!(served().await == first);
}
