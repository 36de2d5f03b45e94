//! One webhook, as the rules look at it.

use hookherd_api::json::{list, text};
use hookherd_api::{Kind, Url, Webhook};
use hookherd_pki::decode_bundle;
use jiff::Timestamp;

use crate::matcher::{self, Request};
use crate::raw_finding::RawFinding;

/// A webhook that waits more seconds than this uses up so much of a request's time that failing open does not save it.
pub(crate) const MAX_SAFE_TIMEOUT: i64 = 15;

/// Every namespace has this label.
pub(crate) const NAME_LABEL: &str = "kubernetes.io/metadata.name";
pub(crate) const SYSTEM: &str = "kube-system";
pub(crate) const NODE_LEASES: &str = "kube-node-lease";

/// The values of the label `k8s-app` on the pods of DNS and of common network components.
const SYSTEM_COMPONENTS: [&str; 6] = ["kube-dns", "kube-proxy", "node-local-dns", "calico-node", "cilium", "aws-node"];

pub(crate) struct CheckedWebhook<'a> {
    pub kind: Kind,
    pub view: Webhook<'a>,
    pub now: Option<Timestamp>,
}

/// A request that a webhook is called for.
pub(crate) struct Interception {
    /// This is the index of the first of the webhook's `rules` that matches.
    pub rule: usize,
    /// This describes the request, as in "CREATE of pods in kube-system".
    pub what: String,
}

impl Interception {
    pub fn finding(&self, words: String) -> RawFinding {
        RawFinding::new(format!("/rules/{}", self.rule), words)
    }
}

impl<'a> CheckedWebhook<'a> {
    /// Says how the webhook stops a caller that gives up after `max_timeout` seconds, if it does.
    pub fn blocks(&self, max_timeout: i64) -> Option<String> {
        if self.view.fails_closed() {
            return Some("fails closed".to_owned());
        }
        let timeout = self.view.timeout_seconds();
        (timeout > max_timeout).then(|| format!("waits up to {timeout} s"))
    }

    pub fn url_host(&self) -> Option<String> {
        Url::parse(self.view.client_config().url()?)?.host()
    }

    /// Returns the namespace of the Service that the webhook calls, by reference or by that Service's DNS name.
    pub fn backend_namespace(&self) -> Option<String> {
        if let Some(namespace) = self.view.client_config().service().namespace().filter(|it| !it.is_empty()) {
            return Some(namespace.to_owned());
        }
        match self.url_host()?.split('.').collect::<Vec<_>>()[..] {
            [.., _, namespace, "svc"] | [.., _, namespace, "svc", "cluster"] => Some(namespace.to_owned()),
            [.., _, namespace, "svc", _, "local"] => Some(namespace.to_owned()),
            _ => None,
        }
    }

    /// Returns the decoded caBundle, which is empty if there is none. Returns None if it is not base64.
    pub fn ca_pem(&self) -> Option<Vec<u8>> {
        decode_bundle(self.view.ca_bundle().unwrap_or_default())
    }

    /// Finds the first of `operations` that the webhook is called for, assuming that nobody has labelled the object or
    /// its namespace. `resource` may have a subresource, and an empty `namespace` means cluster scope.
    pub fn intercepts(
        &self,
        operations: &[&str],
        group: &str,
        resource: &str,
        namespace: &str,
    ) -> Option<Interception> {
        self.intercepts_if(operations, group, resource, namespace, |_| true)
    }

    /// This is [`Self::intercepts`] for the requests that pass a further test.
    pub fn intercepts_if(
        &self,
        operations: &[&str],
        group: &str,
        resource: &str,
        namespace: &str,
        test: impl Fn(&Request<'_>) -> bool,
    ) -> Option<Interception> {
        let (parent, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let namespace_labels = &[(NAME_LABEL, namespace)];
        let is_namespace = parent == "namespaces";
        operations.iter().filter(|_| self.kind.is_admission_webhook()).find_map(|operation| {
            let request = Request {
                operation,
                group,
                version: if group == "hookherd.dev" { "v1alpha1" } else { "v1" },
                resource: parent,
                subresource,
                namespace,
                namespace_labels,
                objects: &[if is_namespace { namespace_labels } else { &[] }],
                user_groups: (namespace == NODE_LEASES).then_some(&["system:nodes", "system:authenticated"]),
            };
            let rule = matcher::matching_rule(self.view, &request).filter(|_| test(&request))?;
            let place = match namespace {
                "" => String::new(),
                _ if is_namespace => format!(" ({namespace})"),
                _ => format!(" in {namespace}"),
            };
            Some(Interception { rule, what: format!("{operation} of {resource}{place}") })
        })
    }

    /// Finds the creation of a system component's pod, which has a label that nobody had to add.
    pub fn intercepts_system_component(&self) -> Option<Interception> {
        SYSTEM_COMPONENTS.iter().filter(|_| self.kind.is_admission_webhook()).find_map(|name| {
            let request = Request {
                operation: "CREATE",
                group: "",
                version: "v1",
                resource: "pods",
                subresource: "",
                namespace: SYSTEM,
                namespace_labels: &[(NAME_LABEL, SYSTEM)],
                objects: &[&[("k8s-app", name)]],
                user_groups: None,
            };
            let what = format!("CREATE of the pods labelled k8s-app={name} in {SYSTEM}");
            Some(Interception { rule: matcher::matching_rule(self.view, &request)?, what })
        })
    }

    /// Returns the label keys by which a namespace or an object can opt out of `selector`.
    pub fn opt_outs(&self, selector: &str) -> Vec<&'a str> {
        let terms = list(&self.view.0[selector]["matchExpressions"]).iter();
        let negative = terms.filter(|term| term["operator"] == "NotIn" || term["operator"] == "DoesNotExist");
        negative.map(|term| text(&term["key"])).filter(|key| *key != NAME_LABEL).collect()
    }
}
