//! What could lock a cluster out is not delivered.

use hookherd_testbed::fixtures::{self, MUTATING};
use hookherd_testbed::{Authority, path};
use serde_json::{Value, json};

use crate::world::*;

/// A lock-out that harms nobody on a shared server, where no pod is ever made in kube-system.
fn on_system_pods(configuration: &Value) -> Value {
    let mut hazard = configuration.clone();
    hazard["webhooks"][0]["rules"][0]["resources"] = json!(["pods"]);
    hazard["webhooks"][0]["objectSelector"] = json!({});
    hazard["webhooks"][0]["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}});
    hazard
}

#[tokio::test]
async fn a_lock_out_is_held_until_that_webhook_and_rule_are_acknowledged() {
    let (mut world, a, good, set) = World::delivered().await;
    let hazard = on_system_pods(&good);
    let entry = |webhook: &str, rule: &str| json!({"webhook": webhook, "rule": rule, "reason": "tested"});
    for acknowledge in [
        json!([]),
        json!([entry("other.example.com", "intercepts-kube-system"), entry("deny.example.com", "self-deadlock")]),
    ] {
        world.set("policy", &[&hazard], json!({"acknowledge": acknowledge})).await;
        assert_says(
            &world.verdict(&set, "False", "Unsafe").await,
            &["intercepts-kube-system", "deny.example.com", "acknowledge:"],
        );
        world.verdict_saying(&a.path(), "False", "Unsafe", "stays at revision").await;
    }
    assert_eq!(a.writes().len(), 1);
    world.rests_across_restart(&[&a]).await;
    a.api.delete(&a.object_path(&good)).await.unwrap();
    a.has(&good, "/webhooks/0/rules/0/resources", json!(["configmaps"])).await;
    let newcomer = world.tenant("newcomer", 1).await;
    newcomer.has(&good, "/webhooks/0/rules/0/resources", json!(["configmaps"])).await;

    world
        .set("policy", &[&hazard], json!({"acknowledge": [entry("deny.example.com", "intercepts-kube-system")]}))
        .await;
    world.ready(&set, 2).await;
    a.has(&good, "/webhooks/0/namespaceSelector", hazard["webhooks"][0]["namespaceSelector"].clone()).await;
    world.hub.delete(&set).await.unwrap();
    gone(&world.hub, &set).await;
}

#[tokio::test]
async fn the_gate_judges_what_is_rendered_for_each_tenant() {
    let world = World::new().await;
    let (a, b) = (world.tenant("a", 0).await, world.tenant("b", 1).await);
    let mut configuration = on_system_pods(&world.validating());
    configuration["webhooks"][0]["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"] =
        json!("${values.in}");
    for tenant in [&a, &b] {
        world.patch_spec(&tenant.path(), json!({"values": {"in": "shop"}})).await;
    }
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 2).await;
    world.patch_spec(&a.path(), json!({"values": {"in": "kube-system"}})).await;
    world.verdict(&a.path(), "False", "Unsafe").await;
    world.verdict(&b.path(), "True", "Synced").await;

    configuration["webhooks"][0]["clientConfig"]["caBundle"] = json!(Authority::expired().unwrap().base64());
    world.set("policy", &[&configuration], json!({})).await;
    world.verdict_saying(&b.path(), "False", "Unsafe", "expired-ca").await;
    world.rest(&[&a, &b]).await;
    assert_eq!((a.writes().len(), b.writes().len()), (1, 1));
}

/// A webhook on Nodes, of which a test's server has none.
fn on_nodes(configuration: &Value) -> Value {
    let mut hazard = configuration.clone();
    hazard["webhooks"][0]["rules"][0]["resources"] = json!(["nodes"]);
    hazard["webhooks"][0]["objectSelector"] = json!({});
    hazard
}

