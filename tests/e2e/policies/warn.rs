//! `rollout.warnFor`, with requests flowing.

use hookherd_testbed::Traffic;

use super::*;

fn rollout(warn_for: &str) -> Value {
    json!({"waves": [{"clusterSelector": {"matchLabels": {"tier": "canary"}}}], "soak": "0s", "warnFor": warn_for})
}

/// The copies of the tenant's policies and bindings.
async fn copies(tenant: &Tenant) -> Vec<Value> {
    let mut found = Vec::new();
    for kind in ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"] {
        let all = path(&object(kind, "", json!({})));
        found.extend(
            tenant
                .api
                .list(&format!("{}?labelSelector=hookherd.dev/warn-copy", all.trim_end_matches('/')))
                .await
                .unwrap(),
        );
    }
    found.retain(|copy| copy["metadata"]["name"].as_str().unwrap().ends_with(&tenant.namespace));
    found
}

async fn has_copies(tenant: &Tenant, count: usize) {
    eventually("the copies", async || check!(copies(tenant).await.len() == count)).await;
}

#[tokio::test]
async fn a_policy_with_a_missing_has_denies_no_request_anywhere() {
    let mut world = World::new().await;
    let (a, b) = (tenant(&world, "a", 0).await, tenant(&world, "b", 1).await);
    world.label(&a.path(), "tier", Some("canary")).await;
    let [good, binding] = pair(&world, DENIES);
    let probe =
        json!({"object": fixtures::subject(&format!("{}-${{tenant.name}}", world.id), "deny"), "expect": "Denied"});
    let spec = json!({"rollout": rollout("3s"), "probe": probe});
    let traffic = Traffic::start([a.flow(), b.flow()]);
    let set = world.set("policy", &[&good, &binding], spec.clone()).await;
    world.ready(&set, 2).await;
    let untouched = b.writes().len();

    let careless = "object.metadata.annotations.team != 'none'";
    for (field, entries) in [
        ("validations", json!([{"expression": DENIES}, {"expression": careless}])),
        ("matchConditions", json!([{"name": "team", "expression": careless}])),
        ("auditAnnotations", json!([{"key": "team", "valueExpression": "string(object.metadata.annotations.team)"}])),
    ] {
        let mut bad = good.clone();
        bad["spec"][field] = entries;
        world.set("policy", &[&bad, &binding], spec.clone()).await;
        let message =
            world.verdict_saying(&set, "False", "RolloutHalted", "evaluation errors while they only warned").await;
        assert_says(
            &message,
            &["wave 1 of 2", &format!("{} had", a.namespace), "has()", "hookherd rollout promote policy"],
        );
        assert!(world.hub.get(&set).await.unwrap()["status"]["rollout"]["evaluationErrors"].as_u64().unwrap() > 0);
    }
    world.rests_across_restart(&[&a, &b]).await;
    assert_eq!((copies(&a).await.len(), b.writes().len()), (2, untouched));

    // The probe's object breaks the mended policy too, and is no real traffic.
    let mut mended = good.clone();
    let careful = format!("!has(object.metadata.annotations) || {careless}");
    mended["spec"]["validations"] = json!([{"expression": DENIES}, {"expression": careful}]);
    world.set("policy", &[&mended, &binding], spec).await;
    reaches(&world.hub, &set, "/status/rollout/stage", json!("Warning")).await;
    world.restart(&[&a, &b]).await;
    world.ready(&set, 2).await;
    for tenant in [&a, &b] {
        tenant.has(&mended, "/spec/validations/1/expression", json!(careful)).await;
        has_copies(tenant, 0).await;
    }
    assert!(b.writes()[untouched].name.starts_with("hookherd-warn-"), "the last wave warns too");
    assert_eq!(traffic.tally().await.unwrap().failures, [""; 0]);
    world.rests_across_restart(&[&a, &b]).await;
}

#[tokio::test]
async fn too_many_violations_halt_the_rollout_and_promote_goes_on() {
    let world = World::new().await;
    let a = tenant(&world, "a", 0).await;
    let shoot = world.indirect("shoot", json!({"secretRef": {"name": "shoot"}})).await;
    shoot.allow_policies().await;
    let _manager = world.manager(&shoot);
    world.label(&a.path(), "tier", Some("canary")).await;
    let [policy, binding] = pair(&world, DENIES);
    let mut spec = json!({"rollout": rollout("1h")});
    spec["rollout"]["maxWarnings"] = json!(2);
    let set = world.set("policy", &[&policy, &binding], spec).await;
    let violate =
        async |tenant: &Tenant| tenant.api.try_create(&fixtures::subject(&tenant.namespace, "deny")).await.unwrap();
    let is_loaded = async |tenant: &Tenant| {
        let status = world.hub.get(&tenant.path()).await?;
        let since: jiff::Timestamp = serde_json::from_value(status["status"]["sets"][0]["warnings"]["since"].clone())?;
        check!(jiff::Timestamp::now() > since + jiff::SignedDuration::from_secs(1))
    };
    eventually("the copy", async || is_loaded(&a).await).await;
    violate(&a).await;
    violate(&a).await;
    world.verdict_saying(&set, "Unknown", "Progressing", "only warn, with 2 violations").await;
    violate(&a).await;
    world
        .verdict_saying(&set, "False", "RolloutHalted", "3 violations while they only warned, and maxWarnings is 2")
        .await;
    assert_eq!(a.object(&policy).await, None);

    run(world.cli("rollout promote policy")).await.ok();
    a.enforces().await;
    has_copies(&a, 0).await;
    eventually("the copy", async || is_loaded(&shoot).await).await;
    violate(&shoot).await;
    reaches(&world.hub, &set, "/status/rollout/violations", json!(1)).await;
    run(world.cli("rollout promote policy")).await.ok();
    world.ready(&set, 2).await;
    shoot.enforces().await;

    // The copies go with their set, whatever becomes of its objects.
    let [stricter, _] = pair(&world, "false");
    world.set("policy", &[&stricter, &binding], json!({"rollout": rollout("1h"), "deletionPolicy": "Orphan"})).await;
    has_copies(&a, 2).await;
    remove(&world, &set).await;
    assert_eq!(copies(&a).await, [""; 0]);
    a.has(&policy, "/spec/validations/0/expression", json!(DENIES)).await;
}

#[tokio::test]
async fn what_cannot_be_counted_or_copied_is_never_enforced() {
    let world = World::new().await;
    let a = tenant(&world, "a", 1).await;
    let role = format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{}-policies", a.namespace);
    a.api.edit(&role, |role| _ = role["rules"].as_array_mut().unwrap().pop()).await.unwrap();
    let spec = json!({"rollout": {"warnFor": "1s", "deadline": "3s"}});
    let objects = pair(&world, DENIES);
    let set = world.set("policy", &objects.each_ref(), spec.clone()).await;
    world.verdict_saying(&set, "False", "RolloutHalted", "may not get the URL /metrics").await;
    world.set("policy", &pair(&world, "undeclared == 1").each_ref(), spec).await;
    world.verdict_saying(&set, "False", "RolloutHalted", "undeclared reference").await;
    assert_eq!(a.object(&objects[0]).await, None);
    has_copies(&a, 0).await;
}
