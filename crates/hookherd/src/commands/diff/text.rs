//! The diff for people.

use hookherd_api::first_few;
use serde_json::Value;

use super::forecast::{DryRunState, Field, Forecast, Write};
use super::group::Group;
use super::proposal::{Proposal, Proposed, ProposedTenant, State};
use crate::output::{plain, several};

/// Of a group's tenants. JSON has them all.
const MAX_NAMED: usize = 10;

pub fn write(proposal: &Proposal, groups: &[Group]) -> String {
    let object = |title: String, state: &State, end: String, changes: &[Field], notes: &[String]| {
        let state = match state {
            State::New => "is new",
            State::Changed => "changes",
            State::Unchanged => "is as on the hub",
        };
        let lines = changes.iter().flat_map(field).chain(notes.iter().map(|note| format!("note: {note}")));
        lines.fold(format!("{title} {state}{end}\n"), |text, line| format!("{text}  {}\n", plain(&line)))
    };
    let mut text = String::new();
    for Proposed { name, state, revision, changes, notes } in &proposal.sets {
        text += &object(format!("WebhookSet {name}"), state, format!(": revision {revision}"), changes, notes);
    }
    for ProposedTenant { name, state, changes, notes } in &proposal.clusters {
        text += &object(format!("TenantCluster {name}"), state, String::new(), changes, notes);
    }
    for Group { tenants, text: body, .. } in groups {
        let body = if body.is_empty() { "  no writes\n" } else { body };
        text += &format!("\n{}: {}\n{body}", several(tenants.len(), "tenant"), first_few(tenants, MAX_NAMED));
    }
    text
}

pub fn forecast(Forecast { writes, held, notes, warnings, error, .. }: &Forecast) -> String {
    let mut lines: Vec<String> = error.iter().map(|error| format!("not reached: {error}")).collect();
    for write in writes {
        lines.push(heading(write));
        if write.verb != "delete" {
            lines.extend(write.changes.iter().flat_map(field).map(|line| format!("    {line}")));
        }
        lines.extend(write.refusal.iter().map(|why| format!("    refused: {why}")));
    }
    // A refusal is what holds the set, and has been quoted.
    let news = held.iter().map(|hold| {
        let refusals = writes.iter().filter_map(|write| write.refusal.as_ref());
        let message = refusals.fold(hold.message.clone(), |message, why| message.replace(why, "see above"));
        format!("held: WebhookSet {}: {}: {message}", hold.set, hold.reason)
    });
    lines.extend(news.chain(notes.iter().map(|note| format!("note: {note}"))));
    lines.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.iter().map(|line| format!("  {}\n", plain(line))).collect()
}

fn heading(write: &Write) -> String {
    let verdict = match write.dry_run {
        DryRunState::Accepted => "dry run passed",
        DryRunState::Refused => "dry run REFUSED",
        DryRunState::Withheld => "not sent, since another part of the change is refused",
        DryRunState::None => "no dry run",
    };
    let unrelated = write.unrelated.then_some("due without this file");
    let retained = write.retain_may_alter.then_some("a Retain hook may alter it");
    let checked = write.waits_for_check.then_some("waits for the endpoint check");
    let remarks: Vec<&str> = [verdict].into_iter().chain(checked).chain(unrelated).chain(retained).collect();
    format!("{} {}/{} ({})", write.verb, write.kind, write.name, remarks.join("; "))
}

fn field(Field { path, from, to }: &Field) -> Vec<String> {
    let mut lines = Vec::new();
    for (sign, value) in [('-', from), ('+', to)] {
        match value {
            Value::Null => {}
            // A whole webhook or policy is too long for one line.
            Value::Object(fields) if fields.contains_key("clientConfig") || path == "spec" => {
                lines.push(format!("{sign} {path}:"));
                let rest = fields.iter().filter(|(key, _)| *key != "name");
                lines.extend(rest.map(|(key, value)| format!("{sign}   {key}: {value}")));
            }
            Value::Array(items)
                if !items.is_empty() && (path.ends_with(".caBundle") || items.iter().all(Value::is_object)) =>
            {
                let show = |item: &Value| item.as_str().map_or_else(|| item.to_string(), str::to_owned);
                lines.extend(items.iter().map(|item| format!("{sign} {path}: {}", show(item))));
            }
            value => lines.push(format!("{sign} {path}: {value}")),
        }
    }
    lines
}
