use std::path::PathBuf;

use anyhow::bail;
use hookherd_api::{Family, WebhookSet, WebhookSetSpec, selector};
use hookherd_lint::import::{self, Imported};
use hookherd_lint::read::Contents;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::cli::object_name;
use crate::input;
use crate::output::{self, Format};

/// Make a WebhookSet out of vendor YAML or JSON
///
/// Takes whole install bundles, Lists and exports from a live cluster. The set goes to standard output, and what was
/// changed, or would be held as unsafe, to standard error. Limits for each file: 64 MiB, 2,000,000 values, 128 levels of nesting, 250,000 values from aliases.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  hookherd import gatekeeper.yaml --name gatekeeper --namespace-selector env=prod | kubectl apply -f -"
)]
pub struct Args {
    /// The files to read; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The name of the WebhookSet
    #[arg(long, value_parser = object_name)]
    name: String,
    /// The hub namespaces whose tenants get the set, as for `kubectl -l`; '' is all
    #[arg(long, value_name = "SELECTOR", value_parser = selector::parse)]
    namespace_selector: LabelSelector,
    /// Keep the caBundle of a live export, although it is one cluster's CA
    #[arg(long)]
    keep_ca: bool,
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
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
        bail!("{}: no {kinds} to import; found {found}", names.join(", "));
    }

    let Imported { spec: content, notes } = import::import(&contents.manifests, args.keep_ca, jiff::Timestamp::now())?;
    for note in notes {
        output::say(note);
    }
    if !others.is_empty() {
        output::say(format_args!("skipped other documents: {}", others.join(", ")));
    }
    if args.namespace_selector == LabelSelector::default() {
        output::say("warning: --namespace-selector is empty, so the set goes to every tenant");
    }
    let mut spec = WebhookSetSpec::default();
    spec.tenants.namespace_selector = args.namespace_selector.clone();
    spec.configurations = content.configurations;
    spec.tenant_owned = content.tenant_owned;
    let mut set = serde_json::to_value(WebhookSet::new(&args.name, spec))?;
    // Settings are left unsaid, so that importing a new release does not undo a person's choice.
    if let Some(spec) = set["spec"].as_object_mut() {
        spec.retain(|key, _| matches!(key.as_str(), "tenants" | "configurations" | "tenantOwned"));
    }
    output::objects(&[set], args.output)
}
