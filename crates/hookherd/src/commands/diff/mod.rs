mod forecast;
mod group;
mod proposal;
mod text;
mod trial;
mod warnings;

use std::collections::BTreeSet;
use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use hookherd_api::names::is_object_name;
use hookherd_api::{Delivery, Verdict};
use hookherd_client::executor::DryRun;
use hookherd_client::hub::snapshot;
use hookherd_lint::check::{Files, Report};
use hookherd_lint::read::{self, MAX_BYTES};
use hookherd_plan::model::{TenantSummary, TenantView};
use hookherd_rules::{Level, NO_CA};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};

use self::forecast::Forecast;
use self::proposal::{Proposal, State};
use super::lint::format::{self, Format};
use crate::cluster::ClusterArgs;
use crate::hub::Hub;
use crate::input;
use crate::installation::InstallationArgs;
use crate::output::{self, several};
use crate::reach::{self, Reach};

/// Show what applying WebhookSets and TenantClusters would create, change and remove in each tenant
///
/// Runs the controller's planner, and sends each write only as a dry run. Exits with 1 if anything differs or is held
/// back, if lint finds an error, or if a tenant was not reached.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hookherd diff -f policy.yaml\n  kustomize build . | hookherd diff -f - -o json")]
pub struct Args {
    /// A file with WebhookSets or TenantClusters; - is standard input. Repeatable
    #[arg(short = 'f', long = "filename", required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
    /// Exit with 1 only if all would go through: with 3 if something would be refused, and otherwise with 4 if a tenant was missed
    #[arg(long)]
    detailed_exit_code: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    installation: InstallationArgs,
    #[command(flatten)]
    reach: Reach,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Output {
    #[default]
    Text,
    Json,
}

/// What a script needs to know, with the gravest last.
#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
enum Outcome {
    Unchanged,
    WouldChange,
    NotReached,
    WouldBeRefused,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (sets, findings) = read_sets(&args.files)?;
    // Only the tenants can say whether these are true.
    let (mut of_cas, mut findings): (Vec<_>, Vec<_>) = findings.into_iter().partition(|finding| *finding.rule == NO_CA);
    if args.output == Output::Text {
        output::data(&Format::Text.write(&findings)?)?;
    }
    let hub = Hub::connect(&args.cluster).await?;
    let proposal = Proposal::new(&hub, sets, &args.installation).await?;
    let results = args
        .reach
        .parallel
        .each(proposal.tenants.iter().map(|member| dry_run(&hub, &args.reach, &proposal, member)))
        .await;
    of_cas.retain(|finding| may_lack_ca(finding, &proposal, &results));
    if args.output == Output::Text {
        output::data(&Format::Text.write(&of_cas)?)?;
    }
    findings.append(&mut of_cas);
    let forecasts: Vec<(&TenantSummary, Forecast)> = proposal
        .tenants
        .iter()
        .zip(results)
        .map(|(member, result)| (member, Forecast::new(&proposal, member, result)))
        .collect();
    let count = |is: fn(&Forecast) -> bool| forecasts.iter().filter(|(_, it)| is(it)).count();
    let changed = count(Forecast::changes);
    let held = count(Forecast::fails);
    let missed = count(|it| it.error.is_some());
    let mut states = proposal.sets.iter().map(|it| it.state).chain(proposal.clusters.iter().map(|it| it.state));
    let outcome = if held > 0 || findings.iter().any(|finding| finding.level == Level::Error) {
        Outcome::WouldBeRefused
    } else if missed > 0 {
        Outcome::NotReached
    } else if changed > 0 || states.any(|state| state != State::Unchanged) {
        Outcome::WouldChange
    } else {
        Outcome::Unchanged
    };
    let groups = group::group(&forecasts);
    match args.output {
        Output::Text => output::data(&text::write(&proposal, &groups))?,
        Output::Json => {
            let tenant = |(member, forecast): &(&TenantSummary, Forecast)| -> Value {
                let mut entry = json!(forecast);
                entry["tenant"] = json!(member.cluster.qualified_name());
                entry
            };
            output::json(&json!({
                "findings": findings.iter().map(format::entry).collect::<Value>(),
                "result": outcome,
                "sets": proposal.sets,
                "tenantClusters": proposal.clusters,
                "tenants": forecasts.iter().map(tenant).collect::<Value>(),
                "groups": groups.iter().map(|group| &group.tenants).collect::<Vec<_>>(),
            }))?
        }
    }

