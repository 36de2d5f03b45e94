//! The whole controller, simulated: both planners, a few tenants, a virtual clock, and random edits and faults.
//!
//! The seeds are fixed. `PROPTEST_CASES` runs more histories for each, and `HOOKHERD_SEED` chooses other seeds. A failing
//! history is shrunk and printed with the controller's last writes; keep it in `incidents.rs` once it is fixed.
#![allow(clippy::unwrap_used, clippy::panic)]

mod backend;
mod cluster;
mod fleet;
mod history;
mod hub;
mod incidents;
mod invariants;
mod resource_manager;
mod set_loop;
mod tenant_loop;
mod world;

use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use crate::fleet::Fleet;

fn number(variable: &str, default: u32) -> u32 {
    std::env::var(variable)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")))
}

/// The histories are split over two tests, so that they use two cores.
fn run_histories(half: u64) {
    let mut runner = TestRunner::new(Config {
        cases: number("PROPTEST_CASES", 100),
        rng_seed: RngSeed::Fixed(2 * u64::from(number("HOOKHERD_SEED", 1)) + half),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..Config::default()
    });
    match runner.run(&history::history(), |history| Fleet::run(&history).map_err(TestCaseError::fail)) {
        Ok(()) => {}
        Err(TestError::Fail(violation, history)) => panic!("{history:?}breaks an invariant: {violation}"),
        Err(TestError::Abort(why)) => panic!("{why}"),
    }
}

#[test]
fn the_invariants_hold_in_random_histories() {
    run_histories(0);
}

#[test]
fn the_invariants_hold_in_more_random_histories() {
    run_histories(1);
}
