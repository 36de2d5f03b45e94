//! `--discover gardener`, and the states of a shoot.

use hookherd_testbed::{Authority, check, fixtures, gardener};
use serde_json::{Value, json};

use crate::world::*;

/// A shoot's namespace, and the path of the TenantCluster that it calls for.
async fn shoot(world: &World, name: &str) -> (Tenant, String) {
    let tenant = world.account(name, 0).await;
    world.label(&tenant.namespace_path(), "gardener.cloud/role", Some("shoot")).await;
    let path = hookherd_testbed::path(&fixtures::tenant_cluster(&tenant.namespace, &tenant.namespace));
    (tenant, path)
}

async fn state(world: &World, tenant: &Tenant, mut shoot: Value) {
    shoot["kind"] = json!("Shoot");
    world.hub.apply(&gardener::cluster(&tenant.namespace, shoot)).await.unwrap();
}

async fn seed() -> World {
    let mut world = World::idle().await;
    gardener::install_crds(&world.hub).await.unwrap();
    world.start(&["--discover=gardener", &format!("--namespace-selector=test={}", world.id)]).await;
    world
}

fn named(world: &World, tenant: &Tenant) -> Value {
    fixtures::configuration(
        fixtures::VALIDATING,
        &format!("{}-hooks-{}", world.id, tenant.namespace),
        &world.backend,
        &world.id,
    )
}

#[tokio::test]
async fn a_shoot_is_found_and_kept_up_to_date_while_it_sleeps() {
    let world = seed().await;
    let (tenant, path) = shoot(&world, "a").await;
    let resource = tenant.managed_resource("hookherd-policy");
    let source = |pem: String| fixtures::secret(&world.id, "ca", json!({"ca.crt": pem}));
    world.hub.apply(&source(world.backend.ca.pem())).await.unwrap();
    let ca = json!({"ca": {"secretRef": {"namespace": world.id, "name": "ca"}}});
    let set = world.set("policy", &[&world.validating()], ca).await;
    world.verdict(&path, "False", "ShootMissing").await;
    world.hub.apply(&gardener::cluster(&tenant.namespace, json!({}))).await.unwrap();
    world.rest(&[]).await;
    world.verdict(&path, "False", "ShootMissing").await;
    assert_eq!(world.hub.find(&resource).await.unwrap(), None);

    let trusted = async |status: &str| {
        eventually("CATrusted", async || {
            check!(condition(&world.hub.get(&set).await?, "CATrusted")["status"] == status)
        })
        .await
    };
    state(&world, &tenant, json!({})).await;
    world.verdict(&path, "Unknown", "Progressing").await;
    world.rest(&[]).await;
    trusted("False").await;
    let manager = world.manager(&tenant);
    world.ready(&set, 1).await;
    trusted("True").await;
    drop(manager);

    state(&world, &tenant, json!({"spec": {"hibernation": {"enabled": true}}, "status": {"isHibernated": true}})).await;
    world.verdict(&path, "Unknown", "Hibernated").await;
    world.verdict_saying(&set, "True", "Synced", "1 hibernated").await;
    let (old, before) = (
        world.hub.get(&path).await.unwrap()["status"]["sets"][0]["caHash"].take(),
        tenant.bundle(&named(&world, &tenant)).await,
    );
    world.hub.apply(&source(Authority::new("next").unwrap().pem())).await.unwrap();
    eventually("the new CA to be confirmed", async || {
        let hash = world.hub.get(&path).await?["status"]["sets"][0]["caHash"].take();
        check!(hash.is_string() && hash != old)
    })
    .await;
    world.payloads(&tenant, 2).await;
    world.rest(&[]).await;
    trusted("True").await;
    assert_eq!(tenant.bundle(&named(&world, &tenant)).await, before);

    state(&world, &tenant, json!({})).await;
    let _manager = world.manager(&tenant);
    world.ready(&set, 1).await;
    assert_eq!(ca::certificates(&tenant.bundle(&named(&world, &tenant)).await).len(), 2);

    world.label(&tenant.namespace_path(), "gardener.cloud/role", None).await;
    gone(&world.hub, &path).await;
    assert_eq!(world.hub.find(&resource).await.unwrap(), None);
    assert!(tenant.object(&named(&world, &tenant)).await.is_some(), "a lost label deletes no policy");
}

#[tokio::test]
async fn a_sets_deletion_does_not_wait_for_a_shoot_to_wake() {
    let world = seed().await;
    let (tenant, _) = shoot(&world, "a").await;
    state(&world, &tenant, json!({})).await;
    let (manager, set) = (world.manager(&tenant), world.set("policy", &[&world.validating()], json!({})).await);
    world.ready(&set, 1).await;
    drop(manager);
    state(&world, &tenant, json!({"spec": {"hibernation": {"enabled": true}}, "status": {"isHibernated": true}})).await;
    world.verdict_saying(&set, "True", "Synced", "1 hibernated").await;
    world.hub.delete(&set).await.unwrap();
    gone(&world.hub, &set).await;
    world.payloads(&tenant, 0).await;
    assert!(tenant.object(&named(&world, &tenant)).await.is_some());

    let _manager = world.manager(&tenant);
    gone(&world.hub, &tenant.managed_resource("hookherd-policy")).await;
    assert_eq!(tenant.object(&named(&world, &tenant)).await, None);
}

#[tokio::test]
async fn a_deleting_or_migrating_shoot_loses_its_managed_resource_for_good() {
    let world = seed().await;
    let (deleting, migrating) = (shoot(&world, "a").await, shoot(&world, "b").await);
    let _managers = [world.manager(&deleting.0), world.manager(&migrating.0)];
    for (tenant, _) in [&deleting, &migrating] {
        state(&world, tenant, json!({})).await;
    }
    let set = world.set("policy", &[&world.validating()], json!({})).await;
    world.ready(&set, 2).await;
    world.patch_spec(&migrating.1, json!({"suspend": true})).await;
    state(&world, &deleting.0, json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}})).await;
    state(&world, &migrating.0, json!({"status": {"lastOperation": {"type": "Migrate"}}})).await;
    world.verdict(&deleting.1, "Unknown", "ShootLeaving").await;
    world.verdict_saying(&set, "True", "Synced", "2 hibernated, leaving").await;
    world.rest(&[]).await;
    for ((tenant, _), keeps) in [(&deleting, false), (&migrating, true)] {
        assert_eq!(world.hub.find(&tenant.managed_resource("hookherd-policy")).await.unwrap(), None);
        world.payloads(tenant, 0).await;
        assert_eq!(tenant.object(&named(&world, tenant)).await.is_some(), keeps);
    }
}
