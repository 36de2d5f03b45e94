//! The removal guard.

use serde_json::{Value, json};

use crate::world::*;

async fn fleet(count: usize) -> (World, Vec<Tenant>, Value, String) {
    let (world, mut tenants) = (World::new().await, Vec::new());
    for index in 0..count {
        tenants.push(world.tenant(&format!("t{index}"), index % 2).await);
    }
    let configuration = world.validating();
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, count).await;
    (world, tenants, configuration, set)
}

#[tokio::test]
async fn a_selector_typo_removes_nothing_and_its_fix_needs_no_approval() {
    let (mut world, tenants, configuration, set) = fleet(4).await;
    let all: Vec<&Tenant> = tenants.iter().collect();
    world.patch_spec(&set, json!({"tenants": {"namespaceSelector": {"matchLabels": {"test": "typo"}}}})).await;
    world.verdict_saying(&set, "False", "RemovalHeld", "hookherd approve policy").await;
    world.verdict(&tenants[0].path(), "False", "RemovalHeld").await;
    world.rests_across_restart(&all).await;
    tenants[0].api.delete(&tenants[0].object_path(&configuration)).await.unwrap();
    tenants[0].has(&configuration, "/webhooks/0/failurePolicy", json!("Fail")).await;

    world.set("policy", &[&configuration], json!({})).await;
    assert_eq!(world.ready(&set, 4).await["status"]["removalHeld"], Value::Null);
    world.rest(&all).await;
    assert_eq!(tenants.iter().map(|tenant| tenant.writes().len()).collect::<Vec<_>>(), [2, 1, 1, 1]);
    assert_says(&run(world.cli("approve policy")).await.stderr, &["no removal that is held"]);
}

#[tokio::test]
async fn a_slow_script_is_stopped_at_the_fourth_and_an_approval_is_for_one_exact_list() {
    let (world, tenants, configuration, set) = fleet(6).await;
    let leave = async |index: usize| world.label(&tenants[index].namespace_path(), "test", None).await;
    for index in 0..3 {
        leave(index).await;
    }
    tenants[2].loses(&configuration).await;
    leave(3).await;
    world.verdict(&set, "False", "RemovalHeld").await;
    let listed = run(world.cli("approve policy --dry-run")).await.ok();
    assert_eq!(listed.stdout, format!("{}/t3\n", tenants[3].namespace));
    let id = listed.stderr.trim_end().rsplit(' ').next().unwrap();

    leave(4).await;
    reaches(&world.hub, &set, "/status/removalHeld/count", json!(2)).await;
    assert_says(&run(world.cli(&format!("approve policy --id {id}"))).await.stderr, &["nothing is approved"]);
    world.hub.merge(&set, &json!({"metadata": {"annotations": {"hookherd.dev/approve-removal": id}}})).await.unwrap();
    world.rest(&[&tenants[3], &tenants[4]]).await;
    assert!(tenants[3].object(&configuration).await.is_some());

    // Deleting a TenantCluster is explicit.
    world.hub.delete(&tenants[4].path()).await.unwrap();
    tenants[4].loses(&configuration).await;
    world.ready(&set, 1).await;
    tenants[3].loses(&configuration).await;
    leave(5).await;
    world.verdict(&set, "False", "RemovalHeld").await;
    assert_says(&run(world.cli("approve policy")).await.ok().stderr, &["Approved"]);
    tenants[5].loses(&configuration).await;
}
