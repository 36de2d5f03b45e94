//! `hookherd import`, on files as people have them.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use hookherd_testbed::tools::Tool;
use hookherd_testbed::{Authority, Scratch};
use serde_json::{Value, json};

use crate::world::*;

const MANIFEST: &str = "\
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: checks
  annotations: {note: \"café 🐑\"}
webhooks:
- name: check.example.com
  clientConfig:
    service: {namespace: policy, name: absent}
  rules:
  - {apiGroups: [example.com], apiVersions: [v1], operations: [CREATE], resources: [things]}
  sideEffects: None
  admissionReviewVersions: [v1]
";

fn manifest() -> Value {
    serde_saphyr::from_str(MANIFEST).unwrap()
}

fn run(input: impl AsRef<[u8]>, arguments: &[&str]) -> Output {
    let mut command = Command::new(binary());
    command.args(["import", "-", "--name=imported", "--namespace-selector=env=prod"]).args(arguments);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    _ = child.stdin.take().unwrap().write_all(input.as_ref());
    child.wait_with_output().unwrap()
}

/// The set's spec, and what was said.
#[track_caller]
fn import(input: impl AsRef<[u8]>, arguments: &[&str]) -> (Value, String) {
    let output = run(input, &[&["-o", "json"], arguments].concat());
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    (serde_json::from_slice::<Value>(&output.stdout).unwrap()["spec"].take(), said)
}

#[track_caller]
fn refusal(input: impl AsRef<[u8]>) -> String {
    let output = run(input, &[]);
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(2) && output.stdout.is_empty(), "{said}");
    said
}

#[test]
fn every_form_of_a_file_gives_the_same_set() {
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let (pretty, bom) = (format!("{:#}", manifest()), format!("\u{FEFF}{MANIFEST}"));
    let other = "kind: Service\nmetadata: {name: a, name: twice}\nspec: {x: {{unfilled}}, y: .inf}\n";
    let mut bare = manifest();
    bare.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion");
    let typed =
        json!({"apiVersion": manifest()["apiVersion"], "kind": "ValidatingWebhookConfigurationList", "items": [bare]});
    let forms: Vec<Vec<u8>> = vec![
        MANIFEST.into(),
        MANIFEST.replace('\n', "\r\n").into(),
        bom.clone().into(),
        format!("\u{FEFF}{other}---\n{bom}").into(),
        utf16(&bom.replace('\n', "\r\n"), u16::to_le_bytes),
        utf16(&bom, u16::to_be_bytes),
        utf16(MANIFEST, u16::to_le_bytes),
        format!("---\n# nothing\n---\n---\n{other}---\n{MANIFEST}...\n---\nnull\n---\n").into(),
        format!("{MANIFEST}---\n{MANIFEST}").into(),
        MANIFEST
            .replace("metadata:\n", "metadata:\n  <<: &base {name: checks}\n")
            .replace("  name: checks\n", "")
            .into(),
        pretty.clone().into(),
        pretty.replace("  ", "\t").replace('🐑', r"\ud83d\udc11").into(),
        format!("{{\"kind\": \"Service\"}}\n{pretty}{{\"kind\": \"Pod\"}}").into(),
        json!([manifest()]).to_string().into(),
        json!({"apiVersion": "v1", "kind": "List", "items": [{"kind": "Service"}, manifest()]}).to_string().into(),
        typed.to_string().into(),
        json!({"kind": "Template", "objects": [manifest()]}).to_string().into(),
    ];
    let expected =
        json!({"tenants": {"namespaceSelector": {"matchLabels": {"env": "prod"}}}, "configurations": [manifest()]});
    for (index, form) in forms.into_iter().enumerate() {
        println!("form {index}");
        assert_eq!(import(form, &[]).0, expected);
    }
}

