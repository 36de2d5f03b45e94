use anyhow::{Context, bail};
use hookherd_api::WebhookSet;
use hookherd_manifest::Revision;
use hookherd_plan::model::{HistoryEntry, Outcome, SetRecord, SetView};
use hookherd_plan::set::KEPT_REVISIONS;
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;
use similar::TextDiff;

use crate::cli::object_name;
use crate::cluster::ClusterArgs;
use crate::hub::Hub;
use crate::installation::InstallationArgs;
use crate::output::{self, Listing};
use crate::set_name;

/// Show a set's last ten revisions and what became of each, or the difference between two
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hookherd history images\n  hookherd history images --diff 5c0f6a1be7d2 9e41d07c33aa"
)]
pub struct Args {
    #[arg(value_parser = object_name, help = set_name::HELP)]
    set: String,
    /// Compare two revisions, or one with the spec's. The first few digits of an id will do
    #[arg(long, value_name = "REVISION", num_args = 1..=2, conflicts_with = "output")]
    diff: Vec<String>,
    #[arg(short, long, value_enum, default_value_t)]
    output: Listing,
    #[command(flatten)]
    hub: ClusterArgs,
    #[command(flatten)]
    installation: InstallationArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    revision: String,
    applied_at: Option<Timestamp>,
    manager: Option<String>,
    outcome: &'static str,
    message: String,
    /// The spec asks for this revision.
    current: bool,
    /// The record still has its content, so a rollback can return to it.
    stored: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let hub = Hub::connect(&args.hub).await?;
    let set = set_name::find(&hub, &args.set).await?;
    let installation = args.installation.find(&hub, std::slice::from_ref(&set)).await?;
    let record = installation.record(&set.name_any())?;
    if let [from, to @ ..] = &args.diff[..] {
        let own = Revision::of(&set.spec);
        return diff(find(record, from)?, to.first().map_or(Ok(&own), |id| find(record, id))?);
    }
    let rows = rows(&set, record)?;
    if args.output == Listing::Json {
        return output::json(&rows);
    }
    let cells = |row: Row| {
        let remarks =
            [row.current.then_some("the spec's"), (!row.stored).then_some("no longer stored"), Some(&row.message)];
        let remarks: Vec<_> = remarks.into_iter().flatten().filter(|remark| !remark.is_empty()).collect();
        let applied = row.applied_at.map_or("-".to_owned(), |time| format!("{time:.0}"));
        let remarks = remarks.join("; ");
        [row.revision, applied, row.manager.unwrap_or_else(|| "-".to_owned()), row.outcome.to_owned(), remarks]
    };
    output::data(&output::table(["REVISION", "APPLIED", "MANAGER", "OUTCOME", "MESSAGE"], rows.into_iter().map(cells)))
}

/// These are oldest first.
fn rows(set: &WebhookSet, record: &SetRecord) -> anyhow::Result<Vec<Row>> {
    let view = SetView::new(set)?;
    let row = |HistoryEntry { revision, applied_at, manager, outcome }| {
        let current = revision == view.revision();
        let (outcome, message) = match outcome {
            _ if record.stable.as_ref() == Some(&revision) => ("Stable", String::new()),
            Some(Outcome::Stable) => ("Superseded", "it was stable".to_owned()),
            Some(Outcome::Delivered) => ("Delivered", "most tenants took it, and some did not".to_owned()),
            Some(Outcome::Halted(why)) => ("Halted", why),
            Some(Outcome::RolledBack(why)) => ("RolledBack", why),
            None if current => ("Progressing", String::new()),
            None if applied_at.is_some() => ("Superseded", "it was never stable".to_owned()),
            None => ("Superseded", String::new()),
        };
        Row { stored: record.revision(&revision).is_some(), revision, applied_at, manager, outcome, message, current }
    };
    let history = record.full_history();
    let older = history.len().saturating_sub(KEPT_REVISIONS);
    // An older revision is still stored if some tenant needs it.
    Ok(history
        .into_iter()
        .map(row)
        .enumerate()
        .filter(|(index, row)| *index >= older || row.stored)
        .map(|it| it.1)
        .collect())
}

/// The one stored revision whose id starts with `prefix`.
pub fn find<'a>(record: &'a SetRecord, prefix: &str) -> anyhow::Result<&'a Revision> {
    let fits = |id: &str| !prefix.is_empty() && id.starts_with(prefix);
    match record.revisions.iter().filter(|revision| fits(&revision.id)).collect::<Vec<_>>()[..] {
        [revision] => Ok(revision),
        [] if record.history.iter().any(|entry| fits(&entry.revision)) => {
            bail!("revision {prefix} is no longer stored: apply that spec again")
        }
        [] => bail!("the set has no revision {prefix}: see `hookherd history`"),
        _ => bail!("several revisions start with {prefix}: give more digits"),
    }
}

fn diff(from: &Revision, to: &Revision) -> anyhow::Result<()> {
    let [old, new] = [from, to].map(|revision| output::yaml(&json!(revision.spec)).context("cannot show a revision"));
    let (old, new) = (old?, new?);
    let text = TextDiff::from_lines(&old, &new).unified_diff().header(&from.id, &to.id).to_string();
    output::data(&text.lines().map(|line| output::plain(line) + "\n").collect::<String>())
}
