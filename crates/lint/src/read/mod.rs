//! Finds the webhook configurations in a file of YAML or JSON. Every failure has a file, a line and a cause.

mod ambiguity;
mod mistakes;
mod node;
mod parse;
mod text;

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;

use hookherd_api::{Family, Kind, ObjectRef};
use serde_json::Value;

use self::node::Shape;
pub use self::node::{Node, Step};

pub const MAX_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 128;
/// A file may have this many values. Keys, lists and maps count too.
const MAX_VALUES: usize = 2_000_000;
/// The objects of a file that are looked into take far more memory, and may have this many together.
const MAX_USED_VALUES: usize = 250_000;
/// All aliases of a file together may expand to this many values.
const MAX_ALIAS_EXPANSION: usize = 250_000;

const OUR_KINDS: [&str; 3] = ["WebhookSet", "TenantCluster", "WebhookOverride"];

#[derive(Clone, Debug, PartialEq)]
pub struct Position {
    pub file: String,
    /// Lines count from 1. This is None for a fault of the whole file.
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
    pub(crate) line: Option<u64>,
    pub(crate) cause: String,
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

/// A CustomResourceDefinition or an APIService that has the API server call a Service, with a caBundle of its own.
#[derive(Debug)]
pub struct OtherCaller {
    pub at: Position,
    /// This is its kind and name.
    pub title: String,
    pub service: ObjectRef,
}

impl OtherCaller {
    fn of(file: &str, kind: &str, node: &Node) -> Option<Self> {
        let path: &[&str] = match kind {
            "APIService" => &["spec", "service"],
            "CustomResourceDefinition" => &["spec", "conversion", "webhook", "clientConfig", "service"],
            _ => return None,
        };
        let service = path.iter().try_fold(node, |node, key| node.get(key))?;
        let text = |node: &Node, key| Some(node.get(key)?.as_str()?.to_owned());
        Some(Self {
            at: Position { file: file.to_owned(), line: Some(service.line) },
            title: format!("{kind}/{}", text(node.get("metadata")?, "name")?),
            service: ObjectRef { namespace: text(service, "namespace")?, name: text(service, "name")? },
        })
    }
}

#[derive(Debug, Default)]
pub struct Contents {
    pub manifests: Vec<Manifest>,
    /// These are the WebhookSets. They are also counted in `others`.
    pub(crate) sets: Vec<Node>,
    /// These are counted in `others` too.
    pub other_callers: Vec<OtherCaller>,
    /// This counts the documents of each other kind.
    pub others: BTreeMap<String, usize>,
}

/// Reads every document in `input`, of any kind. Lists are replaced by their items, and empty documents are dropped.
/// `file` is the input's name in messages.
pub fn documents(file: &str, input: impl Read) -> Result<Vec<Value>, Error> {
    let read = || -> Result<Vec<Value>, Fault> {
        let nodes = parse::documents(&text::read(input)?)?.into_iter().flat_map(Node::items);
        let mut used = 0;
        nodes.map(|node| count_as_used(&node, &mut used).and_then(|()| node.to_json())).collect()
    };
    read().map_err(|fault| fault.in_file(file))
}

fn count_as_used(node: &Node, used: &mut usize) -> Result<(), Fault> {
    *used += node.count();
    let too_many = || {
        Fault::at(
            node.line,
            format!("the objects to check have more than the limit of {MAX_USED_VALUES} values: split the file"),
        )
    };
    if *used > MAX_USED_VALUES { Err(too_many()) } else { Ok(()) }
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
        let documents = parse::documents(text).map_err(|fault| fault.in_file(file))?;
        let mut used = 0;
        let results = documents.into_iter().flat_map(Node::items).map(|node| self.collect(file, node, &mut used));
        let first = results.fold(Ok(()), Result::and);
        first.map_err(|fault| fault.line.and_then(|line| mistakes::behind(text, line)).unwrap_or(fault).in_file(file))
    }

