//! The controller's picture of a cluster is old, has a gap, or cannot be had.

use std::time::Duration;

use hookherd_testbed::faults::Flow;
use hookherd_testbed::{Mode, check, wait};
use serde_json::json;

use super::fleet::{Fleet, Policy};
use super::life::{Clean, STAGES, Stage};
use crate::world::*;

const TIMEOUT: &str = "/webhooks/0/timeoutSeconds";

impl Fleet {
    /// Deletes an object in tenant `a`, which must come back as it was before the update.
    async fn repairs_from_memory(&self) {
        let (a, hooks) = (&self.tenants[0], self.world.validating());
        a.api.delete(&a.object_path(&hooks)).await.unwrap();
        a.has(&hooks, TIMEOUT, json!(Policy::FIRST.timeout)).await;
    }
}

#[tokio::test]
async fn writes_from_a_stale_picture_of_the_hub_are_refused_and_made_anew() {
    let clean = Clean::run().await;
    let mut fleet = Fleet::onboarded(clean).await;
    let conflicts = |fleet: &Fleet| fleet.world.hub_requests().iter().filter(|it| it.code == 409).count();
    let before = conflicts(&fleet);
    fleet.hub_front().set(Flow::Hold);
    fleet.begin(Stage::Update).await;
    fleet.world.label(&fleet.tenants[0].path(), "unseen", Some("yes")).await;
    fleet.repairs_from_memory().await;
    eventually("a conflict", async || check!(conflicts(&fleet) > before)).await;
    fleet.hub_front().set(Flow::Pass);
    fleet.reaches("the update", clean.after(Stage::Update)).await;
}

#[tokio::test]
#[ignore = "belongs to the long set: see docs/guides/contributing.md"]
async fn long_set_every_watch_lags_through_a_whole_life() {
    let (clean, mut fleet) = (Clean::run().await, Fleet::new().await);
    for (front, lag) in fleet.fronts.iter().zip([50, 700, 300]) {
        front.set(Flow::Slow(Duration::from_millis(lag)));
    }
    for stage in STAGES {
        fleet.pass(stage, clean).await;
    }
}

#[tokio::test]
async fn a_watch_misses_a_delete_and_a_create() {
    let clean = Clean::run().await;
    let mut fleet = Fleet::onboarded(clean).await;

    // In a tenant, a copy with our marks and the same generation takes the place of our object.
    let (a, hooks) = (&fleet.tenants[0], fleet.world.validating());
    let mut copy = a.object(&hooks).await.unwrap();
    fleet.fronts[0].set(Flow::Drop);
    a.api.delete(&a.object_path(&hooks)).await.unwrap();
    copy["metadata"]["resourceVersion"].take();
    *copy.pointer_mut(TIMEOUT).unwrap() = json!(1);
    a.api.create(&copy).await.unwrap();
    assert_eq!(fleet.rest().await["objects"]["<id>-hooks-a"].pointer(TIMEOUT), Some(&json!(1)), "it was seen");
    fleet.fronts[0].expire_watches();
    fleet.reaches("the repair", clean.after(Stage::Onboarding)).await;

    // On the hub, the new set and the new tenant have the names and the generations of the old.
    fleet.hub_front().set(Flow::Drop);
    fleet.world.erase(&format!("{SETS}/policy")).await;
    fleet.world.erase(&fleet.tenants[1].path()).await;
    fleet.begin(Stage::Update).await;
    fleet.onboard(&fleet.tenants[1]).await;
    fleet.hub_front().expire_watches();
    fleet.reaches("the update", clean.after(Stage::Update)).await;
}

#[tokio::test]
#[ignore = "belongs to the long set: see docs/guides/contributing.md"]
async fn long_set_the_hub_is_down_for_a_minute() {
    let clean = Clean::run().await;
    let outage = async |mode| {
        let mut fleet = Fleet::onboarded(clean).await;
        fleet.world.hub_relay.set(mode);
        fleet.begin(Stage::Update).await;
        for _ in 0..3 {
            fleet.repairs_from_memory().await;
            wait::stays(Duration::from_secs(20), "the tenants' objects", async || {
                tokio::time::sleep(A_WHILE).await;
                check!(fleet.state().await?["objects"] == clean.after(Stage::Onboarding)["objects"])
            })
            .await
            .unwrap();
        }
        fleet.world.hub_relay.set(Mode::Pass);
        fleet.reaches("the update", clean.after(Stage::Update)).await;
    };
    tokio::join!(outage(Mode::Fail), outage(Mode::Hang));
}
