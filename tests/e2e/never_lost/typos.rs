//! A typo is refused, or held, and half of a change is never made.

use hookherd_testbed::karmada::{self, Interpreter};
use http::Method;

use super::*;

/// A value for every field of a schema, and the pointer to each object in it whose fields are ours.
fn fill(schema: &Value, at: String, objects: &mut Vec<String>) -> Value {
    let is_ours = schema["x-kubernetes-validations"][0]["rule"].as_str().is_some_and(|it| it.starts_with("size(dyn("));
    match schema["type"].as_str() {
        Some("array") if schema["items"]["type"] == "object" => json!([fill(&schema["items"], at + "/0", objects)]),
        Some("object") if schema["properties"].is_object() => {
            let others = ["/spec/configurations/0", "/spec/probe/", "/spec/patches/0/jsonPatch/0"];
            assert!(is_ours || others.iter().any(|prefix| at.starts_with(prefix)), "{at}");
            objects.extend(is_ours.then(|| at.clone()));
            let properties = schema["properties"].as_object().unwrap().iter().filter(|_| is_ours);
            properties.map(|(name, it)| (name.clone(), fill(it, format!("{at}/{name}"), objects))).collect()
        }
        _ => Value::Null,
    }
}

#[tokio::test]
async fn the_hub_refuses_an_unknown_field_anywhere_in_a_spec_from_a_client_that_asks_for_no_validation() {
    let world = World::idle().await;
    let place = json!({"namespace": "n", "name": "s"});
    let term = json!({"matchExpressions": [{"key": "a", "operator": "Exists"}]});
    let set = |spec: Value| {
        let mut set = fixtures::webhook_set("s", json!({}), vec![world.validating()]);
        set["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        set
    };
    let overriding = |mut spec: Value| {
        spec["set"] = json!("s");
        spec["reason"] = json!("test");
        spec["expiresAt"] = json!((jiff::Timestamp::now() + jiff::SignedDuration::from_mins(5)).to_string());
        json!({"apiVersion": "hookherd.dev/v1alpha1", "kind": "WebhookOverride", "metadata": {"name": "o"}, "spec": spec})
    };
    let samples = [
        set(json!({
            "tenants": {"namespaceSelector": term, "clusterSelector": term},
            "endpoint": {"mode": "Service", "service": place},
            "ca": {"managed": {"servingSecret": place}},
            "tenantOwned": [{"webhook": "w", "fields": ["rules"]}],
            "gardener": {},
            "patches": [{"clusterSelector": term, "namespaceSelector": term, "omit": true}],
            "acknowledge": [{"rule": "r", "webhook": "w", "reason": "test"}],
            "probe": world.probe(),
            "rollout": {"waves": [{"clusterSelector": term}], "analysis": {}},
        })),
        set(json!({"ca": {"secretRef": place}, "rollout": null, "probe": null})),
        set(json!({"ca": {"configMapRef": place}})),
        set(json!({"ca": {"certificateRef": place}})),
        fixtures::tenant_cluster(&world.id, "t"),
        with(&fixtures::tenant_cluster(&world.id, "t"), "/spec", json!({"clusterProfileRef": {"name": "p"}})),
        overriding(json!({
            "tenants": {"namespaceSelector": term, "clusterSelector": term},
            "webhooks": [{"webhook": "w"}],
            "action": "Exempt",
            "exempt": {"namespaces": ["n"]},
        })),
        overriding(
            json!({"tenants": {"names": ["n/t"]}, "action": "Redirect", "redirect": {"url": "https://127.0.0.1:1"}}),
        ),
    ];
    let create = async |object: &Value| {
        let collection = path(object).rsplit_once('/').unwrap().0.to_owned();
        let request = format!("{collection}?dryRun=All&fieldValidation=Ignore");
        world.hub.send(Method::POST, &request, "application/json", object).await.map_err(|error| format!("{error:#}"))
    };
    for crd in hookherd_api::crds() {
        let mut objects = Vec::new();
        fill(
            &json!(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"],
            "/spec".into(),
            &mut objects,
        );
        let of_kind = || samples.iter().filter(|it| it["kind"] == crd.spec.names.kind);
        for sample in of_kind() {
            create(sample).await.unwrap();
        }
        for pointer in objects {
            let mut object =
                of_kind().find(|it| it.pointer(&pointer).is_some_and(Value::is_object)).expect(&pointer).clone();
            object.pointer_mut(&pointer).unwrap()["matchLabel"] = json!({"a": "b"});
            let field = pointer[1..].replace("/0", "[0]").replace('/', ".");
            assert_says(&create(&object).await.unwrap_err(), &[&format!("{field}: "), "has an unknown field"]);
        }
    }
}

#[tokio::test]
async fn an_edit_that_leaves_no_tenant_or_no_webhook_is_held_in_a_fleet_of_one() {
    let (mut world, a, configuration, set) = World::delivered().await;
    let (sentry, empty) = (Sentry::post(&world, &[&a]).await, with(&configuration, "/webhooks", json!([])));
    for (configuration, spec) in [
        (&configuration, selecting("test", "typo")),
        (&empty, json!({})),
        (&empty, json!({"rollout": {"waves": [{"percent": 100}], "soak": "0s"}})),
    ] {
        world.set("policy", &[configuration], spec).await;
        world.verdict_saying(&set, "False", "RemovalHeld", "hookherd approve policy").await;
        world.rests_across_restart(&[&a]).await;
    }
    sentry.saw_no_gap().await;
    assert_eq!(run(world.cli("approve policy")).await.ok().stdout, format!("{}/a\n", a.namespace));
    world.ready(&set, 1).await;
    a.admits(&world.id).await;
}

/// One tenant has the set, and four others are left out by its `clusterSelector`.
async fn one_of_five(world: &World, spec: &Value) -> (Vec<Tenant>, String) {
    let mut tenants = Vec::new();
    for index in 0..5 {
        tenants.push(world.tenant(&format!("t{index}"), index % 2).await);
    }
    world.label(&tenants[0].path(), "tier", Some("canary")).await;
    let set = world.set("policy", &[&world.validating()], with(spec, "/tenants", only_canary(world))).await;
    world.ready(&set, 1).await;
    (tenants, set)
}

fn written(tenants: &[Tenant]) -> usize {
    tenants.iter().filter(|tenant| !tenant.writes().is_empty()).count()
}

#[tokio::test]
async fn added_tenants_go_by_waves_and_taking_them_back_needs_no_approval() {
    let mut world = World::new().await;
    let spec = json!({"rollout": {"waves": [waves("")["waves"][0], {"percent": 25}], "soak": "0s"}});
    let (tenants, set) = one_of_five(&world, &spec).await;
    world.set("policy", &[&world.validating()], with(&spec, "/rollout/soak", json!("1h"))).await;
    world.verdict_saying(&set, "Unknown", "Progressing", "wave 2 of 3 for the added tenants: soaking").await;
    for tenant in &tenants {
        reaches(&world.hub, &tenant.path(), "/status/sets/0/setGeneration", json!(2)).await;
    }
    world.rests_across_restart(&tenants.iter().collect::<Vec<_>>()).await;
    assert_eq!(written(&tenants), 2);
    run(world.cli("rollout promote policy")).await.ok();
    world.ready(&set, 5).await;

    world.patch_spec(&set, json!({"tenants": only_canary(&world)})).await;
    for tenant in &tenants[1..] {
        tenant.loses(&world.validating()).await;
    }
    world.ready(&set, 1).await;
    assert_eq!(tenants[0].writes().len(), 1);
}

#[tokio::test]
async fn a_failure_among_the_added_tenants_is_taken_away_from_them_alone() {
    let world = World::new().await;
    let scope = format!("{}-${{tenant.name}}", world.id);
    let configuration = with(&world.validating(), "/webhooks/0/objectSelector/matchLabels/scope", json!(scope));
    let (a, b) = (world.tenant("a", 0).await, world.tenant("b", 1).await);
    world.label(&a.path(), "tier", Some("canary")).await;
    let probe = json!({"object": fixtures::subject(&format!("{}-a", world.id), "deny"), "expect": "Denied"});
    let spec = json!({"rollout": waves("0s"), "probe": probe});
    let set = world.set("policy", &[&configuration], with(&spec, "/tenants", only_canary(&world))).await;
    let revision = world.ready(&set, 1).await["status"]["revision"].take();

    world.set("policy", &[&configuration], spec).await;
    world.verdict_saying(&set, "False", "RolledBack", "added tenants was taken away from them again").await;
    b.loses(&configuration).await;
    world.rest(&[&a, &b]).await;
    world.verdict(&a.path(), "True", "Synced").await;
    assert_eq!((a.writes().len(), &world.record("policy").await["stable"]), (1, &revision));
}

#[tokio::test]
async fn a_first_delivery_is_whole_or_nothing() {
    let mut world = World::new().await;
    let (a, good, other) = (world.tenant("a", 0).await, world.configuration(MUTATING, "good"), named(&world));
    let set = world.set("policy", &[&good, &with(&other, TIMEOUT, json!(99))], json!({})).await;
    world.verdict(&set, "False", "Rejected").await;
    world.rests_across_restart(&[&a]).await;
    a.api.create(&other).await.unwrap();
    world.set("policy", &[&good, &other], json!({})).await;
    world.verdict(&set, "False", "Conflict").await;
    world.rest(&[&a]).await;
    assert_eq!(a.writes(), []);
    world.patch_spec(&set, json!({"adopt": true})).await;
    world.ready(&set, 1).await;
}

#[tokio::test]
async fn an_object_stays_while_the_kind_of_its_replacement_cannot_be_listed() {
    let (mut world, a, configuration, _) = World::delivered().await;
    let (sentry, interpreter) = (Sentry::post(&world, &[&a]).await, Interpreter::start().await.unwrap());
    let replacement = karmada::configuration(&world.id, &interpreter, &["Retain"], "a.example", "A");
    world.set("policy", &[&replacement], json!({})).await;
    world.verdict_saying(&a.path(), "False", "KindNotServed", "stays at revision").await;
    world.rests_across_restart(&[&a]).await;
    sentry.saw_no_gap().await;
    a.api.delete(&a.object_path(&configuration)).await.unwrap();
    a.has(&configuration, POLICY, json!("Fail")).await;
}
