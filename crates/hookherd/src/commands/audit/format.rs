//! The audit for people, for scripts, and for spreadsheets.

use csv::{QuoteStyle, WriterBuilder};
use hookherd_rules::Level;
use serde::Serialize;
use serde_json::json;

use super::survey::{Finding, Row};
use crate::output;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

#[derive(Serialize)]
pub struct Missed {
    pub cluster: String,
    pub error: String,
}

impl Format {
    pub fn print(self, rows: &[Row], missed: &[Missed]) -> anyhow::Result<()> {
        match self {
            Self::Table => output::data(&table(rows)),
            Self::Json => output::json(&json!({"webhooks": rows, "missed": missed})),
            Self::Csv => output::data(&csv(rows, missed)?),
        }
    }
}

fn table(rows: &[Row]) -> String {
    let cells = |row: &Row| -> [String; 9] {
        let mut rules: Vec<&str> = row.findings.iter().filter(|it| it.level != Level::Info).map(|it| it.rule).collect();
        rules.dedup();
        let set = row.set.as_ref().map(|set| format!("{set}{}", if row.overridden { " (overridden)" } else { "" }));
        [
            Some(row.cluster.clone()),
            Some(row.kind.replace("WebhookConfiguration", "")),
            Some(row.configuration.clone()),
            Some(row.webhook.clone()),
            set,
            row.failure_policy.clone(),
            row.ca_expires.map(|time| time.strftime("%F").to_string()),
            row.level().filter(|level| *level != Level::Info).map(|level| level.to_string()),
            (!rules.is_empty()).then(|| rules.join(",")),
        ]
        .map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
    };
    let header = ["CLUSTER", "KIND", "CONFIGURATION", "WEBHOOK", "SET", "POLICY", "CA EXPIRES", "LEVEL", "FINDINGS"];
    output::table(header, rows.iter().map(cells))
}

/// A cluster that was missed has a row too, so that the sheet alone does not pass for the whole fleet.
fn csv(rows: &[Row], missed: &[Missed]) -> anyhow::Result<String> {
    let mut writer = WriterBuilder::new().quote_style(QuoteStyle::Always).from_writer(Vec::new());
    writer.write_record([
        "cluster",
        "kind",
        "configuration",
        "webhook",
        "set",
        "overridden",
        "failurePolicy",
        "backend",
        "caExpires",
        "level",
        "findings",
    ])?;
    for Missed { cluster, error } in missed {
        let why = format!("not-reached: {error}");
        writer.write_record([cluster, "", "", "", "", "", "", "", "", "error", &why].map(as_text))?;
    }
    for row in rows {
        let finding = |Finding { rule, message, .. }: &Finding| format!("{rule}: {message}");
        writer.write_record([
            as_text(&row.cluster),
            row.kind.to_string(),
            as_text(&row.configuration),
            as_text(&row.webhook),
            as_text(row.set.as_deref().unwrap_or_default()),
            if row.overridden { "yes" } else { "no" }.to_owned(),
            as_text(row.failure_policy.as_deref().unwrap_or_default()),
            as_text(&row.backend),
            row.ca_expires.map(|time| time.to_string()).unwrap_or_default(),
            row.level().map(|level| level.to_string()).unwrap_or_default(),
            as_text(&row.findings.iter().map(finding).collect::<Vec<String>>().join("; ")),
        ])?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A spreadsheet would read `=A1` as a formula, `007` as a number and `1-2` as a date, quoted or not.
fn as_text(cell: &str) -> String {
    let is_safe = cell.chars().next().is_none_or(char::is_alphabetic);
    format!("{}{}", if is_safe { "" } else { "'" }, output::plain(cell))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_taken_for_a_formula_or_a_number() {
        for cell in ["=1+1", "+a", "-a", "@a", " =a", "007", "1e5", "1-2"] {
            assert_eq!(as_text(cell), format!("'{cell}"));
        }
        assert_eq!([as_text(""), as_text("a=1"), as_text("\t=a")], ["", "a=1", "' =a"]);
    }
}
