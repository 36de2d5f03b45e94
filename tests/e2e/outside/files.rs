//! An ordinary file means what it means to kubectl, and an ambiguous one gets its cause and its fix.

use std::process::Command;

use hookherd_testbed::Scratch;
use hookherd_testbed::tools::Tool;
use serde_json::{Value, json};

use super::tool;
use crate::lint::findings;
use crate::world::*;

const MANIFEST: &str = "\
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: files
  labels:
    team: one
  annotations:
    cert-manager.io/inject-ca-from: policy/ca
webhooks:
- name: files.example.com
  clientConfig:
    service: {namespace: policy, name: absent, port: 443}
  rules:
  - {apiGroups: [example.com], apiVersions: [v1], operations: [CREATE], resources: [things]}
  objectSelector:
    matchLabels:
      audited: 'true'
  timeoutSeconds: 5
  sideEffects: None
  admissionReviewVersions: [v1]
";

fn with(old: &str, new: &str) -> String {
    assert!(MANIFEST.contains(old), "{old}");
    MANIFEST.replace(old, new)
}

async fn import(dir: &Scratch, text: &str) -> Ran {
    let mut command = Command::new(binary());
    command.arg("import").arg(dir.write("input.yaml", text).unwrap()).args([
        "--name=a",
        "--namespace-selector=a=b",
        "-o=json",
    ]);
    run(command).await
}

#[tokio::test]
async fn an_ordinary_file_is_imported_as_kubectl_applies_it() {
    let world = World::idle().await;
    let apply = async |text: &str| {
        let mut kubectl = tool(Tool::Kubectl).await;
        kubectl.args(["apply", "--dry-run=server", "-o=json", "--cache-dir"]).arg(world.dir.path());
        kubectl.arg("-f").arg(world.dir.write("applied.yaml", text).unwrap());
        kubectl.env("KUBECONFIG", world.hub_cluster().admin_kubeconfig().unwrap());
        let object: Value = serde_json::from_str(&run(kubectl).await.ok().stdout).unwrap();
        json!([object["metadata"]["labels"], object["webhooks"]])
    };
    for text in [
        with("    team: one\n", "    team: one\n    team: one\n"),
        with("  sideEffects: None\n", "  sideEffects: None\n  sideEffects: 'None'\n"),
        with("kind: ", "apiVersion: admissionregistration.k8s.io/v1\nkind: "),
        with("    team: one\n", "    team: one\n    empty:\n    1: 'yes'\n    day: 2026-01-02\n"),
        with("timeoutSeconds: 5", "timeoutSeconds: 05"),
        with("timeoutSeconds: 5", "timeoutSeconds: 1e1"),
        with("port: 443", "port: 0x1BB"),
        with(
            "  timeoutSeconds: 5",
            "  <<: [{timeoutSeconds: 1, matchPolicy: Exact}, {matchPolicy: Equivalent}]\n  timeoutSeconds: 5",
        ),
        with("port: 443", "port: 8_443"),
        with("[CREATE], ", "[\nCREATE\n], "),
        with("  objectSelector:", "  namespaceSelector:\n  objectSelector:"),
    ] {
        assert_eq!(findings(&text), [] as [Value; 0], "{text}");
        let set: Value = serde_json::from_str(&import(&world.dir, &text).await.ok().stdout).unwrap();
        assert_eq!(apply(&set["spec"]["configurations"][0].to_string()).await, apply(&text).await, "{text}");
    }
}

