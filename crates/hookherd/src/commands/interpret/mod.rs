mod files;

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use futures::future::try_join_all;
use hookherd_api::{Family, Kind};
use hookherd_client::http::unfenced;
use hookherd_client::watch::{self, Query};
use hookherd_interpreter::{Cache, Client, Operation, Request, Selection};
use kube::Api;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use crate::cluster::ClusterArgs;
use crate::logging::{self, LogFormat};
use crate::output::{self, Format, say};

/// Call a Karmada interpreter webhook
///
/// Picks the webhook as Karmada would, calls it, and prints the verified reply. Nothing is written to a cluster.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hookherd interpret --operation InterpretHealth -f workload.yaml
  hookherd interpret --config hooks.yaml --operation Retain -f desired.yaml --observed-file live.yaml")]
pub struct Args {
    /// A file of ResourceInterpreterWebhookConfigurations; may be repeated [default: those of the cluster]
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    #[arg(long, value_parser = operation, help = format!("One of {}", Operation::NAMES.join(", ")))]
    operation: Operation,
    /// The object to ask about; - is standard input
    #[arg(short, long, value_name = "OBJECT")]
    filename: PathBuf,
    /// For Retain: the object as it is in the member cluster
    #[arg(long, value_name = "FILE")]
    observed_file: Option<PathBuf>,
    /// For AggregateStatus: one {clusterName, status} for each member cluster
    #[arg(long, value_name = "FILE")]
    status_file: Option<PathBuf>,
    /// For ReviseReplica: the number to set
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(0..))]
    replicas: Option<i32>,
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    cluster: ClusterArgs,
}

fn operation(text: &str) -> Result<Operation, String> {
    text.parse().map_err(|_| format!("write one of {}", Operation::NAMES.join(", ")))
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    logging::init(LogFormat::Text);
    let paths = args.config.iter().chain([&args.filename]).chain(&args.observed_file).chain(&args.status_file);
    ensure!(paths.filter(|path| path.as_os_str() == "-").count() <= 1, "only one file can be - (standard input)");
    let request = request(&args)?;
    let connect = async || -> anyhow::Result<kube::Client> { Ok(unfenced(&args.cluster.load().await?)?) };
    let mut cluster = if args.config.is_empty() { Some(connect().await?) } else { None };
    let configurations = match &cluster {
        Some(cluster) => {
            try_join_all(Family::InterpreterWebhook.kinds().map(|kind| list(cluster.clone(), kind))).await?.concat()
        }
        None => files::configurations(&args.config)?,
    };

    let Selection { winner, shadowed } = select(configurations, &request)?;
    let shadowed: Vec<_> = shadowed.iter().map(|hook| hook.id()).collect();
    if !shadowed.is_empty() {
        say(format_args!("{} wins, and shadows {}", winner.id(), shadowed.join(", ")));
    }
    if cluster.is_none() && winner.needs_cluster() {
        cluster = Some(connect().await.with_context(|| format!("webhook {} is behind a Service", winner.id()))?);
    }
    let client = Client::new(cluster, |_, _, _| ());
    let reply = client.call(&winner, &request).await.with_context(|| format!("webhook {}", winner.id()))?;
    let mut printed = serde_json::to_value(reply)?;
    printed["webhook"] = json!(winner.id());
    printed["shadowed"] = json!(shadowed);
    output::objects(&[printed], args.output)
}

fn request(args: &Args) -> anyhow::Result<Request> {
    for (flag, is_given, operation) in [
        ("--replicas", args.replicas.is_some(), Operation::ReviseReplica),
        ("--observed-file", args.observed_file.is_some(), Operation::Retain),
        ("--status-file", args.status_file.is_some(), Operation::AggregateStatus),
    ] {
        if is_given && operation != args.operation {
            say(format_args!("warning: {flag} is ignored, because only {operation} uses it"));
        }
    }
    let needs = |flag: &str| format!("{} needs {flag}", args.operation);
    let object = files::object(&args.filename)?;
    Ok(match args.operation {
        Operation::InterpretReplica => Request::InterpretReplica { object },
        Operation::InterpretComponent => Request::InterpretComponent { object },
        Operation::InterpretStatus => Request::InterpretStatus { object },
        Operation::InterpretHealth => Request::InterpretHealth { object },
        Operation::InterpretDependency => Request::InterpretDependency { object },
        Operation::ReviseReplica => {
            Request::ReviseReplica { object, replicas: args.replicas.context(needs("--replicas"))? }
        }
        Operation::Retain => {
            let path = args.observed_file.as_ref().context(needs("--observed-file"))?;
            Request::Retain { object, observed: files::object(path)? }
        }
        Operation::AggregateStatus => {
            let path = args.status_file.as_ref().context(needs("--status-file"))?;
            Request::AggregateStatus { object, statuses: files::statuses(path)? }
        }
    })
}

async fn list(cluster: kube::Client, kind: Kind) -> anyhow::Result<Vec<Value>> {
    let api: Api<DynamicObject> = Api::all_with(cluster, &kind.api_resource());
    match watch::list(&api, &Query::HUB).await {
        Ok(list) => Ok(list.into_iter().map(serde_json::to_value).collect::<Result<_, _>>()?),
        Err(error) if error.code() == Some(404) => {
            bail!("the cluster does not serve {kind}: use the kubeconfig of Karmada's API server, or pass --config")
        }
        Err(error) => Err(error).with_context(|| format!("cannot list the cluster's {kind}s")),
    }
}

fn select(configurations: Vec<Value>, request: &Request) -> anyhow::Result<Selection> {
    let [api_version, kind] = ["apiVersion", "kind"].map(|field| request.object()[field].as_str().unwrap_or_default());
    let mut cache = Cache::default();
    let count = configurations.len();
    let operation = request.operation();
    cache.listed(configurations);
    cache.select(operation, api_version, kind)?.with_context(|| {
        format!("no webhook matches {operation} of {api_version} {kind} (configurations read: {count})")
    })
}
