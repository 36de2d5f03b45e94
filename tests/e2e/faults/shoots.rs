//! ManagedResource delivery takes several writes to the hub, and any of them may be the last or fail.

use anyhow::ensure;
use hookherd_testbed::{check, gardener};
use serde_json::{Value, json};

use super::fleet::{Fleet, Policy};
use super::replies::{first_attempts, in_turn};
use super::seeds;
use crate::world::*;

impl Fleet {
    /// What there is in the shoot `a` and in its hub namespace, and what the set says of it.
    async fn shipment(&self) -> anyhow::Result<Value> {
        let (hub, shoot) = (&self.world.hub, &self.tenants[0]);
        let resources = hub.list(&gardener::managed_resources(&shoot.namespace)).await?;
        let mut secrets = hub.list(&format!("{}/secrets", shoot.namespace_path())).await?;
        secrets.retain(|secret| secret["metadata"]["name"] != shoot.name);
        let state = self.state().await?;
        let objects = state["objects"].as_object().unwrap().iter();
        Ok(json!({
            "objects": objects.map(|(name, it)| (name, it["webhooks"][0]["timeoutSeconds"].clone())).collect::<Value>(),
            "resources": resources.iter().map(|it| &it["metadata"]["name"]).collect::<Vec<_>>(),
            "secrets": secrets.len(),
            "set": state["sets"]["policy"]["conditions"]["Ready"],
            "isCurrent": [&state["sets"]["policy"]["isCurrent"], &state["tenants"]["a"]["sets"]["policy"]["isCurrent"]],
        }))
    }

    async fn ships(&mut self, expected: Value) {
        let is_there = async |fleet: &Self| {
            let found = fleet.shipment().await?;
            check!(found == expected, "{found} is not {expected}")
        };
        self.until("the shipment", is_there).await;
        self.calm().await;
        self.until("the shipment", is_there).await;
        self.rest().await;
        is_there(self).await.unwrap();
    }
}

/// A first delivery, a change, a move to another ManagedResource, and deletion. `afflict` comes before each.
async fn a_shoots_life(mut afflict: impl FnMut(&mut Fleet)) -> Fleet {
    let (mut fleet, set) = (Fleet::new().await, format!("{SETS}/policy"));
    gardener::install_crds(&fleet.world.hub).await.unwrap();
    let _manager = fleet.world.manager(&fleet.tenants[0]);
    let shipment = |Policy { timeout, extra, .. }, resource: &str| {
        json!({
            "objects": {"<id>-hooks-a": timeout, format!("<id>-{extra}-a"): 10},
            "resources": [resource], "secrets": 1, "set": "True Synced", "isCurrent": [true, true],
        })
    };
    let lasting = async |fleet: &Fleet| {
        let objects = fleet.delivered().await?;
        let found = objects.iter().find(|it| it["metadata"]["name"].as_str().unwrap().ends_with("-hooks-a"));
        ensure!(found.is_some(), "it is gone");
        Ok(found.unwrap()["metadata"]["uid"].clone())
    };

    afflict(&mut fleet);
    let secret = json!({"kubeconfig": fleet.tenants[0].kubeconfig().to_string()});
    fleet.world.onboard(&fleet.tenants[0], secret, json!({"delivery": "ManagedResource"})).await;
    fleet.put(Policy::FIRST).await;
    fleet.ships(shipment(Policy::FIRST, "hookherd-policy")).await;
    let uid = lasting(&fleet).await.unwrap();

    afflict(&mut fleet);
    fleet.put(Policy::SECOND).await;
    fleet.ships(shipment(Policy::SECOND, "hookherd-policy")).await;

    afflict(&mut fleet);
    fleet.world.patch_spec(&set, json!({"gardener": {"managedResourceName": "moved"}})).await;
    fleet.ships(shipment(Policy::SECOND, "moved")).await;
    assert_eq!(lasting(&fleet).await.unwrap(), uid, "a working object was deleted on the way");

    afflict(&mut fleet);
    fleet.delete_all().await;
    fleet.ships(json!({"objects": {}, "resources": [], "secrets": 0, "set": null, "isCurrent": [null, null]})).await;
    fleet
}

#[tokio::test]
async fn a_kill_after_every_write() {
    let fleet = a_shoots_life(|fleet| {
        fleet.lifespan = Some(1);
        fleet.saboteur.allow_writes(Some(1));
    })
    .await;
    assert!(fleet.kills >= 16, "{} kills", fleet.kills);
}

#[tokio::test]
async fn the_first_attempt_at_each_write_fails_somehow() {
    for seed in seeds(5) {
        eprintln!("seed {seed}");
        let fleet = a_shoots_life(|fleet| fleet.saboteur.follow(first_attempts(in_turn(seed)))).await;
        assert!(fleet.saboteur.injected() >= 16);
    }
}
