use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use hookherd_api::{Family, WebhookSet, selector};
use hookherd_lint::import::update::{Updated, update};
use hookherd_lint::import::{self, Imported};
use hookherd_lint::read;
use hookherd_lint::read::Contents;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::Resource;
use serde_json::{Value, json};

use crate::cli::object_name;
use crate::input;
use crate::output::{self, Format};

/// Make a WebhookSet out of vendor YAML or JSON
///
/// Takes whole install bundles, Lists and exports from a live cluster. The set goes to standard output, and what was
/// changed, or would be held as unsafe, to standard error. Limits for each file: 64 MiB, 2,000,000 values, 128 levels of nesting, 250,000 values from aliases.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hookherd import gatekeeper.yaml --name gatekeeper --namespace-selector env=prod | kubectl apply -f -\n  hookherd import gatekeeper-new.yaml --update set.yaml > new-set.yaml"
)]
pub struct Args {
    /// The files to read; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The name of the WebhookSet. With --update, it picks one of several sets in that file
    #[arg(long, value_parser = object_name, required_unless_present = "update")]
    name: Option<String>,
    /// The hub namespaces whose tenants get the set, as for `kubectl -l`; '' is all
    #[arg(long, value_name = "SELECTOR", value_parser = selector::parse, required_unless_present = "update")]
    namespace_selector: Option<LabelSelector>,
    /// The TenantClusters in those namespaces that get the set [default: all]
    #[arg(long, value_name = "SELECTOR", value_parser = selector::parse)]
    cluster_selector: Option<LabelSelector>,
    /// Let the set take over objects of the same names that are in the tenants already
    #[arg(long)]
    adopt: bool,
    /// Print the WebhookSet in this file with the new configurations, and all of its other settings
    #[arg(long, value_name = "FILE")]
    update: Option<PathBuf>,
    /// Keep the caBundle of a live export, although it is one cluster's CA
    #[arg(long)]
    keep_ca: bool,
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

/// The set in the file of --update.
fn existing(path: &Path, name: Option<&String>) -> anyhow::Result<Value> {
    let (file, content) = input::open(path)?;
    let mut sets = read::documents(&file, content)?;
    let count = sets.len();
    sets.retain(|it| it["kind"] == "WebhookSet" && name.is_none_or(|name| it["metadata"]["name"] == *name));
    let named = name.map(|name| format!(" named {name}")).unwrap_or_default();
    ensure!(sets.len() < 2, "{file}: has several WebhookSets{named}: pick one with --name");
    let set = sets.pop().with_context(|| format!("{file}: has no WebhookSet{named} to update"))?;
    if count > 1 {
        output::say(format_args!("warning: {file} has {count} documents, and only this set is printed"));
    }
    Ok(set)
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let old = args.update.as_deref().map(|path| existing(path, args.name.as_ref())).transpose()?;
    let mut contents = Contents::default();
    let mut names = Vec::new();
    for path in &args.files {
        let (name, content) = input::open(path)?;
        contents.read(&name, content)?;
        names.push(name);
    }
    let others: Vec<_> = contents.others.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    if contents.manifests.is_empty() {
        let found = if others.is_empty() { "no documents".to_owned() } else { others.join(", ") };
        let kinds = Family::AdmissionWebhook.kind_names();
        bail!("{}: no {kinds} to import, and no admission policy; found {found}", names.join(", "));
    }

    let now = jiff::Timestamp::now();
    let Imported { spec: content, notes } = import::import(&contents, args.keep_ca, now)?;
    for note in notes {
        output::say(note);
    }
    if !others.is_empty() {
        output::say(format_args!("skipped other documents: {}", others.join(", ")));
    }
    if args.namespace_selector == Some(LabelSelector::default()) && args.cluster_selector.is_none() {
        output::say("warning: --namespace-selector is empty, so the set goes to every tenant");
    }
    let mut set = match old {
        Some(old) => {
            let Updated { set, warnings } =
                update(&old, content, now).map_err(|why| anyhow!("the set to update cannot be read: {why}"))?;
            for warning in warnings {
                output::say(output::plain(&format!("warning: {warning}")));
            }
            set
        }
        // Settings are left unsaid, so that applying this does not undo a person's choice.
        None => {
            json!({"apiVersion": WebhookSet::api_version(&()), "kind": "WebhookSet", "metadata": {"name": args.name}, "spec": content})
        }
    };
    for (field, selector) in
        [("namespaceSelector", &args.namespace_selector), ("clusterSelector", &args.cluster_selector)]
    {
        if let Some(selector) = selector {
            set["spec"]["tenants"][field] = json!(selector);
        }
    }
    if args.adopt {
        set["spec"]["adopt"] = json!(true);
    }
    output::objects(&[set], args.output)
}