#[test]
fn a_live_export_loses_what_ties_it_to_its_cluster_and_its_tools() {
    const BUNDLE: &str = "/configurations/0/webhooks/0/clientConfig/caBundle";
    let (mut object, ca) = (manifest(), json!(Authority::new("one").unwrap().base64()));
    object["webhooks"][0]["clientConfig"]["caBundle"] = ca.clone();
    assert_eq!(import(object.to_string(), &[]).0.pointer(BUNDLE), Some(&ca), "a vendor's own CA stays");

    object["metadata"] = json!({
        "name": "checks", "uid": "1", "resourceVersion": "2", "generation": 3, "creationTimestamp": "2020-01-01T00:00:00Z",
        "managedFields": [], "ownerReferences": [{"name": "x"}], "finalizers": ["x"],
        "labels": {
            "app": "kept", "app.kubernetes.io/managed-by": "Helm", "helm.sh/chart": "x", "app.kubernetes.io/instance": "x",
            "kustomize.toolkit.fluxcd.io/name": "x", "helm.toolkit.fluxcd.io/name": "x", "hookherd.dev/owner": "x",
        },
        "annotations": {
            "cert-manager.io/inject-ca-from": "a/b", "kubectl.kubernetes.io/last-applied-configuration": "{}",
            "meta.helm.sh/release-name": "x", "argocd.argoproj.io/tracking-id": "x",
        },
    });
    let (spec, said) = import(object.to_string(), &[]);
    let kept =
        json!({"name": "checks", "labels": {"app": "kept"}, "annotations": {"cert-manager.io/inject-ca-from": "a/b"}});
    assert_eq!((&spec["configurations"][0]["metadata"], spec.pointer(BUNDLE)), (&kept, None));
    assert_says(&said, &["resourceVersion", "meta.helm.sh/release-name", "--keep-ca"]);
    assert_eq!(import(object.to_string(), &["--keep-ca"]).0.pointer(BUNDLE), Some(&ca));
}

#[test]
fn v1beta1_keeps_its_old_defaults() {
    let mut old = manifest();
    old["apiVersion"] = json!("admissionregistration.k8s.io/v1beta1");
    old["webhooks"][0]
        .as_object_mut()
        .unwrap()
        .retain(|key, _| key != "sideEffects" && key != "admissionReviewVersions");
    let mut explicit = old["webhooks"][0].clone();
    (explicit["failurePolicy"], explicit["sideEffects"]) = (json!("Fail"), json!("None"));
    old["webhooks"].as_array_mut().unwrap().push(explicit);
    let (spec, said) = import(old.to_string(), &[]);
    let fields = ["name", "failurePolicy", "matchPolicy", "timeoutSeconds", "admissionReviewVersions", "sideEffects"];
    let of = |index: usize| json!(fields.map(|field| &spec["configurations"][0]["webhooks"][index][field]));
    assert_eq!(of(0), json!(["check.example.com", "Ignore", "Exact", 30, ["v1beta1"], "NoneOnDryRun"]));
    assert_eq!(of(1), json!(["copy-2.check.example.com", "Fail", "Exact", 30, ["v1beta1"], "None"]));
    assert_eq!(spec["configurations"][0]["apiVersion"], "admissionregistration.k8s.io/v1");
    assert_says(&said, &["warning: webhook check.example.com has sideEffects Unknown"]);
}

#[test]
fn a_rule_less_webhook_is_left_to_the_tenant_and_its_namesake_is_not() {
    let mut bare = manifest();
    bare["webhooks"][0].as_object_mut().unwrap().remove("rules");
    let mut entry =
        json!({"webhook": "check.example.com", "fields": ["rules", "clientConfig.service.path", "namespaceSelector"]});
    assert_eq!(import(bare.to_string(), &[]).0["tenantOwned"], json!([entry]));
    bare["metadata"]["name"] = json!("bare");
    (entry["kind"], entry["configuration"]) = (bare["kind"].clone(), json!("bare"));
    assert_eq!(import(json!([manifest(), bare]).to_string(), &[]).0["tenantOwned"], json!([entry]));
}

