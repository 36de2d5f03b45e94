//! Manifests as public projects publish them, from the folder in `HOOKHERD_SHARED`. An API server dials whatever they
//! name, so this runs in a network namespace that has only loopback.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use hookherd_testbed::path;
use hookherd_testbed::tools::Tool;
use serde_json::Value;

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

#[tokio::test]
async fn public_manifests_become_ready_and_rest_or_name_their_fault() {
    let Some(shared) = std::env::var_os("HOOKHERD_SHARED") else {
        // Past the harness's capture, so that it is seen.
        return writeln!(std::io::stderr(), "skipped the public manifests: HOOKHERD_SHARED is not set").unwrap();
    };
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

    let folder = PathBuf::from(shared).join("manifests");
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
        let set: Value = serde_saphyr::from_slice(&output.stdout).unwrap();
        let configurations = set["spec"]["configurations"].as_array().unwrap();
        println!("{file}");
        let before = tenant.writes().len();
        world.hub.create(&set).await.unwrap();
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
