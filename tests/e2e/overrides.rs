//! Break-glass and exemptions.

use hookherd_testbed::karmada::{self, Interpreter};
use hookherd_testbed::{Mode, Relay, check, fixtures};
use serde_json::{Value, json};

use crate::world::*;

const POLICY: &str = "/webhooks/0/failurePolicy";

/// Everything of an object that is not the server's own book-keeping.
pub fn essence(object: &Value) -> Value {
    json!([
        object["webhooks"],
        object["metadata"]["labels"],
        object["metadata"]["annotations"],
        object["metadata"]["uid"]
    ])
}

pub async fn returns_to(tenant: &Tenant, configuration: &Value, original: &Value) {
    eventually("the original", async || {
        let now = tenant.api.get(&tenant.object_path(configuration)).await?;
        check!(essence(&now) == essence(original), "{now}")
    })
    .await;
}

#[tokio::test]
async fn one_command_has_every_tenant_admitting_again_until_it_expires() {
    let mut world = World::new().await;
    let (a, b, way) =
        (world.tenant("a", 0).await, world.tenant("b", 1).await, Relay::start(world.backend.port).await.unwrap());
    let mut configuration = world.validating();
    configuration["webhooks"][0]["clientConfig"] = json!({"url": format!("{}/deny", way.url())});
    let spec =
        json!({"tenantOwned": [{"webhook": "deny.example.com", "fields": ["failurePolicy"]}], "checkInterval": "1s"});
    let set = world.set("policy", &[&configuration], spec.clone()).await;
    world.verdict(&set, "False", "BackendNotReady").await;
    let mut originals = Vec::new();
    for tenant in [&a, &b] {
        let inject =
            |object: &mut Value| object["webhooks"][0]["clientConfig"]["caBundle"] = json!(world.backend.ca.base64());
        tenant.edit(&configuration, inject).await;
        tenant.denies(&world.id).await;
        originals.push(tenant.object(&configuration).await.unwrap());
    }
    way.set(Mode::Fail);
    let harmless = fixtures::subject(&world.id, "allow");
    assert!(a.api.try_create(&harmless).await.is_err() && b.api.try_create(&harmless).await.is_err());

    let ran = run(world.cli("override fail-open policy --all --for 1h --reason outage")).await.ok();
    assert_says(&ran.stderr, &["In force in 2 of 2 tenants"]);
    for tenant in [&a, &b] {
        tenant.api.try_create(&harmless).await.unwrap();
    }
    let (name, path) = (ran.stdout.trim(), format!("{OVERRIDES}/{}", ran.stdout.trim()));
    world.verdict_saying(&path, "True", "Synced", "in force in 2 of 2").await;
    assert_eq!(
        world.controller().metric(r#"hookherd_overrides_active{action="FailOpen",set="policy"}"#).await.unwrap(),
        Some(1.0)
    );
    assert_says(&run(world.cli("override list")).await.ok().stdout, &[name, "FailOpen", "2/2", "outage"]);

    world.set("policy", &[&configuration], spec).await;
    a.edit(&configuration, |object| object["webhooks"][0]["failurePolicy"] = json!("Fail")).await;
    a.has(&configuration, POLICY, json!("Ignore")).await;
    for tenant in [&a, &b] {
        world.verdict(&tenant.path(), "False", "BackendDown").await;
    }
    world.rests_across_restart(&[&a, &b]).await;

    let end = async || {
        world.hub.get(&path).await.unwrap()["spec"]["expiresAt"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    };
    let before = end().await;
    run(world.cli(&format!("override extend {name} --for 30m"))).await.ok();
    assert_eq!(end().await.duration_since(before).as_mins(), 30);
    let soon = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + 3).unwrap();
    world.patch_spec(&path, json!({"expiresAt": soon})).await;
    for (tenant, original) in [&a, &b].into_iter().zip(&originals) {
        returns_to(tenant, &configuration, original).await;
    }
    world.verdict(&path, "False", "Expired").await;
    assert_says(&run(world.cli(&format!("override extend {name} --for 1h"))).await.stderr, &["make a new override"]);
    world.rest(&[&a, &b]).await;
    assert_eq!(b.writes().len(), 4);
}

#[tokio::test]
async fn it_works_on_a_set_that_is_suspended_stalled_or_contested_and_names_who_it_missed() {
    let (mut world, a, configuration, set) = World::delivered().await;
    let b = world.tenant("b", 1).await;
    world.ready(&set, 2).await;
    let original = a.object(&configuration).await.unwrap();
    let disables = async |world: &World| {
        let name = world.overrides(&format!("disable policy --tenant {}/a --for 1h", a.namespace)).await;
        a.admits(&world.id).await;
        b.denies(&world.id).await;
        run(world.cli(&format!("override end {name}"))).await.ok();
        a.denies(&world.id).await;
    };
    world.patch_spec(&set, json!({"suspend": true})).await;
    world.verdict(&a.path(), "True", "Suspended").await;
    disables(&world).await;

    // With its record lost too, nothing at all can be rendered.
    world.stop().await;
    world.set("policy", &[&configuration, &configuration], json!({"suspend": false})).await;
    world.hub.delete(&format!("/api/v1/namespaces/{}/configmaps/hookherd-set-policy", world.id)).await.unwrap();
    world.start(&[]).await;
    world.verdict(&a.path(), "False", "RenderFailed").await;
    disables(&world).await;
    returns_to(&a, &configuration, &original).await;

    world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 2).await;
    for _ in 0..10 {
        a.edit(&configuration, |object| object["webhooks"][0]["timeoutSeconds"] = json!(5)).await;
        a.has(&configuration, "/webhooks/0/timeoutSeconds", json!(10)).await;
    }
    world.verdict(&a.path(), "False", "Contested").await;
    disables(&world).await;

    b.relay.set(Mode::Fail);
    world.verdict(&b.path(), "Unknown", "Unreachable").await;
    let ran = run(world.cli("override fail-open policy --all --for 1h --reason test")).await;
    assert_eq!(ran.code, Some(1));
    assert_says(&ran.stderr, &["In force in 1 of 2", &format!("{}/b: Unreachable", b.namespace)]);
    b.relay.set(Mode::Pass);
    b.has(&configuration, POLICY, json!("Ignore")).await;

    // The set is not Ready, so a tenant at an earlier revision might have had such a webhook.
    let ran = run(world.cli("override disable policy --all --webhook typo.example.com --for 1h --reason test")).await;
    assert!(ran.code == Some(1) && ran.stderr.contains("In force in 0 of 2"), "{ran:?}");

    // What was reported of an override says nothing of another under its name.
    world.overrides("disable policy --all --for 1h --name again").await;
    world.stop().await;
    world.hub.delete(&format!("{OVERRIDES}/again")).await.unwrap();
    let ran = run(world.cli("override fail-open policy --all --for 1h --reason test --name again --timeout 1s")).await;
    assert!(ran.code == Some(1) && ran.stderr.contains("In force in 0 of 2"), "{ran:?}");
}

