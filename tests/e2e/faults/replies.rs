//! Requests that are refused, and replies that are lost or untrue.

use std::collections::BTreeSet;

use fastrand::Rng;
use hookherd_testbed::faults::{Call, Fault};

use super::fleet::{Fleet, HUB};
use super::life::{Clean, STAGES, Stage};
use super::seeds;

const FAULTS: [Fault; 6] = [
    Fault::LoseReply,
    Fault::Disown(504),
    Fault::Refuse(409),
    Fault::Refuse(410),
    Fault::Refuse(429),
    Fault::Refuse(500),
];

/// A conflict on the hub that no change has caused costs a deadline of waiting for that change.
fn is_slow(call: &Call, fault: Fault) -> bool {
    call.front == HUB && fault == Fault::Refuse(409)
}

/// Any fault, for one request in `odds`.
pub fn at_random(mut rng: Rng, odds: u8) -> impl FnMut(&Call) -> Option<Fault> {
    move |call| rng.choice(FAULTS).filter(|fault| rng.u8(..odds) == 0 && !is_slow(call, *fault))
}

/// One fault after the other, so that each comes up in each stage.
pub fn in_turn(seed: u64) -> impl FnMut(&Call) -> Fault + Clone + Send + 'static {
    let mut faults = FAULTS.into_iter().cycle().skip(Rng::with_seed(seed).usize(..FAULTS.len()));
    move |call| faults.find(|fault| !is_slow(call, *fault)).unwrap()
}

/// The first write of each kind to each place, dry runs included, suffers what `choose` says.
pub fn first_attempts(mut choose: impl FnMut(&Call) -> Fault) -> impl FnMut(&Call) -> Option<Fault> {
    let mut seen = BTreeSet::new();
    move |call| {
        let place = (call.front.clone(), call.method.to_string(), call.uri.path().to_owned());
        (call.method != "GET" && seen.insert(place)).then(|| choose(call))
    }
}

async fn first_attempts_fail(choose: impl FnMut(&Call) -> Fault + Clone + Send + 'static) {
    let (clean, mut fleet) = (Clean::run().await, Fleet::new().await);
    for stage in STAGES {
        let before = fleet.saboteur.injected();
        fleet.saboteur.follow(first_attempts(choose.clone()));
        fleet.pass(stage, clean).await;
        assert!(fleet.saboteur.injected() >= before + 4, "{stage:?}");
    }
}

#[tokio::test]
async fn the_first_attempt_at_each_write_fails_somehow() {
    for seed in seeds(2) {
        eprintln!("seed {seed}");
        first_attempts_fail(in_turn(seed)).await;
    }
}

#[tokio::test]
#[ignore = "belongs to the long set: see docs/guides/contributing.md"]
async fn long_set_the_first_attempt_at_each_write_fails_in_one_way() {
    let lane = async |faults: &[Fault]| {
        for &fault in faults {
            first_attempts_fail(move |_| fault).await;
            eprintln!("{fault:?}: passed");
        }
    };
    tokio::join!(lane(&FAULTS[..2]), lane(&FAULTS[2..3]), lane(&FAULTS[3..]));
}

#[tokio::test]
#[ignore = "belongs to the long set: see docs/guides/contributing.md"]
async fn long_set_any_request_may_fail_at_any_stage() {
    for seed in seeds(2) {
        eprintln!("seed {seed}");
        let (clean, mut fleet, mut rng) = (Clean::run().await, Fleet::new().await, Rng::with_seed(seed));
        for stage in STAGES {
            fleet.saboteur.follow(at_random(rng.fork(), 8));
            for front in &fleet.fronts {
                front.expire_watches();
            }
            fleet.pass(stage, clean).await;
        }
        assert!(fleet.saboteur.injected() > 0);
    }
}

#[tokio::test]
async fn a_tenant_that_cannot_take_a_write_or_a_probe_just_now_fails_no_rollout() {
    let clean = Clean::run().await;
    let mut fleet = Fleet::onboarded(clean).await;
    fleet.begin(Stage::Update).await;
    fleet.world.ready(&format!("{}/policy", crate::world::SETS), 2).await;
    let canary = fleet.tenants[0].path();
    let refuse = |fleet: &Fleet, method: &'static str, code| {
        fleet.saboteur.follow(move |call| (call.front == "a" && call.method == method).then_some(Fault::Refuse(code)));
    };
    refuse(&fleet, "PUT", 410);
    fleet.begin(Stage::Rollout).await;
    fleet.world.verdict_saying(&canary, "Unknown", "Unreachable", "does not take the write").await;
    refuse(&fleet, "POST", 429);
    fleet.world.verdict_saying(&canary, "Unknown", "Unreachable", "the probe cannot be made").await;
    fleet.saboteur.relent();
    fleet.reaches("the rollout", clean.after(Stage::Rollout)).await;
}
