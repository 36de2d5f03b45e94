use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use hookherd_api::{Reason, State, WebhookSet, WebhookSetStatus, first_few};
use hookherd_plan::model::{SetView, TenantSummary};
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;

use crate::cli::object_name;
use crate::cluster::ClusterArgs;
use crate::hub::Hub;
use crate::output::{self, Listing, say};

/// Tenants in the same state share a row, which names this many of them.
const NAMES_PER_ROW: usize = 3;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Show the sets and their tenants, problems first
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hookherd status --watch\n  hookherd status images --all")]
pub struct Args {
    /// Only this WebhookSet
    #[arg(value_parser = object_name)]
    set: Option<String>,
    /// A row for each tenant, even where many fare alike
    #[arg(long)]
    all: bool,
    /// Show it again whenever it changes
    #[arg(short, long)]
    watch: bool,
    #[arg(short, long, value_enum, default_value_t)]
    output: Listing,
    #[command(flatten)]
    hub: ClusterArgs,
}

#[derive(Serialize)]
struct SetRow {
    name: String,
    ready: bool,
    reason: Reason,
    message: String,
    status: WebhookSetStatus,
}

/// One set in one tenant, or a tenant that has none.
#[derive(Serialize)]
struct TenantRow {
    tenant: String,
    set: Option<String>,
    revision: Option<String>,
    reason: Reason,
    overrides: Vec<String>,
    message: String,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let hub = Hub::connect(&args.hub).await?;
    let first = report(&hub, &args).await?;
    output::data(&first)?;
    if !args.watch {
        return Ok(());
    }
    let separator = if std::io::stdout().is_terminal() { CLEAR_SCREEN } else { "\n" };
    let mut shown = Ok(first);
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let next = report(&hub, &args).await.map_err(|error| format!("{error:#}"));
        if next == shown {
            continue;
        }
        match &next {
            Err(error) => say(format_args!("error: {}", error.trim_end())),
            Ok(text) => {
                if !output::is_read(&format!("{separator}{text}"))? {
                    return Ok(());
                }
            }
        }
        shown = next;
    }
}

async fn report(hub: &Hub, args: &Args) -> anyhow::Result<String> {
    let sets = match &args.set {
        Some(name) => vec![hub.set(name).await?],
        None => hub.list().await?,
    };
    let views: Vec<SetView> = sets.iter().filter_map(|set| SetView::new(set).ok()).collect();
    let mut tenants: Vec<TenantRow> =
        hub.members().await?.iter().flat_map(|member| tenant_rows(member, &views)).collect();
    tenants.retain(|row| args.set.is_none() || row.set == args.set);
    tenants.sort_by_key(|row| Reverse((row.reason.state(), !row.overrides.is_empty())));
    let mut sets: Vec<_> = sets.into_iter().map(set_row).collect();
    sets.sort_by_key(|row| Reverse(row.reason.state()));
    Ok(match args.output {
        Listing::Json => serde_json::to_string_pretty(&json!({"sets": sets, "tenants": tenants}))? + "\n",
        Listing::Table => format!("{}\n{}", set_table(&sets), tenant_table(&tenants, args.all)),
    })
}

fn set_row(set: WebhookSet) -> SetRow {
    let status = set.status.clone().unwrap_or_default();
    let (reason, message) = match status.conditions.ready() {
        Some(ready) if ready.observed_generation == set.metadata.generation => (ready.reason, ready.message.as_str()),
        _ => (Reason::Progressing, "no controller has answered this spec yet"),
    };
    SetRow {
        name: set.name_any(),
        ready: reason == Reason::Synced,
        reason,
        message: message.to_owned(),
        status: status.clone(),
    }
}

