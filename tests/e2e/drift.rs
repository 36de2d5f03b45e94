//! Drift is repaired, and what belongs to the tenant is not drift.

use anyhow::ensure;
use hookherd_testbed::Authority;
use serde_json::{Value, json};

use crate::world::*;

#[tokio::test]
async fn every_kind_of_drift_costs_one_repair_from_the_watch() {
    let (world, a, configuration, _) = World::delivered().await;
    let good = a.object(&configuration).await.unwrap();
    let tamperings: [fn(&mut Value); 8] = [
        |it| it["webhooks"][0]["failurePolicy"] = json!("Ignore"),
        |it| {
            let mut added = it["webhooks"][0].clone();
            added["name"] = json!("added.example.com");
            it["webhooks"].as_array_mut().unwrap().insert(0, added);
        },
        |it| it["webhooks"][0]["matchConditions"] = json!([{"name": "off", "expression": "false"}]),
        |it| it["webhooks"][0]["objectSelector"]["matchExpressions"] = json!([{"key": "never", "operator": "Exists"}]),
        |it| it["webhooks"][0]["clientConfig"] = json!({"service": {"namespace": "default", "name": "absent"}}),
        |it| it["metadata"]["labels"] = json!({}),
        |it| it["metadata"]["labels"]["hookherd.dev/owner"] = json!("mangled"),
        |it| it["metadata"]["annotations"]["hookherd.dev/set"] = json!("another"),
    ];
    let repaired = async || {
        eventually("the repair", async || {
            let now = a.api.get(&a.object_path(&configuration)).await?;
            for pointer in ["/webhooks", "/metadata/labels", "/metadata/annotations"] {
                ensure!(now.pointer(pointer) == good.pointer(pointer), "{now}");
            }
            Ok(now)
        })
        .await
    };
    let before = world.rest(&[&a]).await;
    for tamper in tamperings {
        a.edit(&configuration, tamper).await;
        assert_eq!(repaired().await["metadata"]["uid"], good["metadata"]["uid"]);
    }
    a.api.delete(&a.object_path(&configuration)).await.unwrap();
    assert_ne!(repaired().await["metadata"]["uid"], good["metadata"]["uid"]);
    a.denies(&world.id).await;

    let after = world.rest(&[&a]).await;
    assert_eq!(after.len(), before.len() + 9 + 1, "one write each, and the new UID to the hub: {after:#?}");
    assert_eq!(a.requests().iter().filter(|request| request.verb == "list").count(), 2, "each kind is listed once");
    let repairs = world.controller().metric(r#"hookherd_drift_repairs_total{set="policy"}"#).await.unwrap();
    assert_eq!(repairs, Some(9.0));
}

#[tokio::test]
async fn drift_made_while_the_controller_is_down_is_repaired() {
    let (mut world, a, configuration, _) = World::delivered().await;
    world.stop().await;
    a.edit(&configuration, |object| {
        object["metadata"]["labels"] = json!({});
        object["webhooks"][0]["failurePolicy"] = json!("Ignore");
    })
    .await;
    world.start(&[]).await;
    a.has(&configuration, "/webhooks/0/failurePolicy", json!("Fail")).await;
    world.rest(&[&a]).await;
}

#[tokio::test]
async fn an_injected_bundle_survives_changes_and_deletion_and_a_real_one_is_enforced() {
    const BUNDLE: &str = "/webhooks/0/clientConfig/caBundle";
    let mut world = World::new().await;
    let (a, mut configuration) = (world.tenant("a", 0).await, world.validating());
    configuration["webhooks"][0]["clientConfig"]["caBundle"] = json!("Cg==");
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.verdict(&set, "False", "BackendNotReady").await;
    a.has(&configuration, BUNDLE, Value::Null).await;
    let injected = json!(world.backend.ca.base64());
    a.edit(&configuration, |object| object["webhooks"][0]["clientConfig"]["caBundle"] = injected.clone()).await;
    world.ready(&set, 1).await;

    for (field, value) in [("timeoutSeconds", json!(4)), ("name", json!("renamed.example.com"))] {
        configuration["webhooks"][0][field] = value.clone();
        world.set("policy", &[&configuration], json!({})).await;
        let object = a.has(&configuration, &format!("/webhooks/0/{field}"), value).await;
        assert_eq!(object.pointer(BUNDLE), Some(&injected));
    }
    a.api.delete(&a.object_path(&configuration)).await.unwrap();
    a.has(&configuration, BUNDLE, injected).await;
    a.denies(&world.id).await;
    world.rests_across_restart(&[&a]).await;

    let real = json!(Authority::new("other").unwrap().base64());
    configuration["webhooks"][0]["clientConfig"]["caBundle"] = real.clone();
    world.set("policy", &[&configuration], unchecked(json!({}))).await;
    a.has(&configuration, BUNDLE, real.clone()).await;
    a.edit(&configuration, |object| object["webhooks"][0]["clientConfig"]["caBundle"] = json!("Cg==")).await;
    a.has(&configuration, BUNDLE, real).await;
}

#[tokio::test]
async fn a_writer_like_knatives_is_not_fought() {
    let mut world = World::new().await;
    let (a, mut configuration) = (world.tenant("a", 0).await, world.validating());
    let rules = configuration["webhooks"][0].as_object_mut().unwrap().remove("rules").unwrap();
    configuration["webhooks"][0]["clientConfig"] = json!({"service": {"namespace": "default", "name": "absent"}});
    let fields = ["rules", "clientConfig.service.path", "namespaceSelector"];
    let spec = unchecked(json!({"tenantOwned": [{"webhook": "deny.example.com", "fields": fields}]}));
    let set = world.set("policy", &[&configuration], spec.clone()).await;
    world.ready(&set, 1).await;

    let namespace = a.api.get("/api/v1/namespaces/default").await.unwrap();
    let theirs = a.edit(&configuration, |object| {
        let owner =
            json!({"apiVersion": "v1", "kind": "Namespace", "name": "default", "uid": namespace["metadata"]["uid"]});
        object["metadata"]["ownerReferences"] = json!([owner]);
        object["metadata"]["annotations"]["theirs"] = json!("1");
        let webhook = &mut object["webhooks"][0];
        webhook["rules"] = rules.clone();
        webhook["clientConfig"]["service"]["path"] = json!("/validate");
        webhook["clientConfig"]["caBundle"] = json!(world.backend.ca.base64());
        webhook["namespaceSelector"] = json!({"matchExpressions": [{"key": "exclude", "operator": "DoesNotExist"}]});
    });
    let mut theirs = theirs.await;
    world.rests_across_restart(&[&a]).await;
    assert_eq!(a.writes().len(), 1);

    configuration["webhooks"][0]["timeoutSeconds"] = json!(4);
    theirs["webhooks"][0]["timeoutSeconds"] = json!(4);
    world.set("policy", &[&configuration], spec).await;
    let updated = a.has(&configuration, "/webhooks", theirs["webhooks"].clone()).await;
    for field in ["ownerReferences", "annotations"] {
        assert_eq!(updated["metadata"][field], theirs["metadata"][field]);
    }
    a.api.delete(&a.object_path(&configuration)).await.unwrap();
    a.has(&configuration, "/webhooks", theirs["webhooks"].clone()).await;
    world.rest(&[&a]).await;
}

#[tokio::test]
async fn only_excluding_terms_on_tolerated_keys_stay() {
    const TERMS: &str = "/webhooks/0/namespaceSelector/matchExpressions";
    let (world, a, configuration, set) = World::delivered().await;
    world.patch_spec(&a.path(), json!({"toleratedSelectorKeys": ["control-plane"]})).await;
    world.verdict(&a.path(), "True", "Synced").await;
    let term = |key: &str, operator: &str| json!({"key": key, "operator": operator, "values": ["true"]});
    let terms = json!([term("other", "NotIn"), term("control-plane", "NotIn"), term("control-plane", "In")]);
    a.edit(&configuration, |object| object["webhooks"][0]["namespaceSelector"]["matchExpressions"] = terms.clone())
        .await;
    a.has(&configuration, TERMS, json!([term("control-plane", "NotIn")])).await;
    world.ready(&set, 1).await;
    world.rest(&[&a]).await;

    world.patch_spec(&a.path(), json!({"toleratedSelectorKeys": null})).await;
    a.has(&configuration, TERMS, Value::Null).await;
}