    let tenants = several(forecasts.len(), "tenant");
    output::say(format_args!("{tenants}: {changed} would change, {held} held back, {missed} not reached"));
    Ok(match outcome {
        Outcome::WouldBeRefused if args.detailed_exit_code => ExitCode::from(3),
        Outcome::NotReached if args.detailed_exit_code => ExitCode::from(4),
        _ => reach::exit_code(outcome != Outcome::Unchanged, missed, forecasts.len()),
    })
}

/// A finding of `no-ca` is untrue if each tenant that was reached takes the set, and has a CA of its own in that configuration.
fn may_lack_ca(finding: &Report, proposal: &Proposal, results: &[Result<DryRun, Verdict>]) -> bool {
    let name = finding.configuration.as_deref().unwrap_or_default();
    let lacks_ca = |dry_run: &DryRun| {
        let mut entries = dry_run.status.sets.iter().filter(|entry| proposal.has(&entry.name));
        entries.any(|entry| {
            let without_ca = dry_run.without_ca.get(&entry.name).into_iter().flatten();
            let is_held = entry.wanted_revision.is_some() || entry.reason.state() == hookherd_api::State::Failed;
            is_held || without_ca.into_iter().any(|object| object == name || name.contains("${"))
        })
    };
    results.iter().all(Result::is_err) || results.iter().flatten().any(lacks_ca)
}

/// The WebhookSets and TenantClusters in the files, and what lint says of them.
fn read_sets(paths: &[PathBuf]) -> anyhow::Result<(Vec<Value>, Vec<Report>)> {
    let mut files = Files::default();
    let mut documents = Vec::new();
    for path in paths {
        let (name, content) = input::open(path)?;
        let mut bytes = Vec::new();
        content
            .take(MAX_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .with_context(|| format!("{name}: cannot be read"))?;
        let found = read::documents(&name, bytes.as_slice())?;
        for set in found.iter().filter(|it| it["kind"] == "WebhookSet") {
            let own = set["metadata"]["name"].as_str().unwrap_or_default();
            ensure!(is_object_name(own), "{name}: a WebhookSet needs a valid metadata.name, and {own:?} is none");
        }
        for tenant in found.iter().filter(|it| it["kind"] == "TenantCluster") {
            let is_valid = |field: &&str| tenant["metadata"][field].as_str().is_some_and(is_object_name);
            ensure!(
                ["namespace", "name"].iter().all(is_valid),
                "{name}: a TenantCluster needs a valid metadata.namespace and name"
            );
        }
        documents.extend(found);
        files.read(&name, bytes.as_slice())?;
    }
    let (sets, others): (Vec<Value>, Vec<Value>) =
        documents.into_iter().partition(|it| it["kind"] == "WebhookSet" || it["kind"] == "TenantCluster");
    ensure!(
        !sets.is_empty(),
        "the input holds no WebhookSet and no TenantCluster: `hookherd import` makes a set of webhook configurations"
    );
    let skipped: BTreeSet<&str> = others.iter().map(|it| it["kind"].as_str().unwrap_or("(no kind)")).collect();
    if !skipped.is_empty() {
        output::say(output::plain(&format!(
            "only WebhookSets and TenantClusters are compared; skipped: {}",
            Vec::from_iter(skipped).join(", ")
        )));
    }
    Ok((sets, files.check(Timestamp::now())))
}

async fn dry_run(hub: &Hub, reach: &Reach, proposal: &Proposal, member: &TenantSummary) -> Result<DryRun, Verdict> {
    let mut view = TenantView {
        cluster: member.cluster.clone(),
        namespace_labels: member.namespace_labels.clone().unwrap_or_default(),
        sets: proposal.hub.clone(),
        uninstalling: false,
        seed: None,
        peers: Vec::new(),
    };
    if member.cluster.spec.delivery == Delivery::ManagedResource {
        let namespace = member.cluster.namespace().unwrap_or_default();
        let seed = snapshot::seed(&hub.client, &namespace, &view.namespace_labels).await;
        view.seed = Some(Ok(seed.map_err(reach::on_hub)?));
    }
    let client = if view.wants_connection() { Some(reach.connect(hub, &member.cluster).await) } else { None };
    DryRun::run(&hub.client, &proposal.installation.instance, &view, client).await
}