    /// `used` counts the values of the file's objects that are kept.
    fn collect(&mut self, file: &str, node: Node, used: &mut usize) -> Result<(), Fault> {
        let kind = node.text("kind")?.map(str::to_owned);
        let api_version = node.text("apiVersion")?.map(str::to_owned);
        if let Some(kind) = kind.as_deref().and_then(|kind| kind.parse::<Kind>().ok()) {
            count_as_used(&node, used)?;
            self.manifests.push(Manifest { file: file.to_owned(), kind, api_version, node });
            return Ok(());
        }
        // A document with webhooks and a wrong kind is an error, because skipping it would silently lose a policy.
        let is_foreign = api_version.as_ref().is_some_and(|version| !resembles_admission_group(version));
        let refuse = |what: &str, fix: &str| {
            let found = kind.as_ref().map_or("no kind".to_owned(), |kind| format!("kind {kind}"));
            Err(Fault::at(node.line, format!("this has {what} and {found}: write {fix}")))
        };
        if node.get("webhooks").is_some() && !(is_foreign && kind.is_some()) {
            return refuse("webhooks", &Family::AdmissionWebhook.kind_names());
        }
        if ["validations", "mutations", "policyName"]
            .iter()
            .any(|key| node.get("spec").is_some_and(|it| it.get(key).is_some()))
            && api_version.as_deref().is_some_and(resembles_admission_group)
        {
            return refuse("the spec of an admission policy or a binding", "its kind as Kubernetes spells it");
        }
        self.other_callers.extend(kind.as_deref().and_then(|kind| OtherCaller::of(file, kind, &node)));
        let is_ours = api_version.is_some_and(|version| version.starts_with("hookherd.dev/"));
        if is_ours && !kind.as_deref().is_some_and(|kind| OUR_KINDS.contains(&kind)) {
            return refuse("hookherd's apiVersion", &format!("one of {}", OUR_KINDS.join(", ")));
        }
        match node.shape {
            // An OpenShift Template holds its objects in a list.
            Shape::Map(entries) if kind.as_deref() == Some("Template") => {
                let objects = entries.into_iter().filter(|(key, _)| key.is("objects"));
                objects.flat_map(|(_, objects)| objects.items()).try_for_each(|object| self.collect(file, object, used))
            }
            _ => {
                if kind.as_deref() == Some("WebhookSet") {
                    count_as_used(&node, used)?;
                    self.sets.push(node);
                }
                *self.others.entry(kind.unwrap_or_else(|| "without a kind".to_owned())).or_default() += 1;
                Ok(())
            }
        }
    }
}

/// Only the first label of the group is compared, so that a typo in the rest does not pass for another project's group.
fn resembles_admission_group(api_version: &str) -> bool {
    let mut groups = Family::AdmissionWebhook.kinds().map(|kind| kind.info().group);
    groups.any(|group| group.split_inclusive('.').next().is_some_and(|label| api_version.starts_with(label)))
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
        let typed = "{kind: BList, apiVersion: v2, items: [{size: 3.0}, {kind: C, apiVersion: v1, size: 3.5}]}";
        let expected = [
            json!({"kind": "B", "apiVersion": "v2", "size": 3}),
            json!({"kind": "C", "apiVersion": "v1", "size": 3.5}),
        ];
        assert_eq!(documents("f", typed.as_bytes()).unwrap(), expected);
    }

    #[test]
    fn a_misspelt_kind_of_ours_is_not_skipped() {
        let read = |kind: &str| {
            Contents::default().parse("f", &format!("a: b\n---\napiVersion: hookherd.dev/v1alpha1\nkind: {kind}\n"))
        };
        assert!(hookherd_api::crds().iter().all(|crd| read(&crd.spec.names.kind).is_ok()));
        assert!(
            read("Webhookset").unwrap_err().to_string().starts_with("f:3: this has hookherd's apiVersion and kind")
        );
    }
}
