//! `--allow-exec`: the command lines that a Secret may ask for.

use std::str::FromStr;

#[derive(Clone, Debug)]
enum Word {
    Literal(String),
    /// The text before and after a placeholder.
    Placeholder(String, String),
}

/// A whole command line, split as a shell would. `{}` or `{name}` in an argument stands for one plain value.
#[derive(Clone, Debug)]
pub struct AllowedCommand(Vec<Word>);

impl FromStr for AllowedCommand {
    type Err = &'static str;

    fn from_str(line: &str) -> Result<Self, Self::Err> {
        let words = shell_words::split(line).map_err(|_| "a quote is not closed")?;
        let words: Vec<Word> = words.into_iter().map(word).collect::<Result<_, _>>()?;
        match words.first() {
            Some(Word::Literal(_)) => Ok(Self(words)),
            Some(Word::Placeholder(..)) => Err("the program itself cannot be a placeholder"),
            None => Err("the command line is empty"),
        }
    }
}

fn word(text: String) -> Result<Word, &'static str> {
    fn around_placeholder(text: &str) -> Option<(&str, &str)> {
        text.match_indices('{').find_map(|(start, _)| {
            let (name, after) = text[start + 1..].split_once('}')?;
            name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)).then(|| (&text[..start], after))
        })
    }
    match around_placeholder(&text) {
        Some((_, after)) if around_placeholder(after).is_some() => Err("an argument takes at most one placeholder"),
        Some((before, after)) => Ok(Word::Placeholder(before.to_owned(), after.to_owned())),
        None => Ok(Word::Literal(text)),
    }
}

impl AllowedCommand {
    pub(super) fn matches(&self, command_line: &[String]) -> bool {
        self.0.len() == command_line.len()
            && self.0.iter().zip(command_line).all(|(word, given)| match word {
                Word::Literal(text) => text == given,
                Word::Placeholder(before, after) => {
                    given.strip_prefix(before).and_then(|rest| rest.strip_suffix(after)).is_some_and(is_plain)
                }
            })
    }
}

/// A name, an ARN or a URL: never an option, shell syntax or a way to a file outside the working directory.
fn is_plain(value: &str) -> bool {
    value.starts_with(|c: char| c.is_ascii_alphanumeric())
        && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/@+=,".contains(c))
        && !value.contains("..")
        && !["file:", "fileb:"].iter().any(|scheme| value.to_ascii_lowercase().contains(scheme))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_line_matches_and_a_placeholder_takes_one_plain_value() {
        let allowed = "aws eks get-token --cluster-name {name} --role={}".parse::<AllowedCommand>().unwrap();
        let matches = |name: &str, rest: &[&str]| {
            let line = [&["aws", "eks", "get-token", "--cluster-name", name], rest].concat();
            allowed.matches(&line.iter().map(|word| word.to_string()).collect::<Vec<_>>())
        };
        assert!(matches("prod-1", &["--role=arn:aws:iam::1:role/x"]));
        assert!(!matches("prod-1", &[]));
        assert!(!matches("prod-1", &["--role=x", "--debug"]));
        assert!(!matches("prod-1", &["--other=x"]));
        for name in ["", "--debug", "a b", "$(id)", "a;b", "/etc/passwd", "a/../../b", "file:///etc/passwd", "@f"] {
            assert!(!matches(name, &["--role=x"]), "{name}");
        }
    }

    #[test]
    fn an_unusable_pattern_is_refused() {
        for line in ["", "{} token", "a 'b", "a {x}:{y}"] {
            assert!(line.parse::<AllowedCommand>().is_err(), "{line}");
        }
    }
}
