//! `conda-install CACHE PREFIX PACKAGE...` installs packages from conda-forge, so that a machine needs no conda of its own.

use std::path::PathBuf;

use anyhow::{Context, Result};
use rattler::install::Installer;
use rattler::package_cache::PackageCache;
use rattler_conda_types::{Channel, ChannelConfig, MatchSpec, ParseStrictness, Subdir};
use rattler_repodata_gateway::Gateway;
use rattler_solve::{SolverImpl, SolverTask, resolvo};
use rattler_virtual_packages::{VirtualPackage, VirtualPackageOverrides};

#[tokio::main]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let mut path = || arguments.next().map(PathBuf::from).context("usage: conda-install CACHE PREFIX PACKAGE...");
    let cache = path()?;
    let prefix = path()?;
    let specs = arguments.map(|spec| MatchSpec::from_str(&spec, ParseStrictness::Lenient));
    let specs = specs.collect::<Result<Vec<_>, _>>()?;

    let channel = Channel::from_str("conda-forge", &ChannelConfig::default_with_root_dir(cache.clone()))?;
    let platforms = [Subdir::current().context("conda-forge has nothing for this platform")?, Subdir::NoArch];
    let gateway = Gateway::builder().with_cache_dir(cache.join("repodata")).finish();
    let found = gateway.query([channel], platforms, specs.clone()).recursive(true).await?;

    let machine = VirtualPackage::detect(&VirtualPackageOverrides::default(), None)?;
    let virtual_packages = machine.into_iter().map(Into::into).collect();
    let task = SolverTask { specs, virtual_packages, ..SolverTask::from_iter(&found.repodata) };
    let packages = resolvo::Solver.solve(task)?.records;
    Installer::new().with_package_cache(PackageCache::new(cache.join("packages"))).install(prefix, packages).await?;
    Ok(())
}
