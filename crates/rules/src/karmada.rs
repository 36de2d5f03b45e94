//! Karmada's rules for its interpreter webhooks. Karmada enforces them in an admission webhook and not in its CRD, so a
//! tenant may store an object that breaks them.

use hookherd_api::json::list;
use hookherd_api::names::is_object_name;
use hookherd_api::{ClientConfig, Webhook};
use jsonptr::PointerBuf;
use serde_json::{Map, Value};

use crate::client_config;

const OPERATIONS: [&str; 9] = [
    "*",
    "InterpretReplica",
    "InterpretComponent",
    "ReviseReplica",
    "Retain",
    "AggregateStatus",
    "InterpretStatus",
    "InterpretHealth",
    "InterpretDependency",
];

#[derive(Debug, PartialEq)]
pub struct Violation {
    /// This names the field for people, as in `webhooks[0].rules[1].kinds`.
    pub path: String,
    /// This is the same field as a JSON pointer.
    pub pointer: PointerBuf,
    pub message: String,
}

/// `body` is a normalised configuration's fields other than `apiVersion`, `kind` and `metadata`.
pub fn validate(body: &Map<String, Value>) -> Vec<Violation> {
    let webhooks: &[Value] = body.get("webhooks").map_or(&[], list);
    if webhooks.is_empty() {
        let message = "needs at least one webhook".to_owned();
        return vec![Violation {
            path: "webhooks".to_owned(),
            pointer: PointerBuf::from_tokens(["webhooks"]),
            message,
        }];
    }
    let mut violations = Vec::new();
    for (index, webhook) in webhooks.iter().map(Webhook).enumerate() {
        let mut refuse = |rule: Option<usize>, field, message: &str| {
            violations.push(Violation::new(index, rule, field, message));
        };
        let name = webhook.name();
        if !is_object_name(name) || !name.contains('.') {
            refuse(None, "name", "needs a lower-case domain name of at least two parts, like workloads.example.com");
        } else if webhooks[..index].iter().any(|other| Webhook(other).name() == name) {
            refuse(None, "name", "appears twice: rename one");
        }
        let timeout = &webhook.0["timeoutSeconds"];
        if !timeout.is_null() && !timeout.as_i64().is_some_and(|seconds| (1..=30).contains(&seconds)) {
            refuse(None, "timeoutSeconds", "must be from 1 to 30");
        }
        if !list(&webhook.0["interpreterContextVersions"]).iter().any(|version| version == "v1alpha1") {
            refuse(None, "interpreterContextVersions", "must include v1alpha1");
        }
        if let Err(message) = client(webhook.client_config()) {
            refuse(None, "clientConfig", &message);
        }
        for (index, rule) in webhook.rules().iter().enumerate() {
            for field in ["operations", "apiGroups", "apiVersions", "kinds"] {
                if let Err(message) = choices(field, list(&rule[field])) {
                    refuse(Some(index), field, &message);
                }
            }
        }
    }
    violations
}

impl Violation {
    /// `field` belongs to the webhook at that index, or to one of its rules.
    fn new(webhook: usize, rule: Option<usize>, field: &str, message: &str) -> Self {
        let mut path = String::new();
        let mut pointer = PointerBuf::new();
        for (list, index) in [("webhooks", webhook)].into_iter().chain(rule.map(|rule| ("rules", rule))) {
            path += &format!("{list}[{index}].");
            pointer.push_back(list);
            pointer.push_back(index);
        }
        pointer.push_back(field);
        Self { path: path + field, pointer, message: message.to_owned() }
    }
}

fn client(client: ClientConfig<'_>) -> Result<(), String> {
    let service = client.service();
    if client.url().is_some() == service.is_present() {
        Err("needs exactly one of url and service".to_owned())
    } else if service.is_present() && !service.is_complete() {
        Err("needs service.namespace and service.name".to_owned())
    } else if !service.has_valid_port() {
        Err("needs a service.port from 1 to 65535".to_owned())
    } else {
        client_config::verify(client)
    }
}

fn choices(field: &str, values: &[Value]) -> Result<(), String> {
    let is_operation = |value: &&Value| OPERATIONS.iter().any(|operation| *value == operation);
    if values.is_empty() {
        Err("needs at least one entry".to_owned())
    } else if values.len() > 1 && values.iter().any(|value| value == "*") {
        Err("has * among other entries: let it stand alone".to_owned())
    } else if field != "apiGroups" && values.iter().any(|value| value == "") {
        Err("has an empty entry: remove it".to_owned())
    } else if let Some(unknown) = values.iter().find(|value| field == "operations" && !is_operation(value)) {
        Err(format!("has {unknown}: write one of {}", OPERATIONS.join(", ")))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_rule_names_its_field() {
        let good = json!({
            "name": "a.b",
            "clientConfig": {"url": "https://h/p"},
            "interpreterContextVersions": ["v2", "v1alpha1"],
            "timeoutSeconds": 30,
            "rules": [{"operations": ["Retain"], "apiGroups": [""], "apiVersions": ["*"], "kinds": ["Pod"]}],
        });
        let paths = |webhooks: Value| {
            let violations = validate(json!({"webhooks": webhooks}).as_object().unwrap());
            violations.into_iter().map(|violation| violation.path).collect::<Vec<_>>()
        };
        assert_eq!(paths(json!([good])), [""; 0]);
        assert_eq!(paths(json!([])), ["webhooks"]);
        assert_eq!(paths(json!([good, good])), ["webhooks[1].name"]);
        for (pointer, value, field) in [
            ("/name", json!("single"), "name"),
            ("/timeoutSeconds", json!(0), "timeoutSeconds"),
            ("/timeoutSeconds", json!(31), "timeoutSeconds"),
            ("/interpreterContextVersions", json!(["v1"]), "interpreterContextVersions"),
            ("/clientConfig", json!({}), "clientConfig"),
            ("/clientConfig", json!({"url": "https://h", "service": {"namespace": "n", "name": "s"}}), "clientConfig"),
            ("/clientConfig", json!({"service": {"name": "s"}}), "clientConfig"),
            ("/clientConfig/url", json!("http://h"), "clientConfig"),
            ("/rules/0/operations", json!(["Prune"]), "rules[0].operations"),
            ("/rules/0/kinds", json!([]), "rules[0].kinds"),
            ("/rules/0/apiGroups", json!(["*", "apps"]), "rules[0].apiGroups"),
        ] {
            let mut bad = good.clone();
            *bad.pointer_mut(pointer).unwrap() = value;
            assert_eq!(paths(json!([bad])), [format!("webhooks[0].{field}")]);
        }
    }
}
