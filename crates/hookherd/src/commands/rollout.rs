use std::process::ExitCode;

use anyhow::{Context, ensure};
use hookherd_api::{CommandAction, Reason, WebhookSet};
use kube::ResourceExt;

use crate::cli::object_name;
use crate::cluster::ClusterArgs;
use crate::hub::Hub;
use crate::output::{plain, say};
use crate::{set_command, set_name};

/// Promote, pause, resume or retry a set's rollout, with no edit to its spec
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hookherd rollout pause images\n  hookherd rollout promote images --full")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    /// How long to wait for the controller. The command is stored regardless
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s")]
    timeout: humantime::Duration,
    #[command(flatten)]
    hub: ClusterArgs,
}

#[derive(clap::Args)]
struct Target {
    #[arg(value_parser = object_name, help = set_name::HELP)]
    set: String,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Open the next wave now, or have a wave that only warns enforce. In the last wave, make the revision stable
    Promote {
        #[command(flatten)]
        target: Target,
        /// Open all the remaining waves
        #[arg(long)]
        full: bool,
    },
    /// Open no further wave. Drift is still repaired, and a failure is still rolled back
    Pause(Target),
    /// Go on after a pause. The wave's soak or deadline starts again
    Resume(Target),
    /// Deliver the spec's revision again, from the first wave, after a failed rollout or a rollback
    Retry(Target),
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let hub = Hub::connect(&args.hub).await?;
    let (Verb::Promote { target, .. } | Verb::Pause(target) | Verb::Resume(target) | Verb::Retry(target)) = &args.verb;
    let set = set_name::find(&hub, &target.set).await?;
    let action = action(&args.verb, &set)?;
    let Some(set) = set_command::send(&hub, &set, action, *args.timeout).await? else { return Ok(ExitCode::FAILURE) };
    if let Some(ready) = set.status.as_ref().and_then(|status| status.conditions.ready()) {
        say(plain(&format!("WebhookSet {} is now {}: {}", set.name_any(), ready.reason, ready.message)));
    }
    Ok(ExitCode::SUCCESS)
}

/// Refuses a command that would do nothing.
fn action(verb: &Verb, set: &WebhookSet) -> anyhow::Result<CommandAction> {
    let name = set.name_any();
    let status = set.status.as_ref().filter(|status| status.observed_generation == set.metadata.generation);
    let status = status.with_context(|| format!("no controller has answered this spec of WebhookSet {name} yet"))?;
    let is_halted = status.conditions.ready().is_some_and(|ready| ready.reason == Reason::RolloutHalted);
    let has_failed = is_halted || status.rollback.is_some();
    let running = || {
        ensure!(
            !has_failed,
            "the revision of WebhookSet {name} has failed or was rolled back: run `hookherd rollout retry {name}`"
        );
        status.rollout.as_ref().with_context(|| format!("WebhookSet {name} has no rollout under way"))
    };
    Ok(match verb {
        Verb::Promote { full, .. } => match status.rollout.as_ref().filter(|rollout| rollout.violations.is_some()) {
            Some(warning) => CommandAction::Promote { wave: warning.wave, full: *full, enforce: true },
            None => CommandAction::Promote { wave: running()?.wave, full: *full, enforce: false },
        },
        Verb::Pause(_) => running().map(|_| CommandAction::Pause)?,
        Verb::Resume(_) => running().map(|_| CommandAction::Resume)?,
        Verb::Retry(_) => {
            ensure!(has_failed, "WebhookSet {name} has neither a failed rollout nor a rollback");
            CommandAction::Retry
        }
    })
}
