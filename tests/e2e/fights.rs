//! Other writers are named, not fought without end.

use hookherd_testbed::{check, path};
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn after_ten_repairs_the_other_writer_is_named_and_its_setting_ends_the_fight() {
    const POLICY: &str = "/webhooks/0/failurePolicy";
    let (world, a, configuration, set) = World::delivered().await;
    let (rival, object) = (a.api.managed_by("pilot-discovery"), a.object_path(&configuration));
    for _ in 0..11 {
        a.has(&configuration, POLICY, json!("Fail")).await;
        rival.edit(&object, |object| object["webhooks"][0]["failurePolicy"] = json!("Ignore")).await.unwrap();
    }
    let message = world.verdict(&a.path(), "False", "Contested").await;
    let fix = "tenantOwned: [{webhook: deny.example.com, fields: [failurePolicy]}]";
    assert_says(&message, &["\"pilot-discovery\"", "webhooks[deny.example.com].failurePolicy", fix]);
    world.rest(&[&a]).await;
    assert_eq!(a.writes().len(), 1 + 10);
    let contested = world.controller().metric(r#"hookherd_set_contested_tenants{set="policy"}"#).await.unwrap();
    assert_eq!(contested, Some(1.0));

    world
        .patch_spec(&set, json!({"tenantOwned": [{"webhook": "deny.example.com", "fields": ["failurePolicy"]}]}))
        .await;
    world.ready(&set, 1).await;
    world.rest(&[&a]).await;
    assert_eq!(a.writes().len(), 1 + 10);
    a.has(&configuration, POLICY, json!("Ignore")).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes 1.34 or later"]
async fn what_the_tenant_alters_while_storing_is_reported_and_not_written_again() {
    assert!(servers::can_alter(), "this test needs Kubernetes 1.34 or later, and KUBEBUILDER_ASSETS has an older one");
    let mut world = World::new().await;
    let (a, configuration) = (world.tenant("a", 1).await, world.validating());
    let mut sample = configuration.clone();
    sample["metadata"]["name"] = json!(format!("{}-hooks-a", world.id));
    let patch = "[JSONPatch{op: 'add', path: '/webhooks/0/namespaceSelector', \
                 value: {'matchExpressions': [{'key': 'provider', 'operator': 'DoesNotExist'}]}}]";
    let policy = json!({
        "apiVersion": "admissionregistration.k8s.io/v1beta1", "kind": "MutatingAdmissionPolicy", "metadata": {"name": world.id},
        "spec": {
            "reinvocationPolicy": "Never",
            "matchConstraints": {"resourceRules": [{
                "apiGroups": ["admissionregistration.k8s.io"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"],
                "resources": ["validatingwebhookconfigurations"], "resourceNames": [sample["metadata"]["name"]],
            }]},
            "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
        },
    });
    let mut binding = policy.clone();
    (binding["kind"], binding["spec"]) = (json!("MutatingAdmissionPolicyBinding"), json!({"policyName": world.id}));
    for object in [&policy, &binding] {
        a.api.create(object).await.unwrap();
    }
    eventually("the policy to apply", async || {
        let stored = a.api.try_create(&sample).await?;
        check!(stored["webhooks"][0]["namespaceSelector"] != json!({}), "not altered")
    })
    .await;

    let set = world.set("policy", &[&configuration], json!({})).await;
    let message = world.verdict(&a.path(), "False", "Contested").await;
    assert_says(&message, &["other than what was sent", "namespaceSelector", "toleratedSelectorKeys: [provider]"]);
    world.rests_across_restart(&[&a]).await;
    assert_eq!(a.writes().len(), 1);

    // Other drift on the same object is still repaired.
    a.edit(&configuration, |object| object["webhooks"][0]["failurePolicy"] = json!("Ignore")).await;
    a.has(&configuration, "/webhooks/0/failurePolicy", json!("Fail")).await;
    world.patch_spec(&a.path(), json!({"toleratedSelectorKeys": ["provider"]})).await;
    world.ready(&set, 1).await;
    world.rest(&[&a]).await;
    assert_eq!(a.writes().len(), 2);
    a.api.delete(&path(&binding)).await.unwrap();
}

#[tokio::test]
async fn gardeners_remediator_is_told_to_leave_an_object_alone_and_its_warning_goes() {
    let (mut world, a, configuration, _) = World::delivered().await;
    a.edit(&configuration, |object| {
        object["webhooks"][0]["failurePolicy"] = json!("Ignore");
        object["metadata"]["annotations"]["gardener.cloud/warning"] = json!("this has been modified");
    })
    .await;
    let repaired = a.has(&configuration, "/webhooks/0/failurePolicy", json!("Fail")).await;
    assert_eq!(repaired["metadata"]["labels"]["remediation.webhook.shoot.gardener.cloud/exclude"], "true");
    assert_eq!(repaired["metadata"]["annotations"].get("gardener.cloud/warning"), None);
    world.rests_across_restart(&[&a]).await;
    assert_eq!(a.writes().len(), 2);
}
