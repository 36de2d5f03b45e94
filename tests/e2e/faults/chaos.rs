//! Random edits on both sides under random faults, and then quiet.

use std::time::Duration;

use fastrand::Rng;
use hookherd_testbed::faults::Flow;
use hookherd_testbed::path;
use serde_json::{Value, json};

use super::fleet::{Fleet, Policy};
use super::life::{Clean, Stage};
use super::replies::at_random;
use super::{is_long, seeds};

impl Fleet {
    async fn edit_hub(&self, rng: &mut Rng) {
        let tenant = &self.tenants[rng.usize(..2)];
        match rng.u8(..5) {
            0 => self.world.patch_spec(&tenant.path(), json!({"suspend": rng.bool()})).await,
            1 => self.world.label(&tenant.namespace_path(), "test", Some(&*self.world.id).filter(|_| rng.bool())).await,
            2 => _ = self.world.rotate_ca("certs").await,
            _ => {
                let extra = rng.choice(["old", "new", "other"]).unwrap();
                self.put(Policy { timeout: rng.u8(20..25), extra, in_waves: rng.bool() }).await;
            }
        }
    }

    /// The object may be gone by then, so these edits may fail.
    async fn edit_tenant(&self, rng: &mut Rng) {
        let (tenant, how) = (&self.tenants[rng.usize(..2)], rng.u8(..4));
        let (kind, name) = rng
            .choice([("Validating", "hooks"), ("Validating", "old"), ("Validating", "new"), ("Mutating", "certs")])
            .unwrap();
        let place = path(&self.world.configuration(&format!("{kind}WebhookConfiguration"), name))
            .replace("${tenant.name}", &tenant.name);
        let change = |object: &mut Value| match how {
            1 => object["webhooks"][0]["failurePolicy"] = json!("Ignore"),
            2 => object["webhooks"][0]["timeoutSeconds"] = json!(30),
            _ => {
                let mut added = object["webhooks"][0].clone();
                added["name"] = json!("added.example.com");
                object["webhooks"].as_array_mut().unwrap().push(added);
            }
        };
        _ = if how == 0 { tenant.api.delete(&place).await } else { tenant.api.edit(&place, change).await };
    }

    async fn disturb(&mut self, rng: &mut Rng) {
        let index = rng.usize(..3);
        match rng.u8(..7) {
            0 => self.crash().await,
            1 => [&self.tenants[0].relay, &self.tenants[1].relay, &self.world.hub_relay][index].cut(),
            2 => self.fronts[index].set(Flow::Hold),
            3 => self.fronts[index].set(Flow::Drop),
            _ => self.fronts[index].expire_watches(),
        }
    }
}

#[tokio::test]
async fn random_edits_under_random_faults_end_as_the_last_edits_alone_would() {
    for seed in seeds(8) {
        eprintln!("seed {seed}");
        let (clean, mut rng) = (Clean::run().await, Rng::with_seed(seed));
        let mut fleet = Fleet::onboarded(clean).await;
        fleet.saboteur.follow(at_random(rng.fork(), 8));
        for _ in 0..if is_long() { 100 } else { 40 } {
            match rng.u8(..3) {
                0 => fleet.edit_hub(&mut rng).await,
                1 => fleet.edit_tenant(&mut rng).await,
                _ => fleet.disturb(&mut rng).await,
            }
            tokio::time::sleep(Duration::from_millis(rng.u64(..200))).await;
        }
        for tenant in &fleet.tenants {
            fleet.world.patch_spec(&tenant.path(), json!({"suspend": false})).await;
            fleet.world.label(&tenant.namespace_path(), "test", Some(&fleet.world.id)).await;
        }
        fleet.begin(Stage::Update).await;
        fleet.saboteur.relent();
        for front in &fleet.fronts {
            front.expire_watches();
        }
        assert!(fleet.saboteur.injected() > 0);
        fleet.reaches("the update", clean.after(Stage::Update)).await;
        fleet.pass(Stage::Deletion, clean).await;
    }
}
