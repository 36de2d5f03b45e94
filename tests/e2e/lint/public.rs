//! The findings on manifests as public projects publish them.

use serde_json::Value;

use super::{brief, findings};
use crate::world::*;

/// Each file's findings, as [`brief`] writes them.
const PINNED: &str = "\
aws-load-balancer-controller-patch: invalid!*4
aws-load-balancer-controller: kube-system!*3 network no-ca*2 self-deadlock!*3 summed-timeouts
aws-pod-identity-webhook:
azure-workload-identity-bundle: no-ca
cel-playground-matchconditions: blocks-own-backend! invalid!*3 no-ca workloads
cert-manager-v1beta1-bundle: invalid! long-timeout*3
cloudnative-pg: no-ca*2
cluster-api-kubeadm: no-ca*2
external-secrets-live-export:
gardener-url: kube-system!*3 summed-timeouts
gatekeeper-bundle: namespaces no-ca*2
gatekeeper-v1beta1-bundle: invalid! leases! namespaces no-ca
ingress-nginx-excerpt: no-ca
karmada-resource-interpreter: syntax!
karmada-url-placeholders: syntax!*2
keda-excerpt: no-ca
knative-serving:
kubeflow-pipelines-kustomize-vars: invalid! unresolved-placeholder*2
kubeflow-training-operator: no-ca
kubewebhook-incomplete-v1: invalid! kube-system! self-deadlock!
linkerd-excerpt: no-ca*3
metallb-bundle: no-ca
opa-kube-mgmt: invalid! network unresolved-placeholder
openshift-namespace-reservation-list: invalid! long-timeout namespaces unresolved-placeholder
opentelemetry-operator-helm-rendered:
pod-security-admission: kube-system! namespaces no-ca
prometheus-operator: no-ca
sigstore-policy-controller: long-timeout*2
tekton:
volcano-excerpt: no-ca*7
";

#[test]
#[ignore = "needs HOOKHERD_SHARED: see docs/guides/contributing.md"]
fn public_manifests_keep_their_findings() {
    let shared = shared();
    let read = |file: &str| std::fs::read_to_string(shared.join("manifests").join(file)).unwrap();
    let mut lines = String::new();
    for row in read("INDEX.tsv").lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>()) {
        let (file, server, flagged, mut found) = (row[0], row[1], row[4], findings(&read(row[0])));
        let has = |webhook: &str, rules: &[&str]| {
            let fits = |it: &&Value| webhook.is_empty() || it["webhook"] == webhook;
            found.iter().filter(fits).any(|it| rules.iter().any(|rule| it["rule"].as_str().unwrap().starts_with(rule)))
        };
        assert_eq!(has("", &["invalid", "unknown-field", "syntax"]), server != "accepted", "{file}");
        for webhook in flagged.split(',').filter(|it| *it != "-") {
            assert!(has(webhook, &["intercepts-"]), "{file}: {webhook}");
        }
        // Whether a bundle has expired depends on the day.
        found.retain(|it| it["rule"] != "expired-ca");
        lines += format!("{}: {}", file.trim_end_matches(".yaml"), brief(&found)).trim_end();
        lines += "\n";
    }
    assert!(lines == PINNED, "the findings are now:\n{lines}");
}
