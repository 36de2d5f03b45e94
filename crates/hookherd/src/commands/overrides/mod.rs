//! Break-glass and exemptions.

mod create;
mod end;

use std::process::ExitCode;

use anyhow::{Context, ensure};
use hookherd_api::{Exempt, OverrideAction, WebhookOverride, marks};
use hookherd_client::http::call;
use jiff::{SignedDuration, Timestamp};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::cli::{duration, namespace_name, object_name};
use crate::cluster::ClusterArgs;
use crate::hub::Hub;
use crate::output::{self, Listing, say};

pub use self::create::{check, set_to_override, webhooks};

/// Open, disable or narrow a set's webhooks for a time
///
/// An override goes to all its tenants at once, whatever state the set is in, and ends by itself. The command exits
/// with 1 if it could not reach them all.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hookherd override fail-open images --all --for 1h --reason 'backend down'
  hookherd override disable images --tenant tenant-acme/acme --for 30m --reason 'testing locally'
  hookherd override exempt images --exempt-namespace legacy --cluster-selector tier=dev --for 72h --reason migration
  hookherd override list")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    hub: ClusterArgs,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Admit requests when a call fails. The webhooks are still called
    FailOpen(create::Args),
    /// Do not call the webhooks at all
    Disable(create::Args),
    /// Do not call the webhooks for requests in some namespaces
    Exempt {
        #[command(flatten)]
        common: create::Args,
        /// A namespace in the tenants. Repeatable
        #[arg(long, visible_aliases = ["namespace", "namespaces"], required = true, value_name = "NAME", value_delimiter = ',', value_parser = namespace_name)]
        exempt_namespace: Vec<String>,
    },
    /// Show the overrides that have not ended
    List {
        /// Those that have ended too
        #[arg(long)]
        all: bool,
        #[arg(short, long, value_enum, default_value_t)]
        output: Listing,
    },
    /// Make an override last longer
    Extend {
        #[arg(value_parser = object_name)]
        name: String,
        /// How much longer
        #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
        longer: SignedDuration,
    },
    /// End an override now, and delete it
    ///
    /// Its tenants first check the webhooks underneath it. If one does not answer or fails its probe, the override stays, and
    /// the command exits with 1.
    End(end::Args),
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let hub = Hub::connect(&args.hub).await?;
    let api = Api::<WebhookOverride>::all(hub.client.clone());
    let get = async |name: &str| hub.get::<WebhookOverride>(name).await;
    match args.verb {
        Verb::FailOpen(args) => return create::run(&hub, args, OverrideAction::FailOpen, None).await,
        Verb::Disable(args) => return create::run(&hub, args, OverrideAction::Disable, None).await,
        Verb::Exempt { common, exempt_namespace: namespaces } => {
            return create::run(&hub, common, OverrideAction::Exempt, Some(Exempt { namespaces })).await;
        }
        Verb::List { all, output } => list(hub.list().await?, all, output)?,
        Verb::Extend { name, longer } => {
            let object = get(&name).await?;
            let old = object.spec.expires_at.0;
            ensure!(Timestamp::now() < old, "{name} ended at {old}: make a new override");
            let end = old.checked_add(longer).context("that is too far away")?;
            let patch = json!({"metadata": {"uid": object.uid()}, "spec": {"expiresAt": end}});
            call(api.patch(&name, &PatchParams::default(), &Patch::Merge(patch)))
                .await
                .context("cannot change the override")?;
            say(format_args!("{name} now ends at {end}"));
        }
        Verb::End(args) => return end::run(&hub, &get(&args.name).await?, &args).await,
    }
    Ok(ExitCode::SUCCESS)
}

fn list(mut objects: Vec<WebhookOverride>, all: bool, output: Listing) -> anyhow::Result<()> {
    let now = Timestamp::now();
    let lingers = |object: &WebhookOverride| object.status.as_ref().is_some_and(|status| status.tenants.matched > 0);
    objects.retain(|object| all || now < object.spec.expires_at.0 || lingers(object));
    objects.sort_by_key(|object| object.spec.expires_at.0);
    for object in &mut objects {
        object.metadata.managed_fields = None;
    }
    if output == Listing::Json {
        return output::json(&objects);
    } else if objects.is_empty() {
        say("No override is active.");
        return Ok(());
    }
    let row = |object: &WebhookOverride| {
        let spec = &object.spec;
        let status = object.status.clone().unwrap_or_default();
        let left =
            u64::try_from(spec.expires_at.0.duration_since(now).as_secs()).ok().map(std::time::Duration::from_secs);
        [
            object.name_any(),
            spec.set.clone(),
            spec.action.to_string(),
            match left {
                Some(_) => format!("{}/{}", status.tenants.ready, status.tenants.matched),
                None => status.tenants.matched.to_string(),
            },
            status.conditions.ready().map_or("-".to_owned(), |ready| ready.reason.to_string()),
            left.map_or(if lingers(object) { "overdue" } else { "ended" }.to_owned(), |left| {
                humantime::format_duration(left).to_string()
            }),
            spec.reason.clone(),
            object.annotations().get(marks::CREATED_BY).map_or("-".to_owned(), String::clone),
        ]
    };
    output::data(&output::table(
        ["NAME", "SET", "ACTION", "IN FORCE", "STATUS", "ENDS IN", "REASON", "BY"],
        objects.iter().map(row),
    ))
}