fn tenant_rows(member: &TenantSummary, sets: &[SetView]) -> Vec<TenantRow> {
    let row = |set: Option<&String>, reason: Reason, message: &str| TenantRow {
        tenant: member.cluster.qualified_name(),
        set: set.cloned(),
        revision: None,
        reason,
        overrides: Vec::new(),
        message: message.to_owned(),
    };
    let status = member.cluster.status.as_ref();
    let reported = status.into_iter().flat_map(|status| &status.sets).map(|entry| TenantRow {
        revision: entry.revision.clone(),
        overrides: entry.overrides.clone(),
        ..row(Some(&entry.name), entry.reason, &entry.message)
    });
    let silent = sets.iter().filter(|set| member.is_selected_by(set) && member.entry(&set.name).is_none());
    let mut rows: Vec<TenantRow> =
        reported.chain(silent.map(|set| row(Some(&set.name), Reason::Progressing, "no report yet"))).collect();
    if rows.is_empty() {
        let ready = status.and_then(|status| status.conditions.ready());
        rows.push(ready.map_or_else(
            || row(None, Reason::Progressing, "no report yet"),
            |ready| row(None, ready.reason, &ready.message),
        ));
    }
    rows
}

fn or_dash(text: Option<&String>) -> String {
    text.filter(|text| !text.is_empty()).map_or("-".to_owned(), String::clone)
}

fn set_table(sets: &[SetRow]) -> String {
    let cells = |SetRow { name, reason, message, status, .. }: &SetRow| {
        let rollout = status.rollout.as_ref().map(|it| format!("wave {}/{} {}", it.wave, it.waves, it.stage));
        let ready = format!("{}/{}", status.tenants.ready, status.tenants.matched);
        [
            name.clone(),
            ready,
            or_dash(status.revision.as_ref()),
            or_dash(rollout.as_ref()),
            reason.to_string(),
            message.clone(),
        ]
    };
    let table = output::table(["SET", "READY", "REVISION", "ROLLOUT", "REASON", "MESSAGE"], sets.iter().map(cells));
    coloured(&table, sets.iter().map(|set| set.reason.state()))
}

/// A shared row has the message of its first tenant.
fn tenant_table(rows: &[TenantRow], each: bool) -> String {
    let mut groups = Vec::new();
    let mut places = BTreeMap::new();
    for row in rows {
        let key = (&row.set, &row.revision, <&str>::from(row.reason), &row.overrides, each.then_some(&row.tenant));
        let place = *places.entry(key).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(row);
    }
    let cells = |group: &Vec<&TenantRow>| {
        let first = group[0];
        let names: Vec<_> = group.iter().map(|row| row.tenant.as_str()).collect();
        let [set, revision, overrides] =
            [first.set.as_ref(), first.revision.as_ref(), Some(&first.overrides.join(","))].map(or_dash);
        [set, first_few(&names, NAMES_PER_ROW), revision, overrides, first.reason.to_string(), first.message.clone()]
    };
    let table =
        output::table(["SET", "TENANTS", "REVISION", "OVERRIDES", "REASON", "MESSAGE"], groups.iter().map(cells));
    coloured(&table, groups.iter().map(|group| group[0].reason.state()))
}

fn coloured(table: &str, states: impl Iterator<Item = State>) -> String {
    let is_wanted = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    let paint = |(line, state): (&str, State)| {
        let style = match state {
            State::Failed if is_wanted => AnsiColor::Red.on_default(),
            State::Unknown if is_wanted => AnsiColor::Yellow.on_default(),
            _ => Style::new(),
        };
        format!("{style}{line}{style:#}\n")
    };
    table.lines().zip([State::Ready].into_iter().chain(states)).map(paint).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_tenants_take_a_row_for_each_way_that_they_fare() {
        let row = |index: usize| TenantRow {
            tenant: format!("n/t{index}"),
            set: Some("s".into()),
            revision: Some("r".into()),
            reason: if index < 40 { Reason::Unreachable } else { Reason::Synced },
            overrides: Vec::new(),
            message: format!("server {index}"),
        };
        let rows: Vec<_> = (0..1000).map(row).collect();
        let table = tenant_table(&rows, false);
        assert!(table.lines().count() == 3 && table.contains("n/t0, n/t1, n/t2 and 37 more"), "{table}");
        assert_eq!(tenant_table(&rows, true).lines().count(), 1001);
    }
}
