//! Brings a configuration into the form in which the API server stores it, so that equal meaning is equal JSON.

use hookherd_api::{Defaults, Kind};
use serde_json::{Map, Value, json};

/// Normalises an object's fields other than `apiVersion`, `kind` and `metadata`.
pub(crate) fn body(kind: Kind, body: &mut Map<String, Value>) {
    drop_empty(body);
    let defaults = (kind.info().defaults)();
    if kind.is_policy_or_binding() {
        body.remove("status");
        if let Some(spec) = body.get_mut("spec") {
            policy(kind, spec, &defaults);
        }
    }
    for webhook in items(body.get_mut("webhooks")) {
        fill(webhook, &defaults.matching);
        for rule in items(webhook.get_mut("rules")) {
            fill(rule, &defaults.rule);
        }
        if let Some(service) = webhook.pointer_mut("/clientConfig/service") {
            fill(service, &defaults.service);
        }
    }
}

fn policy(kind: Kind, spec: &mut Value, defaults: &Defaults) {
    if kind.is_policy() {
        fill(spec, &json!({"failurePolicy": "Fail"}));
    }
    let Some(spec) = spec.as_object_mut() else { return };
    for (field, value) in spec.iter_mut() {
        match field.as_str() {
            "matchConstraints" | "matchResources" => {
                fill(value, &defaults.matching);
                for rules in ["resourceRules", "excludeResourceRules"] {
                    for rule in items(value.get_mut(rules)) {
                        fill(rule, &defaults.rule);
                    }
                }
            }
            "paramRef" => drop_empty_text(value),
            "validations" => items(Some(value)).for_each(drop_empty_text),
            _ => {}
        }
    }
    // A binding that narrows nothing means the same as one that does not try to.
    if spec.get("matchResources") == Some(&defaults.matching) {
        spec.remove("matchResources");
    }
}

fn drop_empty_text(value: &mut Value) {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, value| value != "");
    }
}

/// Yields the elements of an array, and nothing for any other value.
pub(crate) fn items(array: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    array.and_then(Value::as_array_mut).into_iter().flatten()
}

fn fill(target: &mut Value, defaults: &Value) {
    let (Some(target), Some(defaults)) = (target.as_object_mut(), defaults.as_object()) else { return };
    for (key, value) in defaults {
        if !target.contains_key(key) {
            target.insert(key.clone(), value.clone());
        }
    }
}

/// Removes the empty values that Go's `omitempty` leaves out.
fn drop_empty(map: &mut Map<String, Value>) {
    map.retain(|key, value| match value {
        Value::Null => false,
        Value::Array(items) => {
            for item in items.iter_mut().filter_map(Value::as_object_mut) {
                drop_empty(item);
            }
            !items.is_empty()
        }
        Value::Object(labels) if key == "matchLabels" => {
            // Dropping a null here would widen the selector; the API server reads it as the empty value.
            for value in labels.values_mut().filter(|value| value.is_null()) {
                *value = Value::from("");
            }
            !labels.is_empty()
        }
        Value::Object(inner) => {
            drop_empty(inner);
            true
        }
        _ => true,
    });
}
