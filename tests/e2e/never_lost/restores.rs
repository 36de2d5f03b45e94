//! What a repair needs outlasts the controller, and what is live in a tenant outranks what the hub remembers.

use base64::prelude::*;
use hookherd_pki::Certificate;

use super::*;
use crate::world::ca::Served;
use crate::world::stored;

#[tokio::test]
async fn an_object_that_is_deleted_while_the_controller_is_down_returns_with_the_tenants_fields() {
    let mut world = World::new().await;
    let (a, configuration) = (world.tenant("a", 0).await, without_bundle(&world.validating()));
    let owned = json!({"tenantOwned": [{"webhook": "deny.example.com", "fields": ["timeoutSeconds"]}]});
    let set = world.set("policy", &[&configuration], owned).await;
    let bundle = inject(&world, &a, &configuration).await;
    world.ready(&set, 1).await;
    a.edit(&configuration, |object| object["webhooks"][0]["timeoutSeconds"] = json!(3)).await;
    world.rests_across_restart(&[&a]).await;

    world.stop().await;
    a.api.delete(&a.object_path(&configuration)).await.unwrap();
    let writes = a.writes().len();
    world.start(&[]).await;
    assert_eq!(a.has(&configuration, BUNDLE, bundle).await.pointer(TIMEOUT), Some(&json!(3)));
    a.denies(&world.id).await;
    world.rest(&[&a]).await;
    assert_eq!(a.writes().len(), writes + 1);
}

#[tokio::test]
async fn drift_is_repaired_from_the_last_good_values_after_a_restart() {
    let mut world = World::new().await;
    let a = world.tenant("a", 0).await;
    let configuration = with(&world.validating(), URL, json!("https://127.0.0.1:${values.port}/deny"));
    world.patch_spec(&a.path(), json!({"values": {"port": world.backend.port.to_string()}})).await;
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 1).await;
    let closed = hookherd_testbed::free_port().unwrap().to_string();
    for (port, reason) in [(Value::Null, "RenderFailed"), (json!(closed), "BackendNotReady")] {
        world.stop().await;
        world.patch_spec(&a.path(), json!({"values": {"port": port}})).await;
        a.api.delete(&a.object_path(&configuration)).await.unwrap();
        world.start(&[]).await;
        world.verdict(&a.path(), "False", reason).await;
        a.has(&configuration, URL, json!(world.backend.url("/deny"))).await;
        a.denies(&world.id).await;
        world.rests_across_restart(&[&a]).await;
    }
}

/// A set with a CA on the hub, in a tenant that is checked and in one that is not.
async fn with_managed_ca(world: &World) -> (Tenant, Tenant, String, Sentry) {
    let (a, b) = (world.tenant("a", 0).await, world.unchecked_tenant("b", 1).await);
    let set = world.set("policy", &[&world.validating()], json!({"ca": world.managed(json!({}), "1h")})).await;
    world.backend.serve(&world.served().await.pair).unwrap();
    world.ready(&set, 2).await;
    let sentry = Sentry::post(world, &[&a, &b]).await;
    world.rest(&[&a, &b]).await;
    (a, b, set, sentry)
}

async fn restore(world: &mut World, collections: &[String], backup: &[Value]) {
    world.stop().await;
    stored::clear(&world.hub, &json!(stored::collect(&world.hub, collections, &[]).await)).await;
    for object in backup {
        stored::restore(&world.hub, object).await;
    }
    world.start(&[]).await;
}

async fn switch(world: &World, from: &Certificate) -> Served {
    world.rotate_ca("policy").await.ok();
    eventually("the switch", async || {
        let served = world.served().await;
        check!(served.ca != *from, "not yet").map(|()| served)
    })
    .await
}

#[tokio::test]
async fn a_hub_from_before_a_rotation_keeps_the_ca_that_is_in_use() {
    let mut world = World::new().await;
    let (a, b, set, sentry) = with_managed_ca(&world).await;
    let own = ["configmaps", "secrets"].map(|plural| format!("/api/v1/namespaces/{}/{plural}", world.id));
    let collections = [&own[..], &[SETS.to_owned(), TENANTS.to_owned()]].concat();
    let (backup, first) = (stored::collect(&world.hub, &collections, &[]).await, world.served().await);
    let second = switch(&world, &first.ca).await;
    world.backend.serve(&second.pair).unwrap();
    world.patch_spec(&set, json!({"ca": {"keepPrevious": "0s"}})).await;
    for tenant in [&a, &b] {
        tenant.trusts(&world.validating(), &[&second.ca]).await;
    }

    restore(&mut world, &collections, &backup).await;
    // The server reloads the restored certificate in its own time, and its replicas one by one.
    for served in [&second, &first, &second] {
        world.backend.serve(&served.pair).unwrap();
        for tenant in [&a, &b] {
            tenant.trusts(&world.validating(), &[&first.ca, &second.ca]).await;
        }
        world.ready(&set, 2).await;
        world.rests_across_restart(&[&a, &b]).await;
    }
    world.backend.serve(&first.pair).unwrap();
    world.patch_spec(&set, json!({"ca": {"keepPrevious": "1s"}})).await;
    b.trusts(&world.validating(), &[&first.ca]).await;
    sentry.saw_no_gap().await;
}

