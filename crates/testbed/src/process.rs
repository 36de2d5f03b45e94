//! Child processes and folders that never outlive this process.
//!
//! Destructors do not run for statics, on Ctrl-C or on `kill -9`. So each has a small shell beside it, waiting on a pipe
//! that closes when this process ends for any reason, and then cleaning up.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

struct Undertaker(Child);

impl Undertaker {
    /// `script` gets `argument` as `$0`.
    fn hire(script: &str, argument: &str) -> Result<Self> {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read -r dismissed || {{ {script}; }}"), argument]);
        // In a group of its own, Ctrl-C does not reach it.
        Ok(Self(shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }
}

impl Drop for Undertaker {
    fn drop(&mut self) {
        _ = self.0.stdin.take().map(|mut pipe| pipe.write_all(b"\n"));
        _ = self.0.wait();
    }
}

pub struct Process {
    child: Child,
    log: PathBuf,
    undertaker: Option<Undertaker>,
}

impl Process {
    /// Appends the command's output to `log`.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let file = File::options().create(true).append(true).open(&log)?;
        command.process_group(0).stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
        let mut process = Self { child, log, undertaker: None };
        process.undertaker = Some(Undertaker::hire(r#"kill -9 "$0""#, &process.id().to_string())?);
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        anyhow::ensure!(self.exited()?.is_none(), "the process has ended already:\n{}", self.log_tail());
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn exited(&mut self) -> Result<Option<ExitStatus>> {
        let status = self.child.try_wait()?;
        // Its id may now be given to another process.
        self.undertaker.take_if(|_| status.is_some());
        Ok(status)
    }

    /// The most memory that it has had resident, in MiB.
    pub fn peak_memory(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
        Ok(line.trim_end_matches("kB").trim().parse::<u64>()? >> 10)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(40)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        self.undertaker = None;
        _ = self.child.wait();
    }
}

/// A temporary folder.
pub struct Scratch {
    dir: TempDir,
    _undertaker: Undertaker,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("hookherd-").tempdir()?;
        // The pause lets the servers that write there die first.
        let undertaker = Undertaker::hire(r#"sleep 0.3; rm -rf "$0""#, &dir.path().to_string_lossy())?;
        Ok(Self { dir, _undertaker: undertaker })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path().join(name);
        fs::write(&path, content)?;
        Ok(path)
    }
}
