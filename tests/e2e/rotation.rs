//! A rotation fails no request. The webhooks fail closed, and every call makes a new TLS connection.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use hookherd_pki::Certificate;
use hookherd_testbed::{Api, Backend, Mode, check, fixtures, wait};
use serde_json::{Value, json};

use crate::world::ca::{Served, certificates};
use crate::world::*;

struct Fleet {
    world: World,
    tenants: [Tenant; 2],
    configuration: Value,
    set: String,
}

impl Fleet {
    /// The backend is apart from the world, so that it keeps serving while that is changed.
    async fn start(keep_previous: &str) -> (Self, Backend) {
        let (world, backend) = (World::new().await, Backend::start().await.unwrap());
        let (tenants, configuration) = ([world.tenant("a", 0).await, world.tenant("b", 1).await], world.validating());
        let spec =
            json!({"endpoint": {"mode": "URL", "url": backend.url("")}, "ca": world.managed(json!({}), keep_previous)});
        let set = world.set("policy", &[&configuration], spec).await;
        backend.serve(&world.served().await.pair).unwrap();
        world.ready(&set, 2).await;
        for tenant in &tenants {
            tenant.denies(&world.id).await;
        }
        (Self { world, tenants, configuration, set }, backend)
    }

    /// Runs `story` while requests flow in each tenant, and until each has had `least`. The backend takes a new serving
    /// certificate at once. Returns the failures.
    async fn under_traffic(
        &mut self,
        backend: &Backend,
        least: usize,
        story: impl AsyncFnOnce(&mut Self),
    ) -> Vec<String> {
        let (is_over, failures, finished) = (Cell::new(false), RefCell::new(Vec::new()), Cell::new(0));
        let (hub, secret, subject) =
            (self.world.hub.clone(), self.world.serving_path(), fixtures::subject(&self.world.id, "allow"));
        let flow = async |api: Api| {
            for count in 1..=100_000 {
                match api.try_create(&subject).await {
                    Ok(_) => tokio::time::sleep(Duration::from_millis(5)).await,
                    Err(error) => failures.borrow_mut().push(format!("{error:#}")),
                }
                if is_over.get() && count >= least {
                    return finished.set(finished.get() + 1);
                }
            }
            panic!("the story did not end");
        };
        let mount = async {
            while finished.get() < 2 {
                backend.serve(&Served::read(&hub, &secret).await.unwrap().pair).unwrap();
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
        };
        let [one, two] = self.tenants.each_ref().map(|tenant| flow(tenant.api.clone()));
        let story = async {
            story(self).await;
            is_over.set(true);
        };
        tokio::join!(one, two, mount, story);
        failures.into_inner()
    }

    /// Waits until the first tenant has a new CA beside `old`.
    async fn published(&self, old: &Certificate) -> Certificate {
        eventually("a new CA", async || match &certificates(&self.tenants[0].bundle(&self.configuration).await)[..] {
            [new, kept] if kept == old => Ok(new.clone()),
            other => anyhow::bail!("{} certificates", other.len()),
        })
        .await
    }

    async fn held(&self, old: &Certificate) {
        self.world.ca_trusted(&self.set, "False", &format!("{}/b. The serving", self.tenants[1].namespace)).await;
        wait::stays(A_WHILE * 2, "the old certificate", async || check!(self.world.served().await.ca == *old))
            .await
            .unwrap();
    }

    async fn switched(&self, new: &Certificate) {
        eventually("the switch", async || check!(self.world.served().await.ca == *new)).await;
    }

    async fn dropped(&self, new: &Certificate) {
        for tenant in &self.tenants {
            tenant.trusts(&self.configuration, &[new]).await;
        }
        self.world.ca_trusted(&self.set, "True", "").await;
    }

    async fn crash(&mut self) {
        self.world.kill();
        self.world.start(&[]).await;
    }
}

#[tokio::test]
async fn a_full_rotation_fails_no_request_and_waits_for_a_tenant_that_is_cut_off() {
    let (mut fleet, backend) = Fleet::start("5s").await;
    let story = async |fleet: &mut Fleet| {
        let first = fleet.world.served().await.ca;
        fleet.world.rotate_ca("policy").await.ok();
        let second = fleet.published(&first).await;
        fleet.switched(&second).await;
        fleet.dropped(&second).await;

        fleet.tenants[1].relay.set(Mode::Fail);
        fleet.world.rotate_ca("policy").await.ok();
        let third = fleet.published(&second).await;
        fleet.held(&second).await;
        fleet.tenants[1].relay.set(Mode::Pass);
        fleet.switched(&third).await;
        fleet.dropped(&third).await;
    };
    assert_eq!(fleet.under_traffic(&backend, 1000, story).await, [""; 0]);
    fleet.world.rests_across_restart(&fleet.tenants.each_ref()).await;
}

#[tokio::test]
async fn by_default_the_switch_waits_for_api_servers_that_are_late_to_use_the_new_ca() {
    let (fleet, _backend) = Fleet::start("24h").await;
    let old = fleet.world.served().await.ca;
    fleet.world.rotate_ca("policy").await.ok();
    let new = fleet.published(&old).await;
    fleet.tenants[1].trusts(&fleet.configuration, &[&new, &old]).await;
    fleet.world.ready(&fleet.set, 2).await;
    wait::stays(A_WHILE * 4, "the old certificate", async || check!(fleet.world.served().await.ca == old))
        .await
        .unwrap();
    fleet.world.patch_spec(&fleet.set, json!({"ca": {"keepPrevious": "1h"}})).await;
    fleet.switched(&new).await;
}

/// The control: the same traffic does notice a switch that comes early.
#[tokio::test]
async fn switching_before_a_tenant_has_the_new_ca_fails_requests() {
    let (mut fleet, backend) = Fleet::start("1h").await;
    let story = async |fleet: &mut Fleet| {
        fleet.tenants[1].relay.set(Mode::Fail);
        let old = fleet.world.served().await.ca;
        fleet.world.rotate_ca("policy").await.ok();
        let new = fleet.published(&old).await;
        // The hub forgets the laggard, so nothing holds the switch.
        fleet.world.stop().await;
        fleet.world.erase(&fleet.tenants[1].path()).await;
        fleet.world.start(&[]).await;
        fleet.switched(&new).await;
        tokio::time::sleep(A_WHILE).await;
    };
    let failures = fleet.under_traffic(&backend, 1, story).await;
    assert!(
        !failures.is_empty() && failures.iter().all(|failure| failure.contains("unknown authority")),
        "{failures:?}"
    );
}

#[tokio::test]
async fn every_phase_survives_a_crash_and_so_does_the_loss_of_the_key() {
    let (mut fleet, backend) = Fleet::start("5s").await;
    let story = async |fleet: &mut Fleet| {
        let first = fleet.world.served().await.ca;
        fleet.tenants[1].relay.set(Mode::Fail);
        fleet.world.rotate_ca("policy").await.ok();
        fleet.crash().await;
        let second = fleet.published(&first).await;
        fleet.crash().await;
        fleet.held(&first).await;
        fleet.tenants[1].relay.set(Mode::Pass);
        fleet.tenants[1].trusts(&fleet.configuration, &[&second, &first]).await;
        fleet.crash().await;
        fleet.switched(&second).await;
        fleet.crash().await;
        fleet.dropped(&second).await;
        fleet.crash().await;

        // A reinstall: of the controller's own objects, nothing is left.
        fleet.world.kill();
        fleet.tenants[1].relay.set(Mode::Fail);
        for kind in ["secrets", "configmaps"] {
            let collection = format!("/api/v1/namespaces/{}/{kind}", fleet.world.id);
            for object in fleet.world.hub.list(&collection).await.unwrap() {
                if let Some(name) = object["metadata"]["name"].as_str().filter(|name| name.starts_with("hookherd-")) {
                    fleet.world.hub.delete(&format!("{collection}/{name}")).await.unwrap();
                }
            }
        }
        fleet.world.start(&[]).await;
        let third = fleet.published(&second).await;
        fleet.held(&second).await;
        fleet.tenants[1].relay.set(Mode::Pass);
        fleet.switched(&third).await;
        fleet.dropped(&third).await;
    };
    assert_eq!(fleet.under_traffic(&backend, 1000, story).await, [""; 0]);
}
