//! `cargo fanout [servers] [fleet] [sizes] [churn]`: the figures of docs/performance.md. Without an argument, all of them.

mod change;
mod fleet;
mod plot;
mod scenarios;
mod sizes;
mod times;
mod usage;

use anyhow::{Context, Result, bail};
use hookherd_testbed::build_hookherd;

use self::plot::Plot;

#[tokio::main]
async fn main() -> Result<()> {
    let mut names: Vec<String> = std::env::args().skip(1).collect();
    if names.is_empty() {
        names = ["servers", "fleet", "sizes", "churn"].map(str::to_owned).into();
    }
    let runs = std::env::var("RUNS").map_or(Ok(20), |text| text.parse()).context("RUNS is not a number")?;
    let binary = std::env::var_os("HOOKHERD_BINARY").map_or_else(build_hookherd, |path| Ok(path.into()))?;
    let mut plot = Plot::default();
    for name in names {
        match name.as_str() {
            "servers" => scenarios::servers(&binary, runs, &mut plot).await?,
            "fleet" => scenarios::fleet(&binary, runs, &mut plot).await?,
            "sizes" => sizes::sizes(&binary, runs).await?,
            "churn" => scenarios::churn(&binary).await?,
            _ => bail!("usage: [RUNS=20] [PLOT=FILE] cargo fanout [servers] [fleet] [sizes] [churn]"),
        }
    }
    std::env::var_os("PLOT").map_or(Ok(()), |file| Ok(std::fs::write(file, plot.svg())?))
}
