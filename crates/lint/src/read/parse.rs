//! Parses text into documents, as kubectl does, within limits on their values, depth and aliases.

use serde::de::IgnoredAny;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Options, UserMessageFormatter};

use super::{Fault, MAX_ALIAS_EXPANSION, MAX_BYTES, MAX_DEPTH, MAX_VALUES, Node, mistakes};

pub(super) fn documents(text: &str) -> Result<Vec<Node>, Fault> {
    let text = separate_json(text);
    let mut documents: Vec<Node> =
        serde_saphyr::from_multiple_with_options(&text, options()).map_err(|error| explain(&error, &text))?;
    for document in &mut documents {
        document.mark_octals(&text);
    }
    Ok(documents)
}

fn options() -> Options {
    serde_saphyr::options! {
        // The size of the file and the number of its values bound the rest.
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_nodes: MAX_VALUES,
            max_merge_keys: usize::MAX,
            max_aliases: MAX_ALIAS_EXPANSION,
            max_anchors: MAX_ALIAS_EXPANSION,
            max_total_scalar_bytes: 2 * MAX_BYTES,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIAS_EXPANSION },
        // A repeated key in a document that is skipped anyway must not fail the whole file. `Node::to_json` is strict.
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        // The library lets a map's own key win even where kubectl does not.
        merge_keys: serde_saphyr::MergeKeyPolicy::AsOrdinary,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        // kubectl reads YAML 1.1, in which `yes` is a boolean too.
        legacy_octal_numbers: true,
        emit_comments: false,
        with_snippet: false,
    }
}

/// Turns a run of JSON values, as jq prints them, into YAML documents. A value that starts a line keeps its line
/// number.
fn separate_json(text: &str) -> std::borrow::Cow<'_, str> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut ends = Vec::new();
    while let Some(value) = text.trim_start().starts_with(['{', '[']).then(|| values.next()).flatten() {
        if value.is_err() {
            return text.into();
        }
        ends.push(values.byte_offset());
    }
    if ends.len() < 2 {
        return text.into();
    }
    let mut joined = String::with_capacity(text.len() + 5 * ends.len());
    for (start, end) in [0].into_iter().chain(ends.iter().copied()).zip(&ends) {
        let value = text[start..*end].trim_start();
        let lines = text[start..*end - value.len()].matches('\n').count();
        joined.extend([&"\n".repeat(lines.max((start > 0).into())), "--- ", value]);
    }
    joined.into()
}

fn explain(error: &serde_saphyr::Error, text: &str) -> Fault {
    use serde_saphyr::Error::{AliasError, AliasReplayLimitExceeded, AliasReplayStackDepthExceeded, Budget};
    let line = error.location().map_or(1, |at| at.line().max(1));
    let lines = (1_u64..).zip(text.lines()).take_while(|(number, _)| *number <= line);
    let source = lines.last().map_or("", |(_, source)| source);
    let too_many_aliases =
        || format!("aliases expand past the limit of {MAX_ALIAS_EXPANSION} values or {} MiB", MAX_BYTES >> 20);
    let too_deep = || format!("nested deeper than the limit of {MAX_DEPTH} levels");
    let words = error.render_with_formatter(&UserMessageFormatter);
    let mut root = error;
    while let AliasError { error, .. } = root {
        root = error;
    }
    let cause = match root {
        Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep(),
        Budget { breach: BudgetBreach::Nodes { .. }, .. } => {
            format!("the file has more than the limit of {MAX_VALUES} values: split it")
        }
        _ if words.starts_with("comments must be separated") => {
            "this comment has no space before it: put one before the `#`".to_owned()
        }
        // The scanner looks ahead through brackets, and meets its own limit first.
        _ if words.starts_with("recursion limit") => too_deep(),
        Budget { .. } | AliasReplayLimitExceeded { .. } | AliasReplayStackDepthExceeded { .. } => too_many_aliases(),
        _ if source.contains("{{") => {
            "this is a template, not YAML: render it first, for example with `helm template`".to_owned()
        }
        _ => {
            if let Some(fault) = mistakes::behind(text, line) {
                return fault;
            }
            format!("not valid YAML or JSON: {}", words.lines().next().unwrap_or_default())
        }
    };
    Fault::at(line, cause)
}
