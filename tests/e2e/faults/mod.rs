//! After any fault, the fleet reaches the state of a clean run, stays there without writes, and its status is true.
//!
//! The long set is the ignored tests, and the further seeds and steps that `HOOKHERD_FAULTS=long` gives the others.
//! `HOOKHERD_SEED` chooses other dice.

mod chaos;
mod fleet;
mod kills;
mod life;
mod replies;
mod restore;
mod shoots;
mod state;
mod watches;

fn is_long() -> bool {
    match std::env::var("HOOKHERD_FAULTS").as_deref() {
        Ok("long") => true,
        Ok("quick" | "") | Err(_) => false,
        Ok(other) => panic!("HOOKHERD_FAULTS is {other}, and must be quick or long"),
    }
}

/// One seed in the quick set, and `long` of them in the long one.
fn seeds(long: u64) -> std::ops::Range<u64> {
    let first = std::env::var("HOOKHERD_SEED").map_or(1, |seed| seed.parse().expect("HOOKHERD_SEED must be a number"));
    first..first + if is_long() { long } else { 1 }
}