#[test]
fn foreign_placeholders_stay_literal_and_unknown_fields_are_pointed_out() {
    let text = MANIFEST
        .replace("café 🐑", "${HOME} ${tenant.name} ${")
        .replace("  sideEffects", "  failurPolicy: Fail\n  sideEffects");
    let (spec, said) = import(text, &[]);
    assert_eq!(spec["configurations"][0]["metadata"]["annotations"]["note"], "$${HOME} ${tenant.name} $${");
    assert_says(&said, &["${HOME}", "<stdin>:12: warning: `failurPolicy` is not a known field"]);
}

#[test]
fn what_would_be_held_is_shown_with_the_entry_that_releases_it() {
    assert!(!import(MANIFEST, &[]).1.contains("held"));
    let (mut spec, said) = import(MANIFEST.replace("[example.com]", "['']").replace("things", "pods"), &[]);
    assert_says(
        &said,
        &["<stdin>:11: warning: the set would be held as Unsafe (self-deadlock)", "values: [kube-system]"],
    );
    assert_eq!(spec.get("acknowledge"), None);
    let entries = said.lines().filter_map(|line| line.split_once("spec.acknowledge: "));
    spec["acknowledge"] =
        entries.map(|(_, entry)| serde_saphyr::from_str::<Value>(entry.trim_matches('`')).unwrap()).collect();
    let set =
        json!({"apiVersion": "hookherd.dev/v1alpha1", "kind": "WebhookSet", "metadata": {"name": "a"}, "spec": spec});
    let levels: Vec<_> = crate::lint::findings(&set.to_string()).into_iter().map(|mut it| it["level"].take()).collect();
    assert_eq!(levels, ["warning", "warning", "info", "info"]);
}

#[test]
fn unusable_input_gets_its_line_and_cause() {
    let with = |old: &str, new: &str| MANIFEST.replace(old, new).into_bytes();
    let cases = [
        (
            Vec::new(),
            "<stdin>: no Mutating- or ValidatingWebhookConfiguration to import, and no admission policy; found no documents",
        ),
        (b"kind: Service".to_vec(), "found 1 Service"),
        (with("[v1]\n", "[v1\n"), "not valid YAML"),
        (with("  sideEffects", "\tsideEffects"), "<stdin>:12: not valid YAML"),
        (
            with("  sideEffects: None", "  sideEffects: None\n  sideEffects: NoneOnDryRun"),
            "<stdin>:13: `sideEffects` appears twice",
        ),
        (
            with("  sideEffects", "  timeoutSeconds: soon\n  sideEffects"),
            "<stdin>:12: webhooks[0].timeoutSeconds: invalid type",
        ),
        (with("note: \"café 🐑\"", "version: 1.10"), "put it in quotes"),
        (with("  sideEffects: None\n", ""), "<stdin>:7: webhook check.example.com lacks sideEffects"),
        (with("name: checks", "name: {{ .Release.Name }}"), "<stdin>:4: a {{placeholder}}"),
        (
            with("sideEffects: None", "sideEffects: Unknown"),
            "<stdin>:12: webhook check.example.com has sideEffects \"Unknown\"",
        ),
        (with("[CREATE]", "[create]"), "<stdin>:11: webhook check.example.com has operations \"create\""),
        (with("  sideEffects", "  timeoutSeconds: 60\n  sideEffects"), "from 1 to 30"),
        (
            with("service: {namespace: policy, name: absent}", "url: http://localhost"),
            "<stdin>:9: webhook check.example.com needs a URL",
        ),
        (
            (0..257).map(|n| MANIFEST.replace("checks", &format!("c{n}")) + "---\n").collect::<String>().into(),
            "at most 256",
        ),
        (with("name: checks", "name: Checks"), "\"Checks\" is not valid"),
        (with("Configuration", "Config"), "<stdin>:1: this has webhooks and kind ValidatingWebhookConfig"),
        (with("k8s.io/v1", "k8s.io/v2"), "<stdin>:1: apiVersion must be"),
        (
            with("    service:", "    url: https://a.invalid\n    service:"),
            "<stdin>:8: webhook check.example.com needs exactly one",
        ),
        (MANIFEST.repeat(2).into(), "<stdin>:15: `kind` appears twice: is a `---` missing above?"),
        (format!("{MANIFEST}  ---\n{MANIFEST}").into(), "<stdin>:14: this `---` is indented"),
        (
            [MANIFEST.as_bytes(), b"---\n", &with("absent", "other")].concat(),
            "<stdin>:15: ValidatingWebhookConfiguration/checks differs",
        ),
        ([MANIFEST.as_bytes(), b"# caf\xE9\n"].concat(), "<stdin>:14: this is not UTF-8"),
        (vec![0x1F, 0x8B, 8, 0], "is compressed"),
    ];
    for (input, words) in cases {
        assert_says(&refusal(input), &[words]);
    }
    let missing =
        Command::new(binary()).args(["import", "/absent", "--name=a", "--namespace-selector="]).output().unwrap();
    assert_says(&String::from_utf8_lossy(&missing.stderr), &["/absent: cannot be read"]);
}

