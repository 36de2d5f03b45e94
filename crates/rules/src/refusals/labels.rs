//! Validates labels and label selectors.

use hookherd_api::json::{list, text};
use hookherd_api::names::{is_label_key, is_label_value};
use serde_json::Value;

use super::outside;
use crate::raw_finding::RawFinding;
use crate::step;

pub(super) const KEY_FORM: &str =
    "use at most 63 letters, digits, '-', '_' and '.', with an optional domain and '/' in front";

fn of_key(key: &str, path: &str) -> Option<RawFinding> {
    (!is_label_key(key)).then(|| RawFinding::new(path, format!("has the label key {key:?}: {KEY_FORM}")))
}

fn of_value(value: &Value, path: &str) -> Option<RawFinding> {
    let advice = "use at most 63 letters and digits, with '-', '_' and '.' between them";
    (!is_label_value(text(value))).then(|| RawFinding::new(path, format!("has the label value {value}: {advice}")))
}

pub(super) fn of_map(labels: &Value, path: &str) -> Vec<RawFinding> {
    let fault = |(key, value): (&String, &Value)| {
        let path = [path, &step(key)].concat();
        of_key(key, &path).or_else(|| of_value(value, &path))
    };
    labels.as_object().into_iter().flatten().filter_map(fault).collect()
}

pub(super) fn of_selector(selector: &Value, path: &str) -> Vec<RawFinding> {
    let mut findings = of_map(&selector["matchLabels"], &format!("{path}/matchLabels"));
    for (index, term) in list(&selector["matchExpressions"]).iter().enumerate() {
        let at = |field: &str| format!("{path}/matchExpressions/{index}/{field}");
        let operator = text(&term["operator"]);
        let values = list(&term["values"]);
        findings.extend(of_key(text(&term["key"]), &at("key")));
        findings.extend(match (operator, values) {
            ("In" | "NotIn", []) => {
                Some(RawFinding::new(at("values"), format!("has {operator} without values: add one")))
            }
            ("Exists" | "DoesNotExist", [_, ..]) => {
                Some(RawFinding::new(at("values"), format!("has {operator} with values: remove them")))
            }
            _ => outside(&["In", "NotIn", "Exists", "DoesNotExist"], "operator", &operator.into(), at("operator")),
        });
        findings
            .extend(values.iter().enumerate().filter_map(|(place, it)| of_value(it, &at(&format!("values/{place}")))));
    }
    findings
}
