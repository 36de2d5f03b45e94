//! Data goes to standard output, and words for people to standard error.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anyhow::Context;
use comfy_table::Table;
use serde_json::{Value, json};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Yaml,
    Json,
}

/// For the commands that print a table.
#[derive(Clone, Copy, Default, Eq, PartialEq, clap::ValueEnum)]
pub enum Listing {
    #[default]
    Table,
    Json,
}

/// Formats aligned columns without borders. Control characters, which a cluster may have put into a cell, become
/// spaces.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt() + "\n"
}

/// Prints any data as JSON.
pub fn json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    data(&(serde_json::to_string_pretty(value)? + "\n"))
}

/// Prints Kubernetes objects in a form that `kubectl apply -f -` takes.
pub fn objects(objects: &[Value], format: Format) -> anyhow::Result<()> {
    let text = match (format, objects) {
        (Format::Json, [only]) => serde_json::to_string_pretty(only)? + "\n",
        (Format::Json, _) => {
            serde_json::to_string_pretty(&json!({"apiVersion": "v1", "kind": "List", "items": objects}))? + "\n"
        }
        (Format::Yaml, _) => objects.iter().map(yaml).collect::<Result<Vec<String>, _>>()?.join("---\n"),
    };
    data(&text)
}

/// Prints `text` as it is. A reader that has gone away is no error.
pub fn data(text: &str) -> anyhow::Result<()> {
    is_read(text).map(drop)
}

/// Prints `text`, and says whether anybody is still reading.
pub fn is_read(text: &str) -> anyhow::Result<bool> {
    match std::io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true).context("cannot write to standard output"),
    }
}

pub fn yaml(object: &Value) -> Result<String, serde_saphyr::SerializeError> {
    // Folded lines are harder to search and to compare.
    serde_saphyr::to_string_with_options(object, serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX })
}

/// Unlike `eprintln!`, this does not panic when nobody listens.
pub fn say(line: impl Display) {
    _ = writeln!(std::io::stderr(), "{line}");
}

/// Formats a count with its noun.
pub fn several(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Replaces control characters, so that text from a cluster cannot send commands to the terminal.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}
