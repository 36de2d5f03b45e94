//! Hands a rollback, or a step of a rollout, to the controller.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use hookherd_api::{Command, CommandAction, WebhookSet, marks};
use hookherd_client::http::call;
use hookherd_plan::model::SetView;
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::hub::Hub;
use crate::output::say;

/// The set's status changes often, and each change outdates a conditional write.
const MAX_TRIES: usize = 20;

/// `seen` is the set as the command was decided on. Returns the set once its status follows the command, and None if no
/// controller has taken that up in time.
pub async fn send(
    hub: &Hub,
    seen: &WebhookSet,
    action: CommandAction,
    timeout: Duration,
) -> anyhow::Result<Option<WebhookSet>> {
    let name = seen.name_any();
    ensure!(seen.metadata.deletion_timestamp.is_none(), "WebhookSet {name} is being deleted");
    let command = store(hub, seen, action).await?;
    let until = Instant::now() + timeout;
    loop {
        let set = hub.set(&name).await?;
        if set.status.as_ref().is_some_and(|status| status.observed_command >= Some(command.number)) {
            let view = SetView::new(&set)?;
            ensure!(view.attempt == command.attempt, "the set's spec has just changed: see `hookherd status {name}`");
            if let Some(other) = view.command.as_ref().filter(|other| **other != command) {
                bail!("{} has just given another command: see `hookherd status {name}`", other.by);
            }
            return Ok(Some(set));
        } else if Instant::now() >= until {
            say(
                "No controller has taken the command up. It is stored, and takes effect when one runs. If a webhook blocks \
                 clusters meanwhile, `hookherd rescue` needs no controller",
            );
            return Ok(None);
        }
        sleep(Duration::from_millis(100)).await;
    }
}

async fn store(hub: &Hub, seen: &WebhookSet, action: CommandAction) -> anyhow::Result<Command> {
    let name = seen.name_any();
    let by = hub.user().await;
    let sets = Api::<WebhookSet>::all(hub.client.clone());
    for _ in 0..MAX_TRIES {
        let set = hub.set(&name).await?;
        ensure!(set.metadata.generation == seen.metadata.generation, "the set's spec has just changed: look again");
        let view = SetView::new(&set)?;
        let observed = set.status.as_ref().and_then(|status| status.observed_command);
        let is_rollback = |action: &CommandAction| matches!(action, CommandAction::Rollback { .. });
        let waiting = view.command.as_ref().filter(|it| Some(it.number) > observed && it.attempt == view.attempt);
        if let Some(waiting) = waiting.filter(|it| is_rollback(&it.action) && !is_rollback(&action)) {
            bail!("the rollback by {} still waits for a controller, and this command would cancel it", waiting.by);
        }
        let last = view.command.as_ref().map(|command| command.number).max(observed).unwrap_or(0);
        let now = Timestamp::now();
        let command = Command {
            // The time keeps the number above that in a record which has outlived the annotation and the status.
            number: last.saturating_add(1).max(now.as_second()),
            attempt: view.attempt,
            by: by.clone(),
            at: now.round(jiff::Unit::Second)?,
            action: action.clone(),
        };
        let annotations = json!({marks::COMMAND: serde_json::to_string(&command)?});
        let patch = json!({"metadata": {"resourceVersion": set.resource_version(), "annotations": annotations}});
        match call(sets.patch(&name, &PatchParams::default(), &Patch::Merge(patch))).await {
            Err(error) if error.code() == Some(409) => {}
            result => return result.map(|_| command).context("cannot annotate the set"),
        }
    }
    bail!("the set keeps changing: try again")
}
