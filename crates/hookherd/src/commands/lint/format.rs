//! Findings for people, for scripts, and for code scanning.

use hookherd_lint::check::{Report, rules};
use hookherd_rules::{Level, Rule};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Sarif,
}

impl Format {
    pub fn write(self, reports: &[Report]) -> serde_json::Result<String> {
        let document = match self {
            Self::Text => return Ok(reports.iter().map(text).collect()),
            Self::Json => reports.iter().map(entry).collect(),
            Self::Sarif => sarif(reports),
        };
        Ok(serde_json::to_string_pretty(&document)? + "\n")
    }
}

fn text(report: &Report) -> String {
    let Report { rule, level, file, line, source, message, .. } = report;
    // Control characters in the file must not reach the terminal.
    let plain = |text: &str| text.replace(|c: char| c.is_control() && c != '\t', " ");
    let fix = if *level == Level::Info { String::new() } else { format!("  fix: {}\n", rule.fix) };
    format!("{file}:{line}: {level}: {} [{}]\n{line:>6} | {}\n{fix}\n", plain(message), rule.id, plain(source))
}

pub fn entry(report: &Report) -> Value {
    let Report { rule, level, file, line, configuration, webhook, message, .. } = report;
    json!({
        "rule": rule.id,
        "level": level,
        "file": file,
        "line": line,
        "configuration": configuration,
        "webhook": webhook,
        "message": message,
    })
}

fn sarif(reports: &[Report]) -> Value {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');
    let level = |level: Level| {
        if level == Level::Info { json!("note") } else { json!(level) }
    };
    let rules = rules();
    let descriptor = |rule: &&Rule| {
        json!({
            "id": rule.id,
            "shortDescription": {"text": rule.reason.split_inclusive(". ").next().map(str::trim_end)},
            "fullDescription": {"text": rule.reason},
            "help": {"text": rule.fix, "markdown": rule.fix},
            "defaultConfiguration": {"level": level(rule.level)},
        })
    };
    let result = |report: &Report| {
        let file = if report.file == crate::input::STDIN { "stdin" } else { report.file.trim_start_matches("./") };
        let path = utf8_percent_encode(file, ESCAPED).to_string();
        json!({
            "ruleId": report.rule.id,
            "ruleIndex": rules.iter().position(|rule| *rule == report.rule),
            "level": level(report.level),
            "message": {"text": report.message},
            "locations": [{"physicalLocation": {
                "artifactLocation": {"uri": if path.starts_with('/') { format!("file://{path}") } else { path }},
                "region": {"startLine": report.line},
            }}],
        })
    };
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "hookherd",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": rules.iter().map(descriptor).collect::<Value>(),
            }},
            "results": reports.iter().map(result).collect::<Value>(),
        }],
    })
}