#[tokio::test]
async fn an_exemption_spares_its_namespaces_alone_and_outlasts_a_change_and_a_deletion() {
    let (world, a, mut configuration, set) = World::delivered().await;
    a.api.create(&fixtures::namespace(&world.id, json!({}))).await.unwrap();
    let mut spared = fixtures::subject(&world.id, "deny");
    spared["metadata"]["namespace"] = json!(world.id);
    let name = world
        .overrides(&format!("exempt policy --exempt-namespace {} --namespace-selector test={0} --for 1h", world.id))
        .await;
    a.api.try_create(&spared).await.unwrap();
    a.denies(&world.id).await;

    configuration["webhooks"][0]["rules"][0]["resources"] = json!(["configmaps", "namespaces"]);
    world.set("policy", &[&configuration], json!({"deletionPolicy": "Orphan"})).await;
    world.ready(&set, 1).await;
    a.api.delete(&a.object_path(&configuration)).await.unwrap();
    a.denies(&world.id).await;
    a.api.try_create(&spared).await.unwrap();
    a.api.try_create(&fixtures::namespace("cluster-scoped", json!({"scope": world.id}))).await.unwrap();
    assert_eq!(world.hub.get(&a.path()).await.unwrap()["status"]["sets"][0]["overrides"], json!([name]));

    // Nothing would ever end an override on an orphan, so the marks go only after it.
    world.hub.delete(&set).await.unwrap();
    gone(&world.hub, &set).await;
    a.api.try_create(&spared).await.unwrap();
    run(world.cli(&format!("override end {name}"))).await.ok();
    assert_eq!(
        a.has(&configuration, "/metadata/annotations", Value::Null).await["webhooks"][0]["matchConditions"],
        Value::Null
    );
}

