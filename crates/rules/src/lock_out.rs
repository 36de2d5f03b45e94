//! The errors that hold a delivery back. The controller runs these for every tenant on every change.

use hookherd_pki::Certificate;

use crate::checked_webhook::{CheckedWebhook, Interception, NODE_LEASES, SYSTEM};
use crate::raw_finding::RawFinding;
use crate::{Level, Rule};

/// A Lease's holder waits this many seconds for one renewal.
const LEASE_RENEWAL_TIMEOUT: i64 = 3;
pub(crate) const WRITES: &[&str] = &["CREATE", "UPDATE"];

pub(crate) static RULES: &[Rule] = &[
    Rule {
        id: "self-deadlock",
        level: Level::Error,
        reason: "A webhook that fails closed is asked about the creation of pods in its own backend's namespace. Once \
                 the last backend pod is gone, no new one can be admitted.",
        fix: "exclude the backend's namespace: `namespaceSelector: {matchExpressions: [{key: \
              kubernetes.io/metadata.name, operator: NotIn, values: [BACKEND-NAMESPACE]}]}`",
        sharpens: None,
        find: |webhook| {
            let found = own_pods(webhook).filter(|_| opt_outs(webhook).is_empty());
            report(webhook, found, "fails closed", ", where its own backend runs")
        },
    },
    Rule {
        id: "intercepts-leases",
        level: Level::Error,
        reason: "A webhook that fails closed, or waits more than 3 s, is asked about Leases in kube-system or \
                 kube-node-lease. While its backend is down, the control plane loses its leaders and nodes their \
                 heartbeats.",
        fix: "exclude Leases: `matchConditions: [{name: no-leases, expression: \"request.resource.group != \
              'coordination.k8s.io'\"}]`, or fail open quickly: `failurePolicy: Ignore` with `timeoutSeconds: 3`",
        sharpens: None,
        find: |webhook| leases(webhook).map_or_else(Vec::new, |(found, how)| report(webhook, Some(found), &how, "")),
    },
    Rule {
        id: "intercepts-kube-system",
        level: Level::Error,
        reason: "A webhook that fails closed is asked about the creation or update of pods in kube-system. While its \
                 backend is down, DNS and the network cannot be started, and the backend may need both.",
        fix: EXCLUDE_SYSTEM,
        sharpens: None,
        find: |webhook| {
            let found = webhook.view.fails_closed().then(|| webhook.intercepts(WRITES, "", "pods", SYSTEM)).flatten();
            report(webhook, found, "fails closed", "")
        },
    },
    Rule {
        id: "expired-ca",
        level: Level::Error,
        reason: "Every certificate in the caBundle has expired, so every call fails.",
        fix: "remove the caBundle, and give the set a CA: `ca: {secretRef: {namespace: NAMESPACE, name: SECRET}}`; or \
              paste the current one",
        sharpens: None,
        find: |webhook| Vec::from_iter(expired(webhook)),
    },
];

pub(crate) const EXCLUDE_SYSTEM: &str = "exclude kube-system: `namespaceSelector: {matchExpressions: [{key: \
                                         kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}]}`";

pub(crate) fn own_pods(webhook: &CheckedWebhook<'_>) -> Option<Interception> {
    if !webhook.view.fails_closed() {
        return None;
    }
    webhook.intercepts(&["CREATE"], "", "pods", &webhook.backend_namespace()?)
}

/// Returns the label keys that opt out of the webhook. A vendor may have put one on its own namespace or pods, which
/// the configuration cannot show.
pub(crate) fn opt_outs<'a>(webhook: &'a CheckedWebhook<'_>) -> Vec<&'a str> {
    [webhook.opt_outs("namespaceSelector"), webhook.opt_outs("objectSelector")].concat()
}

