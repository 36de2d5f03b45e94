//! A webhook whose backend cannot answer yet exists, and matches nothing.

use hookherd_testbed::Mode;
use hookherd_testbed::fixtures::MUTATING;

use super::*;

const BUNDLE: &str = "/webhooks/0/clientConfig/caBundle";

#[tokio::test]
async fn it_is_armed_with_the_bundle_the_path_and_the_rules_that_the_tenant_fills_in() {
    let mut site = Site::empty().await;
    let mut bare = site.good.clone();
    bare["webhooks"][0]["clientConfig"] = json!({"url": site.way.url()});
    bare["webhooks"][0]["rules"] = json!([]);
    bare["metadata"]["annotations"] = json!({"cert-manager.io/inject-ca-from": "hooks/ca"});
    let other = site.world.configuration(MUTATING, "other");
    let owned = json!([{"webhook": "deny.example.com", "fields": ["rules", "clientConfig.url", "matchConditions"]}]);
    site.world.set("policy", &[&bare, &other], json!({"tenantOwned": owned})).await;
    site.is("BackendNotReady", "unknown authority").await;
    let created = site.a.has(&bare, CONDITIONS, disarming()).await;
    assert_eq!(created["metadata"]["annotations"]["cert-manager.io/inject-ca-from"], "hooks/ca");
    site.a.has(&other, CONDITIONS, disarming()).await;
    site.world.rests_across_restart(&[&site.a]).await;

    // As Gatekeeper does, the backend serves only some time after it has filled its configuration in, once.
    site.way.set(Mode::Fail);
    let fill = |object: &mut Value| {
        for field in ["clientConfig", "rules"] {
            object["webhooks"][0][field] = site.good["webhooks"][0][field].clone();
        }
    };
    site.a.edit(&bare, fill).await;
    site.is("BackendNotReady", "/deny fails the check").await;
    site.way.set(Mode::Pass);
    site.world.ready(&site.set, 1).await;
    site.a.denies(&site.world.id).await;
    site.a.mutates(&site.world.id).await;
    assert_eq!(site.a.object(&bare).await.unwrap()["metadata"]["uid"], created["metadata"]["uid"]);
    site.world.rests_across_restart(&[&site.a]).await;
    site.no_request_failed().await;
}

#[tokio::test]
async fn a_change_that_adds_one_waits_as_a_whole_and_taking_it_back_leaves_nothing() {
    let mut site = Site::delivered(json!({})).await;
    let mut renamed = with(&site.good, "/webhooks/0/name", json!("renamed.example.com"));
    renamed["webhooks"][0]["clientConfig"] = json!({"url": site.world.backend.url("/deny")});
    let other = site.world.configuration(MUTATING, "other");
    let before = site.a.object(&site.good).await.unwrap()["webhooks"].take();
    for is_taken_back in [true, false] {
        site.world.set("policy", &[&renamed, &other], json!({})).await;
        site.is("BackendNotReady", "renamed.example.com is not enforced").await;
        let object = site.a.has(&site.good, "/webhooks/1/matchConditions", disarming()).await;
        assert_eq!(object["webhooks"][0], before[0]);
        site.a.has(&other, CONDITIONS, disarming()).await;
        if is_taken_back {
            site.world.rests_across_restart(&[&site.a]).await;
            site.put(&site.good).await;
            site.a.has(&site.good, "/webhooks", before.clone()).await;
            site.a.loses(&other).await;
        }
    }

    let ca = site.good.pointer(BUNDLE).unwrap();
    site.a.edit(&site.good, |object| object["webhooks"][1]["clientConfig"]["caBundle"] = ca.clone()).await;
    site.world.ready(&site.set, 1).await;
    let object = site.a.has(&site.good, "/webhooks/0/name", json!("renamed.example.com")).await;
    assert_eq!((object.pointer(BUNDLE), object.pointer("/webhooks/1")), (Some(ca), None));
    site.a.denies(&site.world.id).await;
    site.no_request_failed().await;
}

#[tokio::test]
async fn no_repair_enforces_a_webhook_whose_backend_is_gone() {
    let mut site = Site::delivered(json!({})).await;
    let subject = fixtures::subject(&site.world.id, "allow");
    site.way.set(Mode::Fail);
    site.a.edit(&site.good, |object| object["webhooks"][0]["failurePolicy"] = json!("Ignore")).await;
    site.a.admits(&site.world.id).await;
    site.traffic = Traffic::start([(site.a.api.clone(), subject)]);
    site.is("BackendDown", "lets requests through unchecked").await;
    site.world.rests_across_restart(&[&site.a]).await;

    // The backend is uninstalled along with its configuration.
    site.a.api.delete(&site.a.object_path(&site.good)).await.unwrap();
    site.a.has(&site.good, CONDITIONS, disarming()).await;
    site.is("BackendNotReady", "is not enforced").await;
    site.world.rests_across_restart(&[&site.a]).await;
    site.way.set(Mode::Pass);
    site.world.ready(&site.set, 1).await;
    site.a.has(&site.good, POLICY, json!("Fail")).await;
    site.a.denies(&site.world.id).await;
    site.no_request_failed().await;
}
