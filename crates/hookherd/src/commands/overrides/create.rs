use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use hookherd_api::{
    Exempt, OverrideAction, OverrideTenants, Reason, WebhookOverride, WebhookOverrideSpec, WebhookRef, marks, selector,
};
use hookherd_client::http::call;
use hookherd_manifest::Override;
use hookherd_plan::model::{SetView, TenantSummary};
use hookherd_plan::overrides;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use kube::api::{ListParams, PostParams};
use kube::{Api, ResourceExt};

use crate::cli::{duration, object_name, reason, tenant};
use crate::hub::Hub;
use crate::output::{self, say};
use crate::set_name;
use crate::wait::Waiting;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("tenants").required(true).multiple(true))]
pub struct Args {
    #[arg(value_parser = object_name, help = set_name::HELP)]
    set: String,
    /// Why, for whoever finds it later
    #[arg(long, value_parser = reason)]
    reason: String,
    /// How long it lasts, as in 90s, 10m or 24h
    #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
    lasts: SignedDuration,
    /// Every tenant of the set
    #[arg(long, group = "tenants", conflicts_with_all = ["tenant", "namespace_selector", "cluster_selector"])]
    all: bool,
    /// This tenant. Repeatable
    #[arg(long, group = "tenants", value_name = "NAMESPACE/NAME", value_delimiter = ',', value_parser = tenant, conflicts_with_all = ["namespace_selector", "cluster_selector"])]
    tenant: Vec<String>,
    /// The tenants in these hub namespaces, as for `kubectl -l`
    #[arg(long, group = "tenants", value_name = "SELECTOR", value_parser = non_empty_selector)]
    namespace_selector: Option<LabelSelector>,
    /// The TenantClusters with these labels
    #[arg(long, group = "tenants", value_name = "SELECTOR", value_parser = non_empty_selector)]
    cluster_selector: Option<LabelSelector>,
    /// Only this webhook. Repeatable [default: all of the set's]
    #[arg(long, value_name = "NAME")]
    webhook: Vec<String>,
    /// The name of the WebhookOverride [default: from the set and the action]
    #[arg(long, value_parser = object_name)]
    name: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
}

/// An empty shell variable must not mean the whole fleet.
fn non_empty_selector(text: &str) -> Result<LabelSelector, String> {
    if text.trim().is_empty() {
        Err("it is empty: pass --all for every tenant".to_owned())
    } else {
        selector::parse(text).map_err(|error| error.to_string())
    }
}

pub fn webhooks(names: Vec<String>) -> Vec<WebhookRef> {
    names.into_iter().map(|webhook| WebhookRef { webhook, kind: None, configuration: None }).collect()
}

/// Tenants may hold objects of a set that the hub has lost.
pub async fn set_to_override(hub: &Hub, name: String) -> anyhow::Result<String> {
    match set_name::find(hub, &name).await {
        Ok(set) => Ok(set.name_any()),
        Err(_) if hub.members().await?.iter().any(|tenant| tenant.entry(&name).is_some()) => Ok(name),
        Err(error) => Err(error),
    }
}

/// The first few tenants, if they show that an override for all has something to apply to. Listing a large fleet takes seconds,
/// in which requests may be failing.
async fn witnesses(hub: &Hub, it: &Override) -> Option<Vec<TenantSummary>> {
    if it.spec.tenants != (OverrideTenants { all: true, ..OverrideTenants::default() }) {
        return None;
    }
    let page = call(Api::all(hub.client.clone()).list(&ListParams::default().limit(10))).await.ok()?;
    let member = |cluster| TenantSummary { cluster: Arc::new(cluster), namespace_labels: Some(Arc::default()) };
    let members: Vec<_> = page.into_iter().map(member).collect();
    (!overrides::outcomes(it, &members).is_empty()).then_some(members)
}

/// Refuses an override that a typo keeps from doing anything. One that might still work goes on, with a warning.
pub async fn check(hub: &Hub, object: &WebhookOverride) -> anyhow::Result<()> {
    let it = Override::new(object);
    let members = match witnesses(hub, &it).await {
        Some(members) => members,
        None => hub.members().await?,
    };
    let unknown = it
        .spec
        .tenants
        .names
        .iter()
        .find(|name| members.iter().all(|member| member.cluster.qualified_name() != **name));
    if let Some(name) = unknown {
        bail!("the hub has no TenantCluster {name}: see `hookherd status`");
    }
    let standings = overrides::outcomes(&it, &members);
    let is_delivered = !standings.is_empty();
    for name in
        it.spec.tenants.names.iter().filter(|name| is_delivered && standings.iter().all(|it| it.tenant != **name))
    {
        say(format_args!("warning: {name} has nothing of WebhookSet {}", it.spec.set));
    }
    let set = match hub.set(&it.spec.set).await {
        Err(_) if is_delivered => return Ok(()),
        set => set?,
    };
    ensure!(is_delivered, "no such tenant has anything of WebhookSet {}: see `hookherd status {0}`", it.spec.set);
    if let Some(problem) = overrides::objection(&it, &SetView::new(&set)?) {
        // Otherwise tenants may be at an earlier revision, which has that webhook.
        let ready = set.status.as_ref().and_then(|status| status.conditions.ready());
        ensure!(
            !ready.is_some_and(|it| it.reason == Reason::Synced && it.observed_generation == set.metadata.generation),
            "{}",
            problem.message
        );
        say(format_args!("warning: {}", problem.message));
    }
    Ok(())
}

pub(super) async fn run(
    hub: &Hub,
    args: Args,
    action: OverrideAction,
    exempt: Option<Exempt>,
) -> anyhow::Result<ExitCode> {
    let Args { set, reason, all, tenant: names, namespace_selector, cluster_selector, .. } = args;
    let (set, user) = tokio::join!(set_to_override(hub, set), hub.user());
    let set = set?;
    let end = Timestamp::now()
        .checked_add(args.lasts)
        .and_then(|end| end.round(jiff::Unit::Second))
        .context("--for is too long")?;
    let prefix = format!("{set:.40}-{}-", action.to_string().to_lowercase()).replace(".-", "-");
    let tenants = OverrideTenants { names, namespace_selector, cluster_selector, all };
    let spec = WebhookOverrideSpec {
        set,
        webhooks: webhooks(args.webhook),
        tenants,
        action,
        exempt,
        redirect: None,
        reason,
        expires_at: Time(end),
    };
    let mut object = WebhookOverride::new("", spec);
    object.metadata.name = args.name;
    object.metadata.generate_name = Some(prefix);
    object.annotations_mut().insert(marks::CREATED_BY.to_owned(), user);
    check(hub, &object).await?;

    let api = Api::all(hub.client.clone());
    let object = call(api.create(&PostParams::default(), &object)).await.context("cannot create the override")?;
    let name = object.name_any();
    output::data(&format!("{name}\n"))?;
    say(format_args!("It ends at {end}. To end it sooner: hookherd override end {name}"));
    let it = Override::new(&object);
    args.waiting.follow(hub, "In force in", |tenants| overrides::outcomes(&it, tenants)).await
}
