//! The controller dies right after a write, without learning its outcome.

use std::cell::Cell;

use super::fleet::Fleet;
use super::life::{Clean, STAGES};

#[tokio::test]
async fn a_kill_after_every_write() {
    let (clean, mut fleet) = (Clean::run().await, Fleet::new().await);
    for stage in STAGES {
        (fleet.lifespan, fleet.kills) = (Some(1), 0);
        fleet.saboteur.allow_writes(Some(1));
        fleet.pass(stage, clean).await;
        eprintln!("{stage:?}: {} kills", fleet.kills);
        assert!(fleet.kills >= 4, "{stage:?} took only {} writes", fleet.kills);
    }
}

/// Unlike above, the controller that dies has a past, and the next one runs undisturbed.
#[tokio::test]
#[ignore = "belongs to the long set: see docs/guides/contributing.md"]
async fn long_set_one_kill_after_the_nth_write_of_each_stage_for_every_n() {
    let (clean, next) = (Clean::run().await, Cell::new(1));
    let lane = async || loop {
        let (n, mut fleet) = (next.replace(next.get() + 1), Fleet::new().await);
        for stage in STAGES {
            fleet.saboteur.allow_writes(Some(n));
            fleet.pass(stage, clean).await;
        }
        eprintln!("write {n}: killed in {} stages", fleet.kills);
        if fleet.kills == 0 {
            return assert!(n > 4);
        }
    };
    tokio::join!(lane(), lane(), lane());
}
