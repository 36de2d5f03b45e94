//! Ends an override, once its tenants have shown that they can do without it.

use std::process::ExitCode;

use anyhow::Context;
use hookherd_api::{CheckState, Reason, TenantProblem, WebhookOverride, first_few, marks};
use hookherd_client::http::call;
use hookherd_manifest::Override;
use hookherd_plan::model::TenantSummary;
use hookherd_plan::overrides::{entry_in_force, leftovers};
use jiff::Timestamp;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::json;

use crate::cli::object_name;
use crate::hub::Hub;
use crate::output::say;
use crate::wait::Waiting;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = object_name)]
    pub name: String,
    /// End it without a check, even if requests will fail again
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    waiting: Waiting,
}

pub(super) async fn run(hub: &Hub, object: &WebhookOverride, args: &Args) -> anyhow::Result<ExitCode> {
    let it = Override::new(object);
    let api = Api::<WebhookOverride>::all(hub.client.clone());
    let before = hub.members().await?;
    let overridden: Vec<_> = leftovers(&it, &before).into_iter().map(|it| it.tenant).collect();
    if !args.force && it.is_active(Timestamp::now()) && !overridden.is_empty() {
        let objections = check(hub, &api, &it, &args.waiting).await?;
        if !objections.is_empty() {
            say(format_args!("{} is not ended, because requests could fail again:", it.name));
            args.waiting.list(&objections);
            say(format_args!("To end it regardless: hookherd override end {} --force", it.name));
            return Ok(ExitCode::FAILURE);
        }
        let is_unchecked = |tenant: &&TenantSummary| {
            entry_in_force(&it, tenant).is_some_and(|entry| entry.check_state() == Some(CheckState::NotChecked))
        };
        let unchecked: Vec<_> = before.iter().filter(is_unchecked).map(|it| it.cluster.qualified_name()).collect();
        if !unchecked.is_empty() {
            say(format_args!("warning: no endpoint can be called from {}", first_few(&unchecked, 10)));
        }
    }

    call(api.delete(&it.name, &DeleteParams::default())).await.context("cannot delete the override")?;
    let look = |tenants: &[TenantSummary]| {
        let mut rest = leftovers(&it, tenants);
        let done = overridden.iter().filter(|name| rest.iter().all(|it| it.tenant != **name)).cloned();
        let done: Vec<_> =
            done.map(|tenant| TenantProblem { tenant, reason: Reason::Synced, message: String::new() }).collect();
        rest.extend(done);
        rest
    };
    args.waiting.follow(hub, "Ended in", look).await
}

/// Asks the tenants for a fresh check, and returns those that object or have not answered.
async fn check(
    hub: &Hub,
    api: &Api<WebhookOverride>,
    it: &Override,
    waiting: &Waiting,
) -> anyhow::Result<Vec<TenantProblem>> {
    let token = format!("{:016x}", fastrand::u64(..));
    let annotate = async |value: Option<&str>| {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {marks::END_CHECK: value}}}));
        call(api.patch(&it.name, &PatchParams::default(), &patch)).await
    };
    annotate(Some(&token)).await.context("cannot ask for a check, which --force does without")?;
    let answer = |tenant: &TenantSummary| {
        // A tenant that cannot be reached keeps the override until it can, and is listed then.
        let entry = entry_in_force(it, tenant).filter(|entry| !entry.reason.is_of_connection())?;
        let (reason, message) =
            match entry.end_checks.iter().find(|check| check.request == token).map(|it| &it.objection) {
                None => (Reason::Progressing, String::new()),
                Some(None) => (Reason::Synced, String::new()),
                Some(Some(why)) if matches!(entry.reason, Reason::ProbeFailed | Reason::ParamMissing) => {
                    (entry.reason, why.clone())
                }
                Some(Some(why)) if entry.reason == Reason::Synced => (Reason::Conflict, why.clone()),
                Some(Some(why)) => (Reason::BackendDown, why.clone()),
            };
        Some(TenantProblem { tenant: tenant.cluster.qualified_name(), reason, message })
    };
    let objections =
        waiting.until_settled(hub, "Safe to end in", |tenants| tenants.iter().filter_map(answer).collect()).await?;
    if !objections.is_empty() {
        // A token that stays does no harm.
        _ = annotate(None).await;
    }
    Ok(objections)
}
