//! Gives hookherd an account of its own in a tenant, and the hub a TenantCluster that uses it.

mod account;
mod applier;
mod check;
mod kubeconfig;
mod objects;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use hookherd_api::selector;
use hookherd_client::{credentials, http};
use hookherd_manifest::Labels;
use k8s_openapi::ByteString;
use serde_json::Value;

use self::applier::ClusterApplier;
use self::kubeconfig::Address;
use self::objects::NamespacedName;
use crate::cli::{namespace_name, object_name, tenant_parts};
use crate::cluster::{self, ClusterArgs};
use crate::output::{self, Format, say};

/// Make a least-privilege account in a tenant, and register the tenant on the hub
///
/// The tenant's kubeconfig is used for this run only, and is never stored. Running it again changes only what differs.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  hookherd onboard tenant-acme/acme --tenant-kubeconfig acme.kubeconfig --label env=prod"
)]
pub struct Args {
    /// The TenantCluster to make on the hub
    #[arg(value_name = "NAMESPACE/NAME", value_parser = target)]
    target: NamespacedName,
    /// An administrator's kubeconfig for the tenant; - is standard input
    #[arg(long, value_name = "FILE")]
    tenant_kubeconfig: PathBuf,
    /// The context to use in it
    #[arg(long, value_name = "NAME")]
    tenant_context: Option<String>,
    /// The tenant's address as the controller reaches it [default: the kubeconfig's]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// A label for the TenantCluster, and for its namespace unless other tenants share that. Repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = labels)]
    label: Vec<Labels>,
    /// Make this Secret in the tenant for a managed CA, and let the account write it. Repeatable
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = target)]
    serving_secret: Vec<NamespacedName>,
    /// Make this namespace in the tenant for probes, and let the account create their objects there
    #[arg(long, value_name = "NAME", value_parser = namespace_name)]
    probe_namespace: Option<String>,
    /// The resources of those objects, as in pods or deployments.apps
    #[arg(long, value_name = "RESOURCES", value_delimiter = ',', default_value = "configmaps", value_parser = object_name, requires = "probe_namespace")]
    probe_resources: Vec<String>,
    /// Let the account read these everywhere, for policies that take them as parameters, as in configmaps or limits.example.com
    #[arg(long, value_name = "RESOURCES", value_delimiter = ',', value_parser = resource)]
    param_resources: Vec<String>,
    /// Go on although the TenantCluster has another Secret, server or CA, or its namespace contradicts a label
    #[arg(long)]
    replace: bool,
    /// Say what would change and print the objects, without writing anything
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    hub: ClusterArgs,
}

fn target(text: &str) -> Result<NamespacedName, &'static str> {
    let target = tenant_parts(text).map(|(namespace, name)| NamespacedName { namespace, name })?;
    object_name(&target.secret_name()).map_err(|_| "the name is too long for its Secret's")?;
    Ok(target)
}

fn resource(text: &str) -> Result<String, &'static str> {
    object_name(text).map_err(|_| "name one resource by its lower-case plural and its group, as in limits.example.com; no wildcard is granted")
}

fn labels(text: &str) -> Result<Labels, &'static str> {
    let plain = selector::parse(text).ok().filter(|selector| selector.match_expressions.is_none());
    plain.and_then(|selector| selector.match_labels).ok_or("write a valid label as KEY=VALUE")
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let admin = cluster::load(Some(&args.tenant_kubeconfig), args.tenant_context.clone()).await?;
    ensure!(
        !admin.cluster().is_insecure,
        "the tenant's kubeconfig has insecure-skip-tls-verify: give it the cluster's CA"
    );
    let address = Address::new(&admin, args.server.as_deref())?;
    let placeholder = address.kubeconfig("REDACTED");
    // What the controller would refuse is refused before anything is written.
    credentials::from_secret(
        &BTreeMap::from([("kubeconfig".to_owned(), ByteString(placeholder.clone().into()))]),
        None,
        None,
        &[],
    )
    .map_err(|_| {
        anyhow::anyhow!("the tenant's server is not an https URL without user info: give one with --server")
    })?;
    let hub = ClusterApplier::new("hub", &args.hub.load().await?, args.dry_run)?;
    let tenant = ClusterApplier::new("tenant", &admin, args.dry_run)?;

    let labels: Labels = args.label.iter().flatten().map(|(key, value)| (key.clone(), value.clone())).collect();
    let is_shared = check::hub(&hub, &args.target, &address, &labels, args.replace).await?;
    let for_probes = args.probe_namespace.as_ref().map(|name| objects::probe_namespace(name, &args.probe_resources));
    if let Some([namespace, ..]) = &for_probes {
        tenant
            .find_ours(namespace)
            .await
            .context("the right to create is granted only in a namespace of the probes' own")?;
    }
    let for_cas = args.serving_secret.iter().flat_map(objects::serving_secret);
    let for_params = (!args.param_resources.is_empty()).then(|| objects::param_rights(&args.param_resources));
    let in_tenant: Vec<Value> = objects::account()
        .into_iter()
        .chain(for_cas)
        .chain(for_probes.into_iter().flatten())
        .chain(for_params.into_iter().flatten())
        .collect();
    for object in in_tenant.iter().filter(|object| object["kind"] != "Namespace") {
        tenant.find_ours(object).await?;
    }
    for object in &in_tenant {
        // A Secret's content is for others to fill in.
        tenant.ensure(object, object["kind"] == "Secret").await?;
    }
    let token = account::token(&tenant, args.dry_run).await?;
    if let Some(token) = token.as_ref().filter(|_| !args.dry_run) {
        account::check_rights(&admin, token).await?;
        say("tenant: the account has every right that hookherd needs");
        if args.server.is_some() {
            say(format_args!("note: {} is stored as its address, and was not tried from here", address.server));
        }
    }

    if is_shared && !labels.is_empty() {
        say(format_args!(
            "hub: namespace {} has other tenants, so only the TenantCluster is labelled",
            args.target.namespace
        ));
    }
    let on_hub = |kubeconfig: &str| {
        let mut cluster = args.target.tenant_cluster(&labels);
        if args.replace {
            cluster["spec"]["server"] = Value::Null;
            cluster["spec"]["clusterProfileRef"] = Value::Null;
            cluster["spec"]["secretRef"]["key"] = Value::Null;
        }
        [args.target.namespace(Some(&labels).filter(|_| !is_shared)), args.target.secret(kubeconfig), cluster]
    };
    for object in on_hub(&token.map_or(placeholder.clone(), |token| address.kubeconfig(&token))) {
        hub.ensure(&object, false).await?;
    }
    if http::proxy_for(&admin)?.is_some() {
        say(
            "note: the proxy that was used to reach the tenant is not stored; give the controller HTTPS_PROXY if it needs one",
        );
    }
    if args.dry_run {
        return output::objects(&[in_tenant, on_hub(&placeholder).into()].concat(), Format::Yaml);
    }
    say(format_args!(
        "Watch it with: kubectl --namespace {} get tenantcluster {}",
        args.target.namespace, args.target.name
    ));
    Ok(())
}
