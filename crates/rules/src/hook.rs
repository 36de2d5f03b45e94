//! One webhook, as the rules look at it.

use hookherd_api::Kind;
use jiff::Timestamp;
use serde_json::Value;

use crate::matcher::{self, Request};
use crate::url::Url;
use crate::{Finding, Rule, list, text};

/// The one label that every namespace has.
pub(crate) const NAME_LABEL: &str = "kubernetes.io/metadata.name";
pub(crate) const SYSTEM: &str = "kube-system";
pub(crate) const NODE_LEASES: &str = "kube-node-lease";

pub(crate) struct Hook<'a> {
    pub kind: Kind,
    pub json: &'a Value,
    pub now: Option<Timestamp>,
}

/// What a rule found in a webhook.
pub(crate) struct Spot {
    /// A JSON pointer into the webhook.
    pub path: String,
    /// What follows "webhook NAME".
    pub words: String,
}

impl Spot {
    pub fn new(path: impl Into<String>, words: impl Into<String>) -> Self {
        Self { path: path.into(), words: words.into() }
    }

    pub fn finding(self, rule: &'static Rule, index: usize, webhook: &Value) -> Finding {
        let name = text(&webhook["name"]);
        Finding {
            rule,
            webhook: name.to_owned(),
            path: format!("/webhooks/{index}{}", self.path),
            message: format!("webhook {} {}", if name.is_empty() { "here" } else { name }, self.words),
        }
    }
}

/// A request that a webhook is called for.
pub(crate) struct Interception {
    /// The index of the first of its `rules` that matches.
    pub rule: usize,
    /// As in "CREATE of pods in kube-system".
    pub what: String,
}

impl Interception {
    pub fn spot(&self, words: String) -> Spot {
        Spot::new(format!("/rules/{}", self.rule), words)
    }
}

/// Whether requests are refused while this admission webhook cannot be called.
pub fn fails_closed(webhook: &Value) -> bool {
    webhook["failurePolicy"] != "Ignore"
}

impl Hook<'_> {
    pub fn is_admission(&self) -> bool {
        self.kind != Kind::ResourceInterpreterWebhookConfiguration
    }

    pub fn timeout(&self) -> i64 {
        self.json["timeoutSeconds"].as_i64().unwrap_or(10)
    }

    /// How it stops a caller that gives up after `patience` seconds, if it does.
    pub fn blocks(&self, patience: i64) -> Option<String> {
        if fails_closed(self.json) {
            Some("fails closed".to_owned())
        } else {
            (self.timeout() > patience).then(|| format!("waits up to {} s", self.timeout()))
        }
    }

    /// In lower case, without a final dot.
    pub fn url_host(&self) -> Option<String> {
        let url = Url::parse(self.json["clientConfig"]["url"].as_str()?)?;
        Some(url.host.trim_end_matches('.').to_ascii_lowercase())
    }

    /// The namespace of the Service that it calls, by reference or by that Service's DNS name.
    pub fn backend_namespace(&self) -> Option<String> {
        let in_host = || -> Option<String> {
            match self.url_host()?.split('.').collect::<Vec<&str>>()[..] {
                [.., _, namespace, "svc"] | [.., _, namespace, "svc", "cluster"] => Some(namespace.to_owned()),
                [.., _, namespace, "svc", _, "local"] => Some(namespace.to_owned()),
                _ => None,
            }
        };
        let named = text(&self.json["clientConfig"]["service"]["namespace"]);
        if named.is_empty() { in_host() } else { Some(named.to_owned()) }
    }

    /// The first of `operations` that it is called for, where nobody has added a label to the object or its namespace.
    /// `resource` may have a subresource, and an empty `namespace` is the cluster's scope.
    pub fn intercepts(
        &self,
        operations: &[&str],
        group: &str,
        resource: &str,
        namespace: &str,
    ) -> Option<Interception> {
        let (parent, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let namespace_labels = &[(NAME_LABEL, namespace)];
        let is_namespace = parent == "namespaces";
        operations.iter().filter(|_| self.is_admission()).find_map(|operation| {
            let request = Request {
                operation,
                group,
                version: "v1",
                resource: parent,
                subresource,
                namespace,
                namespace_labels,
                objects: &[if is_namespace { namespace_labels } else { &[] }],
                user_groups: (namespace == NODE_LEASES).then_some(&["system:nodes", "system:authenticated"]),
            };
            let rule = matcher::matching_rule(self.json, &request)?;
            let place = match namespace {
                "" => String::new(),
                _ if is_namespace => format!(" ({namespace})"),
                _ => format!(" in {namespace}"),
            };
            Some(Interception { rule, what: format!("{operation} of {resource}{place}") })
        })
    }

    /// The labels by which a namespace or an object can take itself out of `selector`'s reach.
    pub fn opt_outs(&self, selector: &str) -> Vec<&str> {
        let terms = list(&self.json[selector]["matchExpressions"]).iter();
        let negative = terms.filter(|term| term["operator"] == "NotIn" || term["operator"] == "DoesNotExist");
        negative.map(|term| text(&term["key"])).filter(|key| *key != NAME_LABEL).collect()
    }
}