#[tokio::test]
async fn a_hub_that_has_lost_a_cas_key_cuts_off_no_tenant_that_is_restored_after_its_set() {
    let mut world = World::new().await;
    let (a, b, set, sentry) = with_managed_ca(&world).await;
    let first = world.served().await;
    let own = ["configmaps", "secrets"].map(|plural| format!("/api/v1/namespaces/{}/{plural}", world.id));
    let collections = [&own[..], &[TENANTS.to_owned()]].concat();
    let mut backup = stored::collect(&world.hub, &collections, &[]).await;
    backup.retain(|object| object["type"] == "kubernetes.io/tls" || object["metadata"]["name"] == "a");
    restore(&mut world, &collections, &backup).await;
    world.ready(&set, 1).await;
    world.rest(&[&a, &b]).await;
    world.rests_across_restart(&[&a]).await;
    assert_eq!(world.served().await.ca, first.ca);
    assert_says(&world.events("default", "CAKeyLost").await.concat(), &["restore every TenantCluster"]);
    world.hub.create(&b.resource()).await.unwrap();
    world.ready(&set, 2).await;

    // A request counts even if the controller learns of it together with the loss.
    world.stop().await;
    let secrets = stored::collect(&world.hub, &own[1..], &[]).await;
    stored::clear(&world.hub, &secrets.into_iter().filter(|secret| secret["type"] == "Opaque").collect()).await;
    world.rotate_ca("policy").await.ok();
    world.start(&[]).await;
    let second = eventually("the switch", async || {
        let served = world.served().await;
        check!(served.ca != first.ca).map(|()| served)
    })
    .await;
    world.backend.serve(&second.pair).unwrap();
    for tenant in [&a, &b] {
        tenant.trusts(&world.validating(), &[&second.ca, &first.ca]).await;
    }
    sentry.saw_no_gap().await;
}

#[tokio::test]
async fn a_record_that_is_lost_just_after_a_switch_drops_no_ca() {
    let mut world = World::new().await;
    let (a, b, set, sentry) = with_managed_ca(&world).await;
    let first = world.served().await;
    let second = switch(&world, &first.ca).await;
    world.backend.serve(&second.pair).unwrap();
    let writes = [&a, &b].map(|tenant| tenant.writes().len());
    world.rest(&[&a, &b]).await;
    world.hub.delete(&record_path(&world, "policy")).await.unwrap();
    world.ready(&set, 2).await;
    world.rests_across_restart(&[&a, &b]).await;
    // This is a replica that has not reloaded yet.
    world.backend.serve(&first.pair).unwrap();
    sentry.saw_no_gap().await;
    assert_eq!([&a, &b].map(|tenant| tenant.writes().len()), writes);
}

#[tokio::test]
async fn an_object_that_a_restored_hub_never_knew_stays_within_reach_of_an_override() {
    let (mut world, a, configuration, set) = World::delivered().await;
    world.rest(&[&a]).await;
    let collections = [format!("/api/v1/namespaces/{}/configmaps", world.id), SETS.to_owned(), TENANTS.to_owned()];
    let (backup, later) =
        (stored::collect(&world.hub, &collections, &[]).await, world.configuration(MUTATING, "later"));
    world.set("policy", &[&configuration, &later], json!({})).await;
    a.mutates(&world.id).await;
    restore(&mut world, &collections, &backup).await;
    world.rests_across_restart(&[&a]).await;
    assert_says(&world.hub.get(&a.path()).await.unwrap().to_string(), &["a revision that the hub does not have"]);
    a.mutates(&world.id).await;
    world.overrides("fail-open policy --all --for 1h").await;
    a.has(&later, POLICY, json!("Ignore")).await;
    world.hub.delete(&set).await.unwrap();
    a.loses(&later).await;
}

