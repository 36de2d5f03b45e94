//! Order, repair, versions, rights, parameters and the commands.

use hookherd_testbed::Traffic;

use super::*;

/// The verb and the resource of each write so far.
fn writes(tenant: &Tenant) -> Vec<String> {
    let resource = |uri: &str| uri.split(['/', '?']).nth(4).unwrap().replace("validatingadmission", "");
    tenant.writes().iter().map(|write| format!("{} {}", write.verb, resource(&write.uri))).collect()
}

#[tokio::test]
async fn a_policy_comes_before_its_binding_is_repaired_rests_and_goes_after_it() {
    let mut world = World::new().await;
    let a = world.tenant("a", 0).await;
    let hooks = world.set("hooks", &[&world.validating()], json!({})).await;
    world.ready(&hooks, 1).await;
    assert!(a.requests().iter().all(|request| !request.uri.contains("polic")), "it pays for a watch that no set needs");

    let [policy, binding] = pair(&world, DENIES);
    let probe = json!({"object": fixtures::subject(&a.namespace, "deny"), "expect": "Denied"});
    let set = world.set("policy", &[&binding, &policy], json!({"probe": probe})).await;
    world.verdict_saying(&set, "False", "TenantsNotReady", "Forbidden: run `hookherd onboard` again").await;
    world.ready(&hooks, 1).await;
    let rule = json!({"apiGroups": ["admissionregistration.k8s.io"], "resources": ["validatingadmissionpolicybindings"], "verbs": ["*"]});
    a.grant("bindings", json!([rule])).await;
    world.verdict_saying(&a.path(), "False", "Forbidden", "on validatingadmissionpolicies.").await;
    world.rest(&[&a]).await;
    a.allow_policies().await;
    world.verdict_saying(&set, "True", "Synced", "applied and probed").await;
    a.enforces().await;
    assert_eq!(writes(&a)[1..], ["create policies", "create policybindings"]);

    let before = a.object(&policy).await.unwrap()["spec"].take();
    a.edit(&policy, |it| it["spec"]["matchConditions"] = json!([{"name": "off", "expression": "false"}])).await;
    a.has(&policy, "/spec", before).await;
    a.edit(&binding, |it| it["spec"]["validationActions"] = json!(["Audit"])).await;
    a.has(&binding, "/spec/validationActions", json!(["Deny"])).await;
    a.api.delete(&a.object_path(&policy)).await.unwrap();
    a.has(&policy, "/spec/failurePolicy", json!("Fail")).await;
    world.ready(&set, 1).await;
    world.rests_across_restart(&[&a]).await;

    // An evaluation error is no denial.
    let [broken, _] = pair(&world, "object.data.missing == 'a'");
    world.set("policy", &[&binding, &broken], json!({"probe": probe})).await;
    world.verdict_saying(&set, "False", "ProbeFailed", "no such key: data").await;
    let count = writes(&a).len();
    remove(&world, &set).await;
    eventually("the audit log", async || {
        check!(writes(&a)[count..] == ["delete policybindings", "delete policies"], "{:?}", writes(&a))
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kubernetes 1.34 or later"]
async fn a_mutating_policy_goes_in_the_served_version_by_both_deliveries_and_spares_a_tenant_without_it() {
    let mut world = World::new().await;
    let a = tenant(&world, "a", 0).await;
    let shoot = world.indirect("shoot", json!({"secretRef": {"name": "shoot"}})).await;
    shoot.allow_policies().await;
    let _manager = world.manager(&shoot);
    let old = hub_as_tenant(&world).await;

    let [validating, its_binding] = pair(&world, DENIES);
    let mutation = "Object{metadata: Object.metadata{annotations: {'mutated': 'yes'}}}";
    let spec = json!({
        "matchConstraints": validating["spec"]["matchConstraints"],
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": mutation}}],
    });
    let policy = object("MutatingAdmissionPolicy", validating["metadata"]["name"].as_str().unwrap(), spec);
    let mut written = [policy.clone(), binding_of(&policy)];
    for manifest in &mut written {
        manifest["apiVersion"] = json!("admissionregistration.k8s.io/v1");
    }
    let mutating = world.set("mutating", &written.each_ref(), json!({})).await;
    let other = world.set("validating", &[&validating, &its_binding], json!({})).await;
    world.verdict_saying(&old, "False", "KindNotServed", "does not serve MutatingAdmissionPolicy").await;
    world.ready(&other, 3).await;
    reaches(&world.hub, &mutating, "/status/tenants/ready", json!(2)).await;
    for tenant in [&a, &shoot] {
        tenant.mutates(&tenant.namespace).await;
        tenant.enforces().await;
        tenant.edit(&policy, |it| it["spec"]["failurePolicy"] = json!("Ignore")).await;
        tenant.has(&policy, "/spec/failurePolicy", json!("Fail")).await;
        world.verdict(&tenant.path(), "True", "Synced").await;
    }
    world.rests_across_restart(&[&a, &shoot]).await;

    let name = world.overrides("disable mutating --all --for 1h").await;
    for tenant in [&a, &shoot] {
        let subject = fixtures::subject(&tenant.namespace, "allow");
        eventually("no mutation", async || {
            check!(tenant.api.try_create(&subject).await?["metadata"]["annotations"].is_null())
        })
        .await;
    }
    world.hub.delete(&format!("{OVERRIDES}/{name}")).await.unwrap();
    shoot.mutates(&shoot.namespace).await;
    for set in [mutating, other] {
        remove(&world, &set).await;
    }
    a.loses(&policy).await;
    shoot.loses(&policy).await;
}

#[tokio::test]
async fn a_missing_parameter_holds_the_binding_is_reported_and_has_a_way_out() {
    let mut world = World::new().await;
    let a = tenant(&world, "a", 1).await;
    let traffic = Traffic::start([a.flow()]);
    let [policy, binding] = with_param(pair(&world, DENIES));
    let set = world.set("policy", &[&binding, &policy], json!({})).await;
    world.verdict_saying(&a.path(), "False", "Forbidden", "--param-resources").await;
    a.allow_params().await;
    world
        .verdict_saying(
            &set,
            "False",
            "ParamMissing",
            &format!("there is no ConfigMap {} in namespace default", a.namespace),
        )
        .await;
    assert_eq!(a.object(&binding).await, None);
    a.api.create(&param(&a)).await.unwrap();
    world.ready(&set, 1).await;
    a.enforces().await;
    assert_eq!(traffic.tally().await.unwrap().failures, [""; 0]);
    drop(traffic);

    // The last look at the parameter is a moment old, and `override end` does not go by it.
    a.api.delete(&path(&param(&a))).await.unwrap();
    let name = world.overrides("fail-open policy --all --for 1h").await;
    let refused = run(world.cli(&format!("override end {name}"))).await;
    assert!(refused.code != Some(0) && refused.stderr.contains("parameter is missing"), "{refused:?}");
    run(world.cli(&format!("override end {name} --force"))).await.ok();
    a.refuses("allow", "no params found").await;
    world.restart(&[&a]).await;
    world.verdict_saying(&set, "False", "ParamMissing", "denies every request").await;
    assert!(
        world.controller().metrics().await.unwrap().contains("hookherd_set_param_missing_tenants{set=\"policy\"} 1\n")
    );
    let name = world.overrides("fail-open policy --all --for 1h").await;
    a.admits(&a.namespace).await;
    let refused = run(world.cli(&format!("override end {name}"))).await;
    assert!(refused.code != Some(0) && refused.stderr.contains("parameter is missing"), "{refused:?}");
    run(world.cli(&format!("override end {name} --force"))).await.ok();
    a.refuses("allow", "no params found").await;

    // Whoever takes the binding away meanwhile is not undone.
    a.api.delete(&a.object_path(&binding)).await.unwrap();
    world.verdict_saying(&set, "False", "ParamMissing", "is not written").await;
    world.rests_across_restart(&[&a]).await;
    assert_eq!(a.object(&binding).await, None);
    a.api.create(&param(&a)).await.unwrap();
    world.ready(&set, 1).await;
    a.enforces().await;
}

#[tokio::test]
#[ignore = "needs Kubernetes 1.30 or later"]
async fn type_check_warnings_are_in_status() {
    let world = World::new().await;
    let tenant = hub_as_tenant(&world).await;
    let _controllers = world.hub_cluster().controller_manager("validatingadmissionpolicy-status-controller").unwrap();
    let [mut policy, binding] = pair(&world, "object.dat.size() < 9");
    policy["spec"]["matchConstraints"]["resourceRules"][0]["apiVersions"] = json!(["v1"]);
    let set = world.set("policy", &[&policy, &binding], json!({})).await;
    let message = world.verdict_saying(&set, "True", "Synced", "type-check warning").await;
    assert_says(&message, &["spec.validations[0].expression", "undefined field 'dat'"]);
    assert_says(&world.hub.get(&tenant).await.unwrap()["status"]["sets"][0]["typeWarnings"].to_string(), &["'dat'"]);
    world.rest(&[]).await;
    policy["spec"]["validations"][0]["expression"] = json!("object.data.size() < 9");
    world.set("policy", &[&policy, &binding], json!({})).await;
    assert!(!world.verdict(&set, "True", "Synced").await.contains("type-check"));
    remove(&world, &set).await;
}

#[tokio::test]
async fn the_commands_take_a_vendors_policy_from_onboarding_to_purge() {
    let mut world = World::new().await;
    let cluster = servers::start(
        format!("{}-own", world.id),
        &["--feature-gates=AllBeta=true,WatchList=false", "--runtime-config=api/beta=true"],
    )
    .await;
    let (api, _tokens) =
        (cluster.admin().unwrap(), cluster.controller_manager("serviceaccount-token-controller").unwrap());
    let onboard = format!(
        "onboard {0}-a/a --tenant-kubeconfig {1} --label test={0}",
        world.id,
        cluster.admin_kubeconfig().unwrap().display()
    );
    assert_says(&run(world.cli(&format!("{onboard} --param-resources *"))).await.stderr, &["no wildcard"]);
    run(world.cli(&format!("{onboard} --param-resources configmaps"))).await.ok();
    let roles = api.list("/apis/rbac.authorization.k8s.io/v1/clusterroles").await.unwrap();
    let ours: Vec<_> =
        roles.iter().filter(|it| it["metadata"]["name"].as_str().unwrap().starts_with("hookherd")).collect();
    assert!(ours.len() == 2 && ours.iter().all(|role| !role["rules"].to_string().contains('*')), "{ours:?}");

    let name = format!("{}-a", world.id);
    let vendor = json!({"apiVersion": "v1", "kind": "List", "items": with_param(pair(&world, DENIES))}).to_string();
    let vendor = world.dir.write("vendor.json", vendor.replace("${tenant.name}", "a")).unwrap();
    let imported =
        run(world.cli(&format!("import {} --name vendor --namespace-selector test={}", vendor.display(), world.id)))
            .await
            .ok();
    assert_says(
        &imported.stderr,
        &["imported ValidatingAdmissionPolicyBinding/", "reads a ConfigMap, which hookherd does not deliver"],
    );
    let file = world.dir.write("set.yaml", &imported.stdout).unwrap();
    run(world.cli(&format!("lint --strict {}", file.display()))).await.ok();
    let diff = async || run(world.cli(&format!("diff --detailed-exit-code -f {}", file.display()))).await;
    let held = diff().await;
    assert!(held.code == Some(3) && held.stdout.contains("ParamMissing"), "{held:?}");
    let metadata = json!({"namespace": "default", "name": name});
    api.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"refused": "deny"}}))
        .await
        .unwrap();
    let changes = diff().await;
    assert_eq!(changes.code, Some(1), "{changes:?}");
    assert_says(
        &changes.stdout,
        &[&format!("Policy/{name} (dry run passed)"), &format!("PolicyBinding/b-{name} (no dry run)")],
    );

    let set = path(&world.hub.create(&imported.objects()[0]).await.unwrap());
    world.ready(&set, 1).await;
    diff().await.ok();
    let audit: Value = serde_json::from_str(&run(world.cli("audit -o json")).await.ok().stdout).unwrap();
    let rows: Vec<_> =
        audit["webhooks"].as_array().unwrap().iter().map(|it| json!([it["kind"], it["webhook"], it["set"]])).collect();
    assert_eq!(
        rows,
        ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"].map(|kind| json!([kind, name, "vendor"]))
    );

    // A copy that only warns goes even where all else is orphaned.
    let mut changed = imported.objects()[0]["spec"].clone();
    changed["configurations"][0]["spec"]["validations"][0]["expression"] = json!("true");
    changed["rollout"] = json!({"warnFor": "1h"});
    world.patch_spec(&set, changed).await;
    let policies = path(&object("ValidatingAdmissionPolicy", "", json!({})));
    let policies = policies.trim_end_matches('/');
    world
        .verdict_saying(
            &format!("/apis/hookherd.dev/v1alpha1/namespaces/{name}/tenantclusters/a"),
            "True",
            "Synced",
            "",
        )
        .await;
    eventually("the copy, beside the parameter check", async || check!(api.list(policies).await?.len() == 3)).await;
    world.stop().await;
    run(world.cli("purge --orphan --confirm")).await.ok();
    let left = api.list(policies).await.unwrap();
    assert!(
        left.len() == 1 && left[0]["metadata"]["name"] == name && left[0]["metadata"]["labels"].is_null(),
        "{left:?}"
    );
}

