//! `cargo fanout [SCENARIO]...`: the figures of docs/performance.md. Without an argument, all of them.

mod change;
mod distant;
mod fleet;
mod hub;
mod large;
mod plot;
mod real;
mod sets;
mod sizes;
mod times;
mod usage;
mod watches;

use anyhow::{Context, Result, bail};
use hookherd_testbed::build_hookherd;

use self::plot::Plot;

const SCENARIOS: [&str; 6] = ["servers", "fleet", "distant", "large", "sizes", "churn"];

#[tokio::main]
async fn main() -> Result<()> {
    let mut names: Vec<_> = std::env::args().skip(1).collect();
    match &names[..] {
        [name, file] if name == large::STAND_IN => return large::serve(file.into()).await,
        [] => names = SCENARIOS.map(str::to_owned).into(),
        _ => {}
    }
    let runs = std::env::var("RUNS").map_or(Ok(20), |text| text.parse()).context("RUNS is not a number")?;
    let sizes = std::env::var("TENANTS").unwrap_or_else(|_| "100,1000,10000".to_owned());
    let sizes =
        sizes.split(',').map(str::parse).collect::<Result<Vec<_>, _>>().context("TENANTS is not a list of numbers")?;
    let binary = std::env::var_os("HOOKHERD_BINARY").map_or_else(build_hookherd, |path| Ok(path.into()))?;
    let mut plot = Plot::default();
    for name in names {
        match name.as_str() {
            "servers" => real::servers(&binary, runs, &mut plot).await?,
            "fleet" => real::fleet(&binary, runs, &mut plot).await?,
            "distant" => distant::distant(&binary, runs).await?,
            "large" => large::large(&binary, &sizes, runs).await?,
            "sizes" => sizes::sizes(&binary, runs).await?,
            "churn" => real::churn(&binary).await?,
            _ => {
                bail!("usage: [RUNS=20] [TENANTS=100,1000,10000] [PLOT=FILE] cargo fanout [{}]...", SCENARIOS.join("|"))
            }
        }
    }
    std::env::var_os("PLOT").map_or(Ok(()), |file| Ok(std::fs::write(file, plot.svg())?))
}
