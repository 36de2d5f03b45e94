//! The command line, with one module for each command.

pub mod approve;
pub mod audit;
pub mod completions;
pub mod crds;
pub mod debug;
pub mod diff;
pub mod history;
pub mod import;
pub mod interpret;
pub mod lint;
pub mod onboard;
pub mod overrides;
pub mod proxy;
pub mod purge;
pub mod rescue;
pub mod rollback;
pub mod rollout;
pub mod rotate_ca;
pub mod run;
pub mod status;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime::{Builder, Runtime};

/// Keeps Kubernetes webhook configurations right across many clusters.
#[derive(Parser)]
// A repeated flag takes its last value, so that the chart's extraArgs can replace the chart's own.
#[command(
    version,
    args_override_self = true,
    after_help = "Exit status: 0 is fine, 1 is findings or differences, 2 is could not run."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Crds(crds::Args),
    Import(import::Args),
    Lint(lint::Args),
    Onboard(onboard::Args),
    Status(status::Args),
    Diff(diff::Args),
    Audit(audit::Args),
    Purge(purge::Args),
    Approve(approve::Args),
    History(history::Args),
    Rollback(rollback::Args),
    Rollout(rollout::Args),
    Override(Box<overrides::Args>),
    Rescue(rescue::Args),
    Debug(Box<debug::Args>),
    RotateCa(rotate_ca::Args),
    Proxy(Box<proxy::Args>),
    Interpret(Box<interpret::Args>),
    Completions(completions::Args),
}

impl Cli {
    /// kubectl runs a plugin under the name kubectl-hookherd, and the help then says what a person types.
    pub fn from_environment() -> Self {
        let is_plugin =
            std::env::args_os().next().is_some_and(|name| name.to_string_lossy().ends_with("kubectl-hookherd"));
        let command = Self::command().bin_name(if is_plugin { "kubectl hookherd" } else { "hookherd" });
        Self::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            // The Lease and the health endpoints have a thread of their own, which a busy fleet cannot hold up.
            Command::Run(args) => {
                with_runtime(few_threads(), |workers| block_on(threads(1), run::run(args, workers.handle().clone())))
            }
            Command::Crds(args) => crds::run(&args),
            Command::Onboard(args) => block_on(few_threads(), onboard::run(args)),
            Command::Diff(args) => return block_on(few_threads(), diff::run(args)),
            Command::Audit(args) => return block_on(few_threads(), audit::run(args)),
            Command::Purge(args) => return block_on(few_threads(), purge::run(args)),
            Command::Approve(args) => block_on(few_threads(), approve::run(args)),
            Command::Status(args) => return block_on(few_threads(), status::run(args)),
            Command::History(args) => block_on(few_threads(), history::run(args)),
            Command::Rollback(args) => return block_on(few_threads(), rollback::run(args)),
            Command::Rollout(args) => return block_on(few_threads(), rollout::run(args)),
            Command::Rescue(args) => return block_on(few_threads(), rescue::run(args)),
            Command::Override(args) => return block_on(few_threads(), overrides::run(*args)),
            Command::Debug(args) => block_on(few_threads(), debug::run(*args)),
            Command::Completions(args) => completions::run(&args, Self::command()),
            Command::RotateCa(args) => block_on(few_threads(), rotate_ca::run(args)),
            // Passing a request between threads costs more than forwarding it.
            Command::Proxy(args) => block_on(Builder::new_current_thread(), proxy::run(*args)),
            Command::Interpret(args) => block_on(few_threads(), interpret::run(*args)),
            Command::Lint(args) => return lint::run(&args),
            Command::Import(args) => import::run(&args),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The work is waiting on sockets. More threads than this only cost memory on a large node.
fn few_threads() -> Builder {
    threads(std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4)))
}

fn threads(count: usize) -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(count);
    builder
}

fn block_on<T>(builder: Builder, command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    with_runtime(builder, |runtime| runtime.block_on(command))
}

fn with_runtime<T>(mut builder: Builder, command: impl FnOnce(&Runtime) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let runtime = builder.enable_all().build()?;
    let result = command(&runtime);
    // A DNS lookup cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    result
}
