//! Finds the values that are valid YAML, and that kubectl reads otherwise than their author is likely to mean.

use serde_json::Value;

use super::mistakes::{describe, is_odd_space};
use super::node::Shape;
use super::{Fault, Node};

impl Node {
    /// Marks the numbers in which a leading zero changes the value. `text` is what was parsed.
    pub(super) fn mark_octals(&mut self, text: &str) {
        match &mut self.shape {
            Shape::Scalar(Value::Number(number)) => {
                let written = self.offset.and_then(|offset| text.get(offset as usize..)).unwrap_or_default();
                let digits = written.trim_start_matches(['+', '-']);
                let is_octal = matches!(digits.as_bytes(), [b'0', b'0'..=b'9' | b'_', ..]);
                if let Some(value) = number.as_i64().filter(|value| is_octal && value.unsigned_abs() > 7) {
                    self.shape = Shape::Octal(value);
                }
            }
            Shape::Scalar(_) | Shape::Octal(_) => {}
            Shape::List(items) => {
                for item in items {
                    item.mark_octals(text);
                }
            }
            Shape::Map(entries) => {
                for (_, value) in entries {
                    value.mark_octals(text);
                }
            }
        }
    }

    /// Each such value of a configuration or a set, in the order of their lines.
    pub(crate) fn ambiguities(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        self.find_ambiguities("", &mut faults);
        faults.sort_by_key(|fault| fault.line);
        faults
    }

    fn find_ambiguities(&self, field: &str, faults: &mut Vec<Fault>) {
        match &self.shape {
            Shape::Octal(value) => {
                let cause = format!(
                    "this number has a leading zero, so kubectl reads it as {value}: remove the zero, or quote it if it is text"
                );
                faults.push(Fault::at(self.line, cause));
            }
            Shape::Scalar(_) => {}
            Shape::List(items) => {
                for item in items {
                    item.find_ambiguities("", faults);
                }
            }
            // A probe's object is of any kind, and may well have a file mode.
            Shape::Map(_) if field == "probe" => {}
            Shape::Map(entries) => {
                for (key, value) in entries {
                    faults.extend(of_entry(field, key, value).map(|cause| Fault::at(key.line, cause)));
                    value.find_ambiguities(key.as_str().unwrap_or_default(), faults);
                }
            }
        }
    }
}

fn of_entry(field: &str, key: &Node, value: &Node) -> Option<String> {
    let name = key.as_str().unwrap_or_default();
    if let Shape::Scalar(Value::Bool(read)) = key.shape {
        Some(format!(
            "kubectl reads this key as the boolean {read}, as it does y, n, yes, no, on and off: put it in quotes"
        ))
    } else if let Some(space) = name.chars().find(|c| is_odd_space(*c)) {
        Some(describe(space))
    } else if field == "matchLabels" && matches!(value.shape, Shape::Scalar(Value::Null)) {
        Some(format!(
            "the label {name} has no value, so `kubectl apply` drops it and the selector takes more: give it a value, or write \"\" \
             for the empty one"
        ))
    } else {
        None
    }
}
