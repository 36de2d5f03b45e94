//! An API server reads parameters from a cache. Each test has a kind of its own, since it may stop that cache for good.

use std::time::Duration;

use hookherd_testbed::Traffic;

use super::*;

/// An API server looks once a second which kinds its bindings use.
const SEVERAL_LOOKS: Duration = Duration::from_secs(3);

/// A parameter of this kind, and a pair that refuses the verdict in its label `refused`.
async fn fixture(world: &World, tenant: &Tenant, mut param: Value) -> (Value, [Value; 2]) {
    param["metadata"] = json!({"namespace": "default", "name": tenant.namespace, "labels": {"refused": "deny"}});
    let group = param["apiVersion"].as_str().unwrap().rsplit('/').nth(1).unwrap_or_default();
    tenant.grant("params", json!([{"apiGroups": [group], "resources": ["*"], "verbs": ["get", "list"]}])).await;
    let [mut policy, binding] = with_param(pair(world, DENIES));
    policy["spec"]["paramKind"] = json!({"apiVersion": param["apiVersion"], "kind": param["kind"]});
    policy["spec"]["validations"][0]["expression"] =
        json!("object.metadata.labels.verdict != params.metadata.labels.refused");
    (param, [policy, binding])
}

/// The policies and bindings of the parameter checks that hookherd has written to this tenant and that are still there.
async fn param_checks(tenant: &Tenant) -> usize {
    let names: std::collections::BTreeSet<_> = tenant.all_writes().into_iter().map(|write| write.name).collect();
    let mut count = 0;
    for name in names.iter().filter(|name| name.starts_with("hookherd-param-check-")) {
        for kind in ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"] {
            count += tenant.api.find(&path(&object(kind, name, json!({})))).await.unwrap().iter().count();
        }
    }
    count
}

fn for_tenant_a(object: Value) -> Value {
    serde_json::from_str(&object.to_string().replace("${tenant.name}", "a")).unwrap()
}

async fn refuse(tenant: &Tenant, param: &Value, verdict: &str) {
    tenant.api.merge(&path(param), &json!({"metadata": {"labels": {"refused": verdict}}})).await.unwrap();
}

#[tokio::test]
async fn a_built_in_kind_stays_watched_when_warn_copies_and_sets_come_and_go() {
    let mut world = World::new().await;
    let a = tenant(&world, "a", 1).await;
    let container = json!({"name": "a", "image": "a"});
    let param = json!({"apiVersion": "v1", "kind": "PodTemplate", "template": {"spec": {"containers": [container]}}});
    let (mut param, [policy, mut binding]) = fixture(&world, &a, param).await;
    a.api.create(&param).await.unwrap();
    let traffic = Traffic::start([a.flow()]);
    let set = world.set("policy", &[&policy, &binding], json!({"rollout": {"warnFor": "2s", "soak": "0s"}})).await;
    world.ready(&set, 1).await;
    refuse(&a, &param, "second").await;
    a.refuses("second", "failed expression").await;

    remove(&world, &set).await;
    tokio::time::sleep(SEVERAL_LOOKS).await;
    world.rests_across_restart(&[&a]).await;
    assert_eq!(param_checks(&a).await, 2);
    let requests = a.requests().len();
    world.restart(&[&a]).await;
    world.rest(&[&a]).await;
    assert!(
        a.requests()[requests..].iter().all(|it| !it.uri.contains("polic")),
        "it pays for a watch that no set needs"
    );

    param["metadata"]["name"] = json!(format!("{}-new", a.namespace));
    binding["spec"]["paramRef"]["name"] = param["metadata"]["name"].clone();
    a.api.create(&param).await.unwrap();
    world.set("policy", &[&policy, &binding], json!({})).await;
    assert!(!world.verdict(&set, "True", "Synced").await.contains("param"));
    a.enforces().await;
    eventually("one check to be left", async || check!(param_checks(&a).await == 2)).await;
    world.rests_across_restart(&[&a]).await;
    refuse(&a, &param, "third").await;
    a.refuses("third", "failed expression").await;
    assert_eq!(traffic.tally().await.unwrap().failures, [""; 0]);
}

