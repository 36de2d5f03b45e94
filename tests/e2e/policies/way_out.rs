//! Overrides and rescues, which leave no trace.

use super::*;

async fn specs(tenant: &Tenant, objects: &[Value]) -> Vec<Value> {
    let mut specs = Vec::new();
    for object in objects {
        specs.push(tenant.object(object).await.unwrap()["spec"].take());
    }
    specs
}

async fn returns_to(tenant: &Tenant, objects: &[Value], before: &[Value]) {
    eventually("the objects as they were", async || check!(specs(tenant, objects).await == before)).await;
    tenant.enforces().await;
}

#[tokio::test]
async fn overrides_work_on_a_policy_and_on_a_binding_whose_policy_is_another_sets() {
    let mut world = World::new().await;
    let a = tenant(&world, "a", 0).await;
    let objects = pair(&world, DENIES);
    for (name, object) in ["policies", "bindings"].iter().zip(&objects) {
        world.ready(&world.set(name, &[object], json!({})).await, 1).await;
    }
    a.enforces().await;
    let before = specs(&a, &objects).await;
    // The last is the name in the API server's error.
    let by_binding = format!("disable b-{}", a.namespace);
    for action in
        ["disable policies", "exempt policies --namespace default", "exempt bindings --namespace default", &by_binding]
    {
        let name = world.overrides(&format!("{action} --all --for 1h")).await;
        a.admits(&a.namespace).await;
        if action.starts_with("exempt bindings") {
            let mut elsewhere = fixtures::subject(&a.namespace, "deny");
            elsewhere["metadata"]["namespace"] = json!("kube-public");
            a.api.try_create(&elsewhere).await.unwrap_err();
            world.rests_across_restart(&[&a]).await;
        }
        run(world.cli(&format!("override end {name}"))).await.ok();
        returns_to(&a, &objects, &before).await;
    }
}

#[tokio::test]
async fn a_rescue_ends_even_the_denials_of_a_missing_parameter_and_is_undone_exactly() {
    let mut world = World::new().await;
    let a = tenant(&world, "a", 1).await;
    a.allow_params().await;
    a.api.create(&param(&a)).await.unwrap();
    let objects = with_param(pair(&world, DENIES));
    let set = world.set(&world.id, &objects.each_ref(), json!({})).await;
    world.ready(&set, 1).await;
    let before = specs(&a, &objects).await;
    world.stop().await;
    a.api.delete(&path(&param(&a))).await.unwrap();
    a.refuses("allow", "no params found").await;

    let command = format!("rescue {} --kubeconfig {}", a.namespace, a.cluster.admin_kubeconfig().unwrap().display());
    let rescue = async |world: &World, flags: &str| run(world.cli(&format!("{command} {flags}"))).await;
    rescue(&world, "--for 1h --reason outage").await.ok();
    a.admits(&a.namespace).await;
    assert_says(&rescue(&world, "--undo").await.stderr, &["stays disabled, because its parameter is missing"]);
    world.start(&[]).await;
    world.verdict(&set, "False", "PausedInTenant").await;
    rescue(&world, "--for 1s --reason over").await.ok();
    world.verdict(&set, "False", "ParamMissing").await;
    world.rests_across_restart(&[&a]).await;
    a.admits(&a.namespace).await;
    a.api.create(&param(&a)).await.unwrap();
    returns_to(&a, &objects, &before).await;

    world.stop().await;
    rescue(&world, "--for 1h --reason again").await.ok();
    a.admits(&a.namespace).await;
    rescue(&world, "--undo").await.ok();
    returns_to(&a, &objects, &before).await;
}