#[tokio::test]
async fn it_reaches_a_shoot_through_its_managed_resource_even_under_suspend() {
    let world = World::new().await;
    let (shoot, configuration) = (world.indirect("a", json!({})).await, world.validating());
    let _manager = world.manager(&shoot);
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 1).await;
    for suspend in [false, true] {
        world.patch_spec(&set, json!({"suspend": suspend})).await;
        let name = world.overrides("fail-open policy --all --for 1h").await;
        assert_eq!(shoot.object(&configuration).await.unwrap().pointer(POLICY).unwrap(), "Ignore");
        run(world.cli(&format!("override end {name}"))).await.ok();
        assert_eq!(shoot.object(&configuration).await.unwrap().pointer(POLICY).unwrap(), "Fail");
    }
}

#[tokio::test]
async fn what_could_have_no_effect_is_refused_with_the_cause() {
    let (world, a, ..) = World::delivered().await;
    for (arguments, words) in [
        ("disable policy", "--all"),
        ("disable polcy --all", "no WebhookSet polcy"),
        ("disable policy --tenant n/t", "no TenantCluster n/t"),
        ("disable policy --cluster-selector a=b", "no such tenant"),
        ("disable policy --cluster-selector=", "pass --all"),
        ("disable policy --all --webhook typo.example.com", "it has deny.example.com"),
    ] {
        let ran = run(world.cli(&format!("override {arguments} --for 1h --reason test"))).await;
        assert!(ran.code == Some(2) && ran.stderr.contains(words), "{ran:?}");
    }
    assert_eq!(world.hub.list(OVERRIDES).await.unwrap(), [Value::Null; 0]);

    let object = |spec: Value| {
        let mut all = json!({"set": "policy", "tenants": {"all": true}, "action": "Disable", "reason": "test", "expiresAt": "2100-01-01T00:00:00Z"});
        all.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        json!({"apiVersion": "hookherd.dev/v1alpha1", "kind": "WebhookOverride", "metadata": {"name": "o"}, "spec": all})
    };
    let redirect = json!({"url": world.backend.url("")});
    for (spec, words) in [
        (json!({"tenants": {}}), "exactly one of"),
        (json!({"tenants": {"names": []}}), "exactly one of"),
        (json!({"webhooks": []}), "webhooks"),
        (json!({"reason": " "}), "reason"),
        (json!({"expiresAt": null}), "expiresAt"),
        (json!({"action": "Exempt"}), "exempt.namespaces"),
        (json!({"action": "Redirect", "redirect": redirect}), "exactly one tenant"),
    ] {
        assert_says(&format!("{:#}", world.hub.try_create(&object(spec)).await.unwrap_err()), &[words]);
    }
    let path = format!("{OVERRIDES}/o");
    world
        .hub
        .apply(&object(
            json!({"action": "Redirect", "redirect": redirect, "tenants": {"names": [format!("{}/a", a.namespace)]}}),
        ))
        .await
        .unwrap();
    world.verdict_saying(&path, "False", "Forbidden", "--allow-redirect").await;
    let interpreter =
        karmada::configuration(&world.id, &Interpreter::start().await.unwrap(), &["Retain"], "a.example", "A");
    world.set("interpreters", &[&interpreter], json!({})).await;
    world.hub.apply(&object(json!({"set": "interpreters"}))).await.unwrap();
    world.verdict_saying(&path, "False", "NotOverridable", "cannot be overridden").await;
    assert_eq!(a.writes().len(), 1);
}
