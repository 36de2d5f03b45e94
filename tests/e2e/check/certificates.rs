//! A CA leaves a bundle on proof, and joins it whatever else is held.

use base64::prelude::*;
use hookherd_testbed::{Authority, Mode, path};

use super::*;
use crate::world::ca::certificates;

const BUNDLE: &str = "/webhooks/0/clientConfig/caBundle";

#[tokio::test]
async fn a_wrong_ca_in_the_source_never_displaces_the_one_that_works_unless_that_is_forced() {
    let mut site = Site::empty().await;
    let unchecked = site.world.unchecked_tenant("unchecked", 1).await;
    let flow = Traffic::start([(unchecked.api.clone(), fixtures::subject(&site.world.id, "allow"))]);
    let next = Authority::new("next").unwrap();
    let [old, new] = [&site.world.backend.ca, &next].map(|ca| certificates(&ca.pem()).remove(0));
    let source = fixtures::secret(&site.world.id, "ca", json!({"ca.crt": old.pem()}));
    site.world.hub.create(&source).await.unwrap();
    let ca = json!({"secretRef": {"namespace": site.world.id, "name": "ca"}, "keepPrevious": "1s"});
    site.world.set("policy", &[&site.good], json!({"ca": ca})).await;
    site.world.ready(&site.set, 2).await;
    site.world.rest(&[&site.a, &unchecked]).await;

    let publish = async |site: &Site, pem: String| {
        site.world.hub.merge(&path(&source), &json!({"stringData": {"ca.crt": pem}})).await.unwrap();
    };
    publish(&site, new.pem()).await;
    assert_says(&site.is("BackendNotReady", "keeps its old CA").await, &["backend CA", "unknown authority", "force"]);
    site.world.verdict_saying(&unchecked.path(), "True", "Synced", "as long as the checked tenants do").await;
    site.world.rests_across_restart(&[&site.a, &unchecked]).await;
    for tenant in [&site.a, &unchecked] {
        tenant.trusts(&site.good, &[&new, &old]).await;
    }
    site.a.relay.set(Mode::Fail);
    site.world.verdict(&site.a.path(), "Unknown", "Unreachable").await;
    site.world.rest(&[&unchecked]).await;
    unchecked.trusts(&site.good, &[&new, &old]).await;
    site.a.relay.set(Mode::Pass);
    site.world.backend.serve(&next.issue("backend", &["127.0.0.1"]).unwrap()).unwrap();
    for tenant in [&site.a, &unchecked] {
        tenant.trusts(&site.good, &[&new]).await;
    }
    site.world.ready(&site.set, 2).await;
    site.no_request_failed().await;
    no_request_failed(&flow).await;

    // A compromised CA must go at once, although its time is not up and the server still needs it.
    site.world.patch_spec(&site.set, json!({"ca": {"keepPrevious": "24h"}})).await;
    site.world.ready(&site.set, 2).await;
    publish(&site, old.pem()).await;
    site.a.trusts(&site.good, &[&old, &new]).await;
    site.world.patch_spec(&site.set, json!({"ca": {"keepPrevious": "0s"}, "waitForBackend": false})).await;
    for tenant in [&site.a, &unchecked] {
        tenant.trusts(&site.good, &[&old]).await;
    }
    site.is("BackendDown", "unknown authority").await;
}

#[tokio::test]
async fn an_inline_ca_is_replaced_in_two_steps() {
    let site = Site::delivered(json!({})).await;
    let next = Authority::new("next").unwrap();
    let [old, new] = [&site.world.backend.ca, &next].map(|ca| certificates(&ca.pem()).remove(0));
    site.put(&with(&site.good, BUNDLE, json!(next.base64()))).await;
    site.is("BackendNotReady", "keeps its old CA").await;
    site.a.trusts(&site.good, &[&new, &old]).await;
    site.world.backend.serve(&next.issue("backend", &["127.0.0.1"]).unwrap()).unwrap();
    site.world.ready(&site.set, 1).await;
    site.a.trusts(&site.good, &[&new]).await;
    site.world.rest(&[&site.a]).await;
    assert_eq!(site.a.writes().len(), 3);
    assert!(
        site.world.controller().metrics().await.unwrap().contains("hookherd_drift_repairs_total{set=\"policy\"} 0")
    );
    site.no_request_failed().await;
}

#[tokio::test]
async fn a_managed_ca_waits_for_a_server_that_is_slow_to_load_each_certificate() {
    let site = Site::empty().await;
    let Site { world, a, good, set, .. } = &site;
    let spec = json!({"ca": world.managed(json!({}), "1s")});
    let reload = async || {
        let served = world.served().await;
        world.backend.serve(&served.pair).unwrap();
        world.ready(set, 1).await;
        served.ca
    };
    world.set("policy", &[good], spec.clone()).await;
    site.is("BackendNotReady", "is not enforced").await;
    let first = reload().await;

    let renamed = json!(format!("https://localhost:{}/deny", site.way.port));
    world.set("policy", &[&with(good, URL, renamed.clone())], spec).await;
    site.is("BackendNotReady", "have the server load one with this name").await;
    reload().await;
    a.has(good, URL, renamed).await;

    world.rotate_ca("policy").await.ok();
    site.is("BackendNotReady", "keeps its old CA").await;
    let second = reload().await;
    assert_ne!(first, second);
    a.trusts(good, &[&second]).await;

    // A suspended tenant gets the next CA, and loses none.
    world.patch_spec(&a.path(), json!({"suspend": true})).await;
    world.verdict(&a.path(), "True", "Suspended").await;
    world.rotate_ca("policy").await.ok();
    let third = eventually("the switch", async || {
        let served = world.served().await;
        check!(served.ca != second).map(|()| served)
    })
    .await;
    world.backend.serve(&third.pair).unwrap();
    a.trusts(good, &[&second, &third.ca]).await;
    a.denies(&world.id).await;
    site.no_request_failed().await;
}

