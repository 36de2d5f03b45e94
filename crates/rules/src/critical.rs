//! Warnings about webhooks that intercept the other requests that a cluster needs to heal itself. The list is
//! Gardener's, with some additions.

use crate::checked_webhook::{CheckedWebhook, Interception, MAX_SAFE_TIMEOUT, NODE_LEASES, SYSTEM};
use crate::lock_out::{self, EXCLUDE_SYSTEM, WRITES};
use crate::raw_finding::RawFinding;
use crate::{Level, Rule, hazard};

const RBAC: &str = "rbac.authorization.k8s.io";
const COORDINATION: &str = "coordination.k8s.io";
const CLUSTER: &str = "";
/// This stands for a namespace that no selector names.
pub(crate) const ELSEWHERE: &str = "other namespaces";

const NARROW: &str = "limit it to objects that opt in: `objectSelector: {matchLabels: {example.com/checked: \"true\"}}`, \
                      or fail open: `failurePolicy: Ignore` with `timeoutSeconds: 10`";

pub(crate) const EXCLUDE_BACKEND: &str = "exclude the backend's namespace by name: `namespaceSelector: {matchExpressions: \
                                          [{key: kubernetes.io/metadata.name, operator: NotIn, values: [BACKEND-NAMESPACE]}]}`";

pub(crate) static OWN_BACKEND: Rule = Rule {
    id: "intercepts-own-backend",
    level: Level::Warning,
    reason: "A webhook that fails closed is asked about its own backend's pods, or about what they need, unless they or \
             their namespace carry a label. The controller holds it in a tenant unless it sees that label on the namespace.",
    fix: EXCLUDE_BACKEND,
    sharpens: None,
    find: |webhook| Vec::from_iter(own_backend(webhook)),
};

/// The namespaces in which common network plugins run.
const NETWORK_NAMESPACES: [&str; 7] = [
    "calico-system",
    "tigera-operator",
    "kube-flannel",
    "cilium",
    "cilium-system",
    "ovn-kubernetes",
    "openshift-ovn-kubernetes",
];

pub(crate) static RULES: &[Rule] = &[
    Rule {
        id: "intercepts-network-plugin",
        level: Level::Warning,
        reason: "A webhook that fails closed, and whose backend runs in the cluster, is asked about pods in the namespace \
                 of a common network plugin. If the plugin's pods are lost, neither they nor the backend can come back.",
        fix: "exclude the namespaces of your clusters' network plugin, as in `namespaceSelector: {matchExpressions: \
              [{key: kubernetes.io/metadata.name, operator: NotIn, values: [calico-system]}]}`",
        sharpens: None,
        find: |webhook| Vec::from_iter(network_plugin(webhook)),
    },
    Rule {
        id: "intercepts-workloads",
        level: Level::Warning,
        reason: "A webhook that fails closed, or waits more than 15 s, is asked about the workloads of kube-system, or \
                 about scheduling, reporting on or deleting their pods. An outage keeps system components from being \
                 replaced.",
        fix: EXCLUDE_SYSTEM,
        sharpens: None,
        find: |webhook| {
            // If the webhook fails closed, `intercepts-kube-system` already reports writes of pods.
            let operations = if webhook.view.fails_closed() { &["DELETE"] } else { operations("pods") };
            let apps = "deployments deployments/scale deployments/status daemonsets daemonsets/status \
                replicasets replicasets/scale replicasets/status controllerrevisions";
            let rest = interceptions(
                webhook,
                &[("", "pods/binding pods/status pods/eviction", SYSTEM), ("apps", apps, SYSTEM)],
            );
            report(webhook, webhook.intercepts(operations, "", "pods", SYSTEM).into_iter().chain(rest).collect())
        },
    },
    Rule {
        id: "intercepts-config",
        level: Level::Warning,
        reason: "A webhook that fails closed, or waits more than 15 s, is asked about the ConfigMaps or Secrets of \
                 kube-system. An outage keeps certificates, bootstrap tokens and settings from being renewed.",
        fix: EXCLUDE_SYSTEM,
        sharpens: None,
        find: |webhook| report(webhook, interceptions(webhook, &[("", "configmaps secrets", SYSTEM)])),
    },
    Rule {
        id: "intercepts-access",
        level: Level::Warning,
        reason: "A webhook that fails closed, or waits more than 15 s, is asked about the ServiceAccounts, tokens or \
                 roles of kube-system, or about cluster roles, certificate requests or access reviews. During an \
                 outage pods get no tokens, nodes no certificates, and a rescuer no rights.",
        fix: NARROW,
        sharpens: None,
        find: |webhook| {
            let requests = "certificatesigningrequests certificatesigningrequests/approval \
                certificatesigningrequests/status";
            let targets = &[
                ("", "serviceaccounts serviceaccounts/token", SYSTEM),
                (RBAC, "roles rolebindings", SYSTEM),
                (RBAC, "clusterroles clusterrolebindings", CLUSTER),
                ("certificates.k8s.io", requests, CLUSTER),
                ("authentication.k8s.io", "tokenreviews", CLUSTER),
                ("authorization.k8s.io", "subjectaccessreviews", CLUSTER),
            ];
            report(webhook, interceptions(webhook, targets))
        },
    },
    Rule {
        id: "intercepts-network",
        level: Level::Warning,
        reason: "A webhook that fails closed, or waits more than 15 s, is asked about Services or their endpoints in \
                 kube-system or default, or about NetworkPolicies in kube-system. During an outage the addresses of \
                 DNS and of the API server go stale.",
        fix: "exclude both namespaces: `namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, \
              operator: NotIn, values: [kube-system, default]}]}`",
        sharpens: None,
        find: |webhook| {
            let within = |namespace: &'static str| {
                [
                    ("", "services services/status endpoints", namespace),
                    ("discovery.k8s.io", "endpointslices", namespace),
                ]
            };
            let policies = ("networking.k8s.io", "networkpolicies", SYSTEM);
            report(webhook, interceptions(webhook, &[&within(SYSTEM)[..], &within("default"), &[policies]].concat()))
        },
    },
    Rule {
        id: "intercepts-namespaces",
        level: Level::Warning,
        reason: "A webhook that fails closed, or waits more than 15 s, is asked about the Namespace kube-system \
                 itself. During an outage it cannot be labelled, not even to exempt it.",
        fix: EXCLUDE_SYSTEM,
        sharpens: None,
        find: |webhook| {
            // The API server never deletes this namespace, so a webhook that guards deletions does no harm.
            let status = interceptions(webhook, &[("", "namespaces/status", SYSTEM)]);
            report(webhook, webhook.intercepts(WRITES, "", "namespaces", SYSTEM).into_iter().chain(status).collect())
        },
    },
    Rule {
        id: "intercepts-nodes",
        level: Level::Warning,
        reason: "A webhook that fails closed, or waits more than 15 s, is asked about Nodes. During an outage no node \
                 can join or report, so the backend may have nowhere to run. A namespaceSelector does not apply to them.",
        fix: NARROW,
        sharpens: None,
        find: |webhook| report(webhook, interceptions(webhook, &[("", "nodes nodes/status", CLUSTER)])),
    },
    Rule {
        id: "intercepts-cluster-resources",
        level: Level::Warning,
        reason: "A webhook that fails closed, or waits more than 15 s, is asked about CustomResourceDefinitions, \
                 APIServices or PriorityClasses. An outage stops the installation and upgrade of system components. A \
                 namespaceSelector does not apply to them.",
        fix: NARROW,
        sharpens: None,
        find: |webhook| {
            let targets = &[
                ("apiextensions.k8s.io", "customresourcedefinitions customresourcedefinitions/status", CLUSTER),
                ("apiregistration.k8s.io", "apiservices apiservices/status", CLUSTER),
                ("scheduling.k8s.io", "priorityclasses", CLUSTER),
            ];
            report(webhook, interceptions(webhook, targets))
        },
    },
    Rule {
        id: "intercepts-other-leases",
        level: Level::Warning,
        reason: "A webhook that fails closed, or waits more than 15 s, is asked about Leases outside kube-system and \
                 kube-node-lease, or about deleting them. During an outage operators lose their leaders.",
        fix: "exclude Leases: `matchConditions: [{name: no-leases, expression: \"request.resource.group != \
              'coordination.k8s.io'\"}]`",
        sharpens: None,
        find: |webhook| {
            let targets = [ELSEWHERE, SYSTEM, NODE_LEASES].map(|place| (COORDINATION, "leases", place));
            if lock_out::leases(webhook).is_some() {
                Vec::new()
            } else {
                report(webhook, interceptions(webhook, &targets))
            }
        },
    },
];

