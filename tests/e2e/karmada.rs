//! Delivering Karmada's kind. No other test installs its CRD on a shared tenant server.

use base64::prelude::*;
use hookherd_testbed::karmada::{self, Interpreter};
use hookherd_testbed::{crds, fixtures, path};
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn it_waits_for_the_crd_and_is_then_delivered_and_repaired_like_the_others() {
    let mut world = World::new().await;
    let (tenant, interpreter, crd) =
        (world.tenant("a", 1).await, Interpreter::start().await.unwrap(), karmada::crd().unwrap());
    let (admission, mut configuration) =
        (world.validating(), karmada::configuration(&world.id, &interpreter, &["Retain"], "a.example", "A"));
    world.hub.create(&fixtures::secret(&world.id, "ca", json!({"ca.crt": world.backend.ca.pem()}))).await.unwrap();
    let spec = json!({
        "ca": {"secretRef": {"namespace": world.id, "name": "ca"}},
        "endpoint": {"mode": "URL", "url": world.backend.url("")},
    });
    let set = world.set("policy", &[&admission, &configuration], spec.clone()).await;
    world.verdict_saying(&tenant.path(), "False", "KindNotServed", "install the CRD").await;
    tenant.denies(&world.id).await;
    world.rests_across_restart(&[&tenant]).await;

    crds::install(&tenant.api, &crd).await.unwrap();
    world.verdict_saying(&tenant.path(), "False", "Forbidden", "config.karmada.io").await;
    let rules = json!([{"apiGroups": ["config.karmada.io"], "resources": ["*"], "verbs": ["*"]}]);
    tenant
        .api
        .grant(&format!("{}-karmada", world.id), &format!("system:serviceaccount:default:{}", tenant.namespace), &rules)
        .await
        .unwrap();
    world.ready(&set, 1).await;
    let client =
        json!({"url": world.backend.url("/interpret"), "caBundle": BASE64_STANDARD.encode(world.backend.ca.pem())});
    let delivered = tenant.has(&configuration, "/webhooks/0/clientConfig", client).await["webhooks"].take();
    assert!(delivered[0].get("timeoutSeconds").is_none(), "this kind has no defaults");
    tenant.edit(&configuration, |object| object["webhooks"][0]["timeoutSeconds"] = json!(1)).await;
    tenant.has(&configuration, "/webhooks", delivered.clone()).await;
    tenant.api.delete(&path(&configuration)).await.unwrap();
    tenant.has(&configuration, "/webhooks", delivered.clone()).await;
    world.rests_across_restart(&[&tenant]).await;

    tenant.api.delete(&path(&crd)).await.unwrap();
    world.verdict(&tenant.path(), "False", "KindNotServed").await;
    gone(&tenant.api, &path(&crd)).await;
    crds::install(&tenant.api, &crd).await.unwrap();
    tenant.has(&configuration, "/webhooks", delivered.clone()).await;

    configuration["webhooks"][0]["rules"][0]["operations"] = json!(["Prune"]);
    world.set("policy", &[&admission, &configuration], spec).await;
    world.verdict_saying(&set, "False", "RenderFailed", r#"operations has "Prune""#).await;
    assert_eq!(tenant.object(&configuration).await.unwrap()["webhooks"], delivered);
    world.hub.delete(&set).await.unwrap();
    tenant.loses(&configuration).await;
}
