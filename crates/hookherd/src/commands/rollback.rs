use std::process::ExitCode;

use anyhow::{Context, ensure};
use hookherd_api::{CommandAction, Reason, State, TenantProblem};
use hookherd_plan::model::{SetView, TenantSummary};
use kube::ResourceExt;

use super::history;
use crate::cli::object_name;
use crate::cluster::ClusterArgs;
use crate::hub::Hub;
use crate::installation::InstallationArgs;
use crate::output::{plain, say};
use crate::wait::Waiting;
use crate::{set_command, set_name};

/// Return every tenant to the previous stable revision at once
///
/// That holds until the set's spec changes, so applying the same file again does not undo it. The command exits with 1 if
/// it could not reach every tenant.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hookherd rollback images\n  hookherd rollback images --to 5c0f6a1be7d2")]
pub struct Args {
    #[arg(value_parser = object_name, help = set_name::HELP)]
    set: String,
    /// Return to this revision of `hookherd history`
    #[arg(long, value_name = "REVISION")]
    to: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    hub: ClusterArgs,
    #[command(flatten)]
    installation: InstallationArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let hub = Hub::connect(&args.hub).await?;
    let set = set_name::find(&hub, &args.set).await?;
    let name = set.name_any();
    let view = SetView::new(&set)?;
    let installation = args.installation.find(&hub, std::slice::from_ref(&set)).await?;
    let record = installation.record(&name)?;
    // Two people who both run this must not go back two revisions.
    let earlier = view.manual_rollback_in(record).filter(|_| args.to.is_none());
    let to = match args.to.as_ref().or(earlier.and_then(|rollback| rollback.to.as_ref())) {
        Some(named) => named.clone(),
        None => record.previous_good(view.revision()).with_context(|| {
            format!("WebhookSet {name} has no earlier stable revision: name one of `hookherd history {name}` with --to, or use `hookherd override disable`")
        })?,
    };
    let to = history::find(record, &to)?.id.clone();
    match earlier {
        Some(rollback) => {
            say(plain(&format!("{} already. To go further back, name a revision with --to", rollback.cause)))
        }
        None => {
            let action = CommandAction::Rollback { to: to.clone() };
            let Some(set) = set_command::send(&hub, &set, action, *args.waiting.timeout).await? else {
                return Ok(ExitCode::FAILURE);
            };
            let stable = set.status.and_then(|status| status.stable_revision);
            ensure!(stable.as_ref() == Some(&to), "revision {to} is no longer stored: see `hookherd history {name}`");
        }
    }
    if to != view.revision() {
        say(format_args!(
            "WebhookSet {name} is rolled back to revision {to}, until its spec changes or `hookherd rollout retry {name}`"
        ));
    }
    let look = |tenants: &[TenantSummary]| tenants.iter().filter_map(|tenant| outcome(tenant, &view, &to)).collect();
    args.waiting.follow(&hub, &format!("Revision {to} is in force in"), look).await
}

fn outcome(tenant: &TenantSummary, set: &SetView, to: &String) -> Option<TenantProblem> {
    let entry = tenant.entry(&set.name).filter(|entry| tenant.is_selected_by(set) && !entry.reason.is_asleep())?;
    let is_held =
        entry.subject() == Some(to) && entry.reason.state() == State::Failed && entry.reason != Reason::RolledBack;
    let reason = match entry.reason {
        reason if is_held || reason.is_of_connection() || reason == Reason::Suspended => reason,
        Reason::Synced | Reason::RolledBack if entry.revision.as_ref() == Some(to) => Reason::Synced,
        _ => Reason::Progressing,
    };
    Some(TenantProblem { tenant: tenant.cluster.qualified_name(), reason, message: entry.message.clone() })
}
