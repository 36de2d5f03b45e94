//! One set varies by cluster, through patches and through the defaults of variables.

use std::process::Command;

use hookherd_testbed::fixtures::{self, MUTATING};
use hookherd_testbed::{Scratch, Traffic, free_port};
use serde_json::{Value, json};

use crate::world::*;

const WEBHOOK: &str = "deny.example.com";

/// The rule, the message and the line's text of each finding but those about probes.
pub async fn lint(dir: &Scratch, object: &Value) -> Vec<(String, String, String)> {
    let text = serde_saphyr::to_string(object).unwrap();
    let mut command = Command::new(binary());
    command.args(["lint", "-o", "json"]).arg(dir.write("lint.yaml", &text).unwrap());
    let ran = run(command).await;
    let found: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    let finding = |it: &Value| {
        let line = text.lines().nth(it["line"].as_u64().unwrap() as usize - 1).unwrap();
        (it["rule"].as_str().unwrap().to_owned(), it["message"].as_str().unwrap().to_owned(), line.trim().to_owned())
    };
    found.as_array().unwrap().iter().filter(|it| it["rule"] != "no-probe").map(finding).collect()
}

fn edge(mut patch: Value) -> Value {
    patch["clusterSelector"] = json!({"matchLabels": {"tier": "edge"}});
    patch
}

#[tokio::test]
async fn patches_vary_a_set_within_one_revision_and_one_override() {
    let mut world = World::new().await;
    let (a, b) = (world.tenant("a", 0).await, world.tenant("b", 1).await);
    world.label(&b.path(), "tier", Some("edge")).await;
    world.label(&a.namespace_path(), "size", Some("large")).await;
    let (mut hooks, mutating) = (world.validating(), world.configuration(MUTATING, "more"));
    let mut extra = hooks["webhooks"][0].clone();
    extra["name"] = json!("extra.example.com");
    hooks["webhooks"].as_array_mut().unwrap().push(extra);
    hooks["webhooks"][0]["failurePolicy"] = json!("${values.policy:-Fail}");
    let large = json!({"matchLabels": {"size": "large"}});
    let mut spec = json!({
        "tenantOwned": [{"webhook": "extra.example.com", "fields": ["timeoutSeconds"]}],
        "patches": [
            edge(json!({"webhook": "extra.example.com", "omit": true})),
            edge(json!({"kind": MUTATING, "omit": true})),
            {"webhook": "extra.example.com", "merge": {"matchPolicy": "Exact"}},
            {"webhook": WEBHOOK, "merge": {"timeoutSeconds": 4}},
            edge(json!({"webhook": WEBHOOK, "jsonPatch": [{"op": "replace", "path": "/timeoutSeconds", "value": 20}]})),
            {"namespaceSelector": large, "configuration": hooks["metadata"]["name"], "merge": {"metadata": {"labels": {"for": "${tenant.name}"}}}},
        ],
    });
    let set = world.set("policy", &[&hooks, &mutating], spec.clone()).await;
    let revision = world.ready(&set, 2).await["status"]["revision"].take();
    let [in_a, in_b] = [a.object(&hooks).await.unwrap(), b.object(&hooks).await.unwrap()];
    let summary = |it: &Value| {
        json!([it["webhooks"][0]["timeoutSeconds"], it["webhooks"][1]["matchPolicy"], it["metadata"]["labels"]["for"]])
    };
    assert_eq!([summary(&in_a), summary(&in_b)], [json!([4, "Exact", "a"]), json!([20, null, null])]);
    assert!(a.object(&mutating).await.is_some() && b.object(&mutating).await.is_none());
    let name = world.overrides("fail-open policy --all --for 1h").await;
    b.has(&hooks, "/webhooks/0/failurePolicy", json!("Ignore")).await;
    run(world.cli(&format!("override end {name}"))).await.ok();

    // A label or a value moves a tenant between the variants.
    world.label(&a.path(), "tier", Some("edge")).await;
    world.label(&b.path(), "tier", None).await;
    world.patch_spec(&b.path(), json!({"values": {"policy": "Ignore"}})).await;
    a.loses(&mutating).await;
    b.has(&hooks, "/webhooks/0/failurePolicy", json!("Ignore")).await;
    b.has(&mutating, "/kind", json!(MUTATING)).await;
    assert_eq!(world.ready(&set, 2).await["status"]["revision"], revision);
    world.rests_across_restart(&[&a, &b]).await;

    // A patch's endpoint is proven like any other, and the patches that were in force outlast a restart.
    let dead = json!({"clientConfig": {"url": format!("https://127.0.0.1:{}/deny", free_port().unwrap())}});
    let patch = json!({"clusterSelector": {"matchLabels": {"moved": "yes"}}, "webhook": WEBHOOK, "merge": dead});
    spec["patches"].as_array_mut().unwrap().push(patch);
    world.set("policy", &[&hooks, &mutating], spec.clone()).await;
    world.ready(&set, 2).await;
    let traffic = Traffic::start([(a.api.clone(), fixtures::subject(&world.id, "allow"))]);
    world.label(&a.path(), "moved", Some("yes")).await;
    world.verdict(&a.path(), "False", "BackendNotReady").await;
    world.rests_across_restart(&[&a, &b]).await;
    a.api.delete(&a.object_path(&hooks)).await.unwrap();
    a.has(&hooks, "/webhooks/0/clientConfig/url", json!(world.backend.url("/deny"))).await;
    assert_eq!(traffic.tally().await.unwrap().failures, [""; 0]);

    // The gate sees what a patch has made.
    let leases = json!([{"apiGroups": ["coordination.k8s.io"], "apiVersions": ["v1"], "operations": ["*"], "resources": ["leases"]}]);
    let operations =
        json!([{"op": "add", "path": "/rules", "value": leases}, {"op": "remove", "path": "/objectSelector"}]);
    spec["patches"][6] = edge(json!({"webhook": WEBHOOK, "jsonPatch": operations}));
    world.set("policy", &[&hooks, &mutating], spec.clone()).await;
    world.verdict_saying(&a.path(), "False", "Unsafe", "intercepts-leases").await;
    spec["patches"][6] = edge(json!({"webhook": "typo.example.com", "omit": true}));
    world.set("policy", &[&hooks, &mutating], spec).await;
    world.verdict_saying(&set, "False", "RenderFailed", "patches[6]: it fits nothing").await;
    a.has(&hooks, "/webhooks/0/timeoutSeconds", json!(20)).await;
}

