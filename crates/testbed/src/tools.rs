//! Finds the real programs, and installs pinned conda-forge builds of them on first use.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const KUBERNETES: [&str; 3] = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16"];
const KOPF: &str = "kopf==1.45.2";

#[derive(Clone, Copy, Debug)]
pub enum Tool {
    Etcd,
    ApiServer,
    ControllerManager,
    Kubectl,
    Helm3,
    Helm4,
    Prometheus,
    Promtool,
    Lua,
    Openssl,
    /// A Python webhook server that owes nothing to this project.
    Kopf,
}

impl Tool {
    /// The program's name, and the packages that are installed together for it.
    fn source(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Etcd => ("etcd", &KUBERNETES),
            Self::ApiServer => ("kube-apiserver", &KUBERNETES),
            Self::ControllerManager => ("kube-controller-manager", &KUBERNETES),
            Self::Kubectl => ("kubectl", &KUBERNETES),
            Self::Helm3 => ("helm", &["kubernetes-helm=3.19.0"]),
            Self::Helm4 => ("helm", &["kubernetes-helm=4.2.0"]),
            Self::Prometheus => ("prometheus", &["prometheus=2.34.0"]),
            Self::Promtool => ("promtool", &[]),
            Self::Openssl => ("openssl", &["openssl=3.6.4"]),
            Self::Kopf => ("kopf", &[]),
            // The dialect of Argo CD's health checks.
            Self::Lua => ("lua", &["lua=5.1.5"]),
        }
    }

    /// From `KUBEBUILDER_ASSETS` if it is there, and otherwise from the cache.
    pub fn path(self) -> Result<PathBuf> {
        let (program, packages) = self.source();
        if let Some(assets) = env::var_os("KUBEBUILDER_ASSETS").filter(|assets| !assets.is_empty()) {
            let path = Path::new(&assets).join(program);
            // One file cannot be both versions of Helm.
            if path.is_file() && program != "helm" {
                return Ok(path);
            }
            ensure!(!matches!(self, Self::Etcd | Self::ApiServer), "KUBEBUILDER_ASSETS is set, and has no {program}");
        }
        match (packages, on_path(program)) {
            _ if matches!(self, Self::Kopf) => {
                Ok(cached(&KOPF.replace("==", "-"), from_pypi)?.join("bin").join(program))
            }
            ([], Some(path)) => Ok(path),
            ([], None) => Ok(cached(program, from_debian)?.join("usr/bin").join(program)),
            _ => {
                let name = packages.join("_").replace('=', "-");
                Ok(cached(&name, |prefix| from_conda(program, packages, prefix))?.join("bin").join(program))
            }
        }
    }

    /// The 34 of Kubernetes 1.34.
    pub fn kubernetes_minor() -> Result<u32> {
        let version = String::from_utf8(Self::ApiServer.command()?.arg("--version").output()?.stdout)?;
        version.split('.').nth(1).and_then(|minor| minor.parse().ok()).context("kube-apiserver has no version")
    }

    pub fn command(self) -> Result<Command> {
        self.path().map(Command::new)
    }
}

fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    Ok(base.or_else(|| Some(env::home_dir()?.join(".cache"))).context("set HOME or XDG_CACHE_HOME")?.join("hookherd"))
}

fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(program)).find(|path| path.is_file())
}

/// A folder of the cache, which `install` fills once, however many threads and processes ask.
fn cached(name: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache()?;
    let prefix = cache.join(name);
    let complete = prefix.join(".complete");
    if complete.exists() {
        return Ok(prefix);
    }
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?;
    if !complete.exists() {
        // What an interrupted installation left behind.
        _ = fs::remove_dir_all(&prefix);
        install(&prefix)?;
        File::create(complete)?;
    }
    Ok(prefix)
}

/// The installer is built on first use, in a target folder of its own, since `cargo run` may hold the lock on the workspace's.
fn from_conda(program: &str, packages: &[&str], prefix: &Path) -> Result<()> {
    eprintln!("installing {} into {}", packages.join(", "), prefix.display());
    let mut install = crate::controller::cargo();
    install.args(["run", "--quiet", "--locked", "--manifest-path=tests/conda-install/Cargo.toml"]);
    install.args(["--target-dir=target/conda-install", "--"]).arg(cache()?.join("conda")).arg(prefix).args(packages);
    run(&mut install).with_context(|| {
        format!(
            "{program} is needed, and cannot be fetched from conda-forge. Set KUBEBUILDER_ASSETS to a folder that has it, such as \
             the one that `setup-envtest use -p path` prints"
        )
    })
}

/// conda-forge has no promtool. Debian's package is unpacked, not installed, which needs no root and starts no service.
fn from_debian(prefix: &Path) -> Result<()> {
    fs::create_dir_all(prefix)?;
    let script = "{ apt-get download promtool || apt-get download prometheus; } && dpkg-deb -x ./*.deb . && rm ./*.deb";
    run(Command::new("sh").args(["-c", script]).current_dir(prefix))
        .context("promtool is needed: put it on PATH, or on Debian run `apt-get update` so that it can be fetched")
}

fn from_pypi(prefix: &Path) -> Result<()> {
    run(Command::new("python3").args(["-m", "venv"]).arg(prefix))
        .context("kopf is needed, and takes python3 with venv")?;
    run(Command::new(prefix.join("bin/pip")).args(["install", "--quiet", KOPF]))
}

fn run(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    ensure!(
        output.status.success(),
        "{} failed: {}",
        command.get_program().display(),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
