//! Numbers that stand in for `${...}`, so that a configuration can be judged without a tenant. Digits fit a name, a
//! host, a port, a label and a CEL string alike.

use hookherd_rules::Finding;
use serde_json::Value;

/// What stands between `${` and `}`, and its number.
pub(crate) struct StandIns(pub Vec<(String, String)>);

impl StandIns {
    pub fn of(value: &Value) -> Self {
        let text = value.to_string();
        let mut names: Vec<&str> = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)).collect();
        names.sort_unstable();
        names.dedup();
        // Each is a valid port, and appears nowhere else.
        let numbers =
            (10_000..=u16::MAX).rev().map(|number| number.to_string()).filter(|number| !text.contains(number));
        Self(names.into_iter().map(str::to_owned).zip(numbers).collect())
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (name, number)| text.replace(&format!("${{{name}}}"), number))
    }

    pub fn show(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (name, number)| text.replace(number, &format!("${{{name}}}")))
    }

    /// `value` with every string hidden.
    pub fn fill(&self, value: &Value) -> Value {
        match value {
            Value::String(text) if text.contains("${") => self.hide(text).into(),
            Value::Array(items) => items.iter().map(|item| self.fill(item)).collect(),
            Value::Object(map) => map.iter().map(|(key, child)| (key.clone(), self.fill(child))).collect(),
            other => other.clone(),
        }
    }

    /// Whether the finding only objects to a number in the place of a word, such as a failure policy.
    pub fn is_to_blame(&self, finding: &Finding, filled: &Value) -> bool {
        let is_number = |value: &Value| -> bool { self.0.iter().any(|(_, number)| value == number) };
        !finding.path.ends_with("/url")
            && filled.pointer(&finding.path).is_some_and(|value| match value {
                Value::Array(items) => finding.path.ends_with("Versions") && items.iter().any(is_number),
                other => is_number(other),
            })
    }
}
