//! The errors that hold back only a revision which brings them. One that the set's stable revision has already is
//! reported, so that it withdraws no policy and blocks no fix.

use hookherd_api::json::{list, text};
use hookherd_pki::has_misplaced_boundary;
use serde_json::Value;

use crate::checked_webhook::{CheckedWebhook, Interception, SYSTEM};
use crate::lock_out::{self, EXCLUDE_SYSTEM, WRITES};
use crate::matcher::Request;
use crate::raw_finding::RawFinding;
use crate::{Level, Rule, conditions, critical};

const CREATE: &[&str] = &["CREATE"];
const UPDATE: &[&str] = &["UPDATE"];
const CLUSTER: &str = "";

pub(crate) static RULES: &[Rule] = &[
    Rule {
        id: "blocks-nodes",
        level: Level::Error,
        reason: "A webhook that fails closed is asked about the creation, update or status of Nodes. While its backend \
                 is down, no node can join or report, so the backend may never have a place to run again.",
        fix: "exclude Nodes: `matchConditions: [{name: no-nodes, expression: \"request.resource.resource != 'nodes'\"}]`, \
              or fail open: `failurePolicy: Ignore`",
        sharpens: Some("intercepts-nodes"),
        find: |webhook| blocked(webhook, &[(WRITES, "", "nodes", CLUSTER), (UPDATE, "", "nodes/status", CLUSTER)]),
    },
    Rule {
        id: "blocks-system-pods",
        level: Level::Error,
        reason: "A webhook that fails closed is asked about the scheduling or the status of pods in kube-system, or \
                 selects the pods of DNS or the network by their own label, such as `k8s-app: kube-dns`. While \
                 its backend is down, no replacement for DNS or the network is ever ready, and the backend may need both.",
        fix: EXCLUDE_SYSTEM,
        sharpens: Some("intercepts-workloads"),
        find: |webhook| {
            let requests = [(CREATE, "", "pods/binding", SYSTEM), (UPDATE, "", "pods/status", SYSTEM)];
            // The rule `intercepts-kube-system` reports a webhook on all pods there.
            let is_selective = webhook.view.fails_closed() && webhook.intercepts(CREATE, "", "pods", SYSTEM).is_none();
            let by_label = || is_selective.then(|| webhook.intercepts_system_component()).flatten();
            Vec::from_iter(first_blocked(webhook, &requests).or_else(by_label).map(fails_closed))
        },
    },
    Rule {
        id: "blocks-authentication",
        level: Level::Error,
        reason: "A webhook that fails closed is asked about the tokens of kube-system's ServiceAccounts or, up to \
                 Kubernetes 1.36, about token and access reviews. While its backend is down, the control plane's \
                 controllers get no credentials, and kubelets and aggregated APIs can check nobody's.",
        fix: "exclude those requests: `matchConditions: [{name: no-authentication, expression: \"!(request.resource.resource \
              in ['serviceaccounts', 'tokenreviews', 'subjectaccessreviews'])\"}]`, or fail open: `failurePolicy: Ignore`",
        sharpens: Some("intercepts-access"),
        find: |webhook| {
            let requests = [
                (CREATE, "", "serviceaccounts/token", SYSTEM),
                (CREATE, "authentication.k8s.io", "tokenreviews", CLUSTER),
                (CREATE, "authorization.k8s.io", "subjectaccessreviews", CLUSTER),
            ];
            blocked(webhook, &requests)
        },
    },
    Rule {
        id: "blocks-own-backend",
        level: Level::Error,
        reason: "A webhook that fails closed is asked about something that its own backend needs in order to come back: \
                 the ReplicaSets, EndpointSlices or tokens of its namespace, or the scheduling or status of its pods.",
        fix: critical::EXCLUDE_BACKEND,
        sharpens: Some("intercepts-own-backend"),
        find: |webhook| {
            // The rule `self-deadlock` reports a webhook on its own pods, with the same fix.
            let is_certain = lock_out::opt_outs(webhook).is_empty() && lock_out::own_pods(webhook).is_none();
            Vec::from_iter(own_backend(webhook).filter(|_| is_certain).map(|found| {
                found.finding(format!("fails closed and intercepts {}, where its own backend runs", found.what))
            }))
        },
    },
    Rule {
        id: "broken-condition",
        level: Level::Error,
        reason: "A matchCondition cannot be evaluated, and a webhook that fails closed then refuses the request. \
                 `namespaceObject` is always null for a webhook, a cluster-scoped request has no `request.namespace`, \
                 and a request for a whole object has no `request.subResource`.",
        fix: "test for the field first, as in `has(request.namespace) && request.namespace != 'NAME'`, and select \
              namespaces with `namespaceSelector`",
        sharpens: None,
        find: broken_conditions,
    },
    Rule {
        id: "unreadable-ca",
        level: Level::Error,
        reason: "A BEGIN or END line in the caBundle does not stand alone, as when two files are joined without a line \
                 break. An API server skips such certificates, and the calls that need them fail.",
        fix: "put each `-----BEGIN CERTIFICATE-----` and `-----END CERTIFICATE-----` on a line of its own, without \
              indentation, and encode the bundle again",
        sharpens: None,
        find: |webhook| {
            let finding = || RawFinding::new("/clientConfig/caBundle", "has a caBundle that an API server cannot read");
            Vec::from_iter(webhook.ca_pem().is_some_and(|pem| has_misplaced_boundary(&pem)).then(finding))
        },
    },
];