#[tokio::test]
async fn a_policy_gains_changes_and_loses_its_parameter_without_denying_a_request() {
    let world = World::new().await;
    let a = tenant(&world, "a", 1).await;
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps", "serviceaccounts"], "verbs": ["get", "list"]}]);
    a.grant("params", rules).await;
    a.api.create(&param(&a)).await.unwrap();
    let metadata = json!({"namespace": "default", "name": format!("{}-other", a.namespace)});
    a.api.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await.unwrap();
    let plain = pair(&world, DENIES);
    let mut other = with_param(plain.clone());
    other[0]["spec"]["paramKind"]["kind"] = json!("ServiceAccount");
    other[0]["spec"]["validations"][0]["expression"] = json!(format!("has(params.metadata) && {DENIES}"));
    other[1]["spec"]["paramRef"]["name"] = metadata["name"].clone();
    let traffic = Traffic::start([a.flow()]);
    for [policy, binding] in [plain.clone(), with_param(plain.clone()), other, with_param(plain.clone()), plain] {
        let before = world.writes(&[&a]).len();
        let set = world.set("policy", &[&policy, &binding], json!({})).await;
        world.ready(&set, 1).await;
        let stored = a.object(&policy).await.unwrap()["spec"].take();
        assert_eq!((&stored["failurePolicy"], &stored["paramKind"]), (&json!("Fail"), &policy["spec"]["paramKind"]));
        assert_eq!(
            a.object(&binding).await.unwrap()["spec"]["paramRef"]["name"].is_null(),
            stored["paramKind"].is_null()
        );
        a.enforces().await;
        assert!(world.rest(&[&a]).await.len() > before);
    }
    assert_eq!(traffic.tally().await.unwrap().failures, [""; 0]);
}

#[tokio::test]
async fn a_binding_that_names_no_parameter_or_no_namespace_for_it_is_held() {
    let world = World::new().await;
    let a = tenant(&world, "a", 1).await;
    a.allow_params().await;
    a.api.create(&param(&a)).await.unwrap();
    let [policy, mut binding] = with_param(pair(&world, DENIES));
    let set = world.set("policy", &[&policy, &binding_of(&policy)], json!({})).await;
    world.verdict_saying(&a.path(), "False", "Unsafe", "has no paramRef").await;
    binding["spec"]["paramRef"].as_object_mut().unwrap().remove("namespace");
    world.set("policy", &[&policy, &binding], json!({})).await;
    world.verdict_saying(&set, "False", "ParamMissing", "param-per-namespace").await;
    world.rest(&[&a]).await;
    assert_eq!(a.object(&binding).await, None);

    let entry = json!({"webhook": policy["metadata"]["name"], "rule": "param-per-namespace", "reason": "each has one"});
    world.set("policy", &[&policy, &binding], json!({"acknowledge": [entry]})).await;
    world.ready(&set, 1).await;
    a.enforces().await;
    world.rest(&[&a]).await;
}
