mod rows;
mod table;
mod tenant;

use std::cmp::Reverse;
use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use hookherd_api::State;
use hookherd_plan::model::SetView;
use kube::ResourceExt;
use serde_json::json;

use self::rows::{set_row, tenant_rows};
use crate::cli::{self, object_name};
use crate::cluster::ClusterArgs;
use crate::hub::Hub;
use crate::liveness::{self, Proof};
use crate::output::{self, Listing, say};
use crate::set_name;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

const NO_CONTROLLER: &str = "No controller is running, so all of this may be out of date, and no override or rollback is \
                             delivered. If a webhook blocks clusters, `hookherd rescue` needs no controller.\n\n";

/// Show the sets and their tenants, problems first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hookherd status --watch
  hookherd status images --all
  hookherd status --tenant tenant-acme/acme
  hookherd status --check")]
pub struct Args {
    /// Only this WebhookSet, or the one with this webhook
    #[arg(value_parser = object_name)]
    set: Option<String>,
    /// Only this tenant, in detail
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = cli::tenant)]
    tenant: Option<String>,
    /// A row for each tenant, even where many fare alike
    #[arg(long)]
    all: bool,
    /// Exit with 1 unless a controller is running and all that is shown is Ready
    #[arg(long, conflicts_with = "watch")]
    check: bool,
    /// Show it again whenever it changes
    #[arg(short, long)]
    watch: bool,
    #[arg(short, long, value_enum, default_value_t)]
    output: Listing,
    #[command(flatten)]
    hub: ClusterArgs,
}

#[derive(PartialEq)]
struct Report {
    text: String,
    is_ready: bool,
}

pub async fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let hub = Hub::connect(&args.hub).await?;
    if let Some(name) = &mut args.set {
        *name = set_name::find(&hub, name).await?.name_any();
    }
    let first = report(&hub, &args).await?;
    output::data(&first.text)?;
    if !args.watch {
        return Ok(if args.check && !first.is_ready { ExitCode::FAILURE } else { ExitCode::SUCCESS });
    }
    let separator = if std::io::stdout().is_terminal() { CLEAR_SCREEN } else { "\n" };
    let mut shown = Ok(first);
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let next = report(&hub, &args).await.map_err(|error| format!("{error:#}"));
        if next == shown {
            continue;
        }
        match &next {
            Err(error) => say(format_args!("error: {}", error.trim_end())),
            Ok(Report { text, .. }) => {
                if !output::is_read(&format!("{separator}{text}"))? {
                    return Ok(ExitCode::SUCCESS);
                }
            }
        }
        shown = next;
    }
}

async fn report(hub: &Hub, args: &Args) -> anyhow::Result<Report> {
    let (sets, unreadable) = match &args.set {
        Some(name) => (vec![hub.set(name).await?], Vec::new()),
        None => hub.list_with_flaws().await?,
    };
    let proof = if args.check { Proof::Fresh } else { Proof::Recent };
    let (members, is_running) = tokio::join!(hub.members(), liveness::is_running(hub, &sets, proof));
    let mut members = members?;
    members.retain(|member| args.tenant.as_ref().is_none_or(|name| *name == member.cluster.qualified_name()));
    let detailed = args
        .tenant
        .as_ref()
        .map(|name| members.first().with_context(|| format!("the hub has no TenantCluster {name}")));
    let detailed = detailed.transpose()?;
    let is_stale = is_running == Some(false);

    let views: Vec<_> = sets.iter().filter_map(|set| SetView::new(set).ok()).collect();
    let mut tenants: Vec<_> = members.iter().flat_map(|member| tenant_rows(member, &views, is_stale)).collect();
    tenants.retain(|row| args.set.is_none() || row.set == args.set);
    tenants.sort_by_key(|row| Reverse((row.reason.state(), !row.overrides.is_empty())));
    let mut sets: Vec<_> = sets.into_iter().filter(|_| detailed.is_none()).map(|set| set_row(set, is_stale)).collect();
    sets.extend(unreadable.iter().filter(|_| detailed.is_none()).map(rows::unreadable_row));
    sets.sort_by_key(|row| Reverse(row.reason.state()));

    let banner = if is_stale { NO_CONTROLLER } else { "" };
    let text = match (args.output, detailed) {
        (Listing::Json, _) => {
            let mut all = json!({"controllerRunning": is_running, "sets": sets, "tenants": tenants});
            if let Some(member) = detailed {
                all["status"] = json!(member.cluster.status);
            }
            serde_json::to_string_pretty(&all)? + "\n"
        }
        (Listing::Table, Some(member)) => format!("{banner}{}", tenant::describe(member, &tenants)),
        (Listing::Table, None) => {
            format!("{banner}{}\n{}", table::of_sets(&sets, &tenants), table::of_tenants(&tenants, args.all))
        }
    };
    let is_fine = |row: &rows::TenantRow| row.reason.state() == State::Ready || row.reason.is_asleep();
    Ok(Report { text, is_ready: !is_stale && sets.iter().all(|set| set.ready) && tenants.iter().all(is_fine) })
}
