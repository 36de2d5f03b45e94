//! Keeps a variable's value as text: it cannot redirect a URL or rewrite an expression.

use std::fmt::Write;

use hookherd_api::names::is_object_name;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::bundle::{self, Bundle};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The kind of string that a variable stands in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Syntax {
    Plain,
    Url,
    Path,
    Cel,
    Bundle,
}

impl Syntax {
    pub(super) fn of(field: &str) -> Self {
        if field.ends_with("].clientConfig.url") {
            Self::Url
        } else if field.ends_with("].clientConfig.service.path") {
            Self::Path
        } else if (field.contains("].matchConditions[") && field.ends_with("].expression"))
            || (field.starts_with(".spec.")
                && [".expression", ".messageExpression", ".valueExpression"].iter().any(|it| field.ends_with(it)))
        {
            Self::Cel
        } else if field.ends_with("].clientConfig.caBundle") {
            Self::Bundle
        } else {
            Self::Plain
        }
    }

    /// Escapes `value` for its place after the text `before`, or says why it cannot stand there.
    pub(super) fn escape(self, value: &str, before: &str) -> Result<String, &'static str> {
        match self {
            Self::Bundle if !value.is_empty() && bundle::classify(value) == Ok(Bundle::Placeholder) => {
                Err("stands for a CA, and its value is no certificate: give the PEM in base64, or nothing")
            }
            Self::Plain | Self::Bundle => Ok(value.to_owned()),
            Self::Url => in_url(value, before),
            Self::Path => in_path(value),
            Self::Cel => in_cel(value, before),
        }
    }
}

fn in_url(value: &str, before: &str) -> Result<String, &'static str> {
    let (_, authority) =
        before.split_once("://").ok_or("cannot stand for a whole URL: write https://${host}/${path}")?;
    if authority.contains(['/', '?', '#']) {
        in_path(value)
    } else if authority.contains(':') {
        let is_port = value.bytes().all(|b| b.is_ascii_digit()) && value.parse::<u16>().is_ok();
        is_port.then(|| value.to_owned()).ok_or("stands in the URL's port, and its value is not a port number")
    } else {
        is_object_name(&value.to_ascii_lowercase())
            .then(|| value.to_owned())
            .ok_or("stands in the URL's host, and its value is not a host name (letters, digits, '-' and '.')")
    }
}

fn in_path(value: &str) -> Result<String, &'static str> {
    if matches!(value, "." | "..") {
        return Err("stands in a path, where its value may not be '.' or '..'");
    }
    Ok(utf8_percent_encode(value, RESERVED).to_string())
}

fn in_cel(value: &str, before: &str) -> Result<String, &'static str> {
    if !ends_inside_string(before) {
        return Err("must stand inside an ordinary quoted CEL string, because a value is text and never code");
    }
    let mut text = String::with_capacity(value.len());
    for c in value.chars() {
        match c {
            '\\' | '\'' | '"' => text.extend(['\\', c]),
            c if c.is_ascii_control() => _ = write!(text, "\\x{:02x}", u32::from(c)),
            c => text.push(c),
        }
    }
    Ok(text)
}

/// Whether CEL source ends inside a string literal in which escapes work, and not in the middle of an escape.
fn ends_inside_string(source: &str) -> bool {
    let mut rest = source;
    while let Some(start) = rest.find(['\'', '"', '/']) {
        let (code, token) = rest.split_at(start);
        let Some(quote) = ["'''", "\"\"\"", "'", "\""].into_iter().find(|quote| token.starts_with(quote)) else {
            let is_comment = token.starts_with("//");
            rest = if is_comment { token.split_once('\n').map_or("", |(_, next)| next) } else { &token[1..] };
            continue;
        };
        let raw = code.trim_end_matches(['b', 'B']).ends_with(['r', 'R']);
        let mut chars = token[quote.len()..].chars();
        rest = loop {
            if let Some(after) = chars.as_str().strip_prefix(quote) {
                break after;
            }
            match chars.next() {
                None => return !raw,
                Some('\\') if !raw && chars.next().is_none() => return false,
                Some(_) => {}
            }
        };
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_move_a_url() {
        let url = |value, before| Syntax::Url.escape(value, before).ok();
        assert_eq!(url("a/b?c#d é", "https://h/").unwrap(), "a%2Fb%3Fc%23d%20%C3%A9");
        assert_eq!(url("EU-1.example", "https://hooks.").unwrap(), "EU-1.example");
        assert_eq!(url("8443", "https://h:").unwrap(), "8443");
        for value in ["evil.example/", "a@b", "a:1", "a#", "", "a b", "a..b"] {
            assert_eq!(url(value, "https://"), None, "{value}");
        }
        assert_eq!(url("1@evil", "https://h:"), None);
        assert_eq!(url("..", "https://h/"), None);
        assert_eq!(url("https://h", ""), None);
    }

    #[test]
    fn a_value_cannot_leave_a_cel_string() {
        let cel = |before| Syntax::Cel.escape("a'\"\\\n", before).ok();
        for before in ["x == '", "x == \"it's ", "'a' + '''b'", "1 / 2 == 'a\\'", "// it's\n'", "r'\\' + '"] {
            assert_eq!(cel(before).as_deref(), Some(r#"a\'\"\\\x0a"#), "{before}");
        }
        for before in ["", "x == ", "'a' + ", "'' + ", "r'", "bR\"", "'a\\", "// '"] {
            assert_eq!(cel(before), None, "{before}");
        }
    }
}