/// These are the operations, the API group, the resource and the namespace of some requests.
type Requests<'a> = (&'a [&'a str], &'a str, &'a str, &'a str);

fn first_blocked(webhook: &CheckedWebhook<'_>, requests: &[Requests<'_>]) -> Option<Interception> {
    let mut requests = requests.iter().filter(|_| webhook.view.fails_closed());
    requests
        .find_map(|(operations, group, resource, namespace)| webhook.intercepts(operations, group, resource, namespace))
}

fn blocked(webhook: &CheckedWebhook<'_>, requests: &[Requests<'_>]) -> Vec<RawFinding> {
    Vec::from_iter(first_blocked(webhook, requests).map(fails_closed))
}

fn fails_closed(found: Interception) -> RawFinding {
    found.finding(format!("fails closed and intercepts {}", found.what))
}

/// Finds a request that the webhook's own backend needs, and that the webhook blocks.
pub(crate) fn own_backend(webhook: &CheckedWebhook<'_>) -> Option<Interception> {
    let namespace = &webhook.backend_namespace()?;
    let requests = [
        (CREATE, "", "pods", namespace.as_str()),
        (CREATE, "", "pods/binding", namespace),
        (UPDATE, "", "pods/status", namespace),
        (CREATE, "", "serviceaccounts/token", namespace),
        (WRITES, "apps", "replicasets", namespace),
        (WRITES, "discovery.k8s.io", "endpointslices", namespace),
    ];
    first_blocked(webhook, &requests)
}

fn broken_conditions(webhook: &CheckedWebhook<'_>) -> Vec<RawFinding> {
    let conditions = webhook.view.match_conditions().iter().enumerate();
    let conditions = conditions.filter(|_| webhook.kind.is_admission_webhook() && webhook.view.fails_closed());
    let finding = |(index, condition): (usize, &Value)| {
        let expression = text(&condition["expression"]);
        let why = if conditions::reads_namespace_object(expression) {
            "it reads namespaceObject, which is null for a webhook".to_owned()
        } else {
            format!("it reads a field that is absent from {}", request_that_breaks(webhook, expression)?)
        };
        let words = format!("refuses requests because its matchCondition {} fails: {why}", condition["name"]);
        Some(RawFinding::new(format!("/matchConditions/{index}/expression"), words))
    };
    conditions.filter_map(finding).collect()
}

/// These built-in resources are cluster-scoped, and written in the ordinary life of a cluster.
const CLUSTER_SCOPED: [(&str, &str); 9] = [
    ("", "nodes"),
    ("", "persistentvolumes"),
    ("apiextensions.k8s.io", "customresourcedefinitions"),
    ("apiregistration.k8s.io", "apiservices"),
    ("certificates.k8s.io", "certificatesigningrequests"),
    ("rbac.authorization.k8s.io", "clusterrolebindings"),
    ("rbac.authorization.k8s.io", "clusterroles"),
    ("scheduling.k8s.io", "priorityclasses"),
    ("storage.k8s.io", "storageclasses"),
];

/// Describes a request that the webhook's rules cover, and on which the expression is sure to fail.
fn request_that_breaks(webhook: &CheckedWebhook<'_>, expression: &str) -> Option<String> {
    if !["namespace", "subResource"].iter().any(|field| expression.contains(field)) {
        return None;
    }
    let mut resources: Vec<_> = CLUSTER_SCOPED.iter().map(|(group, resource)| (*group, *resource, CLUSTER)).collect();
    resources.push(("", "pods", critical::ELSEWHERE));
    for rule in webhook.view.rules() {
        let first = |field: &str| list(&rule[field]).iter().map(text).find(|it| !it.contains(['*', '/']));
        let namespace = if rule["scope"] == "Cluster" { CLUSTER } else { critical::ELSEWHERE };
        resources.extend(first("apiGroups").zip(first("resources")).map(|(group, it)| (group, it, namespace)));
    }
    resources.into_iter().find_map(|(group, resource, namespace)| {
        let operations = ["CREATE", "UPDATE", "DELETE"];
        let breaks = |request: &Request<'_>| conditions::is_error(expression, request);
        Some(webhook.intercepts_if(&operations, group, resource, namespace, breaks)?.what)
    })
}