#[tokio::test]
async fn a_managed_certificate_covers_the_hosts_that_patches_bring() {
    let world = World::new().await;
    let a = world.tenant("a", 0).await;
    world.label(&a.path(), "tier", Some("edge")).await;
    let moved = |url: &str| {
        let patch = edge(json!({"webhook": WEBHOOK, "merge": {"clientConfig": {"url": url}}}));
        unchecked(
            json!({"ca": {"managed": {"servingSecret": {"namespace": world.id, "name": "tls"}}}, "patches": [patch]}),
        )
    };
    let set = world.set("policy", &[&world.validating()], moved("https://127.0.0.7:1/deny")).await;
    world.ready(&set, 1).await;
    assert_says(&world.record("policy").await["cas"].to_string(), &["127.0.0.7"]);
    world.set("policy", &[&world.validating()], moved("https://${values.host}/deny")).await;
    world.verdict_saying(&set, "False", "RenderFailed", "may not stand in a host name").await;
}

#[tokio::test]
async fn the_lint_names_the_patch_or_the_variable_at_fault() {
    let (backend, dir) = (hookherd_testbed::Backend::start().await.unwrap(), Scratch::new().unwrap());
    let mut hooks = fixtures::configuration(fixtures::VALIDATING, "hooks", &backend, "scope");
    hooks["webhooks"][0]["clientConfig"]["url"] =
        json!("https://hooks.example.com:${values.port:-8443}/${values.path:-a b}");
    let of_webhook = |field: &str, change: Value| json!([edge(json!({"webhook": WEBHOOK, field: change}))]);
    let double = json!({"op": "copy", "from": "/rules", "path": "/rules/-"});
    let pods = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]);
    for (patches, rule, words) in [
        (
            json!([edge(json!({"webhook": "typo.example.com", "omit": true}))]),
            "render-failed",
            "patches[0]: it fits nothing",
        ),
        (json!([{"kind": MUTATING, "merge": {}}]), "render-failed", "does not have any MutatingWebhookConfiguration"),
        (json!([edge(json!({"omit": true}))]), "render-failed", "patches[0]: it leaves nothing"),
        (json!([{"omit": true, "merge": {}}]), "render-failed", "exactly one of"),
        (json!([{"merge": {"metadata": {"name": "other"}}}]), "render-failed", "cannot change an object's"),
        (
            of_webhook("jsonPatch", json!([{"op": "remove", "path": "/none"}])),
            "render-failed",
            "patches[0]: it does not apply",
        ),
        (
            of_webhook("jsonPatch", json!([{"op": "add", "path": "/a", "vlaue": 1}])),
            "render-failed",
            "missing field `value`",
        ),
        (of_webhook("jsonPatch", json!(vec![double; 60])), "render-failed", "larger than 1.5 MiB"),
        (
            of_webhook("merge", json!({"timeout": 5})),
            "unknown-field",
            "with patches[0], `timeout` is not a known field",
        ),
        (
            of_webhook("merge", json!({"timeoutSeconds": 31})),
            "invalid",
            "with patches[0], webhook deny.example.com needs",
        ),
        (
            json!([edge(json!({"merge": {}})), {"merge": {}}, {"webhook": WEBHOOK, "merge": {"timeout": 5}}]),
            "unknown-field",
            "with patches[2], `timeout`",
        ),
        (
            json!([{"clusterSelector": {"matchExpressions": [{"key": "a", "operator": "in", "values": ["b"]}]}, "merge": {}}]),
            "render-failed",
            "patches[0]: its selector is not valid",
        ),
        (of_webhook("merge", json!({"timeoutSeconds": "${values.t}"})), "invalid", "vary this field with spec.patches"),
        (
            of_webhook("merge", json!({"rules": pods, "objectSelector": null})),
            "intercepts-kube-system",
            "with patches[0]",
        ),
    ] {
        let mut set = fixtures::webhook_set("s", json!({}), vec![hooks.clone()]);
        assert_eq!(lint(&dir, &set).await, []);
        set["spec"]["patches"] = patches;
        let found = lint(&dir, &set).await;
        assert!(
            found.iter().any(|it| it.0 == rule && it.1.contains(words) && it.2.starts_with("- ")),
            "{words}: {found:?}"
        );
    }
    for (field, value, words) in [
        ("timeoutSeconds", json!("${values.timeout:-5}"), "vary this field with spec.patches"),
        ("rules", json!("${values.rules}"), "vary this field with spec.patches"),
        (
            "failurePolicy",
            json!("${values.policy:-fail}"),
            "with the variables' defaults, webhook deny.example.com has failurePolicy",
        ),
        ("clientConfig", json!({"url": "https://a.example.com:${values.port:-http}"}), "not a port number"),
        ("matchPolicy", json!("${values.a:-${values.b}}"), "has a variable in its default"),
    ] {
        let mut wrong = hooks.clone();
        wrong["webhooks"][0][field] = value;
        let found = lint(&dir, &fixtures::webhook_set("s", json!({}), vec![wrong])).await;
        assert!(found.iter().any(|it| it.1.contains(words)), "{words}: {found:?}");
    }

    // A patch for all tenants can mend what a vendor ships.
    hooks["webhooks"][0]["rules"] = pods;
    hooks["webhooks"][0]["objectSelector"] = json!({});
    let mut set = fixtures::webhook_set("s", json!({}), vec![hooks]);
    set["spec"]["patches"] = json!([{"webhook": WEBHOOK, "merge": {"objectSelector": {"matchLabels": {"opt": "in"}}}}]);
    assert_eq!(lint(&dir, &set).await, []);
}
