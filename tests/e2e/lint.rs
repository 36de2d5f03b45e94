//! `hookherd lint`: each rule, the formats, and the public manifests.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hookherd_pki::Pair;
use hookherd_testbed::fixtures::{self, VALIDATING};
use hookherd_testbed::{Authority, Scratch};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::world::*;

/// `-` is `input`, and so is the file `in put.yaml`.
fn lint(input: &str, arguments: &[&str]) -> Ran {
    let dir = Scratch::new().unwrap();
    let stdin = std::fs::File::open(dir.write("in put.yaml", input).unwrap()).unwrap();
    let output =
        Command::new(binary()).arg("lint").args(arguments).current_dir(dir.path()).stdin(stdin).output().unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

#[track_caller]
pub fn findings(input: &str) -> Vec<Value> {
    let ran = lint(input, &["-", "-o", "json"]);
    let found: Vec<Value> = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
    assert_eq!(ran.code, Some(found.iter().any(|it| it["level"] == "error").into()));
    found
}

/// The ids in order, without `intercepts-`. An error has a `!`, and what is acknowledged a `?`.
fn brief(found: &[Value]) -> String {
    let mut counts = BTreeMap::<String, usize>::new();
    for finding in found {
        let mark =
            [("error", "!"), ("warning", ""), ("info", "?")].into_iter().find(|it| finding["level"] == it.0).unwrap().1;
        *counts.entry(finding["rule"].as_str().unwrap().replace("intercepts-", "") + mark).or_default() += 1;
    }
    let words = counts.into_iter().map(|(id, count)| if count == 1 { id } else { format!("{id}*{count}") });
    words.collect::<Vec<_>>().join(" ")
}

pub fn merged(mut object: Value, changes: Value) -> Value {
    object.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    object
}

fn rules(operation: &str, group: &str, resource: &str) -> Value {
    json!([{"operations": [operation], "apiGroups": [group], "apiVersions": ["*"], "resources": [resource]}])
}

/// Fails closed, on its own custom resource, but for `changes`.
pub fn webhook(changes: Value) -> Value {
    let webhook = json!({
        "name": "check.example.com",
        "clientConfig": {"url": "https://127.0.0.1:1"},
        "rules": rules("CREATE", "example.com", "things"),
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    merged(webhook, changes)
}

pub fn configuration(webhooks: Vec<Value>) -> Value {
    json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": VALIDATING, "metadata": {"name": "checks"}, "webhooks": webhooks})
}

/// With a CA, and a Service in the namespace `policy`.
fn served(changes: Value) -> Value {
    let client =
        json!({"service": {"namespace": "policy", "name": "it"}, "caBundle": Authority::new("a").unwrap().base64()});
    configuration(vec![webhook(merged(json!({"clientConfig": client}), changes))])
}

fn set(configuration: Value, changes: Value) -> Value {
    let mut set = fixtures::webhook_set("policy", json!({}), vec![configuration]);
    let probe = json!({"expect": "Denied", "object": fixtures::subject("a", "deny")});
    set["spec"] = merged(merged(set["spec"].take(), json!({"probe": probe})), changes);
    set
}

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
        (pods(without(&["kube-system"])), "self-deadlock!"),
        (pods(without(&["policy"])), "kube-system!"),
        (pods(without(&["kube-system", "policy"])), ""),
        (pods(json!({"namespaceSelector": {"matchLabels": {"checked": "yes"}}})), ""),
        (pods(json!({"objectSelector": {"matchExpressions": [{"key": "checked", "operator": "Exists"}]}})), ""),
        (pods(json!({"namespaceSelector": not_in("skip", &["yes"])})), "kube-system! own-backend"),
        (pods(merged(without(&["kube-system"]), json!({"objectSelector": not_in("app", &["it"])}))), "own-backend"),
        (pods(ignore(10)), ""),
        (pods(ignore(16)), "long-timeout workloads"),
        (pods(url("https://hooks.example.com")), "kube-system!"),
        (pods(url("https://it.policy.svc.cluster.local:1")), "kube-system! self-deadlock! service-host-in-url"),
        (pods(when("!(request.namespace in ['kube-system', 'policy'])")), ""),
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
        (on("", "pods/binding", json!({})), "own-backend workloads"),
        (on("", "serviceaccounts/token", json!({})), "access"),
        (on("discovery.k8s.io", "endpointslices", without(&["kube-system"])), "network"),
        (on("", "secrets", json!({})), "config"),
        (on("", "namespaces", json!({})), "namespaces"),
        (on("", "namespaces", without(&["kube-system"])), ""),
        (on("*", "*", json!({"namespaceSelector": {"matchLabels": {"a": "b"}}})), "access cluster-resources nodes"),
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
        (set(served(json!({})), json!({"probe": null})), "no-probe"),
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

const MANIFEST: &str = "\
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: checks}
webhooks:
- name: check.example.com
  clientConfig: {url: 'https://hooks.example.com'}
  rules:
  - {apiGroups: [example.com], apiVersions: [v1], operations: [CREATE], resources: [things]}
  admissionReviewVersions: [v1]
  sideEffects: None
";

#[test]
fn each_format_has_the_file_and_line_and_the_exit_status_follows_the_levels() {
    let bad = MANIFEST.replace("[example.com]", "['']").replace("things", "pods");
    let text = lint(&bad, &["in put.yaml", "-"]);
    let error = ":8: error: webhook check.example.com fails closed and intercepts CREATE of pods in kube-system";
    let said = [
        &format!("in put.yaml{error}"),
        &format!("<stdin>{error}"),
        "8 |   - {apiGroups: ['']",
        "values: [kube-system]",
    ];
    assert_says(&text.stdout, &said);
    assert_eq!((text.code, text.stderr.as_str()), (Some(1), "2 objects: 2 errors, 2 warnings, 0 acknowledged\n"));
    let warning = json!({
        "rule": "no-ca", "level": "warning", "file": "<stdin>", "line": 6, "configuration": "checks",
        "webhook": "check.example.com", "message": "webhook check.example.com has no CA",
    });
    assert_eq!(findings(MANIFEST), [warning]);
    assert_eq!(lint(MANIFEST, &["-", "--strict"]).code, Some(1));
    assert_eq!(lint(&served(json!({})).to_string(), &["-", "--strict", "-o=json"]).ok().stdout, "[]\n");

    let sarif: Value = serde_json::from_str(&lint(&bad, &["in put.yaml", "-o=sarif"]).stdout).unwrap();
    let (run, result) = (&sarif["runs"][0], &sarif["runs"][0]["results"][1]);
    let place = json!({"artifactLocation": {"uri": "in%20put.yaml"}, "region": {"startLine": 8}});
    assert_eq!((&result["locations"][0]["physicalLocation"], &result["level"]), (&place, &json!("error")));
    assert_eq!(
        run["tool"]["driver"]["rules"][result["ruleIndex"].as_u64().unwrap() as usize]["id"],
        "intercepts-kube-system"
    );

    let set = serde_saphyr::to_string(&set(serde_saphyr::from_str(&bad).unwrap(), json!({}))).unwrap();
    let error = findings(&set).into_iter().find(|it| it["level"] == "error").unwrap();
    assert_says(set.lines().nth(error["line"].as_u64().unwrap() as usize - 1).unwrap(), &["- apiGroups:"]);

    assert_says(&lint("kind: Service", &["-"]).ok().stderr, &["found no webhook configuration"]);
    assert_eq!(
        [lint("", &["-"]).code, lint(MANIFEST, &["-", "absent"]).code, lint(MANIFEST, &["."]).code],
        [Some(2); 3]
    );
}

#[test]
fn a_slip_in_the_yaml_is_named_by_line_and_other_files_are_still_checked() {
    for (text, line, words) in [
        (format!("{MANIFEST}  ---\n{MANIFEST}"), 11, "this `---` is indented"),
        // These two are valid YAML, in which the dashes are text.
        (format!("{MANIFEST}    ---\n# next\n\n{MANIFEST}"), 11, "this `---` is indented"),
        (format!("kind: ConfigMap\ndata:\n  a: |\n    b\n    ---\n{MANIFEST}"), 5, "this `---` is indented"),
        (MANIFEST.repeat(2), 12, "is a `---` missing above?"),
        (MANIFEST.replace("checks", "{{name}}"), 3, "never filled in"),
    ] {
        let found = findings(&text);
        assert_eq!((brief(&found).as_str(), &found[0]["line"]), ("syntax!", &json!(line)), "{found:?}");
        assert_says(found[0]["message"].as_str().unwrap(), &[words]);
    }
    let dir = Scratch::new().unwrap();
    let ran = lint("a: [", &["-", dir.write("good.yaml", MANIFEST).unwrap().to_str().unwrap()]);
    assert_says(&ran.stdout, &["[syntax]", "good.yaml:6: warning"]);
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
    let file = repository().join("docs/lint.md");
    let found = std::fs::read_to_string(&file).unwrap();
    let mut expected = found.split_once(MARK).unwrap().0.to_owned() + MARK;
    let rules = hookherd_lint::check::rules();
    for rule in &rules {
        assert_eq!(rules.iter().filter(|other| other.id == rule.id).count(), 1, "{}", rule.id);
        let held = if rule.is_lock_out() { ", holds delivery" } else { "" };
        expected += &format!("\n### `{}`\n\n*{}{held}.* {}\n\nFix: {}.\n", rule.id, rule.level, rule.reason, rule.fix);
    }
    if std::env::var_os("HOOKHERD_BLESS").is_some() {
        return std::fs::write(file, expected).unwrap();
    }
    assert!(found == expected, "docs/lint.md is stale: run this with HOOKHERD_BLESS=1");
}

/// Each file's findings, as [`brief`] writes them.
const PINNED: &str = "\
aws-load-balancer-controller-patch: invalid!*4
aws-load-balancer-controller: kube-system!*3 network no-ca*10 self-deadlock!*3
aws-pod-identity-webhook:
azure-workload-identity-bundle: no-ca
cel-playground-matchconditions: invalid!*3 no-ca*2 own-backend workloads
cert-manager-v1beta1-bundle: invalid! long-timeout*3
cloudnative-pg: no-ca*9
cluster-api-kubeadm: no-ca*4
external-secrets-live-export:
gardener-url: kube-system!*3
gatekeeper-bundle: namespaces no-ca*3
gatekeeper-v1beta1-bundle: invalid! leases! namespaces no-ca*2
ingress-nginx-excerpt: no-ca
karmada-resource-interpreter: syntax!
karmada-url-placeholders: syntax!*2
keda-excerpt: no-ca*6
knative-serving: no-ca
kubeflow-pipelines-kustomize-vars: invalid! unresolved-placeholder*2
kubeflow-training-operator: no-ca*5
kubewebhook-incomplete-v1: invalid! kube-system! self-deadlock!
linkerd-excerpt: no-ca*3
metallb-bundle: no-ca*6
opa-kube-mgmt: invalid! network unresolved-placeholder
openshift-namespace-reservation-list: invalid! long-timeout namespaces unresolved-placeholder
opentelemetry-operator-helm-rendered:
pod-security-admission: kube-system! namespaces no-ca*2
prometheus-operator: no-ca
sigstore-policy-controller: long-timeout*2 no-ca*2
tekton: no-ca*3
volcano-excerpt: no-ca*7
";

#[test]
fn public_manifests_keep_their_findings() {
    let Some(shared) = shared("linting the public manifests") else { return };
    let read = |file: &str| std::fs::read_to_string(PathBuf::from(&shared).join("manifests").join(file)).unwrap();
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
