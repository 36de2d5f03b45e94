//! Adds hookherd's own matchConditions to a webhook or a policy, and takes them away again without a trace.
//!
//! If the list is full, a condition goes into the expression of the first one, as a line of its own that ends in its name:
//!
//! ```text
//! (THE WEBHOOK'S OWN EXPRESSION
//! )
//! && (false) // hookherd.dev/disabled
//! ```
//!
//! In CEL, `&&` is false if either side is, even if the other fails. That is how an API server combines conditions too.

use hookherd_api::json::text;
use hookherd_api::{Webhook, marks};
use serde_json::{Value, json};

/// An API server takes no more matchConditions than this on one webhook.
pub(crate) const MAX_CONDITIONS: usize = 64;

/// Takes an expression apart into the webhook's own, and the lines that were added to it.
fn split(expression: &str) -> (&str, Vec<&str>) {
    let is_ours = |line: &&str| line.starts_with("&& (") && name_in(line).starts_with(marks::PREFIX);
    let parts = expression.strip_prefix('(').and_then(|rest| rest.rsplit_once("\n)\n"));
    let parts = parts.map(|(own, added)| (own, added.split('\n').collect::<Vec<_>>()));
    parts.filter(|(_, lines)| lines.iter().all(is_ours)).unwrap_or((expression, Vec::new()))
}

fn join(own: &str, lines: &[&str]) -> Value {
    if lines.is_empty() { own.into() } else { format!("({own}\n)\n{}", lines.join("\n")).into() }
}

fn name_in(line: &str) -> &str {
    line.rsplit_once(") // ").map_or("", |(_, name)| name)
}

fn first_expression(webhook: Webhook<'_>) -> &str {
    webhook.match_conditions().first().map_or("", |first| text(&first["expression"]))
}

/// `expression` must be on one line.
pub(crate) fn add(webhook: &mut Value, name: &str, expression: &str) {
    let mut conditions = Webhook(webhook).match_conditions().to_vec();
    match conditions.first().filter(|first| first.is_object() && conditions.len() >= MAX_CONDITIONS) {
        Some(first) => {
            let (own, mut lines) = split(text(&first["expression"]));
            let line = format!("&& ({expression}) // {name}");
            lines.push(&line);
            conditions[0]["expression"] = join(own, &lines);
        }
        None => conditions.push(json!({"name": name, "expression": expression})),
    }
    if let Value::Object(fields) = webhook {
        fields.insert("matchConditions".to_owned(), conditions.into());
    }
}

pub(crate) fn has(webhook: Webhook<'_>, names: &[&str]) -> bool {
    webhook.match_conditions().iter().any(|condition| names.contains(&text(&condition["name"])))
        || split(first_expression(webhook)).1.iter().any(|line| names.contains(&name_in(line)))
}

pub(crate) fn remove(webhook: &mut Value, names: &[&str]) {
    let Some(fields) = webhook.as_object_mut() else { return };
    let Some(Value::Array(conditions)) = fields.get_mut("matchConditions") else { return };
    conditions.retain(|condition| !names.contains(&text(&condition["name"])));
    if let Some(expression @ Value::String(_)) = conditions.first_mut().and_then(|first| first.get_mut("expression")) {
        let (own, mut lines) = split(text(expression));
        lines.retain(|line| !names.contains(&name_in(line)));
        *expression = join(own, &lines);
    }
    if conditions.is_empty() {
        fields.remove("matchConditions");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_fit_any_list_and_leave_it_in_any_order_without_a_trace() {
        let names = ["hookherd.dev/a", "hookherd.dev/b", "hookherd.dev/c"];
        for count in [1, 62, 63, 64] {
            for own in ["true", "(a\n)\n&& (b) // c", "a // comment", "(a\n)"] {
                let conditions: Vec<_> = (0..count).map(|index| json!({"name": index, "expression": own})).collect();
                let original = json!({"matchConditions": conditions});
                for first in 0..names.len() {
                    let mut webhook = original.clone();
                    for name in names {
                        add(&mut webhook, name, "x in [\"a) // b\"]");
                    }
                    assert!(Webhook(&webhook).match_conditions().len() <= MAX_CONDITIONS);
                    for name in names.iter().cycle().skip(first).take(names.len()) {
                        assert!(has(Webhook(&webhook), &[name]));
                        remove(&mut webhook, &[name]);
                        assert!(!has(Webhook(&webhook), &[name]));
                    }
                    assert_eq!(webhook, original);
                }
            }
        }
    }
}
