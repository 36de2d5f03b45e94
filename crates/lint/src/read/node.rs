//! A parsed value that remembers its line.

use std::collections::BTreeSet;
use std::fmt;

use jsonptr::Pointer;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

use super::{Fault, Position};

#[derive(Debug)]
pub struct Node {
    pub line: u64,
    /// This is where it is written, in bytes.
    pub(super) offset: Option<u32>,
    pub(super) shape: Shape,
}

#[derive(Debug)]
pub(super) enum Shape {
    Scalar(Value),
    /// This is a number that is written with a leading zero, and so has another value than it seems to have.
    Octal(i64),
    List(Vec<Node>),
    /// The entries are sorted by their keys. Those may repeat, and need not be strings.
    Map(Vec<(Node, Node)>),
}

#[derive(Clone, Copy, Debug)]
pub enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl Node {
    pub(super) fn is(&self, text: &str) -> bool {
        self.as_str() == Some(text)
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        if let Shape::Scalar(value) = &self.shape { value.as_str() } else { None }
    }

    /// Counts this value and all that are within it.
    pub(super) fn count(&self) -> usize {
        1 + match &self.shape {
            Shape::Scalar(_) | Shape::Octal(_) => 0,
            Shape::List(items) => items.iter().map(Self::count).sum(),
            Shape::Map(entries) => entries.iter().map(|(key, value)| key.count() + value.count()).sum::<usize>(),
        }
    }

    fn entries<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a (Self, Self)> {
        let entries: &[(Self, Self)] = if let Shape::Map(entries) = &self.shape { entries } else { &[] };
        let first = entries.partition_point(|(name, _)| name.as_str() < Some(key));
        entries[first..].iter().take_while(move |(name, _)| name.is(key))
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        self.entries(key).next().map(|(_, value)| value)
    }

    /// Returns the string under `key`. A repeated key is an error if it shows that a `---` is missing.
    pub(super) fn text(&self, key: &str) -> Result<Option<&str>, Fault> {
        let first = self.get(key).and_then(Self::as_str);
        let has_two_objects = self.entries("metadata").nth(1).is_some();
        match self.entries(key).skip(1).find(|(_, value)| has_two_objects || value.as_str() != first) {
            Some((again, _)) => Err(Fault::at(again.line, format!("`{key}` appears twice: is a `---` missing above?"))),
            None => Ok(first),
        }
    }

    /// Returns the node itself or, if it is a list, its items to any depth. Empty documents are dropped.
    pub(super) fn items(self) -> Vec<Self> {
        let text = |key: &str| self.text(key).ok().flatten();
        let is_list =
            matches!(self.get("items").map(|items| &items.shape), Some(Shape::List(_) | Shape::Scalar(Value::Null)));
        let item_kind = text("kind").and_then(|kind| kind.strip_suffix("List")).filter(|_| is_list).map(str::to_owned);
        let api_version = text("apiVersion").map(str::to_owned);
        match (self.shape, item_kind) {
            (Shape::Scalar(Value::Null), _) => Vec::new(),
            (Shape::List(items), _) => items.into_iter().flat_map(Self::items).collect(),
            (Shape::Map(entries), Some(kind)) => {
                let lists = entries.into_iter().filter(|(key, _)| key.is("items"));
                let mut items: Vec<_> = lists.flat_map(|(_, list)| list.items()).collect();
                // The items of a typed list do not repeat their kind and version.
                for item in items.iter_mut().filter(|_| !kind.is_empty()) {
                    item.default("kind", &kind);
                    if let Some(version) = &api_version {
                        item.default("apiVersion", version);
                    }
                }
                items
            }
            (shape, _) => vec![Self { shape, ..self }],
        }
    }

    fn default(&mut self, key: &str, value: &str) {
        let line = self.line;
        let is_missing = self.get(key).is_none();
        if let (Shape::Map(entries), true) = (&mut self.shape, is_missing) {
            let entry = [key, value].map(|text| Self { line, offset: None, shape: Shape::Scalar(text.into()) });
            entries.insert(entries.partition_point(|(name, _)| name.as_str() < Some(key)), entry.into());
        }
    }

    /// Returns the line that `path` leads to, or the line of the last step that exists.
    pub fn line_of(&self, path: &[Step<'_>]) -> u64 {
        let mut node = self;
        let mut line = self.line;
        for step in path {
            let next = match (step, &node.shape) {
                (Step::Index(index), Shape::List(items)) => items.get(*index).map(|item| (item, item.line)),
                (Step::Key(key), _) => node.entries(key).next().map(|(key, value)| (value, key.line)),
                _ => None,
            };
            let Some(next) = next else { break };
            (node, line) = next;
        }
        line
    }

    /// This is [`Self::line_of`] for a JSON pointer.
    pub(crate) fn line_at(&self, pointer: &str) -> u64 {
        let tokens = Pointer::parse(pointer).into_iter().flat_map(Pointer::tokens);
        let keys: Vec<_> = tokens.map(|token| token.decoded().into_owned()).collect();
        self.line_of(&keys.iter().map(|key| key.parse().map_or(Step::Key(key), Step::Index)).collect::<Vec<_>>())
    }

    pub(crate) fn position(&self, file: &str, pointer: &str) -> Position {
        Position { file: file.to_owned(), line: Some(self.line_at(pointer)) }
    }

    pub(crate) fn to_json(&self) -> Result<Value, Fault> {
        match &self.shape {
            Shape::Scalar(value) => Ok(value.clone()),
            Shape::Octal(value) => Ok((*value).into()),
            Shape::List(items) => items.iter().map(Self::to_json).collect(),
            Shape::Map(entries) => {
                let mut map = Map::new();
                for (key, value) in entries {
                    let name = match &key.shape {
                        Shape::Scalar(Value::String(text)) => text.clone(),
                        Shape::Scalar(other) => other.to_string(),
                        Shape::Octal(number) => number.to_string(),
                        // `{{name}}` is, to YAML, a map whose key is a map.
                        _ => {
                            return Err(Fault::at(
                                self.line,
                                "a {{placeholder}} was never filled in: render the template, or remove it",
                            ));
                        }
                    };
                    // Charts often render a label twice.
                    let value = value.to_json()?;
                    if map.get(&name).is_some_and(|first| *first != value) {
                        return Err(Fault::at(
                            key.line,
                            format!(
                                "`{name}` appears twice, with different values: remove one, or put a `<<` that brings one above the other"
                            ),
                        ));
                    }
                    map.insert(name, value);
                }
                Ok(Value::Object(map))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::deserialize(deserializer)?;
        let offset = spanned.defined.span().byte_offset().and_then(|offset| offset.try_into().ok());
        Ok(Self { line: spanned.referenced.line(), offset, shape: spanned.value })
    }
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShapeVisitor)
    }
}

/// Expands `<<`. A key below it wins. To kubectl a key above it loses, and to other readers it wins, so both entries stay, and
/// are refused if they differ.
fn merged(entries: Vec<(Node, Node)>) -> Vec<(Node, Node)> {
    let mut below = BTreeSet::new();
    let mut all = Vec::new();
    for (key, value) in entries.into_iter().rev() {
        if !key.is("<<") || !matches!(value.shape, Shape::Map(_) | Shape::List(_)) {
            below.insert(key.as_str().map(str::to_owned));
            all.push((key, value));
            continue;
        }
        let line = key.line;
        for source in if let Shape::List(sources) = value.shape { sources } else { vec![value] } {
            let Shape::Map(entries) = source.shape else { continue };
            let is_new = |(key, _): &(Node, Node)| below.insert(key.as_str().map(str::to_owned));
            all.extend(entries.into_iter().filter(is_new).map(|(key, value)| (Node { line, ..key }, value)));
        }
    }
    all.reverse();
    all
}

struct ShapeVisitor;

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: Error>(self, value: $type) -> Result<Shape, E> {
            Ok(Shape::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for ShapeVisitor {
    type Value = Shape;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str, visit_string: String);

    /// kubectl sends `3.0` as `3`.
    fn visit_f64<E: Error>(self, value: f64) -> Result<Shape, E> {
        let whole: Option<i64> = value.to_string().parse().ok();
        Ok(Shape::Scalar(whole.map_or(value.into(), Value::from)))
    }

    fn visit_unit<E: Error>(self) -> Result<Shape, E> {
        Ok(Shape::Scalar(Value::Null))
    }

    fn visit_none<E: Error>(self) -> Result<Shape, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Shape, A::Error> {
        let mut items: Vec<_> = std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>()?;
        items.shrink_to_fit();
        Ok(Shape::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Shape, A::Error> {
        let mut entries: Vec<(Node, Node)> =
            std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>()?;
        if entries.iter().any(|(key, _)| key.is("<<")) {
            entries = merged(entries);
        }
        entries.shrink_to_fit();
        entries.sort_by(|(first, _), (second, _)| first.as_str().cmp(&second.as_str()));
        Ok(Shape::Map(entries))
    }
}
