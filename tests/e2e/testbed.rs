//! The testbed's own promises.

use std::process::{Command, Stdio};

use anyhow::Context;
use hookherd_testbed::tools::Tool;
use hookherd_testbed::{Process, Scratch, Signal, check, http};
use tokio::signal::unix::{SignalKind, signal};

use crate::world::{assert_says, eventually};

/// Runs one test of this binary as a process of its own.
pub fn rerun(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([test, "--exact", "--include-ignored", "--nocapture"]).env("HOOKHERD_RERUN", "1").stdin(Stdio::null());
    command
}

pub fn is_rerun() -> bool {
    std::env::var_os("HOOKHERD_RERUN").is_some()
}

#[tokio::test]
async fn nothing_is_left_behind_when_no_destructor_runs() {
    if is_rerun() {
        let etcd = hookherd_testbed::Etcd::start().await.unwrap();
        // A shell's background job inherits an ignored SIGINT, so its default action cannot be counted on.
        let mut interrupt = signal(SignalKind::interrupt()).unwrap();
        println!("\nserving {}", etcd.port);
        _ = tokio::time::timeout(std::time::Duration::from_secs(120), interrupt.recv()).await;
        std::process::exit(130);
    }
    for signal in [Signal::INT, Signal::KILL] {
        let (dir, temporary) = (Scratch::new().unwrap(), Scratch::new().unwrap());
        let mut command = rerun("testbed::nothing_is_left_behind_when_no_destructor_runs");
        let mut child = Process::spawn(command.env("TMPDIR", temporary.path()), dir.path().join("log")).unwrap();
        let announced = async || {
            child.log().lines().find_map(|line| line.strip_prefix("serving ")?.parse().ok()).context("not yet")
        };
        let port: u16 = eventually("etcd", announced).await;
        assert_eq!(http::get(port, "/health").await.unwrap().0, 200);
        child.signal(signal).unwrap();
        eventually("etcd and its folder to go", async || {
            check!(http::get(port, "/health").await.is_err() && temporary.path().read_dir()?.count() == 0)
        })
        .await;
    }
}

#[test]
fn without_binaries_or_a_way_to_fetch_them_it_says_how_to_get_them() {
    if is_rerun() {
        let error = Tool::Etcd.path().unwrap_err().to_string();
        return assert_says(&error, &["etcd", "conda-forge", "KUBEBUILDER_ASSETS"]);
    }
    let empty = Scratch::new().unwrap();
    let mut command = rerun("testbed::without_binaries_or_a_way_to_fetch_them_it_says_how_to_get_them");
    command
        .env("PATH", empty.path())
        .env("XDG_CACHE_HOME", empty.path())
        .env_remove("KUBEBUILDER_ASSETS")
        .env_remove("CARGO");
    assert_says(&String::from_utf8_lossy(&command.output().unwrap().stdout), &["1 passed"]);
}
