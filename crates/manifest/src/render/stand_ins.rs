//! Numbers that stand in for `${...}`, so that a configuration can be judged without a tenant. Digits fit a name, a
//! host, a port, a label and a CEL string alike.

use std::collections::{BTreeMap, BTreeSet};

use hookherd_rules::Finding;
use serde_json::Value;

use super::variables::split_default;
use super::{TenantVariables, Variable};

/// Each entry pairs the text between `${` and `}` with its number.
#[derive(Default)]
pub struct StandIns(Vec<(String, String)>);

impl StandIns {
    /// Gives a number to everything in `value` that looks like a variable, whether or not it is one of hookherd's.
    pub fn of(value: &Value) -> Self {
        let mut names = BTreeSet::new();
        collect_names(value, &mut names);
        if names.is_empty() {
            return Self::default();
        }
        // Each number is a valid port while those last. It appears nowhere in `value`, so that `show` can undo it.
        let text = value.to_string();
        let taken: BTreeSet<_> = text.as_bytes().windows(5).filter(|it| it.iter().all(u8::is_ascii_digit)).collect();
        let numbers = (10_000..=65_535).rev().chain(65_536_u64..).map(|number| number.to_string());
        let free = numbers.filter(|number| !taken.contains(number.as_bytes()));
        let without_default = |text: &&str| split_default(text).0.to_owned();
        let numbers: BTreeMap<_, _> =
            names.iter().map(without_default).collect::<BTreeSet<_>>().into_iter().zip(free).collect();
        Self(
            names
                .iter()
                .filter_map(|text| Some(((*text).to_owned(), numbers.get(&without_default(text))?.clone())))
                .collect(),
        )
    }

    /// Returns the variables of an imaginary tenant whose values are the stand-ins.
    pub fn variables(&self) -> TenantVariables {
        let mut variables = TenantVariables::default();
        for (name, number) in &self.0 {
            if let Some(variable) = Variable::parse(name) {
                variables.set(variable, number.clone());
            }
        }
        variables
    }

    /// The same for a tenant that leaves out each value with a default everywhere. This is None if there is no such value.
    pub fn variables_by_default(&self) -> Option<TenantVariables> {
        let required: BTreeSet<_> =
            self.0.iter().filter(|(text, _)| split_default(text).1.is_none()).map(|it| &it.1).collect();
        let rest: Vec<_> = self.0.iter().filter(|(_, number)| required.contains(number)).cloned().collect();
        (rest.len() < self.0.len()).then(|| Self(rest).variables())
    }

    /// Replaces each variable with its number.
    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (name, number)| text.replace(&format!("${{{name}}}"), number))
    }

    /// Replaces each number with its variable.
    pub fn show(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (name, number)| text.replace(number, &format!("${{{name}}}")))
    }

    /// Returns `value` with the variables in every string replaced by their numbers.
    pub fn fill(&self, value: &Value) -> Value {
        map_text(value, &|text| if text.contains("${") { self.hide(text) } else { text.to_owned() })
    }

    /// Undoes [`Self::fill`].
    pub fn unfill(&self, value: &Value) -> Value {
        map_text(value, &|text| self.show(text))
    }

    /// Whether the finding only objects to a number in the place of a word, such as a failure policy.
    pub fn is_to_blame(&self, finding: &Finding, filled: &Value) -> bool {
        let is_number = |value: &Value| self.0.iter().any(|(_, number)| value == number);
        !finding.path.ends_with("/url")
            && filled.pointer(&finding.path).is_some_and(|value| match value {
                Value::Array(items) => finding.path.ends_with("Versions") && items.iter().any(is_number),
                other => is_number(other),
            })
    }
}

fn map_text(value: &Value, change: &dyn Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => change(text).into(),
        Value::Array(items) => items.iter().map(|item| map_text(item, change)).collect(),
        Value::Object(map) => map.iter().map(|(key, child)| (key.clone(), map_text(child, change))).collect(),
        other => other.clone(),
    }
}

fn collect_names<'a>(value: &'a Value, names: &mut BTreeSet<&'a str>) {
    match value {
        Value::String(text) => {
            let mut rest = text.as_str();
            while let Some((head, tail)) = rest.split_once('}') {
                // Any `${` before the brace may be the one that opens the variable, since earlier ones may be escaped.
                names.extend(head.match_indices("${").map(|(start, _)| &head[start + 2..]));
                rest = tail;
            }
        }
        Value::Array(items) => {
            for item in items {
                collect_names(item, names);
            }
        }
        Value::Object(map) => {
            for child in map.values() {
                collect_names(child, names);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::RevisionSpec;
    use crate::render::check;

    fn checked(names: &[&str]) -> Result<(), String> {
        let kind = "ValidatingWebhookConfiguration";
        let manifest = |name| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}});
        let spec = RevisionSpec { configurations: names.iter().map(manifest).collect(), ..RevisionSpec::default() };
        check(&spec).map_err(|error| error.to_string())
    }

    #[test]
    fn a_stand_in_collides_with_nothing_and_shows_in_no_message() {
        assert_eq!(checked(&["a-65535", "a-${tenant.name}", "a-${values.\"b}", "a-${values.c${d}"]), Ok(()));
        let message = checked(&["A-${tenant.name}"]).unwrap_err();
        assert!(message.contains(r#"the name "A-${tenant.name}" is not valid"#), "{message}");
    }
}
