//! Follows what a command has asked for into the tenants.

use std::process::ExitCode;
use std::time::Duration;

use hookherd_api::{Reason, TenantProblem};
use hookherd_plan::model::TenantSummary;
use tokio::time::{Instant, sleep};

use crate::hub::Hub;
use crate::output::{plain, say};

#[derive(clap::Args)]
pub struct Waiting {
    /// How long to wait for the tenants. The controller goes on regardless
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    pub timeout: humantime::Duration,
}

impl Waiting {
    /// `look` gives `Synced` for a tenant that is done, and `Progressing` for one that is worth waiting for.
    pub async fn follow(
        &self,
        hub: &Hub,
        words: &str,
        look: impl Fn(&[TenantSummary]) -> Vec<TenantProblem>,
    ) -> anyhow::Result<ExitCode> {
        let missed = self.until_settled(hub, words, look).await?;
        if missed.is_empty() {
            return Ok(ExitCode::SUCCESS);
        }
        say("Not reached. The controller keeps trying:");
        self.list(&missed);
        Ok(ExitCode::FAILURE)
    }

    /// Returns the tenants that are not done.
    pub async fn until_settled(
        &self,
        hub: &Hub,
        words: &str,
        look: impl Fn(&[TenantSummary]) -> Vec<TenantProblem>,
    ) -> anyhow::Result<Vec<TenantProblem>> {
        let started = Instant::now();
        let mut said = String::new();
        loop {
            let asked = Instant::now();
            let (done, rest): (Vec<_>, Vec<_>) =
                look(&hub.members().await?).into_iter().partition(|it| it.reason == Reason::Synced);
            let progress = format!("{words} {} of {} tenants", done.len(), done.len() + rest.len());
            if progress != said {
                say(&progress);
                said = progress;
            }
            if started.elapsed() >= *self.timeout || rest.iter().all(|it| it.reason != Reason::Progressing) {
                return Ok(rest);
            }
            // Listing a large fleet is slow, so the pause grows with it and leaves the hub time to deliver.
            sleep(Duration::from_millis(200).max(asked.elapsed() * 2)).await;
        }
    }

    pub fn list(&self, missed: &[TenantProblem]) {
        for TenantProblem { tenant, reason, message } in missed {
            match reason {
                Reason::Progressing => say(format_args!(
                    "  {tenant}: no report in {}. Is it hung, or the controller down? See `hookherd status`",
                    self.timeout
                )),
                _ => say(plain(&format!("  {tenant}: {reason}: {message}"))),
            }
        }
    }
}