#[tokio::test]
async fn an_ambiguous_file_gets_its_line_its_cause_and_the_fix() {
    let dir = Scratch::new().unwrap();
    for (text, line, rule, words) in [
        (with("'true'", "yes"), 17, "invalid", "put it in quotes, since kubectl reads a bare yes"),
        (with("team: one", "team: Off"), 6, "invalid", "put it in quotes"),
        (with("team: one", "on: call"), 6, "ambiguous-value", "reads this key as the boolean true"),
        (with("port: 443", "port: 0443"), 12, "ambiguous-value", "leading zero, so kubectl reads it as 291"),
        (with("timeoutSeconds: 5", "timeoutSeconds: 010"), 18, "ambiguous-value", "reads it as 8"),
        (with("audited: 'true'", "audited:"), 17, "ambiguous-value", "the label audited has no value"),
        (with("audited: 'true'", "audited: ~"), 17, "ambiguous-value", "the label audited has no value"),
        (with("    team: one\n", "    team: one\n    team: two\n"), 7, "syntax", "twice, with different values"),
        (
            with("  sideEffects", "  <<: {timeoutSeconds: 1}\n  sideEffects"),
            19,
            "syntax",
            "put a `<<` that brings one above",
        ),
        (
            with("  annotations:\n", "  annotations:\n    a: |\n      b\u{A0}c\n").replace("5", "5: 6"),
            20,
            "syntax",
            "not valid YAML",
        ),
        (with("'true'", "'true'# opted in"), 17, "syntax", "put one before the `#`"),
        (with("apiVersion: ", "apiVersion:\u{A0}"), 1, "syntax", "a no-break space (U+00A0)"),
        (with("  timeoutSeconds: 5", "  timeoutSeconds:\u{A0}5"), 18, "syntax", "a no-break space (U+00A0)"),
        (MANIFEST.replace("\n  ", "\n\u{A0}\u{A0}"), 4, "syntax", "a no-break space (U+00A0)"),
        (with("team: one", "team\u{200B}: one"), 6, "ambiguous-value", "an invisible character (U+200B)"),
        (format!("```yaml\n{MANIFEST}```\n"), 1, "syntax", "Markdown code fence"),
    ] {
        let found = findings(&text);
        let fits =
            |it: &Value| it["rule"] == rule && it["line"] == line && it["message"].as_str().unwrap().contains(words);
        assert!(found.iter().any(fits), "{text}\n{found:?}");
        let refused = import(&dir, &text).await;
        assert!(refused.code == Some(2) && refused.stdout.is_empty(), "{refused:?}");
        assert_says(&refused.stderr, &[&format!("input.yaml:{line}: "), words]);
    }
    // Other kinds have file modes and flags, and are not ours to judge.
    assert_eq!(
        findings(&format!("kind: Pod\nspec: {{mode: 0644, on: yes, matchLabels: {{a: }}}}\n---\n{MANIFEST}")),
        [] as [Value; 0]
    );
}

#[tokio::test]
async fn a_helm_hook_for_the_end_of_a_release_is_skipped() {
    let dir = Scratch::new().unwrap();
    let hook = |events: &str, timeout: &str| {
        with("  annotations:\n", &format!("  annotations:\n    helm.sh/hook: {events}\n")).replace(": 5", timeout)
    };
    let ran =
        import(&dir, &[hook("pre-delete, post-delete", ": 1"), hook("post-install,post-delete", ": 2")].join("---\n"))
            .await
            .ok();
    assert_says(
        &ran.stderr,
        &["input.yaml:1: skipped a ValidatingWebhookConfiguration that is a Helm hook for pre-delete"],
    );
    let configurations = serde_json::from_str::<Value>(&ran.stdout).unwrap()["spec"]["configurations"].take();
    assert_eq!((configurations[1].is_null(), &configurations[0]["webhooks"][0]["timeoutSeconds"]), (true, &json!(2)));
    assert_says(&import(&dir, &hook("test", ": 1")).await.stderr, &["nothing is left to import"]);
}

/// Lints under a cap of 1 GiB, and of a minute's processor time, which a debug build needs for the largest of these.
async fn lint_capped(text: String) -> Ran {
    let dir = Scratch::new().unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -v 1048576 && ulimit -t 60 && exec "$@""#, "sh"]).arg(binary()).arg("lint");
    command.arg(dir.write("large.yaml", text).unwrap());
    run(command).await
}

