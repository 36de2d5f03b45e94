//! One webhook of a configuration: what it matches, and where it is.

use std::ops::RangeInclusive;

use hookherd_api::Webhook;
use hookherd_api::names::is_object_name;
use http::Uri;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::clip;
use crate::request::group_and_version;
use crate::{Error, Operation, VERSION};

const DEFAULT_TIMEOUT_SECONDS: u64 = 10;
const TIMEOUT_SECONDS: RangeInclusive<u64> = 1..=30;
const RULE_FIELDS: [&str; 4] = ["operations", "apiGroups", "apiVersions", "kinds"];

/// A malformed hook is kept, so that calling it says what is wrong, and no other hook answers in its place.
#[derive(Debug, PartialEq, Serialize)]
pub struct Hook {
    id: String,
    rules: Vec<Rule>,
    endpoint: Result<Endpoint, String>,
}

/// A rule holds the choices for each of [`RULE_FIELDS`]. A field that could not be read is None, and matches anything.
type Rule = [Option<Vec<String>>; 4];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Endpoint {
    /// Its host is the name that the certificate must have.
    pub(crate) url: String,
    pub(crate) service: Option<Service>,
    pub(crate) ca_bundle: String,
    pub(crate) timeout_seconds: u64,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Service {
    pub(crate) namespace: String,
    pub(crate) name: String,
    port: Option<u16>,
    path: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a webhook")]
struct WebhookSpec {
    name: String,
    client_config: ClientConfig,
    timeout_seconds: Option<u64>,
    interpreter_context_versions: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a url or a service")]
struct ClientConfig {
    url: Option<String>,
    service: Option<Service>,
    ca_bundle: Option<String>,
}

impl Hook {
    pub(crate) fn read(configuration: &str, webhook: &Value) -> Self {
        let rule = |rule: &Value| RULE_FIELDS.map(|field| Vec::deserialize(&rule[field]).ok());
        let rules = match &webhook["rules"] {
            Value::Array(rules) => rules.iter().map(rule).collect(),
            Value::Null if webhook.is_object() => Vec::new(),
            other => vec![rule(other)],
        };
        let endpoint = Endpoint::read(webhook).and_then(|it| check(&rules).map(|()| it));
        let name = Webhook(webhook).name();
        Self { id: format!("{configuration}/{name}"), rules, endpoint: endpoint.map_err(clip) }
    }

    /// Returns `<configuration>/<hook>`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Whether calling it takes a cluster to look up a Service in.
    pub fn needs_cluster(&self) -> bool {
        self.endpoint.as_ref().is_ok_and(|endpoint| endpoint.service.is_some())
    }

    pub(crate) fn endpoint(&self) -> Result<&Endpoint, Error> {
        self.endpoint.as_ref().map_err(|fault| Error::Malformed(fault.clone()))
    }

    pub(crate) fn matches(&self, operation: Operation, api_version: &str, kind: &str) -> bool {
        let (group, version) = group_and_version(api_version);
        let admits = |(choices, wanted): (&Option<Vec<String>>, &str)| {
            choices.as_ref().is_none_or(|choices| choices.iter().any(|choice| choice == "*" || choice == wanted))
        };
        self.rules.iter().any(|rule| rule.iter().zip([operation.into(), group, version, kind]).all(admits))
    }
}

fn check(rules: &[Rule]) -> Result<(), String> {
    for (index, rule) in rules.iter().enumerate() {
        if let Some((field, _)) = RULE_FIELDS.iter().zip(rule).find(|(_, choices)| choices.is_none()) {
            return Err(format!("rules must be a list, and rules[{index}].{field} a list of strings"));
        }
    }
    Ok(())
}

impl Endpoint {
    fn read(webhook: &Value) -> Result<Self, String> {
        let spec: WebhookSpec = serde_path_to_error::deserialize(webhook).map_err(|error| error.to_string())?;
        let ClientConfig { url, service, ca_bundle } = spec.client_config;
        let timeout_seconds = spec.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        if spec.name.is_empty() {
            return Err("name is empty".to_owned());
        }
        if !TIMEOUT_SECONDS.contains(&timeout_seconds) {
            return Err("timeoutSeconds must be from 1 to 30".to_owned());
        }
        if !spec.interpreter_context_versions.iter().any(|version| version == VERSION) {
            return Err(format!("interpreterContextVersions must include {VERSION}"));
        }
        let url = match (url, &service) {
            (Some(url), None) => Some(url)
                .filter(|url| is_callable(url))
                .ok_or("clientConfig.url must be an https URL without user info, query or fragment"),
            (None, Some(service)) => {
                service.url().ok_or("clientConfig.service needs a valid namespace, name, port and path")
            }
            _ => Err("clientConfig needs exactly one of url and service"),
        };
        Ok(Self { url: url?, service, ca_bundle: ca_bundle.unwrap_or_default(), timeout_seconds })
    }
}

impl Service {
    pub(crate) fn port(&self) -> u16 {
        self.port.unwrap_or(443)
    }

    fn url(&self) -> Option<String> {
        let path = self.path.as_deref().unwrap_or_default().trim_start_matches('/');
        let url = format!("https://{}.{}.svc:{}/{path}", self.name, self.namespace, self.port());
        (is_object_name(&self.name) && is_object_name(&self.namespace) && is_callable(&url)).then_some(url)
    }
}

fn is_callable(text: &str) -> bool {
    let Ok(url) = text.parse::<Uri>() else { return false };
    // Comparing the whole authority refuses user info, and a port that `Uri` would take for none.
    let host = url.host().unwrap_or_default();
    let port = url.port().filter(|port| *port != 0).map(|port| format!(":{port}")).unwrap_or_default();
    url.scheme_str() == Some("https")
        && !host.is_empty()
        && url.authority().is_some_and(|authority| *authority == format!("{host}{port}"))
        && !text.contains(['?', '#'])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn webhook() -> Value {
        json!({
            "name": "a.b", "clientConfig": {"url": "https://[::1]:8443/p"}, "timeoutSeconds": null,
            "interpreterContextVersions": ["v2", "v1alpha1"],
            "rules": [
                {"operations": ["Retain"], "apiGroups": [""], "apiVersions": ["*"], "kinds": ["Pod", "Service"]},
                {"operations": ["*"], "apiGroups": ["apps"], "apiVersions": ["v1"], "kinds": ["*"]},
                {"operations": [], "apiGroups": ["*"], "apiVersions": ["*"], "kinds": ["*"]},
            ],
        })
    }

    #[test]
    fn one_rule_must_match_in_all_four_fields() {
        let hook = Hook::read("c", &webhook());
        assert!(hook.matches(Operation::Retain, "v1", "Service"));
        assert!(hook.matches(Operation::InterpretHealth, "apps/v1", "Deployment"));
        assert!(!hook.matches(Operation::InterpretHealth, "v1", "Pod"));
        assert!(!hook.matches(Operation::Retain, "v1", "pod"));
        assert!(!hook.matches(Operation::Retain, "batch/v1", "Pod"));
        assert!(!hook.matches(Operation::Retain, "apps/v2", "Deployment"));
    }

    #[test]
    fn defaults_are_port_443_and_ten_seconds() {
        let mut webhook = webhook();
        webhook["clientConfig"] = json!({"service": {"namespace": "n", "name": "s", "path": "/p"}});
        let endpoint = Endpoint::read(&webhook).unwrap();
        assert_eq!((endpoint.url.as_str(), endpoint.timeout_seconds), ("https://s.n.svc:443/p", 10));
    }

    #[test]
    fn a_malformed_hook_still_matches_and_names_its_fault() {
        assert!(Hook::read("c", &webhook()).endpoint().is_ok());
        let urls = ["http://h", "https://u:p@h", "https://h?a", "https://h#a", "https://h:99999", "https://h:0", "h"];
        let others = [
            ("/name", json!(""), "name"),
            ("/timeoutSeconds", json!(31), "timeoutSeconds"),
            ("/timeoutSeconds", json!("5"), "timeoutSeconds"),
            ("/interpreterContextVersions", json!(["v2"]), "interpreterContextVersions"),
            ("/clientConfig", json!({}), "exactly one"),
            ("/clientConfig", json!({"service": {"name": "s"}}), "namespace"),
            ("/clientConfig", json!({"service": {"namespace": "n", "name": "a/b"}}), "clientConfig.service"),
            ("/rules/0/kinds", json!("Pod"), "rules[0].kinds"),
            ("/rules", json!("all"), "rules must be a list"),
            ("", json!("text"), "expected a webhook"),
        ];
        let urls = urls.map(|url| ("/clientConfig/url", json!(url), "clientConfig.url"));
        for (pointer, value, fault) in urls.into_iter().chain(others) {
            let mut webhook = webhook();
            *webhook.pointer_mut(pointer).unwrap() = value;
            let hook = Hook::read("c", &webhook);
            assert!(hook.matches(Operation::Retain, "v1", "Pod"), "{webhook}");
            assert!(hook.endpoint().unwrap_err().to_string().contains(fault), "{hook:?}");
        }
    }
}
