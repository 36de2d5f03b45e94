//! A CA that somebody else keeps on the hub.

use hookherd_pki::Pair;
use hookherd_testbed::{Authority, Mode, check, fixtures, path};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::world::ca::certificates;
use crate::world::*;

async fn put(world: &World, content: &str) {
    let secret = fixtures::secret(&world.id, "ca", json!({"ca.crt": content}));
    world.hub.apply(&secret).await.unwrap();
}

#[tokio::test]
async fn a_secret_is_followed_with_its_history_and_a_bad_one_changes_nothing() {
    let mut world = World::new().await;
    let (a, b, mut configuration) = (world.tenant("a", 0).await, world.tenant("b", 1).await, world.validating());
    configuration["metadata"]["annotations"] = json!({"cert-manager.io/inject-ca-from": "a/b", "service.beta.openshift.io/inject-cabundle": "true", "kept": "1"});
    configuration["webhooks"][0]["clientConfig"]["caBundle"] = json!(Authority::new("ignored").unwrap().base64());
    let ca = json!({"secretRef": {"namespace": world.id, "name": "ca"}, "keepPrevious": "30s"});
    let set = world.set("policy", &[&configuration], json!({"ca": ca})).await;
    world.verdict_saying(&set, "False", "CAUnavailable", "does not exist").await;
    world.verdict(&a.path(), "False", "CAUnavailable").await;
    world.rest(&[&a, &b]).await;
    assert_eq!(a.writes(), []);

    let next = Authority::new("second").unwrap();
    let (first, second) = (world.backend.ca.pem(), next.pem());
    put(&world, &(world.backend.ca.issue("x", &[]).unwrap().key + &first)).await;
    world.ready(&set, 2).await;
    world.ca_trusted(&set, "True", "every tenant").await;
    assert_eq!(a.bundle(&configuration).await, first);
    a.denies(&world.id).await;
    a.edit(&configuration, |object| {
        object["metadata"]["annotations"]["cert-manager.io/inject-ca-from-secret"] = json!("a/b")
    })
    .await;
    let annotations =
        a.has(&configuration, "/metadata/annotations/cert-manager.io~1inject-ca-from-secret", Value::Null).await;
    assert!(!annotations["metadata"]["annotations"].as_object().unwrap().keys().any(|key| key.contains("inject")));
    let revision = world.hub.get(&set).await.unwrap()["status"]["revision"].take();

    let before = a.writes();
    let expired =
        Pair::authority(Timestamp::now() - SignedDuration::from_hours(2), SignedDuration::from_hours(1)).unwrap();
    for (content, words) in [
        ("", "is empty"),
        (expired.key_pem(), "not a PEM certificate"),
        (&expired.certificate.pem(), "has expired"),
        (&(second.clone() + &first[..200]), "not a PEM certificate"),
    ] {
        put(&world, content).await;
        world.verdict_saying(&set, "False", "CAUnavailable", words).await;
    }
    world.rests_across_restart(&[&a, &b]).await;
    assert_eq!(a.writes(), before);

    b.relay.set(Mode::Fail);
    put(&world, &second).await;
    let [first, second] = [first, second].map(|pem| certificates(&pem).remove(0));
    a.trusts(&configuration, &[&second, &first]).await;
    world.ca_trusted(&set, "False", &format!("not confirmed by {}/b\"", b.namespace)).await;
    world.restart(&[&a]).await;
    a.denies(&world.id).await;
    b.relay.set(Mode::Pass);
    world.ca_trusted(&set, "True", "").await;
    world.backend.serve(&next.issue("backend", &["127.0.0.1"]).unwrap()).unwrap();
    a.trusts(&configuration, &[&second]).await;
    assert_eq!(world.ready(&set, 2).await["status"]["revision"], revision, "a CA's content is no revision");

    // Having the CA is not enough: it must be seen.
    b.relay.set(Mode::Fail);
    world.ca_trusted(&set, "False", "/b").await;
}

#[tokio::test]
async fn a_config_map_and_a_certificate_are_watched_and_no_source_inherits_anothers_history() {
    let (world, a, configuration, set) = World::delivered().await;
    let [one, two, three, four] =
        ["1", "2", "3", "4"].map(|name| certificates(&Authority::new(name).unwrap().pem()).remove(0));
    let place = |name: &str| json!({"namespace": world.id, "name": name});
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": place("ca"), "data": {"roots": one.pem()}});
    world.hub.create(&map).await.unwrap();
    world
        .patch_spec(
            &set,
            unchecked(json!({"ca": {"configMapRef": {"namespace": world.id, "name": "ca", "key": "roots"}}})),
        )
        .await;
    a.trusts(&configuration, &[&one]).await;
    world.hub.merge(&path(&map), &json!({"data": {"roots": two.pem()}})).await.unwrap();
    a.trusts(&configuration, &[&two, &one]).await;

    world.patch_spec(&set, json!({"ca": {"configMapRef": null, "certificateRef": place("serving")}})).await;
    world.verdict_saying(&set, "False", "CAUnavailable", "Certificate").await;
    world.verdict_saying(&a.path(), "False", "CAUnavailable", "stays at revision").await;
    a.trusts(&configuration, &[&two, &one]).await;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "certificates.cert-manager.io"},
        "spec": {
            "group": "cert-manager.io", "scope": "Namespaced", "names": {"plural": "certificates", "kind": "Certificate"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    world.hub.apply(&crd).await.unwrap();
    let certificate = json!({"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": place("serving"), "spec": {"secretName": "ca"}});
    eventually("the CRD", async || world.hub.create(&certificate).await).await;
    put(&world, &three.pem()).await;
    world.verdict_saying(&set, "False", "CAUnavailable", "cert-manager.io/certificate-name").await;
    let named_back = json!({"metadata": {"annotations": {"cert-manager.io/certificate-name": "serving"}}});
    world.hub.merge(&format!("/api/v1/namespaces/{}/secrets/ca", world.id), &named_back).await.unwrap();
    a.trusts(&configuration, &[&three]).await;
    put(&world, &four.pem()).await;
    a.trusts(&configuration, &[&four, &three]).await;
    world.ready(&set, 1).await;
    world.rest(&[&a]).await;
}

#[tokio::test]
async fn the_expiry_metric_covers_a_bundle_that_the_tenant_injects() {
    let world = World::new().await;
    let (a, mut configuration) = (world.tenant("a", 0).await, world.validating());
    configuration["webhooks"][0]["clientConfig"]["caBundle"] = Value::Null;
    let set = world.set("policy", &[&configuration], unchecked(json!({}))).await;
    world.ready(&set, 1).await;
    let series = r#"hookherd_ca_expiry_timestamp_seconds{set="policy"}"#;
    assert_eq!(world.controller().metric(series).await.unwrap(), None);
    let [soon, later] =
        [1, 2].map(|hours| Pair::authority(Timestamp::now(), SignedDuration::from_hours(hours)).unwrap().certificate);
    let bundle = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, soon.pem() + &later.pem());
    a.edit(&configuration, |object| object["webhooks"][0]["clientConfig"]["caBundle"] = json!(bundle)).await;
    eventually("the expiry", async || {
        check!(world.controller().metric(series).await? == Some(later.not_after.as_second() as f64))
    })
    .await;
}
