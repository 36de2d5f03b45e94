//! Names the slip behind an error, where the parser's own words would point elsewhere.

use super::Fault;

/// The slip that explains a fault at `line`, if there is a known one.
pub(super) fn behind(text: &str, line: u64) -> Option<Fault> {
    indented_separator(text, line).or_else(|| pasted_text(text, line))
}

/// Whether a character looks like a space, or like nothing, and is none to YAML.
pub(super) fn is_odd_space(c: char) -> bool {
    !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200B}'..='\u{200D}' | '\u{2060}' | '\u{FEFF}'))
}

pub(super) fn describe(space: char) -> String {
    let name = if space == '\u{A0}' { "a no-break space" } else { "an invisible character" };
    format!(
        "this line has {name} (U+{:04X}), as text that is copied from a web page does: replace it with a plain space",
        u32::from(space)
    )
}

/// Finds what copying from a web page has brought along, in the document up to `line`.
fn pasted_text(text: &str, line: u64) -> Option<Fault> {
    let mut found = None;
    // The indentation of the key whose value is a block of text.
    let mut block = None;
    for (number, source) in (1..=line).zip(text.lines()) {
        // Only the indentation, the key and the space after it are looked at. A value may hold anything.
        let (key, value) = source.split_once(':').unwrap_or((source, ""));
        let space =
            key.chars().take_while(|c| !"#\"'".contains(*c)).chain(value.chars().take(1)).find(|c| is_odd_space(*c));
        let indent = source.len() - source.trim_start_matches(' ').len();
        if block.is_some_and(|outer| indent > outer || source.trim().is_empty()) {
            continue;
        }
        block = value.trim_start().starts_with(['|', '>']).then_some(indent);
        if source.starts_with("---") {
            found = None;
        } else if source.starts_with("```") {
            found = found.or(Some(Fault::at(number, "this is a Markdown code fence: remove the lines with ```")));
        } else if !source.trim_start().starts_with('#') {
            found = found.or(space.map(|space| Fault::at(number, describe(space))));
        }
    }
    found
}

/// Finds an indented `---` that explains a fault at `line`. It is either at that line, or earlier in the same document
/// with a new object below it.
fn indented_separator(text: &str, line: u64) -> Option<Fault> {
    let code = |source: &'_ str| source.split('#').next().unwrap_or_default().trim_end().to_owned();
    let mut lines = (1_u64..).zip(text.lines().map(code)).filter(|(_, code)| !code.is_empty()).peekable();
    let mut found = None;
    while let Some((number, code)) = lines.next_if(|(number, _)| *number <= line) {
        let starts_object =
            |(_, next): &(u64, String)| ["apiVersion:", "kind:", "metadata:"].iter().any(|it| next.starts_with(it));
        if code.starts_with("---") {
            found = None;
        } else if code.trim_start() == "---" && (number + 1 >= line || lines.peek().is_some_and(starts_object)) {
            found = found.or(Some(number));
        }
    }
    Some(Fault::at(found?, "this `---` is indented, so it does not end the document: start the line with it"))
}
