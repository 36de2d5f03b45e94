//! A CA that hookherd issues.

use hookherd_testbed::{Mode, check, fixtures, path, wait};
use serde_json::{Value, json};

use crate::world::ca::{Served, certificates};
use crate::world::*;

#[tokio::test]
async fn the_certificate_covers_every_revision_in_use_before_its_configuration_exists() {
    let mut world = World::new().await;
    let (a, b, configuration) = (world.tenant("a", 0).await, world.tenant("b", 1).await, world.validating());
    let spec = |host: &str| {
        unchecked(
            json!({"endpoint": {"mode": "URL", "url": format!("https://{host}.localhost")}, "ca": world.managed(json!({}), "1h")}),
        )
    };
    let theirs = world.hub.create(&fixtures::secret(&world.id, "tls", json!({"a": "b"}))).await.unwrap();
    let set = world.set("policy", &[&configuration], spec("${tenant.name}.one")).await;
    world.verdict_saying(&set, "False", "CAUnavailable", "is not this set's").await;
    world.rest(&[&a, &b]).await;
    assert_eq!((world.hub.get(&path(&theirs)).await.unwrap(), a.writes()), (theirs.clone(), vec![]));
    world.hub.delete(&path(&theirs)).await.unwrap();
    world.ready(&set, 2).await;
    let first = world.served().await;
    assert_eq!(first.names(), ["a.one.localhost", "b.one.localhost"]);

    world.set("policy", &[&configuration], spec("${values.host}")).await;
    world.verdict_saying(&set, "False", "RenderFailed", "${values.host} may not stand in a host name").await;
    b.relay.set(Mode::Fail);
    world.set("policy", &[&configuration], spec("two")).await;
    let moved = a.has(&configuration, "/webhooks/0/clientConfig/url", json!("https://two.localhost/deny")).await;
    let (second, secret) = (world.served().await, world.hub.get(&world.serving_path()).await.unwrap());
    assert!(
        second.ca == first.ca
            && ["b.one.localhost", "two.localhost"].iter().all(|name| second.names().iter().any(|it| it == name))
    );
    // All servers share one etcd, so its revisions give the order of the two writes.
    let version = |object: &Value| object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
    assert!(version(&secret) < version(&moved));

    b.relay.set(Mode::Pass);
    world.ready(&set, 2).await;
    world.hub.delete(&world.serving_path()).await.unwrap();
    assert!(world.served().await.ca == first.ca);
    world.rests_across_restart(&[&a, &b]).await;
    world.hub.delete(&set).await.unwrap();
    gone(&world.hub, &set).await;
    assert_eq!(world.hub.list(&format!("/api/v1/namespaces/{}/secrets", world.id)).await.unwrap(), [Value::Null; 0]);
}