#[test]
fn input_past_a_limit_is_refused_and_a_bundle_of_32_mib_is_not() {
    let levels: String = (1..30).map(|n| format!("l{n}: &l{n} [*l{0}, *l{0}, *l{0}, *l{0}]\n", n - 1)).collect();
    assert_says(&refusal(format!("l0: &l0 [x]\n{levels}")), &["aliases expand past the limit"]);
    assert_says(
        &refusal(format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(50_000))),
        &["aliases expand past"],
    );
    assert_says(&refusal("[".repeat(100_000)), &["nested deeper than the limit"]);
    assert_says(&refusal("- ".repeat(100_000)), &["nested deeper than the limit"]);
    assert_says(&refusal(vec![b'#'; (64 << 20) + 1]), &["larger than the limit of 64 MiB"]);

    let filler = format!(
        "---\nkind: ConfigMap\ndata:\n{}",
        (0..40).map(|n| format!("  k{n}: {}\n", "v".repeat(200))).collect::<String>()
    );
    let (spec, said) = import(format!("{}---\n{MANIFEST}", filler.repeat(4100)), &[]);
    assert!(filler.len() * 4100 > 32 << 20);
    assert_eq!(spec["configurations"], json!([manifest()]));
    assert_says(&said, &["4100 ConfigMap"]);
}

/// kubectl reads YAML 1.1, in which far more words are not strings.
#[tokio::test]
async fn kubectl_reads_back_exactly_what_was_imported() {
    let world = World::idle().await;
    let tricky = [
        "yes",
        "n",
        "On",
        "~",
        "null",
        "1.10",
        "010",
        "0o7",
        "0x1F",
        "1_000",
        "1e3",
        "12:30",
        "2020-01-01",
        ".inf",
        "=",
        "<<",
        "",
        " x",
        "x ",
        "a: b",
        "a #b",
        "*",
        "!x",
        "- x",
        "a\nb",
        " a\n  b\n\n",
        "a\r\nb",
        "\t",
        "\u{85}\u{2028}",
        "---",
        "a\n---\nb",
    ];
    let mut object = manifest();
    object["metadata"]["annotations"] =
        tricky.iter().enumerate().map(|(index, text)| (format!("k{index}"), *text)).collect();
    object["metadata"]["annotations"]["long"] = json!("word ".repeat(100));
    object["metadata"]["labels"] = json!({"on": "off", "1": "y"});
    let dir = Scratch::new().unwrap();
    let mut kubectl = Tool::Kubectl.command().unwrap();
    kubectl.args(["create", "--dry-run=server", "-o=json", "--cache-dir"]).arg(dir.path());
    kubectl.arg("-f").arg(dir.write("set.yaml", run(object.to_string(), &[]).stdout).unwrap());
    let output = kubectl.env("KUBECONFIG", world.hub_cluster().admin_kubeconfig().unwrap()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["spec"]["configurations"], json!([object]));
}
