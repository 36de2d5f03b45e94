//! The Redirect override, which lasts only for as long as it is renewed.

use std::time::Duration;

use anyhow::{Context, bail};
use hookherd_api::{Reason, WebhookOverride, WebhookOverrideSpec, marks};
use hookherd_client::http::call;
use jiff::{SignedDuration, Timestamp};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::commands::overrides;
use crate::hub::Hub;
use crate::output::say;

const TERM: SignedDuration = SignedDuration::from_secs(30);
const RENEW_EVERY: Duration = Duration::from_secs(10);

pub(super) struct RedirectLease {
    api: Api<WebhookOverride>,
    name: String,
    /// This is the hub's clock minus ours. The controller's clock, which ends the override, is taken to match the
    /// hub's.
    skew: SignedDuration,
}

impl RedirectLease {
    pub(super) async fn take(hub: &Hub, spec: WebhookOverrideSpec) -> anyhow::Result<Self> {
        let mut object = WebhookOverride::new("", spec);
        object.metadata.name = None;
        object.metadata.generate_name = Some("debug-".to_owned());
        object.labels_mut().insert(marks::DEBUG.to_owned(), "true".to_owned());
        overrides::check(hub, &object).await?;
        let api = Api::all(hub.client.clone());
        // A dry run tells the hub's time.
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        let created =
            call(api.create(&dry_run, &object)).await.context("cannot create the override")?.creation_timestamp();
        let skew = created.map_or(SignedDuration::ZERO, |time| time.0.duration_since(Timestamp::now()));
        object.spec.expires_at.0 = Timestamp::now() + skew + TERM;
        let name =
            call(api.create(&PostParams::default(), &object)).await.context("cannot create the override")?.name_any();

        // Runs that were killed leave expired overrides behind, so this run deletes them.
        for old in hub.list::<WebhookOverride>().await.unwrap_or_default() {
            if old.labels().contains_key(marks::DEBUG) && old.spec.expires_at.0 < Timestamp::now() + skew - TERM {
                _ = call(api.delete(&old.name_any(), &DeleteParams::default())).await;
            }
        }
        Ok(Self { api, name, skew })
    }

    /// Renews the override and prints its progress, until it is deleted or refused.
    pub(super) async fn renew_until_ended(&self) -> anyhow::Result<()> {
        let mut renewed = Instant::now();
        let mut said = String::new();
        loop {
            let result = if renewed.elapsed() < RENEW_EVERY {
                call(self.api.get(&self.name)).await
            } else {
                let patch = Patch::Merge(
                    json!({"spec": {"expiresAt": (Timestamp::now() + self.skew + TERM).round(jiff::Unit::Second)?}}),
                );
                call(self.api.patch(&self.name, &PatchParams::default(), &patch))
                    .await
                    .inspect(|_| renewed = Instant::now())
            };
            let (progress, pause) = match result.map(|object| object.status.unwrap_or_default()) {
                Err(error) if error.code() == Some(404) => bail!("somebody has ended the override {}", self.name),
                Err(error) => {
                    (format!("warning: cannot renew the override, which ends within {TERM:#}: {error}"), 1000)
                }
                Ok(status) => match (status.conditions.ready(), status.problems.first()) {
                    (Some(ready), _) if ready.reason == Reason::Forbidden => bail!("{}", ready.message),
                    (Some(ready), _) if ready.reason == Reason::Synced => {
                        ("Redirecting. Ctrl-C ends it.".to_owned(), 2000)
                    }
                    (_, Some(problem)) => {
                        (format!("Not redirected: the tenant is {}: {}", problem.reason, problem.message), 1000)
                    }
                    _ => ("Waiting for the controller".to_owned(), 200),
                },
            };
            if progress != said {
                say(&progress);
                said = progress;
            }
            sleep(Duration::from_millis(pause)).await;
        }
    }

    pub(super) async fn release(&self) {
        match call(self.api.delete(&self.name, &DeleteParams::default())).await {
            Err(error) if !error.is_stale() => {
                say(format_args!("warning: cannot delete the override, which ends within {TERM:#}: {error}"))
            }
            _ => say("The redirection has ended."),
        }
    }
}
