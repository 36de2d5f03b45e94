//! The CRDs refuse bad specs, fill in defaults, and print useful columns.

use hookherd_testbed::fixtures;
use hookherd_testbed::tools::Tool;
use serde_json::{Value, json};

use crate::world::*;

#[tokio::test]
async fn bad_specs_are_refused_with_the_cause() {
    let world = World::idle().await;
    let set = fixtures::webhook_set("s", json!({}), vec![world.validating()]);
    let tenant = fixtures::tenant_cluster(&world.id, "t");
    let term = |term: Value| json!({"matchExpressions": [term]});
    let place = json!({"namespace": "n", "name": "s"});
    let cases = [
        (&set, "/spec", "tenants", json!({}), "namespaceSelector: Required"),
        (&set, "/spec/tenants", "namespaceSelector", term(json!({"key": "a", "operator": "In"})), "need values"),
        (&set, "/spec/tenants", "clusterSelector", term(json!({"key": "a", "operator": "Is"})), "Unsupported value"),
        (&set, "/spec/tenants", "clusterSelector", json!({"matchLabels": {"tier": null}}), "a label has no value"),
        (&set, "/spec", "configurations", json!([]), "at least 1"),
        (&set, "/spec/configurations/0", "kind", json!("ConfigMap"), "Unsupported value"),
        (
            &set,
            "/spec/configurations/0",
            "apiVersion",
            json!("admissionregistration.k8s.io/v1beta1"),
            "hookherd import",
        ),
        (&set, "/spec/configurations/0", "metadata", json!({}), "name: Required"),
        (&set, "/spec", "tenantOwned", json!([{"webhook": "w", "fields": ["rule"]}]), "Unsupported value"),
        (&set, "/spec", "deletionPolicy", json!("Keep"), "Unsupported value"),
        (&set, "/spec", "endpoint", json!({"mode": "URL", "url": "http://localhost"}), "hookherd proxy"),
        (&set, "/spec", "endpoint", json!({"mode": "URL", "url": "https://localhost/?a=b"}), "no user info, query"),
        (&set, "/spec", "endpoint", json!({"mode": "URL", "url": "https://me@localhost"}), "no user info, query"),
        (&set, "/spec", "ca", json!({}), "exactly one of"),
        (&set, "/spec", "ca", json!({"secretRef": place, "configMapRef": place}), "exactly one of"),
        (&set, "/spec", "ca", json!({"secretRef": place, "keepPrevious": "1d"}), "keepPrevious"),
        (&set, "/spec", "ca", json!({"managed": {"servingSecret": place, "validity": "1s"}}), "at least 10s"),
        (&tenant, "/spec", "secretRef", Value::Null, "needs secretRef"),
        (&tenant, "/spec/secretRef", "namespace", json!("other"), "unknown field"),
        (&tenant, "/spec", "server", json!("http://a.invalid"), "must be an https URL"),
        (&tenant, "/spec", "server", json!("https://me:pw@a.invalid"), "without user info"),
        (&tenant, "/spec", "toleratedSelectorKeys", json!(["not a key"]), "toleratedSelectorKeys"),
    ];
    for (object, parent, field, value, words) in cases {
        let mut object = object.clone();
        object.pointer_mut(parent).unwrap()[field] = value;
        assert_says(&format!("{:#}", world.hub.try_create(&object).await.unwrap_err()), &[words]);
    }

    let spec = world.hub.try_create(&tenant).await.unwrap()["spec"].take();
    assert_eq!(
        spec,
        json!({"secretRef": {"name": "t"}, "delivery": "Direct", "suspend": false, "deletionPolicy": "Delete"})
    );
    let spec = world.hub.try_create(&set).await.unwrap()["spec"].take();
    assert_eq!(spec["configurations"], set["spec"]["configurations"]);
    assert_eq!(json!([spec["adopt"], spec["suspend"], spec["deletionPolicy"]]), json!([false, false, "Delete"]));
}

#[tokio::test]
async fn kubectl_shows_readiness() {
    let (world, ..) = World::delivered().await;
    let mut kubectl = Tool::Kubectl.command().unwrap();
    kubectl.args(["get", "hookherd", "-A", "--cache-dir"]).arg(world.dir.path());
    let output = kubectl.env("KUBECONFIG", world.hub_cluster().admin_kubeconfig().unwrap()).output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    assert_says(
        &table,
        &["READY REASON VERSION", "/a True Synced v1.", "TENANTS SYNCED REVISION", "/policy True Synced 1 1"],
    );
}
