//! Label selectors in the form that `kubectl -l` takes.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::core::{Selector, SelectorExt};

use crate::names::{is_label_key, is_label_value};

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("`{0}` is not a selector term: write key=value, key!=value, key, !key, key in (a,b) or key notin (a,b)")]
pub struct InvalidTerm(String);

/// Reads a selector. The empty text selects everything.
pub fn parse(text: &str) -> Result<LabelSelector, InvalidTerm> {
    let mut selector = LabelSelector::default();
    if text.trim().is_empty() {
        return Ok(selector);
    }
    let mut in_list = false;
    let ends_term = |c: char| {
        in_list = c == '(' || (in_list && c != ')');
        c == ',' && !in_list
    };
    for term in text.split(ends_term).map(str::trim) {
        let (key, operator, values) = split_term(term)
            .filter(|(key, _, values)| is_label_key(key) && values.iter().all(|value| is_label_value(value)))
            .ok_or_else(|| InvalidTerm(term.to_owned()))?;
        let repeated = selector.match_labels.as_ref().is_some_and(|labels| labels.contains_key(key));
        if operator == "=" && !repeated {
            selector.match_labels.get_or_insert_default().insert(key.to_owned(), values.concat());
        } else {
            selector.match_expressions.get_or_insert_default().push(LabelSelectorRequirement {
                key: key.to_owned(),
                operator: operator.replace('=', "In"),
                values: (!values.is_empty()).then(|| values.into_iter().map(str::to_owned).collect()),
            });
        }
    }
    Ok(selector)
}

/// A selector that is left out selects everything, and one that is not valid nothing.
pub fn selects(selector: &Option<LabelSelector>, labels: &BTreeMap<String, String>) -> bool {
    selector.clone().is_none_or(|selector| Selector::try_from(selector).is_ok_and(|selector| selector.matches(labels)))
}

fn split_term(term: &str) -> Option<(&str, &'static str, Vec<&str>)> {
    for (sign, operator) in [("!=", "NotIn"), ("==", "="), ("=", "=")] {
        if let Some((key, value)) = term.split_once(sign) {
            return Some((key.trim(), operator, vec![value.trim()]));
        }
    }
    if let Some((head, list)) = term.split_once('(') {
        let (key, word) = head.trim().split_once(char::is_whitespace)?;
        let operator = match word.trim() {
            "in" => "In",
            "notin" => "NotIn",
            _ => return None,
        };
        return Some((key, operator, list.strip_suffix(')')?.split(',').map(str::trim).collect()));
    }
    Some(term.strip_prefix('!').map_or((term, "Exists", Vec::new()), |key| (key.trim(), "DoesNotExist", Vec::new())))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_every_operator() {
        let selector = parse("env=prod, a.io/b==,c!=d,e,!f,g in (h, i),j notin(k),env=dev").unwrap();
        assert_eq!(
            serde_json::to_value(selector).unwrap(),
            json!({"matchLabels": {"env": "prod", "a.io/b": ""}, "matchExpressions": [
                {"key": "c", "operator": "NotIn", "values": ["d"]},
                {"key": "e", "operator": "Exists"},
                {"key": "f", "operator": "DoesNotExist"},
                {"key": "g", "operator": "In", "values": ["h", "i"]},
                {"key": "j", "operator": "NotIn", "values": ["k"]},
                {"key": "env", "operator": "In", "values": ["dev"]},
            ]})
        );
        assert_eq!(parse(" "), Ok(LabelSelector::default()));
    }

    #[test]
    fn refuses_what_is_not_a_selector() {
        for text in ["=x", "a=b,", "a b", "a in (b", "a on (b)", "a=b=c", "env: prod", "a=-b", "A.io/b"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
