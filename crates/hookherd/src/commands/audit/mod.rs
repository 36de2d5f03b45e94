mod format;
mod other_callers;
mod survey;

use std::process::ExitCode;

use anyhow::ensure;
use hookherd_api::{TenantCluster, Verdict, WebhookSet};
use hookherd_client::config::{Config, Invalid};
use hookherd_client::http::{call, unfenced};
use hookherd_rules::Level;
use jiff::{SignedDuration, Timestamp};
use kube::Resource;

use self::format::{Format, Missed};
use self::survey::{Row, Survey};
use crate::cluster::ClusterArgs;
use crate::hub::Hub;
use crate::output::{self, plain, several};
use crate::reach::{self, Reach};

/// List every webhook, admission policy and APIService in many clusters, ours or not, with lock-out risks, dead Services and CA expiry
///
/// Only reads. It looks at the hub's tenants, or at kubeconfig contexts, where nothing need be installed. Exits with 1
/// if there is an error, or if a cluster was not reached.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hookherd audit\n  hookherd audit --contexts prod-eu,prod-us\n  hookherd audit --all-contexts -o csv > webhooks.csv"
)]
pub struct Args {
    /// Audit these kubeconfig contexts, and not the hub's tenants
    #[arg(long, value_name = "NAMES", value_delimiter = ',', conflicts_with_all = ["context", "all_contexts"])]
    contexts: Vec<String>,
    /// Audit every context of the kubeconfig, and not the hub's tenants
    #[arg(long, conflicts_with = "context")]
    all_contexts: bool,
    /// Warn of a CA that expires within this time
    #[arg(long, value_name = "DURATION", default_value = "30d")]
    ca_warning: humantime::Duration,
    /// Exit with 1 on warnings too
    #[arg(long)]
    strict: bool,
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    reach: Reach,
}

enum Target {
    Tenant(Hub, Box<TenantCluster>),
    Context(Result<Config, Invalid>),
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (sets, targets) = targets(&args).await?;
    let ca_warning = SignedDuration::try_from(*args.ca_warning).unwrap_or(SignedDuration::MAX);
    let survey = Survey { sets: &sets, ca_warning, now: Timestamp::now() };
    let look = async |(name, target): &(String, Target)| -> Result<(Vec<Row>, Vec<&str>), Verdict> {
        let client = match target {
            Target::Tenant(hub, cluster) => args.reach.connect(hub, cluster).await?,
            Target::Context(config) => reach::connect_context(config).await?,
        };
        survey.cluster(name, &client).await
    };
    let mut rows = Vec::new();
    let mut missed = Vec::new();
    let mut unlisted = std::collections::BTreeMap::<_, Vec<_>>::new();
    for ((cluster, _), result) in targets.iter().zip(args.reach.parallel.each(targets.iter().map(look)).await) {
        match result {
            Ok((found, hidden)) => {
                rows.extend(found);
                if !hidden.is_empty() {
                    unlisted.entry(hidden).or_default().push(cluster.as_str());
                }
            }
            Err(problem) => missed.push(Missed { cluster: cluster.clone(), error: problem.to_string() }),
        }
    }
    rows.sort_by_key(|row| row.level().unwrap_or(Level::Info));
    args.output.print(&rows, &missed)?;

    for (resources, clusters) in unlisted {
        let (resources, clusters) = (resources.join(", "), hookherd_api::first_few(&clusters, 3));
        output::say(plain(&format!("not audited, for want of the right to list them: {resources} in {clusters}")));
    }
    for it in &missed {
        output::say(plain(&format!("not reached: {}: {}", it.cluster, it.error)));
    }
    let count = |level: Level| -> usize { rows.iter().filter(|row| row.level() == Some(level)).count() };
    let errors = count(Level::Error);
    let warnings = count(Level::Warning);
    let others = rows.iter().filter(|row| !row.kind.ends_with("WebhookConfiguration")).count();
    let others_too = if others > 0 { format!(" and {}", several(others, "other object")) } else { String::new() };
    output::say(format_args!(
        "{}{others_too} in {}: {errors} with errors, {warnings} with warnings; {} not reached",
        several(rows.len() - others, "webhook"),
        several(targets.len() - missed.len(), "cluster"),
        several(missed.len(), "cluster")
    ));
    Ok(reach::exit_code(errors > 0 || (args.strict && warnings > 0), missed.len(), targets.len()))
}

/// The clusters by name, and the hub's sets if they are its tenants.
async fn targets(args: &Args) -> anyhow::Result<(Vec<WebhookSet>, Vec<(String, Target)>)> {
    if args.all_contexts || !args.contexts.is_empty() {
        let contexts = args.cluster.contexts(&args.contexts)?;
        ensure!(!contexts.is_empty(), "the kubeconfig has no contexts");
        return Ok((Vec::new(), contexts.into_iter().map(|(name, it)| (name, Target::Context(it))).collect()));
    }
    let config = args.cluster.load().await?;
    let hub = Hub { client: unfenced(&config)? };
    // A server refuses before it looks whether it has a kind at all, so its list of kinds is asked.
    let kinds = call(hub.client.list_api_group_resources(&TenantCluster::api_version(&()))).await;
    if kinds.is_err_and(|error| error.code() == Some(404)) {
        output::say("this cluster is no hub, so it is audited itself");
        return Ok((Vec::new(), vec![(config.server().to_string(), Target::Context(Ok(config)))]));
    }
    let tenants = hub.list::<TenantCluster>().await?;
    Ok((
        hub.list().await?,
        tenants
            .into_iter()
            .map(|it| (it.qualified_name(), Target::Tenant(Hub { client: hub.client.clone() }, Box::new(it))))
            .collect(),
    ))
}
