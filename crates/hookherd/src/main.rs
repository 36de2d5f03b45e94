//! The `hookherd` command: arguments, wiring and output.

mod bundle;
mod cli;
mod cluster;
mod commands;
mod hub;
mod input;
mod installation;
mod liveness;
mod logging;
mod output;
mod reach;
mod server;
mod set_command;
mod set_name;
mod wait;

use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The system allocator takes a quarter of the controller's time in a large fleet.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Each tenant and each caller takes a socket, and a container may start with a soft limit of 1,024. Go does this too.
    let limit = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    match commands::Cli::from_environment().run() {
        Ok(code) => code,
        Err(error) => {
            output::say(format_args!("error: {error:#}"));
            ExitCode::from(2)
        }
    }
}
