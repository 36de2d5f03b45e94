//! Two tenants and two sets, with a saboteur on every way that the controller has.

use anyhow::{Result, ensure};
use hookherd_testbed::faults::{Front, Saboteur};
use hookherd_testbed::fixtures::{self, MUTATING, VALIDATING};
use hookherd_testbed::{Relay, check, wait};
use serde_json::{Value, json};

use super::state::differences;
use crate::world::*;

pub const HUB: &str = "hub";

pub struct Fleet {
    pub world: World,
    pub tenants: [Tenant; 2],
    pub saboteur: Saboteur,
    /// The tenants', and then the hub's.
    pub fronts: [Front; 3],
    /// How many writes each new controller may make before it is killed.
    pub lifespan: Option<usize>,
    pub kills: usize,
}

/// What users ask of the set `policy`.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// Its one lasting configuration has this timeout.
    pub timeout: u8,
    /// The name of its other one.
    pub extra: &'static str,
    pub in_waves: bool,
}

impl Policy {
    pub const FIRST: Self = Self { timeout: 21, extra: "old", in_waves: false };
    pub const SECOND: Self = Self { timeout: 22, extra: "new", in_waves: false };
}

impl Fleet {
    /// With a controller, and with nothing for it to do.
    pub async fn new() -> Self {
        let (mut world, saboteur) = (World::idle().await, Saboteur::default());
        let mut tenants = [world.account("a", 0).await, world.account("b", 1).await];
        let front = async |name, cluster| Front::start(name, cluster, &saboteur).await.unwrap();
        let fronts = [
            front("a", tenants[0].cluster).await,
            front("b", tenants[1].cluster).await,
            front(HUB, world.hub_cluster()).await,
        ];
        let [a, b] = &mut tenants;
        for (relay, front) in [&mut a.relay, &mut b.relay, &mut world.hub_relay].into_iter().zip(&fronts) {
            *relay = Relay::start(front.port).await.unwrap();
        }
        world.start(&[]).await;
        Self { world, tenants, saboteur, fronts, lifespan: None, kills: 0 }
    }

    pub fn hub_front(&self) -> &Front {
        &self.fronts[2]
    }

    pub async fn onboard(&self, tenant: &Tenant) {
        self.world.onboard(tenant, json!({"kubeconfig": tenant.kubeconfig().to_string()}), json!({})).await;
        self.world.label(&tenant.path(), "name", Some(&tenant.name)).await;
    }

    /// The set `policy` is probed, and its first wave is tenant `a`.
    pub async fn put(&self, Policy { timeout, extra, in_waves }: Policy) {
        let (mut hooks, mut spec) = (self.world.validating(), json!({"probe": self.world.probe()}));
        hooks["webhooks"][0]["timeoutSeconds"] = json!(timeout);
        if in_waves {
            spec["rollout"] = json!({"waves": [{"clusterSelector": {"matchLabels": {"name": "a"}}}], "soak": "1s"});
        }
        self.world.set("policy", &[&hooks, &self.idle(VALIDATING, extra)], spec).await;
    }

    /// The set `certs` has a managed CA, which no server uses.
    pub async fn put_certs(&self) {
        let spec = unchecked(json!({"ca": self.world.managed(json!({}), "1s")}));
        self.world.set("certs", &[&self.idle(MUTATING, "certs")], spec).await;
    }

    /// A configuration that no request matches.
    fn idle(&self, kind: &str, name: &str) -> Value {
        let name = format!("{}-{name}-${{tenant.name}}", self.world.id);
        fixtures::configuration(kind, &name, &self.world.backend, "nothing")
    }

    pub async fn crash(&mut self) {
        self.world.kill();
        self.kills += 1;
        self.saboteur.allow_writes(self.lifespan);
        self.world.start(&[]).await;
    }

    /// Waits for `check`, and meanwhile replaces each controller that has made its last write.
    pub async fn until<T>(&mut self, what: &str, check: impl AsyncFn(&Self) -> Result<T>) -> T {
        let attempt = async || {
            if self.saboteur.is_spent() {
                self.crash().await;
            }
            let result = check(self).await;
            // A look at the whole state is costly.
            if result.is_err() && !self.saboteur.is_spent() {
                tokio::time::sleep(A_WHILE / 15).await;
            }
            result
        };
        // One refusal can cost the controller a whole deadline, and there are many.
        wait::within(wait::PATIENCE * 2, what, attempt).await.unwrap_or_else(|error| panic!("{error:#}"))
    }

    /// Waits for the state `expected`, ends all faults of requests, and sees that it stays without a write.
    pub async fn reaches(&mut self, what: &str, expected: &Value) {
        let is_there = async |fleet: &Self| {
            let differences = differences(&fleet.state().await?, expected);
            check!(differences.is_empty(), "{differences:#?}")
        };
        self.until(what, is_there).await;
        self.calm().await;
        self.until(what, is_there).await;
        assert_eq!(differences(&self.rest().await, expected), [""; 0], "{what} did not last");
    }

    /// Ends all faults of requests, and the killing.
    pub async fn calm(&mut self) {
        self.saboteur.relent();
        self.lifespan = None;
        self.until("the last kill", async |fleet| check!(fleet.saboteur.pardon())).await;
    }

    /// The state, once writing has stopped.
    pub async fn rest(&self) -> Value {
        self.world.rest(&self.tenants.each_ref()).await;
        self.state().await.unwrap()
    }

    /// The state in which a run without faults ends, after both sets were asked for in `count` tenants.
    pub async fn settle(&mut self, count: usize) -> Value {
        self.until("a clean run to end", async |fleet| {
            let state = fleet.state().await?;
            for set in ["policy", "certs"].map(|name| &state["sets"][name]) {
                ensure!(set["isCurrent"] == true, "{set}");
                ensure!(set["conditions"]["Ready"] == "True Synced" && set["tenants"]["ready"] == count, "{set}");
            }
            Ok(())
        })
        .await;
        self.rest().await
    }

    /// Deletes one tenant, and then both sets and the other tenant.
    pub async fn delete_all(&mut self) {
        let [a, b] = self.tenants.each_ref().map(Tenant::path);
        for paths in [vec![b], vec![format!("{SETS}/policy"), format!("{SETS}/certs")], vec![a]] {
            for path in &paths {
                if self.world.hub.find(path).await.unwrap().is_some() {
                    self.world.hub.delete(path).await.unwrap();
                }
            }
            for path in &paths {
                self.until(&format!("{path} to go"), async |fleet| check!(fleet.world.hub.find(path).await?.is_none()))
                    .await;
            }
        }
    }
}