/// Finds the Lease requests that the webhook blocks, and says how it blocks them.
pub(crate) fn leases(webhook: &CheckedWebhook<'_>) -> Option<(Interception, String)> {
    let how = webhook.blocks(LEASE_RENEWAL_TIMEOUT)?;
    let mut hits = [SYSTEM, NODE_LEASES]
        .into_iter()
        .filter_map(|namespace| webhook.intercepts(&["UPDATE", "CREATE"], "coordination.k8s.io", "leases", namespace));
    let mut first = hits.next()?;
    first.what.extend(hits.map(|_| format!(" and {NODE_LEASES}")));
    Some((first, how))
}

fn report(webhook: &CheckedWebhook<'_>, found: Option<Interception>, how: &str, remark: &str) -> Vec<RawFinding> {
    let Some(found) = found else { return Vec::new() };
    let mut words = format!("{how} and intercepts {}{remark}", found.what);
    let labels = webhook.opt_outs("namespaceSelector");
    if !labels.is_empty() {
        words += &format!(", unless somebody labels the namespace with {}", labels.join(" or "));
    }
    if !webhook.view.match_conditions().is_empty() {
        words += " (its matchConditions are not known to prevent that)";
    }
    vec![found.finding(words)]
}

fn expired(webhook: &CheckedWebhook<'_>) -> Option<RawFinding> {
    let now = webhook.now?;
    let certificates = Certificate::all_in(&webhook.ca_pem()?).ok()?;
    let end = certificates.iter().map(|certificate| certificate.not_after).max()?;
    (end < now).then(|| RawFinding::new("/clientConfig/caBundle", format!("has a CA that expired at {end}")))
}

#[cfg(test)]
mod tests {
    use hookherd_api::Kind;
    use serde_json::{Value, json};

    use crate::{Subject, lock_outs};

    fn found(webhook: Value) -> Vec<&'static str> {
        let subject = Subject {
            kind: Kind::MutatingWebhookConfiguration,
            name: "a",
            webhooks: &[webhook],
            spec: &serde_json::Value::Null,
        };
        lock_outs(&subject, Some(jiff::Timestamp::MAX)).iter().map(|finding| finding.rule.id).collect()
    }

    #[test]
    fn an_annotation_that_opts_in_is_safe_and_one_that_opts_out_is_not() {
        let rules =
            json!([{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}]);
        let with = |test: &str| {
            found(
                json!({"rules": rules, "matchConditions": [{"expression": format!("has(object.metadata.annotations) && {test}")}]}),
            )
        };
        assert_eq!(with("'inject' in object.metadata.annotations"), [""; 0]);
        assert_eq!(with("!('skip' in object.metadata.annotations)"), ["intercepts-kube-system"]);
    }

    /// The controller passes in whatever a set holds, on a thread with an ordinary stack.
    #[test]
    fn nothing_in_a_condition_hides_a_lock_out_or_overflows_the_stack() {
        let rules = json!([{"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"]}]);
        let mut expressions = vec![json!(null), json!(1), json!(""), json!("'\\"), json!("é")];
        for depth in [120, 245, 500, 20_000] {
            for (open, close) in [
                ("(", ")"),
                ("[", "]"),
                ("f(", ")"),
                ("{a:", "}"),
                ("a?b:", ""),
                ("", ".b"),
                ("a+", ""),
                ("a in ", ""),
                ("", ".f()"),
                ("", "[0]"),
                ("!(", "+a+a)"),
                ("a||", ""),
                ("!(", ")"),
            ] {
                expressions.push(json!(format!("{}a{}", open.repeat(depth), close.repeat(depth))));
            }
        }
        for expression in expressions {
            let webhook = json!({"rules": rules, "matchConditions": [{"expression": expression}], "clientConfig": 1});
            assert_eq!(found(webhook), ["intercepts-leases", "intercepts-kube-system"]);
        }
        assert_eq!([json!(null), json!([]), json!({"rules": [1]})].map(found), [[""; 0]; 3]);
    }
}