#[tokio::test]
async fn a_hazard_holds_only_the_revision_that_brings_it() {
    let (mut world, a, good, set) = World::delivered().await;
    let mut hazard = on_nodes(&good);
    world.set("policy", &[&hazard], json!({})).await;
    world.verdict_saying(&set, "False", "Unsafe", "blocks-nodes").await;
    world.rests_across_restart(&[&a]).await;
    assert_eq!(a.writes().len(), 1);

    // The warning that this rule sharpens counts for it, and so the hazard gets into a stable revision.
    let accepted = json!([{"webhook": "deny.example.com", "rule": "intercepts-nodes", "reason": "tested"}]);
    world.set("policy", &[&hazard], json!({"acknowledge": accepted})).await;
    world.ready(&set, 1).await;
    hazard["webhooks"][0]["timeoutSeconds"] = json!(3);
    world.set("policy", &[&hazard], json!({})).await;
    world.ready(&set, 1).await;
    let entry = world.hub.get(&a.path()).await.unwrap()["status"]["sets"][0].take();
    assert_says(entry["message"].as_str().unwrap(), &["breaks the rule blocks-nodes"]);
    let _newcomer = world.tenant("newcomer", 1).await;
    world.ready(&set, 2).await;
    world.hub.delete(&set).await.unwrap();
    gone(&world.hub, &set).await;
}

#[tokio::test]
async fn the_gate_judges_the_rules_that_the_tenant_has_filled_in() {
    let world = World::new().await;
    let a = world.tenant("a", 0).await;
    let mut configuration = on_system_pods(&world.validating());
    let rules = configuration["webhooks"][0]["rules"].take();
    configuration["webhooks"][0]["failurePolicy"] = json!("Ignore");
    let spec = json!({"tenantOwned": [{"webhook": "deny.example.com", "fields": ["rules"]}]});
    let set = world.set("policy", &[&configuration], spec.clone()).await;
    world.ready(&set, 1).await;
    a.edit(&configuration, |object| object["webhooks"][0]["rules"] = rules.clone()).await;
    world.rest(&[&a]).await;

    configuration["webhooks"][0]["failurePolicy"] = json!("Fail");
    world.set("policy", &[&configuration], spec).await;
    world.verdict_saying(&set, "False", "Unsafe", "intercepts-kube-system").await;
    world.rest(&[&a]).await;
    assert_eq!(a.writes().len(), 1);
}

/// A webhook on the pods of these namespaces, whose backend is a Service in `home`.
fn on_pods_in(world: &World, name: &str, home: &str, terms: Value) -> Value {
    let mut configuration = on_system_pods(&world.configuration(MUTATING, name));
    configuration["webhooks"][0]["clientConfig"] = json!({"service": {"namespace": home, "name": "hooks"}});
    configuration["webhooks"][0]["namespaceSelector"] = json!({"matchExpressions": terms});
    configuration
}

fn named(namespace: &str) -> Value {
    json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": [namespace]})
}

#[tokio::test]
async fn of_two_sets_whose_backends_block_each_other_one_is_held() {
    let world = World::new().await;
    let _a = world.tenant("a", 0).await;
    let [one, two] = ["one", "two"].map(|name| format!("{}-{name}", world.id));
    // Neither backend exists, and this test is not about that.
    let spec = unchecked(json!({}));
    let first = world.set("z-first", &[&on_pods_in(&world, "one", &one, json!([named(&two)]))], spec.clone()).await;
    world.ready(&first, 1).await;
    let second = world.set("second", &[&on_pods_in(&world, "two", &two, json!([named(&one)]))], spec).await;
    world.verdict_saying(&second, "False", "Unsafe", "mutual-deadlock").await;
    world.ready(&first, 1).await;
    world.hub.delete(&first).await.unwrap();
    world.ready(&second, 1).await;
}

#[tokio::test]
async fn a_backend_that_opts_out_by_a_label_must_be_seen_to_have_it() {
    let mut world = World::new().await;
    let a = world.tenant("a", 0).await;
    let namespace = fixtures::namespace(&world.id, json!({}));
    a.api.create(&namespace).await.unwrap();
    let terms = json!([named(&world.id), {"key": "ignore", "operator": "DoesNotExist"}]);
    let spec = unchecked(json!({}));
    let set = world.set("policy", &[&on_pods_in(&world, "hooks", &world.id, terms)], spec).await;
    world.verdict_saying(&set, "False", "Unsafe", "cannot get namespace").await;
    a.grant("namespaces", json!([{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]}])).await;
    assert_says(&world.verdict_saying(&set, "False", "Unsafe", "has no such label").await, &["intercepts-own-backend"]);
    world.rests_across_restart(&[&a]).await;
    assert_eq!(a.writes(), []);
    a.api.merge(&path(&namespace), &json!({"metadata": {"labels": {"ignore": "true"}}})).await.unwrap();
    world.ready(&set, 1).await;
}
