//! Follows an override into its tenants, or out of them.

use std::process::ExitCode;
use std::time::Duration;

use hookherd_api::{Reason, TenantProblem};
use hookherd_manifest::Override;
use hookherd_plan::model::TenantSummary;
use hookherd_plan::overrides;
use tokio::time::{Instant, sleep};

use crate::hub::Hub;
use crate::output::say;

#[derive(clap::Args)]
pub struct Waiting {
    /// How long to wait for the tenants. The override does not depend on it
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    timeout: humantime::Duration,
}

impl Waiting {
    pub(super) async fn until_in_force(&self, hub: &Hub, it: &Override) -> anyhow::Result<ExitCode> {
        self.follow(hub, "In force in", |members| overrides::outcomes(it, members)).await
    }

    pub(super) async fn until_lifted(&self, hub: &Hub, it: &Override) -> anyhow::Result<ExitCode> {
        let standing = |member: &TenantSummary| -> Option<TenantProblem> {
            let entry = member.entry(&it.spec.set).filter(|entry| !entry.objects.is_empty()).filter(|_| {
                member.namespace_labels.as_ref().is_some_and(|labels| it.selects(&member.cluster, labels))
            })?;
            let reason = match entry.reason {
                _ if !entry.overrides.contains(&it.name) => Reason::Synced,
                reason if reason.is_of_connection() => reason,
                _ => Reason::Progressing,
            };
            Some(TenantProblem { tenant: member.cluster.qualified_name(), reason, message: entry.message.clone() })
        };
        self.follow(hub, "Ended in", |members| members.iter().filter_map(standing).collect()).await
    }

    async fn follow(
        &self,
        hub: &Hub,
        words: &str,
        look: impl Fn(&[TenantSummary]) -> Vec<TenantProblem>,
    ) -> anyhow::Result<ExitCode> {
        let started = Instant::now();
        let mut said = String::new();
        let missed = loop {
            let asked = Instant::now();
            let (done, rest): (Vec<TenantProblem>, Vec<TenantProblem>) =
                look(&hub.members().await?).into_iter().partition(|it| it.reason == Reason::Synced);
            let progress = format!("{words} {} of {} tenants", done.len(), done.len() + rest.len());
            if progress != said {
                say(&progress);
                said = progress;
            }
            if started.elapsed() >= *self.timeout || rest.iter().all(|it| it.reason != Reason::Progressing) {
                break rest;
            }
            // Listing a large fleet is slow, so the pause grows with it and leaves the hub time to deliver the
            // override.
            sleep(Duration::from_millis(200).max(asked.elapsed() * 2)).await;
        };
        if missed.is_empty() {
            return Ok(ExitCode::SUCCESS);
        }
        say("Not reached. The controller keeps trying:");
        for TenantProblem { tenant, reason, message } in missed {
            match reason {
                Reason::Progressing => say(format_args!(
                    "  {tenant}: no report in {}. Is it hung, or the controller down? See `hookherd status`",
                    self.timeout
                )),
                _ => say(format_args!("  {tenant}: {reason}: {message}")),
            }
        }
        Ok(ExitCode::FAILURE)
    }
}
