//! Finds the webhook configurations in a file of YAML or JSON. Every failure has a file, a line and a cause.

mod node;
mod parse;
mod text;

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;

use hookherd_api::Kind;
use serde_json::Value;

use self::node::Shape;
pub use self::node::{Node, Step};

pub const MAX_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 128;
/// How many values all aliases of a file may expand to.
const MAX_ALIAS_EXPANSION: usize = 250_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Position {
    pub file: String,
    /// From 1. None for a fault of the whole file.
    pub line: Option<u64>,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{at}: {cause}")]
pub struct Error {
    pub at: Position,
    pub cause: String,
}

/// An [`Error`] that does not know its file yet.
#[derive(Debug)]
pub(crate) struct Fault {
    line: Option<u64>,
    cause: String,
}

impl Fault {
    pub(crate) fn at(line: u64, cause: impl Into<String>) -> Self {
        Self { line: Some(line), cause: cause.into() }
    }

    pub(crate) fn in_file(self, file: &str) -> Error {
        Error { at: Position { file: file.to_owned(), line: self.line }, cause: self.cause }
    }
}

#[derive(Debug)]
pub struct Manifest {
    pub file: String,
    pub kind: Kind,
    pub api_version: Option<String>,
    pub node: Node,
}

#[derive(Debug, Default)]
pub struct Contents {
    pub manifests: Vec<Manifest>,
    /// The WebhookSets, which are also counted among the others.
    pub(crate) sets: Vec<Node>,
    /// How many documents of each other kind there were.
    pub others: BTreeMap<String, usize>,
}

/// Every document that `input` holds, of any kind, with lists replaced by their items and without the empty ones. `file`
/// is its name in messages.
pub fn documents(file: &str, input: impl Read) -> Result<Vec<Value>, Error> {
    let read =
        || -> Result<Vec<Value>, Fault> { parse::documents(&text::read(input)?)?.iter().map(Node::to_json).collect() };
    Ok(read().map_err(|fault| fault.in_file(file))?.into_iter().flat_map(items).collect())
}

fn items(mut document: Value) -> Vec<Value> {
    if document["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && document["items"].is_array() {
        document = document["items"].take();
    }
    match document {
        Value::Array(list) => list.into_iter().flat_map(items).collect(),
        Value::Null => Vec::new(),
        other => vec![other],
    }
}

pub(crate) fn text(file: &str, input: impl Read) -> Result<String, Error> {
    text::read(input).map_err(|fault| fault.in_file(file))
}

impl Contents {
    /// Adds what `input` holds. `file` is its name in messages.
    pub fn read(&mut self, file: &str, input: impl Read) -> Result<(), Error> {
        self.parse(file, &text(file, input)?)
    }

    /// A faulty document does not keep the others from being added. The first fault is returned.
    pub(crate) fn parse(&mut self, file: &str, text: &str) -> Result<(), Error> {
        let documents: Vec<Node> = parse::documents(text).map_err(|fault| fault.in_file(file))?;
        let faults: Vec<Fault> =
            documents.into_iter().filter_map(|node| self.collect(file, node, None).err()).collect();
        let blamed = |fault: Fault| fault.line.and_then(|line| parse::indented_separator(text, line)).unwrap_or(fault);
        faults.into_iter().next().map_or(Ok(()), |fault| Err(blamed(fault).in_file(file)))
    }

    /// `of_list` is the kind and version that a typed list gives its items, which do not repeat them.
    fn collect(&mut self, file: &str, node: Node, of_list: Option<(&str, Option<&str>)>) -> Result<(), Fault> {
        let kind: Option<String> = node.text("kind")?.or(of_list.map(|(kind, _)| kind)).map(str::to_owned);
        let api_version: Option<String> =
            node.text("apiVersion")?.or(of_list.and_then(|(_, it)| it)).map(str::to_owned);
        if let Some(kind) = kind.as_deref().and_then(|kind| kind.parse::<Kind>().ok())
            && matches!(node.shape, Shape::Map(_))
        {
            self.manifests.push(Manifest { file: file.to_owned(), kind, api_version, node });
            return Ok(());
        }
        // Skipping this in silence would lose a policy.
        let is_foreign: bool =
            api_version.as_ref().is_some_and(|version| !version.starts_with("admissionregistration."));
        if node.get("webhooks").is_some() && !(is_foreign && kind.is_some()) {
            let found: String = kind.map_or("no kind".to_owned(), |kind| format!("kind {kind}"));
            let cause: String =
                format!("this has webhooks and {found}: write Mutating- or ValidatingWebhookConfiguration");
            return Err(Fault::at(node.line, cause));
        }
        let item_kind: Option<&str> = kind.as_deref().and_then(|kind| kind.strip_suffix("List"));
        match node.shape {
            Shape::List(items) => items.into_iter().try_for_each(|item| self.collect(file, item, of_list)),
            Shape::Map(entries) if item_kind.is_some() && entries.iter().any(|(key, _)| key.is("items")) => {
                let of_list: Option<(&str, Option<&str>)> =
                    item_kind.filter(|kind| !kind.is_empty()).map(|kind| (kind, api_version.as_deref()));
                let items = entries.into_iter().filter(|(key, _)| key.is("items"));
                items.into_iter().try_for_each(|(_, items)| self.collect(file, items, of_list))
            }
            // OpenShift's.
            Shape::Map(entries) if kind.as_deref() == Some("Template") => {
                let mut objects = entries.into_iter().filter(|(key, _)| key.is("objects"));
                objects.try_for_each(|(_, objects)| self.collect(file, objects, None))
            }
            Shape::Scalar(Value::Null) => Ok(()),
            _ => {
                self.sets.extend((kind.as_deref() == Some("WebhookSet")).then_some(node));
                *self.others.entry(kind.unwrap_or_else(|| "without a kind".to_owned())).or_default() += 1;
                Ok(())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_form_of_a_list_gives_its_items() {
        let text = "[{kind: A}, null]\n---\n---\nkind: List\nitems: [{kind: BList, items: [{kind: B}]}]\n---\n{kind: C, items: []}";
        let expected = [json!({"kind": "A"}), json!({"kind": "B"}), json!({"kind": "C", "items": []})];
        assert_eq!(documents("f", text.as_bytes()).unwrap(), expected);
    }
}
