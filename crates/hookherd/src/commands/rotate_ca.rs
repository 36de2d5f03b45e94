use anyhow::{Context, ensure};
use hookherd_api::{WebhookSet, marks};
use hookherd_client::http::call;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::cli::object_name;
use crate::cluster::ClusterArgs;
use crate::hub::Hub;
use crate::output::say;
use crate::set_name;

/// Start a rotation of a set's managed CA
///
/// The controller carries it out: the serving certificate switches only when every tenant trusts the new CA.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hookherd rotate-ca images")]
pub struct Args {
    #[arg(value_parser = object_name, help = set_name::HELP)]
    set: String,
    #[command(flatten)]
    hub: ClusterArgs,
}

pub async fn run(Args { set: name, hub }: Args) -> anyhow::Result<()> {
    let hub = Hub::connect(&hub).await?;
    let set = set_name::find(&hub, &name).await?;
    let name = set.name_any();
    let sets: Api<WebhookSet> = Api::all(hub.client);
    ensure!(
        set.spec.ca.is_some_and(|ca| ca.managed.is_some()),
        "WebhookSet {name} has no ca.managed: rotate its CA where that is kept"
    );
    let request: Value = json!({"metadata": {"annotations": {marks::ROTATE_CA: jiff::Timestamp::now()}}});
    call(sets.patch(&name, &PatchParams::default(), &Patch::Merge(request)))
        .await
        .context("cannot annotate the set")?;
    say(format_args!(
        "Asked for a rotation. Its condition CATrusted names who it waits for: kubectl describe webhookset {name}"
    ));
    Ok(())
}
