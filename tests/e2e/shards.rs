//! `--shard I/N`.

use std::time::Duration;

use hookherd_testbed::tools::Tool;
use hookherd_testbed::{Controller, Mode, Request, Signal, check, wait};
use serde_json::json;

use crate::world::*;

async fn shard(world: &World, index: usize, count: usize) -> Controller {
    let name = format!("{}-{index}-of-{count}", world.id);
    let mut command = world.command(&name, &world.hub_relay).await;
    let controller =
        Controller::spawn(command.arg(format!("--shard={index}/{count}")), world.dir.path().join(name)).unwrap();
    controller.ready().await.unwrap();
    controller
}

fn wrote_to(controller: &Controller, tenant: &Tenant) -> bool {
    controller.process.log().contains(&format!("wrote to the tenant tenant=\"{}/", tenant.namespace))
}

#[tokio::test]
async fn shards_split_the_tenants_count_a_dead_ones_as_unknown_and_change_their_number_without_a_write() {
    let world = World::idle().await;
    let mut first = shard(&world, 0, 2).await;
    eventually("the fleet's Lease", async || check!(first.process.log().contains("lease=\"hookherd\""))).await;
    let mut second = shard(&world, 1, 2).await;
    let (mut configuration, mut tenants) = (world.validating(), Vec::new());
    let set = world.set("policy", &[&configuration], json!({})).await;
    // Which shard a name falls to depends on the test's own id.
    while [&first, &second].iter().any(|shard| !tenants.iter().any(|tenant| wrote_to(shard, tenant))) {
        tenants.push(world.tenant(&format!("t{}", tenants.len()), tenants.len() % 2).await);
        world.ready(&set, tenants.len()).await;
    }
    assert!(tenants.iter().all(|tenant| wrote_to(&first, tenant) != wrote_to(&second, tenant)));
    assert_eq!(first.metric(r#"hookherd_tenants{state="ready"}"#).await.unwrap(), Some(tenants.len() as f64));
    assert!(!second.metrics().await.unwrap().contains("hookherd_tenants"));

    let writes = || tenants.iter().map(|tenant| tenant.writes().len()).collect::<Vec<_>>();
    let theirs = tenants.iter().filter(|tenant| wrote_to(&second, tenant)).count();
    second.process.signal(Signal::KILL).unwrap();
    world.verdict_saying(&set, "Unknown", "TenantsNotReady", "no process leads its shard 1").await;
    reaches(&world.hub, &set, "/status/tenants/unknown", json!(theirs)).await;
    assert_eq!(run(world.cli("status --all")).await.ok().stdout.matches(" Unreachable   no process").count(), theirs);

    // The next holder of the fleet's Lease does not take the dead shard for alive.
    let reported = world.hub.get(&set).await.unwrap();
    first.stop().await.unwrap();
    let mut first = shard(&world, 0, 2).await;
    eventually("the fleet's Lease", async || check!(first.process.log().contains("lease=\"hookherd\""))).await;
    let stray = shard(&world, 0, 3).await;
    let is_unchanged = async || check!(world.hub.get(&set).await? == reported);
    wait::stays(Duration::from_secs(6), "the set's status", is_unchanged).await.unwrap();
    let requests = world.hub_cluster().requests("default", &format!("{}-0-of-3", world.id)).unwrap();
    assert_eq!(requests.into_iter().filter(|request| request.verb != "get").collect::<Vec<Request>>(), []);

    let before = writes();
    first.stop().await.unwrap();
    let new = [stray, shard(&world, 1, 3).await, shard(&world, 2, 3).await];
    for shard in &new {
        eventually("the new shards", async || check!(shard.process.log().contains("lease=\"hookherd-shard"))).await;
    }
    world.ready(&set, tenants.len()).await;
    world.rest(&tenants.iter().collect::<Vec<_>>()).await;
    assert_eq!(writes(), before);

    configuration["webhooks"][0]["timeoutSeconds"] = json!(3);
    world.set("policy", &[&configuration], json!({"rollout": {"waves": [{"percent": 50}], "soak": "1s"}})).await;
    world.ready(&set, tenants.len()).await;
    assert!(tenants.iter().all(|tenant| new.iter().filter(|shard| wrote_to(shard, tenant)).count() == 1));
}

#[tokio::test]
async fn an_outage_of_the_hub_does_not_hand_the_fleet_to_a_process_with_another_number() {
    let (world, terms) = (World::idle().await, |shard: &Controller| shard.process.log().matches("leading").count());
    let leader = shard(&world, 0, 1).await;
    eventually("a leader", async || check!(terms(&leader) == 1)).await;
    let stray = shard(&world, 0, 2).await;
    world.hub_relay.set(Mode::Fail);
    // Longer than the stray waits for a Lease that it sees standing still.
    tokio::time::sleep(Duration::from_secs(22)).await;
    world.hub_relay.set(Mode::Pass);
    eventually("a second term", async || check!(terms(&leader) == 2)).await;
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/hookherd", world.id);
    let is_unmoved =
        async || check!(world.hub.get(&lease).await?["spec"]["leaseTransitions"] == 0 && terms(&stray) == 0);
    wait::stays(A_WHILE * 4, "the leader", is_unmoved).await.unwrap();
}

#[tokio::test]
async fn the_chart_schedules_each_shard() {
    let objects = Helm::new(Tool::Helm4).release("template", "hookherd", &json!({"shards": 3})).await.ok().objects();
    let deployments: Vec<_> = objects.iter().filter(|object| object["kind"] == "Deployment").collect();
    assert_eq!(deployments.len(), 3);
    let role = objects.iter().find(|object| object["kind"] == "Role").unwrap().to_string();
    for (index, deployment) in deployments.into_iter().enumerate() {
        let (spec, label) = (&deployment["spec"], "hookherd.dev/shard");
        assert_eq!(deployment["metadata"]["name"], format!("hookherd-{index}"));
        assert_eq!(
            [&spec["selector"]["matchLabels"][label], &spec["template"]["metadata"]["labels"][label]],
            [&index.to_string(); 2]
        );
        assert_says(&spec["template"]["spec"]["containers"][0]["args"].to_string(), &[&format!("--shard={index}/3")]);
        assert_says(&role, &[&format!("hookherd-shard-{index}")]);
    }
}
