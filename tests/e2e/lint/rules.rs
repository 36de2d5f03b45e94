//! What each rule finds, and what it lets be.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hookherd_pki::Pair;
use hookherd_testbed::Authority;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{brief, findings, merged, rules, served, set};
use crate::world::*;

#[track_caller]
fn expect<const N: usize>(cases: [(Value, &str); N]) {
    let found = cases.iter().map(|(object, expected)| (brief(&findings(&format!("{object:#}"))), expected, object));
    let wrong: Vec<_> =
        found.filter(|it| it.0 != *it.1).map(|it| format!("{:?}, not {:?}: {}", it.0, it.1, it.2)).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn not_in(key: &str, values: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": "NotIn", "values": values}]})
}

#[test]
fn lock_outs_are_errors_and_what_merely_fails_closed_is_not() {
    let on = |group: &str, resource: &str, changes| {
        served(merged(json!({"rules": rules("CREATE", group, resource)}), changes))
    };
    let (pods, leases) = (|changes| on("", "pods", changes), |changes| on("coordination.k8s.io", "leases", changes));
    let without = |names: &[&str]| json!({"namespaceSelector": not_in("kubernetes.io/metadata.name", names)});
    let when = |expression: &str| json!({"matchConditions": [{"name": "a", "expression": expression}]});
    let ignore = |seconds: u8| json!({"failurePolicy": "Ignore", "timeoutSeconds": seconds});
    let url = |url: &str| json!({"clientConfig": {"url": url, "caBundle": Authority::new("a").unwrap().base64()}});
    expect([
        (served(json!({})), ""),
        (pods(json!({})), "kube-system! self-deadlock!"),
        (pods(without(&["kube-system"])), "network-plugin self-deadlock!"),
        (pods(without(&["policy"])), "kube-system!"),
        (pods(without(&["kube-system", "policy"])), "network-plugin"),
        (pods(without(&["kube-system", "policy", "calico-system"])), ""),
        (pods(json!({"namespaceSelector": {"matchLabels": {"checked": "yes"}}})), ""),
        (pods(json!({"objectSelector": {"matchExpressions": [{"key": "checked", "operator": "Exists"}]}})), ""),
        (pods(json!({"namespaceSelector": not_in("skip", &["yes"])})), "kube-system! own-backend"),
        (
            pods(merged(without(&["kube-system"]), json!({"objectSelector": not_in("app", &["it"])}))),
            "network-plugin own-backend",
        ),
        (pods(ignore(10)), ""),
        (pods(ignore(16)), "long-timeout workloads"),
        (pods(url("https://hooks.example.com")), "kube-system!"),
        (pods(url("https://it.policy.svc.cluster.local:1")), "kube-system! self-deadlock! service-host-in-url"),
        (pods(when("!(request.namespace in ['kube-system', 'policy'])")), "network-plugin"),
        (pods(when("!object.metadata.namespace.startsWith('kube-') && object.spec.hostNetwork")), "self-deadlock!"),
        (pods(when("has(object.metadata.annotations) && 'inject' in object.metadata.annotations")), ""),
        // Without `has`, this is an error for a pod without annotations, and an error refuses the request.
        (pods(when("'inject' in object.metadata.annotations")), "kube-system! self-deadlock!"),
        (pods(when("'inject' in object.metadata.labels")), ""),
        (pods(when("object.metadata.?annotations.?inject.hasValue()")), ""),
        (pods(when("object.metadata.?labels[?'inject'].orValue('') == 'yes'")), ""),
        (pods(when("request.namespace == 'a' || request.userInfo.username != 'b'")), "kube-system! self-deadlock!"),
        (pods(when(&format!("{0}true{1}", "[".repeat(300), "]".repeat(300)))), "invalid! kube-system! self-deadlock!"),
        (leases(json!({})), "leases!"),
        (leases(without(&["kube-system"])), "leases!"),
        (
            leases(merged(without(&["kube-system"]), when("!('system:nodes' in request.userInfo.groups)"))),
            "other-leases",
        ),
        (leases(without(&["kube-system", "kube-node-lease"])), "other-leases"),
        (leases(when("request.resource.group != 'coordination.k8s.io'")), ""),
        (leases(json!({"failurePolicy": "Ignore"})), "leases!"),
        (leases(ignore(4)), "leases!"),
        (leases(ignore(3)), ""),
        (served(json!({"rules": rules("DELETE", "", "pods")})), "workloads"),
        (on("", "pods/binding", json!({})), "blocks-own-backend! blocks-system-pods!"),
        (on("", "pods/binding", without(&["kube-system", "policy"])), ""),
        (on("", "pods", json!({"objectSelector": {"matchLabels": {"k8s-app": "kube-dns"}}})), "blocks-system-pods!"),
        (on("", "pods", json!({"objectSelector": {"matchLabels": {"k8s-app": "shop"}}})), ""),
        (served(json!({"rules": rules("UPDATE", "", "pods/status")})), "blocks-own-backend! blocks-system-pods!"),
        (served(json!({"rules": rules("UPDATE", "", "nodes/status")})), "blocks-nodes!"),
        (served(json!({"rules": rules("DELETE", "", "nodes")})), "nodes"),
        (on("", "nodes", ignore(10)), ""),
        (on("", "nodes", json!({"objectSelector": {"matchLabels": {"checked": "yes"}}})), ""),
        (on("authorization.k8s.io", "subjectaccessreviews", json!({})), "blocks-authentication!"),
        (on("apps", "replicasets", without(&["kube-system"])), "blocks-own-backend!"),
        (on("example.com", "*", json!({})), ""),
        (on("", "serviceaccounts/token", json!({})), "blocks-authentication! blocks-own-backend!"),
        (on("discovery.k8s.io", "endpointslices", without(&["kube-system"])), "blocks-own-backend! network"),
        (on("", "secrets", json!({})), "config"),
        (on("", "namespaces", json!({})), "namespaces"),
        (on("", "namespaces", without(&["kube-system"])), ""),
        (
            on("*", "*", json!({"namespaceSelector": {"matchLabels": {"a": "b"}}})),
            "blocks-authentication! blocks-nodes! cluster-resources",
        ),
    ]);
}

#[test]
fn the_other_hazards_are_found() {
    let named = |group: &str, resource: &str| {
        served(json!({"failurePolicy": "Ignore", "rules": rules("CREATE", group, resource)}))
    };
    let client = |url: &str, bundle: &str| served(json!({"clientConfig": {"url": url, "caBundle": bundle}}));
    let (far, ca) = ("https://hooks.example.com", Authority::new("a").unwrap());
    let expired = Pair::authority(Timestamp::UNIX_EPOCH, SignedDuration::from_hours(1)).unwrap().certificate.pem();
    let annotations = json!({"name": "a", "annotations": {"cert-manager.io/inject-ca-from": "a/b"}});
    let old = |object| merged(object, json!({"apiVersion": "admissionregistration.k8s.io/v1beta1"}));
    let interpreter = |name: &str, kind: &str| {
        json!({"apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterWebhookConfiguration", "metadata": {"name": name}, "webhooks": [{
            "name": "a.b", "interpreterContextVersions": ["v1alpha1"], "clientConfig": {"url": "https://a.b.svc", "caBundle": ca.base64()},
            "rules": [{"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "kinds": [kind]}],
        }]})
    };
    expect([
        (named("networking.k8s.io", "ingress"), "unknown-resource"),
        (named("*", "NetworkPolicy"), "unknown-resource"),
        (named("", "deployments"), "unknown-resource"),
        (named("core", "pods"), "unknown-resource"),
        (named("", "pods/logs"), "unknown-resource"),
        (named("example.com", "ingress"), ""),
        (named("*", "things"), ""),
        (client("https://[::1]:1", &ca.base64()), "loopback-url"),
        (client("https://hooks.example.com/$(PATH)", &ca.base64()), "unresolved-placeholder"),
        (client(far, "${CA_BUNDLE}"), "invalid! unresolved-placeholder"),
        (client(far, "Cg=="), "no-ca"),
        (merged(client(far, ""), json!({"metadata": annotations})), ""),
        (client(far, &BASE64_STANDARD.encode(&expired)), "expired-ca!"),
        (client(far, &BASE64_STANDARD.encode(expired + &ca.pem())), ""),
        (served(json!({"failurPolicy": "Ignore"})), "unknown-field!"),
        (
            old(served(json!({"rules": rules("CREATE", "", "pods"), "sideEffects": null}))),
            "invalid! long-timeout workloads",
        ),
        (json!([interpreter("a", "Job"), interpreter("b", "*")]), ""),
        // As bytes, `a-b/` comes before `a/`.
        (json!([interpreter("a", "Job"), interpreter("a-b", "*")]), "shadowed-interpreter"),
        (interpreter("a", ""), "invalid!"),
    ]);
}

#[test]
fn a_condition_that_cannot_be_evaluated_is_an_error_and_a_guarded_one_is_not() {
    let on = |group: &str, resource: &str, expression: &str| {
        let conditions = json!([{"name": "a", "expression": expression}]);
        served(json!({"rules": rules("CREATE", group, resource), "matchConditions": conditions}))
    };
    let volumes = |expression| on("", "persistentvolumes", expression);
    let things = |expression| on("example.com", "things", expression);
    expect([
        (things("'checked' in namespaceObject.metadata.labels"), "broken-condition!"),
        (things("namespaceObject != null && 'checked' in namespaceObject.metadata.labels"), ""),
        (things("request.namespace != 'a'"), ""),
        (things("request.subResource != 'status'"), "broken-condition!"),
        (things("!has(request.subResource) || request.subResource != 'status'"), ""),
        (volumes("request.namespace != 'a'"), "broken-condition!"),
        (volumes("!request.namespace.startsWith('a') && request.operation == 'CREATE'"), "broken-condition!"),
        (volumes("has(request.namespace) && request.namespace != 'a'"), ""),
        (volumes("request.?namespace.orValue('') != 'a'"), ""),
        (volumes("request.kind.kind == 'Pod' && request.namespace != 'a'"), ""),
    ]);
}

#[test]
fn what_is_wrong_only_between_webhooks_or_certificates_is_found() {
    let named = |namespace: &str| json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
    let blocking = |own: &str, other: &str| {
        let client =
            json!({"service": {"namespace": own, "name": "it"}, "caBundle": Authority::new("a").unwrap().base64()});
        served(json!({"rules": rules("CREATE", "", "pods"), "namespaceSelector": named(other), "clientConfig": client}))
    };
    let chain = |count: usize| {
        let mut configuration = served(json!({"rules": rules("CREATE", "", "pods"), "failurePolicy": "Ignore"}));
        let webhook =
            |index| merged(configuration["webhooks"][0].clone(), json!({"name": format!("h{index}.example.com")}));
        configuration["webhooks"] = (0..count).map(webhook).collect();
        merged(configuration, json!({"kind": "MutatingWebhookConfiguration"}))
    };
    let pem = Authority::new("a").unwrap().pem();
    let bundle = |text: String| {
        served(json!({"clientConfig": {"url": "https://hooks.example.com", "caBundle": BASE64_STANDARD.encode(text)}}))
    };
    expect([
        (json!([blocking("a", "b"), blocking("b", "a")]), "mutual-deadlock!*2"),
        (json!([blocking("a", "b"), blocking("b", "c"), blocking("c", "a")]), "mutual-deadlock!*3"),
        (json!([blocking("a", "b"), blocking("b", "c"), blocking("c", "d")]), ""),
        (chain(3), ""),
        (chain(4), "summed-timeouts"),
        (bundle(format!("# first\n{}{pem}", pem.replace('\n', "\r\n"))), ""),
        (bundle(pem.trim_end().to_owned() + &pem), "unreadable-ca!"),
        (bundle(format!("\u{feff}{pem}")), "unreadable-ca!"),
    ]);
}

#[test]
fn a_set_is_linted_as_it_would_be_rendered() {
    let pods = || served(json!({"rules": rules("CREATE", "", "pods")}));
    let bare = || served(json!({"clientConfig": {"url": "https://hooks.example.com"}}));
    let entry = |rule: &str| json!({"webhook": "check.example.com", "rule": rule, "reason": "known"});
    let accept = |entries: Value| json!({"acknowledge": entries});
    let variables = served(json!({
        "name": "${tenant.name}.example.com",
        "failurePolicy": "${values.policy}",
        "clientConfig": {"service": {"namespace": "${tenant.labels.a.io/b}", "name": "it"}, "caBundle": "${values.ca}"},
        "namespaceSelector": not_in("kubernetes.io/metadata.name", &["${tenant.labels.a.io/b}"]),
        "rules": rules("CREATE", "", "pods"),
    }));
    let named = merged(entry("intercepts-kube-system"), json!({"webhook": "${tenant.name}.example.com"}));
    let owned = |webhook: &str| json!({"tenantOwned": [{"webhook": webhook, "fields": ["clientConfig.caBundle"]}]});
    expect([
        (set(served(json!({})), json!({"waitForBackend": false, "rollout": {}, "gardener": {}})), ""),
        (set(served(json!({})), json!({"probe": null})), ""),
        (set(served(json!({"rules": rules("CREATE", "batch", "cronjobs")})), json!({"probe": null})), "no-probe"),
        (set(served(json!({"failurePolicy": "Ignore"})), json!({"probe": null})), ""),
        (set(served(json!({})), json!({"adopts": true})), "unknown-field!"),
        (set(served(json!({})), json!({"tenants": null})), "invalid!"),
        (set(pods(), json!({"endpoint": {"mode": "URL", "url": "https://${values.host}/a"}})), "kube-system!"),
        (set(pods(), json!({"endpoint": {"mode": "URL"}, "acknowledge": [entry("self-deadlock")]})), "render-failed!"),
        (set(bare(), json!({})), "no-ca"),
        (set(bare(), json!({"ca": {"secretRef": {"namespace": "a", "name": "b"}}})), ""),
        (set(bare(), owned("check.example.com")), ""),
        (set(bare(), owned("other.example.com")), "no-ca render-failed!"),
        (set(variables.clone(), json!({})), "kube-system!"),
        (set(variables.clone(), accept(json!([named]))), "kube-system?"),
        (set(served(json!({"name": "${HOME}.a.b"})), json!({})), "render-failed!"),
        (set(pods(), accept(json!([entry("self-deadlock")]))), "kube-system! self-deadlock?"),
        (
            set(pods(), accept(json!([merged(entry("self-deadlock"), json!({"configuration": "other"}))]))),
            "kube-system! self-deadlock! unused-acknowledge",
        ),
        (set(bare(), accept(json!([entry("no-ca"), entry("no-such-rule")]))), "no-ca? unused-acknowledge"),
        (set(served(json!({"timeoutSeconds": 0})), accept(json!([entry("invalid")]))), "invalid! unused-acknowledge"),
    ]);
    assert_eq!(findings(&set(variables, json!({})).to_string())[0]["webhook"], "${tenant.name}.example.com");
}

#[tokio::test]
async fn every_resource_of_a_real_server_is_known() {
    let api = servers::tenant(0).await.admin().unwrap();
    let groups = api.get("/apis").await.unwrap()["groups"].take();
    let versions = groups.as_array().unwrap().iter().flat_map(|group| group["versions"].as_array().unwrap());
    let versions = versions.map(|version| version["groupVersion"].as_str().unwrap());
    let mut all = Vec::new();
    // Other tests bring custom resources, and take them away.
    for version in versions.filter(|it| it.contains(".k8s.io/") || !it.contains('.')).chain(["v1"]) {
        let (root, group) = version.split_once('/').map_or(("api", ""), |(group, _)| ("apis", group));
        for resource in api.get(&format!("/{root}/{version}")).await.unwrap()["resources"].as_array().unwrap() {
            all.push(rules("CREATE", group, resource["name"].as_str().unwrap())[0].take());
        }
    }
    assert!(all.len() > 80);
    expect([(served(json!({"rules": all, "failurePolicy": "Ignore", "timeoutSeconds": 1})), "")]);
}

#[test]
fn the_manuals_rule_reference_is_current() {
    const MARK: &str =
        "<!-- The rest is generated from the rules: HOOKHERD_BLESS=1 cargo test --workspace --test e2e lint:: -->\n";
    let found = std::fs::read_to_string(repository().join("docs/reference/lint.md")).unwrap();
    let mut expected = found.split_once(MARK).unwrap().0.to_owned() + MARK;
    let rules = hookherd_lint::check::rules();
    for rule in &rules {
        assert_eq!(rules.iter().filter(|other| other.id == rule.id).count(), 1, "{}", rule.id);
        let held = if rule.is_lock_out() { ", holds delivery" } else { "" };
        expected += &format!("\n### `{}`\n\n*{}{held}.* {}\n\nFix: {}.\n", rule.id, rule.level, rule.reason, rule.fix);
    }
    assert_generated("docs/reference/lint.md", &expected);
}