#[tokio::test]
async fn a_tenant_that_a_restored_set_does_not_select_yet_keeps_its_policy() {
    let mut world = World::new().await;
    let (a, b) = (world.tenant("a", 0).await, world.tenant("b", 1).await);
    world.label(&a.path(), "tier", Some("canary")).await;
    let set = world.set("policy", &[&world.validating()], json!({"tenants": only_canary(&world)})).await;
    world.ready(&set, 1).await;
    world.rest(&[&a, &b]).await;
    let collections = [format!("/api/v1/namespaces/{}/configmaps", world.id), SETS.to_owned(), TENANTS.to_owned()];
    let backup = stored::collect(&world.hub, &collections, &[]).await;
    world.set("policy", &[&world.validating()], json!({})).await;
    let sentry = Sentry::post(&world, &[&a, &b]).await;
    restore(&mut world, &collections, &backup).await;
    world.verdict(&set, "False", "RemovalHeld").await;
    world.rests_across_restart(&[&a, &b]).await;
    sentry.saw_no_gap().await;
}

#[tokio::test]
async fn a_record_that_loses_its_label_gets_it_back_and_keeps_its_revisions() {
    let (world, a, configuration, set) = World::delivered().await;
    world.set("policy", &[&with(&configuration, TIMEOUT, json!(5))], json!({})).await;
    world.ready(&set, 1).await;
    world.rest(&[&a]).await;
    let (before, place) = (world.record("policy").await, record_path(&world, "policy"));
    world.label(&place, "hookherd.dev/record", None).await;
    reaches(&world.hub, &place, "/metadata/labels/hookherd.dev~1record", json!("set")).await;
    world.rest(&[&a]).await;
    world.ready(&set, 1).await;
    assert_eq!(world.record("policy").await, before);
}

/// The configuration with about `size` bytes that do not compress. An object's annotations may have only 256 KiB.
fn padded(world: &World, size: usize, seed: u64) -> Vec<Value> {
    let mut dice = fastrand::Rng::with_seed(seed);
    let mut pad = |index: usize| {
        let mut configuration = world.configuration(VALIDATING, &format!("pad{index}"));
        let bytes: Vec<_> = std::iter::repeat_with(|| dice.u8(..)).take(size / 4 * 3 / 4).collect();
        configuration["metadata"]["annotations"] = json!({"pad": BASE64_STANDARD.encode(bytes)});
        configuration
    };
    (0..4).map(&mut pad).collect()
}

#[tokio::test]
async fn a_large_set_can_be_edited_again_and_again_and_its_ca_goes_on_when_a_revision_does_not_fit() {
    let world = World::new().await;
    let (a, spec) = (world.tenant("a", 0).await, json!({"ca": world.managed(json!({}), "1h")}));
    let put = async |size, seed| {
        world.set("policy", &padded(&world, size, seed).iter().collect::<Vec<_>>(), spec.clone()).await
    };
    let set = put(520_000, 0).await;
    let first = world.served().await;
    world.backend.serve(&first.pair).unwrap();
    for seed in 0..4 {
        put(520_000, seed).await;
        let revision = world.ready(&set, 1).await["status"]["revision"].take();
        reaches(&world.hub, &set, "/status/stableRevision", revision).await;
    }
    put(960_000, 9).await;
    world.verdict_saying(&set, "False", "StoreFailed", "split the set").await;
    let second = switch(&world, &first.ca).await;
    a.trusts(&world.configuration(VALIDATING, "pad0"), &[&second.ca, &first.ca]).await;
    world.ca_trusted(&set, "True", "").await;
}

#[tokio::test]
async fn a_secret_that_reaches_another_cluster_is_reported_and_that_cluster_gets_a_first_delivery() {
    let mut world = World::new().await;
    let (a, configuration) = (world.tenant("a", 0).await, without_bundle(&named(&world)));
    let set = world.set("policy", &[&configuration], json!({})).await;
    inject(&world, &a, &configuration).await;
    world.ready(&set, 1).await;
    let other = world.account("other", 1).await;
    world.onboard(&a, json!({"kubeconfig": other.kubeconfig().to_string()}), json!({})).await;

    // The first cluster's bundle says nothing about this one.
    world.verdict(&a.path(), "False", "BackendNotReady").await;
    assert_eq!(other.object(&configuration).await.unwrap().pointer(BUNDLE), None);
    inject(&world, &other, &configuration).await;
    world.verdict(&a.path(), "True", "Synced").await;
    world.ready(&set, 1).await;
    world.rests_across_restart(&[&other]).await;
    let warnings = world.events(&a.namespace, "ClusterChanged").await;
    assert_eq!(warnings.len(), 1);
    assert_says(&warnings[0], &["another cluster", &format!("{VALIDATING}/{}", world.id)]);
    a.denies(&world.id).await;
}
