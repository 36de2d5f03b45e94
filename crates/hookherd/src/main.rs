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

/// The system allocator takes a quarter of the controller's time in a large fleet.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match commands::Cli::from_environment().run() {
        Ok(code) => code,
        Err(error) => {
            output::say(format_args!("error: {error:#}"));
            ExitCode::from(2)
        }
    }
}
