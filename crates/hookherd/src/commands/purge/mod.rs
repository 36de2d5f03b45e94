mod lease;
mod managed_resources;
mod tenant;

use std::cell::RefCell;
use std::fmt::Debug;
use std::process::ExitCode;

use anyhow::Context;
use hookherd_api::{TenantCluster, first_few, marks};
use hookherd_client::http::{CallError, call};
use hookherd_plan::model::{SetView, TenantSummary};
use kube::api::{Patch, PatchParams};
use kube::core::FinalizerExt;
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::tenant::Purge;
use crate::cluster::ClusterArgs;
use crate::hub::Hub;
use crate::installation::InstallationArgs;
use crate::output::{self, Listing, plain, several};
use crate::reach::Reach;

/// Remove or orphan all that hookherd delivered, and release its finalizers
///
/// For uninstalling, with the controller stopped. Without --confirm it only shows what it would do. `deletionPolicy:
/// Orphan` is respected. Exits with 1 if a cluster was missed; that one and its sets keep their finalizers.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hookherd purge                      # a dry run\n  hookherd purge --confirm            # take the webhooks out of the tenants\n  hookherd purge --confirm --orphan   # leave them there, without hookherd's marks"
)]
pub struct Args {
    /// Really do it
    #[arg(long)]
    confirm: bool,
    /// Leave every webhook in force, without hookherd's marks and overrides
    #[arg(long)]
    orphan: bool,
    /// Also delete what came from sets that the hub does not have, whose deletionPolicy is not known
    #[arg(long, conflicts_with = "orphan")]
    delete_unknown: bool,
    /// Release the finalizers of missed clusters too. What they have is then left for good
    #[arg(long)]
    abandon_missed: bool,
    /// Go on even though a controller holds its Lease. It will deliver everything again
    #[arg(long)]
    ignore_controller: bool,
    #[arg(short, long, value_enum, default_value_t)]
    output: Listing,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    installation: InstallationArgs,
    #[command(flatten)]
    reach: Reach,
}

/// One write that was made, or would be.
#[derive(Serialize)]
struct Act {
    /// None for one that concerns a whole set.
    tenant: Option<String>,
    action: &'static str,
    object: String,
    set: Option<String>,
}

const RELEASE: &str = "release finalizer";

const MAX_NAMED: usize = 10;

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let hub = Hub::connect(&args.cluster).await?;
    let (sets, members) = tokio::try_join!(hub.list(), hub.members())?;
    let installation = args.installation.find(&hub, &sets).await?;
    if !args.ignore_controller {
        lease::ensure_none_is_held(&hub, &installation.namespaces).await?;
    }
    // Kept outside the jobs, so that what one did before it ran out of time is still told.
    let acts = RefCell::default();
    let purges: Vec<Purge<'_>> = (members.iter())
        .map(|member| Purge { args: &args, hub: &hub, installation: &installation, sets: &sets, member, acts: &acts })
        .collect();
    let results = args.reach.parallel.each(purges.iter().map(Purge::run)).await;
    let missed: Vec<(&TenantSummary, String)> =
        members.iter().zip(results).filter_map(|(member, result)| Some((member, result.err()?.to_string()))).collect();

    let mut acts = acts.take();
    let mut kept = Vec::new();
    let mut failure = Ok(());
    let mut settle = |tenant: Option<String>, object: String, result: Result<bool, CallError>| match result {
        Ok(had_it) => acts.extend(had_it.then_some(Act { tenant, action: RELEASE, object, set: None })),
        Err(error) => failure = Err(error).with_context(|| format!("cannot release the finalizer of {object}")),
    };
    for (member, _) in &missed {
        let name = member.cluster.qualified_name();
        let cluster = &member.cluster;
        if args.abandon_missed {
            settle(
                Some(name),
                format!("TenantCluster/{}", cluster.name_any()),
                release_tenant(&hub, cluster, args.confirm).await,
            );
        } else {
            kept.extend(cluster.has_finalizer(marks::FINALIZER).then(|| format!("TenantCluster {name}")));
        }
    }
    for set in &sets {
        let name = set.name_any();
        let view = SetView::new(set).ok();
        let may_have =
            |member: &TenantSummary| member.entry(&name).is_some() || view.iter().any(|set| member.is_selected_by(set));
        if args.abandon_missed || !missed.iter().any(|(member, _)| may_have(member)) {
            settle(None, format!("WebhookSet/{name}"), release(Api::all(hub.client.clone()), set, args.confirm).await);
        } else {
            kept.extend(set.has_finalizer(marks::FINALIZER).then(|| format!("WebhookSet {name}")));
        }
    }
    acts.sort_by_key(|act| (act.tenant.is_none(), act.tenant.clone()));
    report(&args, &acts, &missed, &kept)?;
    failure?;
    Ok(ExitCode::from(u8::from(!missed.is_empty())))
}

fn report(args: &Args, acts: &[Act], missed: &[(&TenantSummary, String)], kept: &[String]) -> anyhow::Result<()> {
    if args.output == Listing::Json {
        let missed =
            missed.iter().map(|(member, error)| json!({"tenant": member.cluster.qualified_name(), "error": error}));
        let missed: Value = missed.collect();
        output::json(&json!({"dryRun": !args.confirm, "actions": acts, "missed": missed, "finalizersKept": kept}))?;
    } else if !acts.is_empty() {
        let or_none = |cell: &Option<String>| cell.clone().unwrap_or_else(|| "-".to_owned());
        let row = |act: &Act| [or_none(&act.tenant), act.action.to_owned(), act.object.clone(), or_none(&act.set)];
        output::data(&output::table(["TENANT", "ACTION", "OBJECT", "SET"], acts.iter().map(row)))?;
    }
    for (member, error) in missed {
        output::say(plain(&format!("missed: {}: {error}", member.cluster.qualified_name())));
    }
    if !kept.is_empty() {
        output::say(format_args!(
            "these keep their finalizers: {}. Run purge again once the cause is mended, or give up with --abandon-missed",
            first_few(kept, MAX_NAMED)
        ));
    }
    let count = several(acts.len(), "change");
    let missed = several(missed.len(), "cluster");
    output::say(match args.confirm {
        true => format!("{count} made, {missed} missed"),
        false => format!("dry run: {count} to make, {missed} missed. Nothing was changed: add --confirm"),
    });
    Ok(())
}

async fn release_tenant(hub: &Hub, cluster: &TenantCluster, for_real: bool) -> Result<bool, CallError> {
    release(Api::namespaced(hub.client.clone(), &cluster.namespace().unwrap_or_default()), cluster, for_real).await
}

/// Takes our finalizer off, and no other. Returns whether the object had it.
async fn release<K: Resource + Clone + Debug + DeserializeOwned>(
    api: Api<K>,
    object: &K,
    for_real: bool,
) -> Result<bool, CallError> {
    let name = object.name_any();
    let Some(object) = call(api.get_opt(&name)).await?.filter(|it| it.has_finalizer(marks::FINALIZER)) else {
        return Ok(false);
    };
    if for_real {
        let others: Vec<&String> = object.finalizers().iter().filter(|name| *name != marks::FINALIZER).collect();
        let patch = json!({"metadata": {"finalizers": others, "resourceVersion": object.resource_version()}});
        call(api.patch(&name, &PatchParams::default(), &Patch::Merge(patch))).await?;
    }
    Ok(true)
}
