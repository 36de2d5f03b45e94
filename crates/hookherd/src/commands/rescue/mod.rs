//! The way out that needs neither the hub nor a controller.

mod cluster;
mod undo;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use hookherd_api::Reason;
use hookherd_manifest::pause;
use jiff::{SignedDuration, Timestamp};

use self::cluster::{Change, Rescue};
use crate::cli::{duration, object_name, reason};
use crate::output::{self, plain, say, several};
use crate::reach::{self, Parallel};
use crate::set_name;

/// The controller ignores a pause that seems too long to it, and its clock may be behind ours.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_mins(5);

/// Disable a set's webhooks and policies straight in the tenants, with no hub and no controller
///
/// It also pauses their repair. Once the pause has ended and the backend answers, the controller restores them. The command
/// exits with 1 if it missed a cluster.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hookherd rescue images --all-contexts --for 2h --reason 'backend and hub are down'
  hookherd rescue check.example.com --context prod-eu --context prod-us --for 30m --reason testing --dry-run
  hookherd rescue images --all-contexts --undo")]
pub struct Args {
    #[arg(value_parser = object_name, help = set_name::HELP)]
    set: String,
    /// How long the webhooks stay disabled, up to 24h
    #[arg(long = "for", value_name = "DURATION", value_parser = duration, required_unless_present = "undo")]
    lasts: Option<SignedDuration>,
    /// Why, for whoever finds it later
    #[arg(long, value_parser = reason, required_unless_present = "undo")]
    reason: Option<String>,
    /// Enable the webhooks again, and end the pause. A cluster whose backend is seen not to answer is left as it is
    #[arg(long)]
    undo: bool,
    /// Undo it without a check, even if requests will fail again
    #[arg(long, requires = "undo")]
    force: bool,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
    /// A tenant's context in the kubeconfig. Repeatable [default: the current context]
    #[arg(long, visible_alias = "contexts", value_name = "NAME", value_delimiter = ',')]
    context: Vec<String>,
    /// Every context of the kubeconfig
    #[arg(long, conflicts_with = "context")]
    all_contexts: bool,
    /// The kubeconfig with the tenants' contexts [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    parallel: Parallel,
}

impl Args {
    fn change(&self) -> anyhow::Result<Change> {
        let Some((lasts, reason)) = self.lasts.zip(self.reason.clone()).filter(|_| !self.undo) else {
            return Ok(Change::Undo { force: self.force });
        };
        ensure!(lasts <= pause::LONGEST, "--for may be at most 24h: run the command again if you need longer");
        let until = Timestamp::now() + lasts.min(pause::LONGEST - CLOCK_MARGIN);
        Ok(Change::Disable { until: until.round(jiff::Unit::Second).context("--for is too long")?, reason })
    }
}

pub async fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let rescue = Rescue { name: args.set.clone(), change: args.change()?, is_dry_run: args.dry_run };
    let kubeconfig = crate::cluster::read(args.kubeconfig.as_ref())?;
    if args.context.is_empty() && !args.all_contexts {
        args.context.push(kubeconfig.current_context().context("cannot use the kubeconfig")?);
    }
    let contexts = crate::cluster::contexts(&kubeconfig, &args.context)?;
    let visit = async |(context, config): &(String, _)| {
        let client = crate::reach::connect_context(config).await?;
        // Each line comes as soon as it is true, since a cluster that hangs keeps the command waiting.
        rescue.in_cluster(&client, |line| _ = output::data(&(plain(&format!("{context}: {line}")) + "\n"))).await
    };
    let results = args.parallel.each(contexts.iter().map(visit)).await;

    let done = results.iter().filter(|result| **result == Ok(true)).count();
    let missed: Vec<_> =
        contexts.iter().zip(&results).filter_map(|((name, _), it)| Some((name, it.as_ref().err()?))).collect();
    let without = contexts.len() - done - missed.len();
    let name = &args.set;
    ensure!(
        done + missed.len() > 0,
        "hookherd has delivered no set or webhook named {name} to {}: name the tenants with --context or --all-contexts",
        several(without, "context")
    );
    let state = match &rescue.change {
        Change::Disable { until, .. } => format!("disabled until {until}"),
        Change::Undo { .. } => "enabled".to_owned(),
    };
    let verb = if args.dry_run { "would be" } else { "is" };
    let counts = format!("{} missed, {without} without it", missed.len());
    match done {
        0 if without > 0 => say(format_args!("{name} {verb} {state} in no context: check the name. {counts}")),
        0 => say(format_args!("{name} {verb} {state} in no context; {counts}")),
        _ => say(format_args!("{name} {verb} {state} in {}; {counts}", several(done, "context"))),
    }
    for (context, why) in &missed {
        say(plain(&format!("missed {context}: {why}")));
    }
    let unreached =
        missed.iter().filter(|(_, why)| !matches!(why.reason, Reason::BackendDown | Reason::ParamMissing)).count();
    Ok(reach::exit_code(!missed.is_empty(), unreached, contexts.len()))
}