#[tokio::test]
#[ignore = "needs Kubernetes 1.30 or later, since earlier versions never stop the cache"]
async fn a_cache_that_somebody_else_has_stopped_holds_the_binding_and_is_reported() {
    let mut world = World::new().await;
    let a = tenant(&world, "a", 1).await;
    let param = json!({"apiVersion": "apps/v1", "kind": "ControllerRevision", "revision": 1, "data": {}});
    let (param, [policy, binding]) = fixture(&world, &a, param).await;
    a.api.create(&param).await.unwrap();
    let theirs = [policy.clone(), binding.clone()].map(for_tenant_a);
    for object in &theirs {
        a.api.create(object).await.unwrap();
    }
    a.enforces().await;
    for object in &theirs {
        a.api.delete(&path(object)).await.unwrap();
    }
    tokio::time::sleep(SEVERAL_LOOKS).await;

    let traffic = Traffic::start([a.flow()]);
    let (mut later, mut its_binding) = (param.clone(), binding.clone());
    later["metadata"]["name"] = json!(format!("{}-later", a.namespace));
    its_binding["spec"]["paramRef"]["name"] = later["metadata"]["name"].clone();
    a.api.create(&later).await.unwrap();
    let set = world.set("policy", &[&policy, &its_binding], json!({})).await;
    let message = world
        .verdict_saying(&a.path(), "False", "ParamMissing", "the API server's cache lacks the ControllerRevision")
        .await;
    assert_says(&message, &["is not written", "restart the tenant's API servers"]);
    world.rests_across_restart(&[&a]).await;
    assert_eq!(a.object(&binding).await, None);

    // The hold lasts while another policy hides the check's answer.
    let mut guard = pair(&world, "false").map(for_tenant_a);
    let names =
        a.all_writes().into_iter().map(|write| write.name).filter(|name| name.starts_with("hookherd-param-check-"));
    let ours = json!({"key": "hookherd.dev/param-check", "operator": "In", "values": Vec::from_iter(names)});
    let rules = on("admissionregistration.k8s.io", "validatingwebhookconfigurations");
    guard[0]["spec"]["matchConstraints"] =
        json!({"resourceRules": rules, "objectSelector": {"matchExpressions": [ours]}});
    let name = format!("{}-guard", world.id);
    guard[0]["metadata"]["name"] = json!(name);
    guard[1] = binding_of(&guard[0]);
    for object in &guard {
        a.api.create(object).await.unwrap();
    }
    tokio::time::sleep(SEVERAL_LOOKS).await;
    world.restart(&[&a]).await;
    tokio::time::sleep(SEVERAL_LOOKS * 2).await;
    world.verdict_saying(&a.path(), "False", "ParamMissing", "is not written").await;
    assert_eq!(a.object(&binding).await, None);
    a.api.delete(&path(&guard[1])).await.unwrap();

    // The stopped cache has this one as it is, until it is edited.
    world.set("policy", &[&policy, &binding], json!({})).await;
    world.ready(&set, 1).await;
    a.enforces().await;
    refuse(&a, &param, "second").await;
    world.restart(&[&a]).await;
    world.verdict_saying(&set, "False", "ParamMissing", "goes by an outdated parameter").await;

    // A policy without a parameter is the way out.
    let [policy, binding] = pair(&world, "object.metadata.labels.verdict != 'second'");
    world.set("policy", &[&policy, &binding], json!({})).await;
    world.ready(&set, 1).await;
    a.refuses("second", "failed expression").await;
    assert_eq!(traffic.tally().await.unwrap().failures, [""; 0]);
}

#[tokio::test]
async fn a_new_custom_kind_is_loaded_before_its_binding_comes_and_leaves_no_check_behind() {
    let mut world = World::new().await;
    let a = tenant(&world, "a", 1).await;
    let group = format!("{}.example.com", world.id);
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": "Limit", "plural": "limits"}, "versions": [version]});
    let metadata = json!({"name": format!("limits.{group}")});
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec});
    let (param, [policy, mut binding]) =
        fixture(&world, &a, json!({"apiVersion": format!("{group}/v1"), "kind": "Limit"})).await;
    binding["spec"]["paramRef"]["selector"] = json!({"matchLabels": {"refused": "deny"}});
    binding["spec"]["paramRef"].as_object_mut().unwrap().remove("name");
    let traffic = Traffic::start([a.flow()]);
    a.api.create(&crd).await.unwrap();
    eventually("the kind", async || a.api.create(&param).await).await;
    let set = world.set("policy", &[&policy, &binding], json!({})).await;
    world.ready(&set, 1).await;
    a.enforces().await;
    assert_eq!(traffic.tally().await.unwrap().failures, [""; 0]);
    assert_eq!(param_checks(&a).await, 2);
    world.rests_across_restart(&[&a]).await;

    remove(&world, &set).await;
    eventually("the check to go", async || check!(param_checks(&a).await == 0)).await;
    world.rest(&[&a]).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes 1.34 or later"]
async fn a_cache_that_the_mutating_plugin_has_started_outlives_a_mutating_set() {
    let mut world = World::new().await;
    let a = tenant(&world, "a", 0).await;
    let param = json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "spec": {"podSelector": {}}});
    let (param, [validating, its_binding]) = fixture(&world, &a, param).await;
    a.api.create(&param).await.unwrap();
    let mutation = "Object{metadata: Object.metadata{annotations: {'mutated': 'yes'}}}";
    let spec = json!({
        "paramKind": validating["spec"]["paramKind"],
        "matchConstraints": validating["spec"]["matchConstraints"],
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": mutation}}],
    });
    let [theirs, ours] = ["theirs", "ours"].map(|name| {
        let policy = object("MutatingAdmissionPolicy", &format!("{}-{name}", world.id), spec.clone());
        let mut binding = binding_of(&policy);
        binding["spec"]["paramRef"] = its_binding["spec"]["paramRef"].clone();
        [policy, binding].map(for_tenant_a)
    });
    for object in &theirs {
        a.api.create(object).await.unwrap();
    }
    a.mutates(&a.namespace).await;
    let set = world.set("mutating", &ours.each_ref(), json!({})).await;
    world.ready(&set, 1).await;
    world.rests_across_restart(&[&a]).await;
    a.api.delete(&path(&theirs[1])).await.unwrap();
    remove(&world, &set).await;
    tokio::time::sleep(SEVERAL_LOOKS).await;

    let set = world.set("validating", &[&validating, &its_binding], json!({})).await;
    world.ready(&set, 1).await;
    tokio::time::sleep(SEVERAL_LOOKS).await;
    refuse(&a, &param, "second").await;
    a.refuses("second", "failed expression").await;
    world.rests_across_restart(&[&a]).await;
}
