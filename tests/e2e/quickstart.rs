//! The tutorial, typed as it is written.

use std::process::Command;

use hookherd_testbed::tools::Tool;
use hookherd_testbed::{Controller, Process, Scratch, check, free_port};
use serde_json::json;

use crate::docs::examples;
use crate::world::*;

const POLICY: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/policy";

#[tokio::test]
async fn every_step_does_what_it_says() {
    // Its names are fixed, so it shares no server.
    let (hub, tenant) = tokio::join!(servers::start("quick-hub".into(), &[]), servers::start("quick-acme".into(), &[]));
    let (dir, api, _tokens) =
        (Scratch::new().unwrap(), tenant.admin().unwrap(), tenant.controller_manager("serviceaccount-token").unwrap());
    std::fs::copy(tenant.admin_kubeconfig().unwrap(), dir.path().join("acme.kubeconfig")).unwrap();
    let kubectl = tokio::task::spawn_blocking(|| Tool::Kubectl.path().unwrap()).await.unwrap();
    let folders = [binary(), kubectl].map(|program| program.parent().unwrap().display().to_string());
    let command = |program: &str| {
        let mut command = Command::new(program);
        command.current_dir(dir.path()).env("HOME", dir.path()).env("KUBECONFIG", hub.admin_kubeconfig().unwrap());
        command.env("PATH", format!("{}:{}", folders.join(":"), std::env::var("PATH").unwrap()));
        command
    };
    let step = async |script: &str| {
        let mut shell = command("bash");
        shell.args(["-euo", "pipefail", "-c", script]);
        run(shell).await.ok()
    };
    // Only the ports differ, and the proxy stays on loopback.
    let [tls, plain] = [(); 2].map(|()| free_port().unwrap().to_string());
    let local = |step: String| step.replace(" :8443", " 127.0.0.1:8443").replace("8443", &tls).replace("8081", &plain);
    let steps: Vec<_> = examples("tutorial.md", "sh").into_iter().map(local).collect();
    let [crds, controller, onboard, deliver, server, serve, ready, repair, fail_open, clean_up] =
        steps.try_into().unwrap();

    step(&crds).await;
    let mut start = command("hookherd");
    let controller =
        Controller::spawn(start.args(controller.split_whitespace().skip(1)), dir.path().join("log")).unwrap();
    controller.ready().await.unwrap();
    step(&onboard).await;
    assert_says(&step(&deliver).await.stdout, &["[no-ca]", "tenant-acme/acme", "BackendNotReady"]);
    step(&server).await;
    let spawn = |(index, line): (usize, &str)| {
        let (program, arguments) = line.split_once(' ').unwrap();
        Process::spawn(command(program).args(arguments.split(' ')), dir.path().join(format!("log{index}"))).unwrap()
    };
    let _servers: Vec<_> = serve.lines().enumerate().map(spawn).collect();
    assert_says(&step(&ready).await.stdout, &["tenant-acme/acme", "Synced"]);
    let metadata = json!({"namespace": "default", "name": "a", "labels": {"example.com/check": "true"}});
    let with = |key: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {key: "a"}});
    eventually("a denial", async || {
        let answer = format!("{:?}", api.try_create(&with("password")).await);
        check!(answer.contains("denied the request"), "{answer}")
    })
    .await;
    api.try_create(&with("colour")).await.unwrap();
    let first = api.get(POLICY).await.unwrap();
    assert_eq!(first["webhooks"][0]["failurePolicy"], "Fail");
    step(&repair).await;
    assert_ne!(api.get(POLICY).await.unwrap()["metadata"]["uid"], first["metadata"]["uid"]);
    step(&fail_open).await;
    assert_eq!(api.get(POLICY).await.unwrap()["webhooks"][0]["failurePolicy"], json!("Ignore"));
    step(&clean_up).await;
    assert_eq!(api.find(POLICY).await.unwrap(), None);
}