#[tokio::test]
async fn a_new_inline_ca_also_reaches_the_tenants_that_wait_for_their_wave_or_are_suspended() {
    let fleet = crate::world::fleet::Fleet::new(&["a", "b", "c"], json!({"soak": "1h"})).await;
    let world = &fleet.world;
    let flows = (0..3).map(|index| (fleet.tenants[index].api.clone(), fixtures::subject(&fleet.scope(index), "allow")));
    let traffic = Traffic::start(flows);
    world.patch_spec(&fleet.tenants[2].path(), json!({"suspend": true})).await;
    let next = Authority::new("next").unwrap();
    let [old, new] = [&world.backend.ca, &next].map(|ca| certificates(&ca.pem()).remove(0));
    fleet.put(&[&fleet.with(BUNDLE, json!(next.base64()))]).await;
    world.verdict_saying(&fleet.tenants[0].path(), "False", "BackendNotReady", "keeps its old CA").await;
    for tenant in &fleet.tenants[1..] {
        tenant.trusts(&fleet.good, &[&old, &new]).await;
    }
    world.backend.serve(&next.issue("backend", &["127.0.0.1"]).unwrap()).unwrap();
    fleet.stage(1, "Soaking").await;
    world.rest(&fleet.all()).await;

    // Taking the change back takes the new CA out again, once the server can do without it.
    fleet.put(&[&fleet.good]).await;
    world.verdict_saying(&fleet.tenants[1].path(), "False", "BackendNotReady", "keeps its old CA").await;
    fleet.tenants[0].trusts(&fleet.good, &[&old, &new]).await;
    world.backend.serve(&world.backend.ca.issue("backend", &["127.0.0.1"]).unwrap()).unwrap();
    for tenant in &fleet.tenants[..2] {
        tenant.trusts(&fleet.good, &[&old]).await;
    }
    no_request_failed(&traffic).await;
}

#[tokio::test]
async fn an_unchecked_tenant_keeps_a_replaced_ca_for_keep_previous_whatever_has_replaced_it() {
    let mut world = World::new().await;
    let (a, good) = (world.unchecked_tenant("a", 0).await, world.validating());
    let set = world.set("policy", &[&good], json!({})).await;
    world.ready(&set, 1).await;
    let traffic = Traffic::start([(a.api.clone(), fixtures::subject(&world.id, "allow"))]);
    let authorities = ["inline", "value", "next value", "source"].map(|name| Authority::new(name).unwrap());
    let [inline, value, next_value, source] = authorities.each_ref().map(|ca| certificates(&ca.pem()).remove(0));
    let first = certificates(&world.backend.ca.pem()).remove(0);
    let serve = |world: &World, index: usize| {
        world.backend.serve(&authorities[index].issue("backend", &["127.0.0.1"]).unwrap()).unwrap()
    };

    // An edit replaces it, a rollback takes that back, and then the record is lost.
    world.set("policy", &[&with(&good, BUNDLE, json!(authorities[0].base64()))], json!({})).await;
    world.verdict_saying(&a.path(), "True", "Synced", "keeps its old CA until").await;
    world.rests_across_restart(&[&a]).await;
    a.trusts(&good, &[&inline, &first]).await;
    serve(&world, 0);
    world.ready(&set, 1).await;
    run(world.cli("rollback policy")).await.ok();
    world.rest(&[&a]).await;
    assert_eq!(certificates(&a.bundle(&good).await), [first.clone(), inline.clone()]);
    world.hub.delete(&format!("/api/v1/namespaces/{}/configmaps/hookherd-set-policy", world.id)).await.unwrap();

    // A tenant's value replaces it, beside a checked tenant that never had the old ones.
    world.patch_spec(&a.path(), json!({"values": {"ca": authorities[1].base64()}})).await;
    world.set("policy", &[&with(&good, BUNDLE, json!("${values.ca}"))], json!({})).await;
    a.trusts(&good, &[&value, &first, &inline]).await;
    serve(&world, 1);
    world.patch_spec(&a.path(), json!({"values": {"ca": authorities[2].base64()}})).await;
    a.trusts(&good, &[&next_value, &value, &first, &inline]).await;
    serve(&world, 2);
    let b = world.account("b", 1).await;
    let values = json!({"values": {"ca": authorities[2].base64()}});
    world.onboard(&b, json!({"kubeconfig": b.kubeconfig().to_string()}), values).await;
    world.ready(&set, 2).await;

    // Another source replaces it. What the checked tenant drops goes at once, and the rest when its time is up.
    world.hub.create(&fixtures::secret(&world.id, "ca", json!({"ca.crt": source.pem()}))).await.unwrap();
    world.set("policy", &[&good], json!({"ca": {"secretRef": {"namespace": world.id, "name": "ca"}}})).await;
    a.trusts(&good, &[&source, &next_value, &value, &first, &inline]).await;
    b.trusts(&good, &[&source, &next_value]).await;
    serve(&world, 3);
    a.trusts(&good, &[&source, &value, &first, &inline]).await;
    world.patch_spec(&set, json!({"ca": {"keepPrevious": "5s"}})).await;
    a.trusts(&good, &[&source]).await;

    // A certificate that somebody adds is drift.
    let both = BASE64_STANDARD.encode(source.pem() + &first.pem());
    world.patch_spec(&set, json!({"ca": {"keepPrevious": "24h"}})).await;
    world.ready(&set, 2).await;
    a.edit(&good, |object| object["webhooks"][0]["clientConfig"]["caBundle"] = json!(both)).await;
    a.trusts(&good, &[&source]).await;
    no_request_failed(&traffic).await;
}
