//! Manifests as public projects publish them, from the folder in `HOOKHERD_SHARED`. An API server dials whatever they
//! name, so this runs in a network namespace that has only loopback.

use std::collections::BTreeSet;
use std::process::Command;

use hookherd_testbed::path;
use hookherd_testbed::tools::Tool;
use serde_json::{Value, json};

use crate::testbed::{is_rerun, rerun};
use crate::world::*;

/// What each file that no API server takes must be told.
const CAUSES: [(&str, &str); 6] = [
    ("aws-load-balancer-controller-patch.yaml", ":6: webhook mpod.elbv2.k8s.aws has no clientConfig"),
    ("cel-playground-matchconditions.yaml", ":1: this ValidatingWebhookConfiguration has no metadata.name"),
    ("karmada-resource-interpreter.yaml", ":15: a {{placeholder}} was never filled in"),
    ("karmada-url-placeholders.yaml", ":17: a {{placeholder}} was never filled in"),
    (
        "kubeflow-pipelines-kustomize-vars.yaml",
        ":8: webhook cache-server.$(kfp-namespace).svc has a Kustomize variable",
    ),
    ("kubewebhook-incomplete-v1.yaml", ":9: webhook pod-annotate-webhook.slok.dev lacks sideEffects"),
];

/// Which rules hold each file that the gate does not let through. When a CA expires depends on the day, and is left out.
const HELD: [(&str, &[&str]); 4] = [
    ("aws-load-balancer-controller.yaml", &["intercepts-kube-system", "self-deadlock"]),
    ("gardener-url.yaml", &["intercepts-kube-system"]),
    ("gatekeeper-v1beta1-bundle.yaml", &["intercepts-leases"]),
    ("pod-security-admission.yaml", &["intercepts-kube-system"]),
];

#[tokio::test]
#[ignore = "needs HOOKHERD_SHARED: see docs/guides/contributing.md"]
async fn public_manifests_become_ready_and_rest_or_name_their_fault() {
    let shared = shared();
    if !is_rerun() {
        // Nothing can be installed from inside.
        Tool::ApiServer.path().unwrap();
        let inner = rerun("manifests::public_manifests_become_ready_and_rest_or_name_their_fault");
        let mut unshare = Command::new("unshare");
        unshare
            .args(["-rn", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"])
            .arg(inner.get_program())
            .args(inner.get_args());
        let output = unshare.env("HOOKHERD_RERUN", "1").output().expect("this test needs unshare and ip");
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        return assert!(output.status.success() && said.contains("1 passed"), "{said}");
    }
    let devices = std::fs::read_to_string("/proc/net/route").unwrap();
    assert!(devices.lines().count() <= 1, "there is a route out of this network namespace: {devices}");

    let folder = shared.join("manifests");
    let index = std::fs::read_to_string(folder.join("INDEX.tsv")).unwrap();
    let mut world = World::new().await;
    let tenant = world.tenant("a", 0).await;
    let mut delivered = 0;
    for row in index.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>()) {
        let (file, server) = (row[0], row[1]);
        let mut import = Command::new(binary());
        import
            .arg("import")
            .arg(folder.join(file))
            .args(["--name=vendor", &format!("--namespace-selector=test={}", world.id)]);
        let output = import.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        if let Some((_, cause)) = CAUSES.iter().find(|(name, _)| *name == file) {
            assert!(!["accepted", "v1beta1"].contains(&server) && output.status.code() == Some(2), "{file}: {said}");
            assert_says(&said, &[file, cause]);
            continue;
        }
        assert!(output.status.success(), "{file}: {said}");
        let mut set: Value = serde_saphyr::from_slice(&output.stdout).unwrap();
        // There are no backends here.
        set["spec"] = unchecked(set["spec"].take());
        let configurations = set["spec"]["configurations"].as_array().unwrap();
        println!("{file}");
        let before = tenant.writes().len();
        world.hub.create(&set).await.unwrap();
        let lint = run(
            world.cli(&format!("lint -o json {}", world.dir.write("set.json", set.to_string()).unwrap().display()))
        )
        .await;
        let mut errors: Vec<Value> = serde_json::from_str(&lint.stdout).unwrap();
        errors.retain(|finding| finding["level"] == "error");
        let rules: BTreeSet<&str> =
            errors.iter().map(|it| it["rule"].as_str().unwrap()).filter(|rule| *rule != "expired-ca").collect();
        assert_eq!(
            Vec::from_iter(rules),
            HELD.iter().find(|(name, _)| *name == file).map_or(&[][..], |(_, rules)| rules),
            "{file}"
        );
        if let Some(first) = errors.first() {
            let message = world.verdict(&path(&set), "False", "Unsafe").await;
            assert!(errors.iter().any(|it| message.contains(it["rule"].as_str().unwrap())), "{message}, not {first}");
            assert_eq!(tenant.writes().len(), before, "{file}");
            let entries =
                errors.iter().map(|it| json!({"webhook": it["webhook"], "rule": it["rule"], "reason": "tested"}));
            world.patch_spec(&path(&set), json!({"acknowledge": entries.collect::<Vec<_>>()})).await;
        }
        world.ready(&path(&set), 1).await;
        world.rests_across_restart(&[&tenant]).await;

        let mut webhooks = 0;
        for configuration in configurations {
            webhooks += tenant.object(configuration).await.unwrap()["webhooks"].as_array().unwrap().len();
        }
        assert_eq!([configurations.len().to_string(), webhooks.to_string()], [row[2], row[3]], "{file}");
        assert_eq!(tenant.writes().len() - before, configurations.len(), "{file}");
        world.hub.delete(&path(&set)).await.unwrap();
        gone(&world.hub, &path(&set)).await;
        delivered += 1;
    }
    assert_eq!(delivered + CAUSES.len(), index.lines().count() - 1);
}