/// This is an API group, a space-separated list of its resources, and a namespace.
type Resources<'a> = (&'a str, &'a str, &'a str);

/// Returns the operations that the API offers on a resource.
fn operations(resource: &str) -> &'static [&'static str] {
    match resource.split_once('/') {
        Some((_, "binding" | "eviction" | "token")) => &["CREATE"],
        Some(_) => &["UPDATE"],
        None if resource.ends_with("reviews") => &["CREATE"],
        None => &["CREATE", "UPDATE", "DELETE"],
    }
}

fn interceptions(webhook: &CheckedWebhook<'_>, targets: &[Resources<'_>]) -> Vec<Interception> {
    let mut found = Vec::new();
    for &(group, resources, namespace) in targets {
        found.extend(resources.split(' ').filter_map(|it| webhook.intercepts(operations(it), group, it, namespace)));
    }
    found
}

/// Makes one finding of all the interceptions, if the webhook can block them.
fn report(webhook: &CheckedWebhook<'_>, found: Vec<Interception>) -> Vec<RawFinding> {
    let (Some(how), Some(first)) = (webhook.blocks(MAX_SAFE_TIMEOUT), found.first()) else { return Vec::new() };
    let rest = match found.as_slice() {
        [_] => String::new(),
        [_, second] => format!(" and {}", second.what),
        _ => format!(" and {} more such requests", found.len() - 1),
    };
    vec![first.finding(format!("{how} and intercepts {}{rest}", first.what))]
}

fn own_backend(webhook: &CheckedWebhook<'_>) -> Option<RawFinding> {
    // Without a label to opt out by, this is `self-deadlock` or `blocks-own-backend`.
    let labels = Some(lock_out::opt_outs(webhook)).filter(|labels| !labels.is_empty())?.join(" or ");
    let found = hazard::own_backend(webhook)?;
    let what = &found.what;
    Some(found.finding(format!(
        "fails closed and intercepts {what}, where its own backend runs, unless that is labelled with {labels}"
    )))
}

fn network_plugin(webhook: &CheckedWebhook<'_>) -> Option<RawFinding> {
    webhook.backend_namespace().filter(|_| webhook.view.fails_closed())?;
    let pods = |namespace: &str| webhook.intercepts(&["CREATE"], "", "pods", namespace);
    // A webhook on kube-system has a graver finding, and one that excludes a plugin's namespace knows its clusters.
    if pods(SYSTEM).is_some() || NETWORK_NAMESPACES.iter().any(|namespace| pods(namespace).is_none()) {
        return None;
    }
    let words = "fails closed and intercepts CREATE of pods in calico-system, kube-flannel and the like";
    Some(pods(NETWORK_NAMESPACES[0])?.finding(words.to_owned()))
}
