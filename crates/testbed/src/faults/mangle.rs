//! Damages sound input, for fuzzing readers. The seed is fixed; `PROPTEST_CASES` runs more.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

/// What means something to JSON, YAML, URLs, CEL or variables.
const MARKS: [&str; 30] = [
    "\n",
    " ",
    "\0",
    "é",
    "\u{2028}",
    "- ",
    ": ",
    "{",
    "}",
    "[",
    "]",
    "&a ",
    "*a",
    "!!binary ",
    "<<: ",
    "\"",
    "'",
    "\\",
    "/",
    "//",
    "..",
    ":",
    "@",
    "?",
    "#",
    "%",
    "~",
    "$",
    "${",
    "=",
];

pub fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() }
}

/// Marks, `words` and any characters, strung together.
pub fn text(words: &'static [&'static str]) -> impl Strategy<Value = String> {
    let known = select([&MARKS, words, words].concat()).prop_map(str::to_owned);
    vec(prop_oneof![4 => known, 1 => any::<char>().prop_map(String::from)], 0..4).prop_map(|parts| parts.concat())
}

/// `sound` with a few stretches overwritten.
pub fn bytes(sound: String, words: &'static [&'static str]) -> impl Strategy<Value = Vec<u8>> {
    let filler = prop_oneof![vec(any::<u8>(), 0..3), text(words).prop_map(Vec::from)];
    vec((any::<Index>(), 0..6_usize, filler), 1..4).prop_map(move |edits| {
        let mut input = sound.clone().into_bytes();
        for (at, length, filler) in edits {
            let start = at.index(input.len() + 1);
            input.splice(start..input.len().min(start + length), filler);
        }
        input
    })
}

/// `sound` with a few of its parts replaced, removed, repeated or added to. `words` serve as keys and as text.
pub fn value(sound: Value, words: &'static [&'static str]) -> impl Strategy<Value = Value> {
    let odd = json!([null, true, false, 0, -1, 0.5, 2_147_483_648_u64, u64::MAX, "", [], [[]], [null], {}]);
    let other = prop_oneof![select(odd.as_array().cloned().unwrap_or_default()), text(words).prop_map(Value::from)];
    vec((any::<[Index; 2]>(), 0..3_u8, other), 1..4).prop_map(move |edits| {
        let mut whole = sound.clone();
        for ([place, at], how, other) in edits {
            let pointer = place.get(&pointers(&whole, "")).clone();
            let Some(part) = whole.pointer_mut(&pointer) else { continue };
            match (how, part, other) {
                (1.., Value::String(text), Value::String(more)) => {
                    text.insert_str(text.floor_char_boundary(at.index(text.len() + 1)), &more);
                }
                (1, Value::Array(items), _) if !items.is_empty() => items.push(at.get(items).clone()),
                (1, Value::Object(map), other) => _ = map.insert((*at.get(words)).to_owned(), other),
                (2, Value::Object(map), _) if !map.is_empty() => {
                    let key = map.keys().nth(at.index(map.len())).cloned().unwrap_or_default();
                    map.remove(&key);
                }
                (_, part, other) => *part = other,
            }
        }
        whole
    })
}

/// The JSON pointer of `value`, which is `at`, and those of all its parts.
pub fn pointers(value: &Value, at: &str) -> Vec<String> {
    let children = match value {
        Value::Object(map) => map.iter().map(|(key, it)| (key.replace('~', "~0").replace('/', "~1"), it)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(index, it)| (index.to_string(), it)).collect(),
        _ => Vec::new(),
    };
    children.into_iter().flat_map(|(step, it)| pointers(it, &format!("{at}/{step}"))).chain([at.to_owned()]).collect()
}