#[tokio::test]
async fn rotation_starts_by_itself_and_an_unreachable_tenant_holds_it_only_until_the_last_moment() {
    let (world, a, configuration, set) = World::delivered().await;
    assert_says(&world.rotate_ca("policy").await.stderr, &["has no ca.managed"]);
    assert_says(&world.rotate_ca("absent").await.stderr, &["no WebhookSet absent"]);
    let b = world.tenant("b", 1).await;
    world.patch_spec(&set, unchecked(json!({"ca": world.managed(json!({"validity": "60s"}), "1h")}))).await;
    let first = world.served().await;
    b.trusts(&configuration, &[&first.ca]).await;
    b.relay.set(Mode::Fail);

    world.ca_trusted(&set, "False", &format!("{}/b. The serving certificate switches", b.namespace)).await;
    assert!(jiff::Timestamp::now() >= first.ca.after(2.0 / 3.0));
    let pending = world.controller().metric(r#"hookherd_ca_rotation_pending{set="policy"}"#).await.unwrap();
    assert_eq!(pending, Some(1.0));
    eventually("the switch", async || check!(world.served().await.ca != first.ca)).await;
    let second = world.served().await;
    let switched_at = certificates(&second.pair.certificate)[0].after(0.0);
    assert!((first.ca.after(0.9).as_second()..=first.ca.not_after.as_second()).contains(&switched_at.as_second()));
    a.trusts(&configuration, &[&second.ca]).await;
}

#[tokio::test]
async fn each_tenant_has_a_ca_of_its_own_and_rotates_it_behind_its_own_gate() {
    let mut world = World::new().await;
    let (a, b, configuration) = (world.tenant("a", 0).await, world.tenant("b", 1).await, world.validating());
    for tenant in [&a, &b] {
        tenant.api.create(&fixtures::namespace(&world.id, json!({}))).await.unwrap();
        tenant.allow_secrets().await;
    }
    let theirs = b.api.create(&fixtures::secret(&world.id, "tls", json!({"a": "b"}))).await.unwrap();
    let set = world
        .set("policy", &[&configuration], unchecked(json!({"ca": world.managed(json!({"location": "Tenant"}), "3s")})))
        .await;
    world.verdict_saying(&b.path(), "False", "CAUnavailable", "is not this set's").await;
    assert_eq!((b.writes(), b.api.get(&path(&theirs)).await.unwrap()), (vec![], theirs.clone()));
    b.api.delete(&path(&theirs)).await.unwrap();
    world.ready(&set, 2).await;
    world.ca_trusted(&set, "True", "").await;

    let place = world.serving_path();
    let served =
        async |tenant: &Tenant| eventually("the Secret", async || Served::read(&tenant.api, &place).await).await;
    let (of_a, of_b) = (served(&a).await, served(&b).await);
    assert!(a.writes()[0].uri.contains("/secrets"), "the certificate comes first");
    assert_eq!(world.hub.find(&place).await.unwrap(), None);
    world.backend.serve(&of_a.pair).unwrap();
    a.denies(&world.id).await;
    eventually("the other tenant to refuse it", async || {
        let error = format!("{:?}", b.api.try_create(&fixtures::subject(&world.id, "allow")).await);
        check!(error.contains("unknown authority"), "{error}")
    })
    .await;
    world.rests_across_restart(&[&a, &b]).await;

    world.patch_spec(&b.path(), json!({"suspend": true})).await;
    world.verdict(&b.path(), "True", "Suspended").await;
    let before = a.writes().len();
    world.rotate_ca("policy").await.ok();
    eventually("the switch", async || check!(served(&a).await.ca != of_a.ca)).await;
    let rotated = served(&a).await;
    a.trusts(&configuration, &[&rotated.ca]).await;
    world.rest(&[&a, &b]).await;
    let order: Vec<bool> = a.writes()[before..].iter().map(|write| write.uri.contains("/secrets")).collect();
    assert_eq!(order, [true, false, true, true, false], "prepare, publish, switch; then forget, and drop");
    assert!(served(&b).await == of_b);
    assert_eq!(world.controller().metric(r#"hookherd_ca_rotation_pending{set="policy"}"#).await.unwrap(), Some(1.0));

    // A server may still be running on a Secret that is lost.
    world.patch_spec(&set, json!({"ca": {"keepPrevious": "1h"}})).await;
    world.verdict(&set, "True", "Suspended").await;
    a.api.delete(&place).await.unwrap();
    a.trusts(&configuration, &[&served(&a).await.ca, &rotated.ca]).await;
    wait::stays(A_WHILE, "both CAs", async || check!(certificates(&a.bundle(&configuration).await).len() == 2))
        .await
        .unwrap();

    // A host that changes with the tenant's own settings takes a rotation, during which nothing new can be rendered.
    world.patch_spec(&a.path(), json!({"values": {"host": "one"}})).await;
    world.patch_spec(&set, json!({"endpoint": {"mode": "URL", "url": "https://${values.host}.localhost"}})).await;
    let calls = async |host: &str| {
        a.has(&configuration, "/webhooks/0/clientConfig/url", json!(format!("https://{host}.localhost/deny"))).await;
        served(&a).await.names()
    };
    calls("one").await;
    world.verdict(&a.path(), "True", "Synced").await;
    world.patch_spec(&a.path(), json!({"values": {"host": "two"}})).await;
    assert_eq!(calls("two").await, ["one.localhost", "two.localhost"]);
    world.stop().await;
    world.patch_spec(&a.path(), json!({"values": {"host": "three"}})).await;
    world.start(&[]).await;
    assert_eq!(calls("three").await, ["three.localhost", "two.localhost"]);

    world.hub.delete(&set).await.unwrap();
    gone(&world.hub, &set).await;
    assert_eq!((a.api.find(&place).await.unwrap(), b.api.find(&place).await.unwrap()), (None, None));
}

#[tokio::test]
async fn a_tenant_that_is_behind_keeps_its_host_gets_the_new_ca_and_may_orphan_the_secret() {
    let mut world = World::new().await;
    let (a, configuration) = (world.tenant("a", 0).await, world.validating());
    world
        .patch_spec(
            &a.path(),
            json!({"endpointMode": "ServiceURL", "values": {"path": "p"}, "deletionPolicy": "Orphan"}),
        )
        .await;
    let endpoint = json!({"mode": "URL", "url": "https://localhost/${values.path}", "service": {"namespace": "localhost", "name": "w"}});
    let set = world
        .set(
            "policy",
            &[&configuration],
            unchecked(json!({"endpoint": endpoint, "ca": world.managed(json!({}), "1h")})),
        )
        .await;
    world.ready(&set, 1).await;
    world.patch_spec(&a.path(), json!({"suspend": true, "endpointMode": "Service"})).await;
    let all = ["localhost", "w.localhost", "w.localhost.svc"];
    eventually("both hosts", async || check!(world.served().await.names() == all)).await;

    // It cannot render, first with its last rendering at hand and then, after a restart, without.
    world.patch_spec(&a.path(), json!({"suspend": false, "endpointMode": null, "values": null})).await;
    world.verdict(&a.path(), "False", "RenderFailed").await;
    for _ in 0..2 {
        let old = world.served().await.ca;
        world.rotate_ca("policy").await.ok();
        eventually("the switch", async || check!(world.served().await.ca != old)).await;
        let new = world.served().await;
        assert!(certificates(&a.bundle(&configuration).await).contains(&new.ca) && new.names() == all);
        world.rests_across_restart(&[&a]).await;
    }

    world.hub.delete(&set).await.unwrap();
    gone(&world.hub, &set).await;
    assert!(world.hub.find(&world.serving_path()).await.unwrap().is_some());
}

#[tokio::test]
async fn a_hub_that_has_no_tenants_yet_does_not_switch() {
    let (mut world, a, configuration, set) = World::delivered().await;
    world.patch_spec(&set, unchecked(json!({"ca": world.managed(json!({}), "1h")}))).await;
    let old = world.served().await.ca;
    a.trusts(&configuration, &[&old]).await;
    world.stop().await;
    world.erase(&a.path()).await;
    world.rotate_ca("policy").await.ok();
    world.start(&[]).await;
    wait::stays(A_WHILE * 3, "the old certificate", async || check!(world.served().await.ca == old)).await.unwrap();
    world.hub.create(&a.resource()).await.unwrap();
    eventually("the switch", async || check!(world.served().await.ca != old)).await;
}
