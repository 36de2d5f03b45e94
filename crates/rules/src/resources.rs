//! Finds resource names that match nothing. The API server accepts any name, so a typo silently turns a policy off.

use hookherd_api::json::{list, text};
use serde_json::Value;

use crate::checked_webhook::CheckedWebhook;
use crate::raw_finding::RawFinding;
use crate::{Level, Rule};

pub(crate) static RULES: &[Rule] = &[Rule {
    id: "unknown-resource",
    level: Level::Warning,
    reason: "A rule names a resource that its built-in API groups do not have, so the webhook is never called for it. \
             Groups that may belong to custom resources are not judged.",
    fix: "write the lower-case plural and the group that `kubectl api-resources` shows: `{apiGroups: \
          [networking.k8s.io], resources: [ingresses]}`",
    sharpens: None,
    find: unknown,
}];

/// These are the resources of Kubernetes 1.34, including alpha and beta ones. A test compares them with a real API
/// server's discovery.
const BUILT_IN: [(&str, &str); 22] = [
    (
        "",
        "bindings componentstatuses configmaps endpoints events limitranges namespaces nodes persistentvolumeclaims \
         persistentvolumes pods podtemplates replicationcontrollers resourcequotas secrets serviceaccounts services",
    ),
    (
        "admissionregistration.k8s.io",
        "mutatingadmissionpolicies mutatingadmissionpolicybindings mutatingwebhookconfigurations \
         validatingadmissionpolicies validatingadmissionpolicybindings validatingwebhookconfigurations",
    ),
    ("apiextensions.k8s.io", "customresourcedefinitions"),
    ("apiregistration.k8s.io", "apiservices"),
    ("apps", "controllerrevisions daemonsets deployments replicasets statefulsets"),
    ("authentication.k8s.io", "selfsubjectreviews tokenreviews"),
    (
        "authorization.k8s.io",
        "localsubjectaccessreviews selfsubjectaccessreviews selfsubjectrulesreviews subjectaccessreviews",
    ),
    ("autoscaling", "horizontalpodautoscalers"),
    ("batch", "cronjobs jobs"),
    ("certificates.k8s.io", "certificatesigningrequests clustertrustbundles podcertificaterequests"),
    ("coordination.k8s.io", "leasecandidates leases"),
    ("discovery.k8s.io", "endpointslices"),
    ("events.k8s.io", "events"),
    ("flowcontrol.apiserver.k8s.io", "flowschemas prioritylevelconfigurations"),
    ("internal.apiserver.k8s.io", "storageversions"),
    ("networking.k8s.io", "ingressclasses ingresses ipaddresses networkpolicies servicecidrs"),
    ("node.k8s.io", "runtimeclasses"),
    ("policy", "poddisruptionbudgets"),
    ("rbac.authorization.k8s.io", "clusterrolebindings clusterroles rolebindings roles"),
    ("resource.k8s.io", "deviceclasses devicetaintrules resourceclaims resourceclaimtemplates resourceslices"),
    ("scheduling.k8s.io", "priorityclasses"),
    (
        "storage.k8s.io",
        "csidrivers csinodes csistoragecapacities storageclasses volumeattachments volumeattributesclasses",
    ),
];

const SUBRESOURCES: &str = "* approval attach binding ephemeralcontainers eviction exec finalize log portforward proxy \
                            resize scale status token";

fn unknown(webhook: &CheckedWebhook<'_>) -> Vec<RawFinding> {
    let mut findings = Vec::new();
    for (index, rule) in webhook.view.rules().iter().enumerate().filter(|_| webhook.kind.is_admission_webhook()) {
        let groups: Vec<_> = list(&rule["apiGroups"]).iter().map(text).collect();
        for (place, entry) in list(&rule["resources"]).iter().enumerate().filter(|_| !groups.is_empty()) {
            let finding = |advice: String| {
                let words = format!("names the resource {entry}, which matches nothing built in{advice}");
                RawFinding::new(format!("/rules/{index}/resources/{place}"), words)
            };
            findings.extend(advice(&groups, entry).map(finding));
        }
    }
    findings
}

/// Returns advice, which may be empty, for an entry that matches nothing. Returns None if it may match something.
fn advice(groups: &[&str], entry: &Value) -> Option<String> {
    let (resource, subresource) = text(entry).split_once('/').unwrap_or((text(entry), "*"));
    let all = || BUILT_IN.iter().flat_map(|(group, names)| names.split(' ').map(move |name| (*group, name)));
    let is_listed = |group: &str| groups.contains(&"*") || groups.contains(&group);
    // The group of a custom resource has a dot in it.
    let is_closed =
        groups.iter().all(|it| *it != "*" && (!it.contains('.') || BUILT_IN.iter().any(|(group, _)| group == it)));
    if matches!(resource, "*" | "") || all().any(|(group, name)| name == resource && is_listed(group)) {
        let is_unknown = is_closed && !SUBRESOURCES.split(' ').any(|known| known == subresource);
        return is_unknown.then(|| format!(": there is no subresource {subresource:?}"));
    }
    let lower = resource.to_ascii_lowercase();
    let stem = lower.trim_end_matches('s').trim_end_matches('y');
    let spellings = [format!("{lower}s"), format!("{lower}es"), format!("{stem}ies"), lower.clone()];
    let similar: Vec<_> = all().filter(|(_, name)| spellings.iter().any(|it| it == name)).collect();
    match (similar.iter().find(|(group, _)| is_listed(group)), similar.first()) {
        (Some((_, name)), _) => Some(format!(": write {name}")),
        _ if !is_closed => None,
        (_, Some((group, name))) => Some(format!(": {name} are in the group {group:?}")),
        _ => Some(String::new()),
    }
}