#[tokio::test]
async fn too_many_values_are_refused_and_fewer_are_linted_within_a_cap() {
    let tiny = lint_capped(format!("[{}0]", "0,".repeat(10 << 20))).await;
    assert!(tiny.code == Some(1) && tiny.stdout.contains("limit of 2000000 values"), "{}", tiny.stderr);
    let maps = |count: usize| lint_capped(format!("{MANIFEST}  maps: [{}]\n", "{a: 0},".repeat(count)));
    assert_says(&maps(90_000).await.stdout, &["limit of 250000 values"]);
    assert_says(&maps(80_000).await.stderr, &["1 error"]);
    let keys: String = (0..100_000).map(|index| format!("  key{index}: a\n")).collect();
    assert_says(&lint_capped(format!("{MANIFEST}{keys}")).await.stderr, &["100000 errors"]);
    let (head, webhook) = MANIFEST.split_at(MANIFEST.find("- name: files").unwrap());
    let on_pods = webhook.replace("[example.com]", "['']").replace("things", "pods").replace("audited: 'true'", "{}");
    let webhook = |index| on_pods.replace("files.", &format!("w{index}.")).replace("policy,", &format!("n{index},"));
    assert_says(
        &lint_capped((0..2000).map(webhook).fold(head.to_owned(), |all, it| all + &it)).await.stdout,
        &["too many to check"],
    );
}

#[tokio::test]
async fn an_imported_vendor_set_is_told_each_true_thing_once() {
    let dir = Scratch::new().unwrap();
    let (head, webhook) = MANIFEST.split_at(MANIFEST.find("- name: files").unwrap());
    let head = head.replace("cert-manager.io/inject-ca-from", "note");
    let webhooks: String = (0..40).map(|index| webhook.replace("files.", &format!("w{index}."))).collect();
    let mut set: Value = serde_json::from_str(&import(&dir, &(head + &webhooks)).await.ok().stdout).unwrap();
    let messages = |set: &Value| {
        findings(&set.to_string()).iter().map(|it| format!("{} {}", it["level"], it["message"])).collect::<Vec<_>>()
    };
    assert_eq!(
        messages(&set),
        [r#""warning" "webhook w0.example.com has no CA, and the same goes for 39 more in its configuration""#]
    );
    set["spec"]["acknowledge"] =
        json!([{"webhook": "w0.example.com", "rule": "no-ca", "reason": "it injects its own"}]);
    let mut strict = Command::new(binary());
    strict.args(["lint", "--strict"]).arg(dir.write("set.json", set.to_string()).unwrap());
    run(strict).await.ok();

    let rule = &mut set["spec"]["configurations"][0]["webhooks"][7]["rules"][0];
    (rule["apiGroups"], rule["resources"]) = (json!(["apps"]), json!(["deployments/scale", "deployments"]));
    assert_says(
        &messages(&set).concat(),
        &["w7.example.com fails closed on CREATE of deployments, and its set has no probe"],
    );
    set["spec"]["configurations"][0]["webhooks"][7]["rules"][0]["operations"] = json!(["DELETE"]);
    assert_eq!(messages(&set).len(), 1, "no probe can try a deletion");
}

#[tokio::test]
async fn diff_says_that_a_ca_is_missing_only_while_a_tenant_lacks_it() {
    let world = World::new().await;
    let (a, mut configuration) = (world.tenant("a", 0).await, world.validating());
    let bundle = configuration["webhooks"][0]["clientConfig"].as_object_mut().unwrap().remove("caBundle").unwrap();
    let file =
        hookherd_testbed::fixtures::webhook_set("policy", json!({"test": world.id}), vec![configuration.clone()]);
    let diff = async || {
        run(world.cli(&format!("diff -f {}", world.dir.write("set", file.to_string()).unwrap().display()))).await.stdout
    };
    assert_says(&diff().await, &["[no-ca]"]);
    let set = world.set("policy", &[&configuration], json!({})).await;
    a.has(&configuration, "/webhooks/0/failurePolicy", json!("Fail")).await;
    a.edit(&configuration, |object| object["webhooks"][0]["clientConfig"]["caBundle"] = bundle.clone()).await;
    world.ready(&set, 1).await;
    assert!(!diff().await.contains("[no-ca]"));
}
