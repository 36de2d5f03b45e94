use std::time::Duration;

use anyhow::{Context, bail, ensure};
use hookherd_api::{HeldRemoval, WebhookSet, marks};
use hookherd_client::http::call;
use hookherd_plan::model::SetView;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::cli::object_name;
use crate::cluster::ClusterArgs;
use crate::hub::Hub;
use crate::output::{self, say};
use crate::set_name;

/// Approve the removals that the guard holds back
///
/// It prints the tenants that the set is to be removed from, and approves exactly that list.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hookherd approve images --dry-run\n  hookherd approve images --id 3f2a9c01de")]
pub struct Args {
    #[arg(value_parser = object_name, help = set_name::HELP)]
    set: String,
    /// Only print the list and its id
    #[arg(long)]
    dry_run: bool,
    /// Approve only if the list still has this id
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    hub: ClusterArgs,
}

fn held(set: &WebhookSet) -> Option<HeldRemoval> {
    set.status.as_ref()?.removal_held.clone()
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let hub = Hub::connect(&args.hub).await?;
    let set = set_name::find(&hub, &args.set).await?;
    let name = &set.name_any();
    let HeldRemoval { id, count } =
        held(&set).with_context(|| format!("WebhookSet {name} has no removal that is held"))?;
    let view = SetView::new(&set)?;
    let is_emptying = view.unapproved_emptying().as_ref() == Some(&id);
    let what = if is_emptying { "every webhook of the set" } else { "the set" };
    let left: Vec<_> = hub
        .members()
        .await?
        .iter()
        .filter(|it| if is_emptying { it.is_selected_by(&view) && it.holds(&view) } else { it.has_left(&view) })
        .map(|it| it.cluster.qualified_name() + "\n")
        .collect();
    output::data(&left.concat())?;
    let is_current = set.status.as_ref().is_some_and(|status| status.observed_generation == set.metadata.generation);
    ensure!(
        is_current && left.len() >= count.try_into()?,
        "the list has just changed, or no controller is running: look again"
    );
    if left.len() > count.try_into()? {
        say(format_args!(
            "{count} of these are held. The others are released already, have only just left, or are not this controller's"
        ));
    }
    if let Some(seen) = args.id.filter(|seen| *seen != id) {
        bail!("the list is no longer {seen}, so nothing is approved");
    } else if args.dry_run {
        say(format_args!("To remove {what} from these {count} tenants: hookherd approve {name} --id {id}"));
        return Ok(());
    }
    let approval = json!({"metadata": {"annotations": {marks::APPROVE: id}}});
    let sets: Api<WebhookSet> = Api::all(hub.client.clone());
    call(sets.patch(name, &PatchParams::default(), &Patch::Merge(approval)))
        .await
        .context("cannot annotate the set")?;
    for _ in 0..100 {
        match held(&hub.set(name).await?) {
            None => {
                say(format_args!("Approved: {what} is being removed from {count} tenants"));
                return Ok(());
            }
            Some(now) if now.id != id => bail!("the list changed before the approval was taken up: look again"),
            Some(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
    say("The approval is stored, and takes effect when a controller runs");
    Ok(())
}
