//! The time for an input of the usual size, of ten times that, and of a hundred times.

use std::fmt::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hookherd_testbed::Scratch;
use hookherd_testbed::faults::{Impostor, Reply};
use serde_json::{Value, json};

use crate::times::{median, ratio};

const FACTORS: [usize; 3] = [1, 10, 100];

fn configuration(name: usize, webhooks: usize) -> Value {
    let webhook = |index: usize| {
        json!({
            "name": format!("w{index}.example.com"),
            "clientConfig": {"service": {"namespace": format!("backend-{index}"), "name": "hook"}},
            "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["deployments"]}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        })
    };
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": format!("c{name}"), "resourceVersion": "1"},
        "webhooks": (0..webhooks).map(webhook).collect::<Value>(),
    })
}

fn bundle(factor: usize) -> String {
    let other = json!({"kind": "CustomResourceDefinition", "spec": vec![json!({"description": "x".repeat(60), "type": "string"}); 300]});
    format!("{}{}\n", format!("{other:#}\n---\n").repeat(10 * factor), configuration(0, 4))
}

fn webhooks(factor: usize) -> String {
    configuration(0, 40 * factor).to_string()
}

fn unknown_keys(factor: usize) -> String {
    (0..1000 * factor).fold(serde_saphyr::to_string(&configuration(0, 1)).unwrap_or_default(), |mut text, index| {
        _ = writeln!(text, "key{index}: a");
        text
    })
}

async fn time(runs: usize, command: impl Fn() -> Command) -> Result<Vec<Duration>> {
    let mut times = Vec::new();
    for _ in 0..runs {
        let started = Instant::now();
        let status =
            tokio::process::Command::from(command()).stdout(Stdio::null()).stderr(Stdio::null()).status().await?;
        ensure!(matches!(status.code(), Some(0 | 1)), "hookherd could not run: {status}");
        times.push(started.elapsed());
    }
    Ok(times)
}

fn report(what: &str, times: &[Vec<Duration>]) {
    let steps: Vec<_> = times.windows(2).map(|pair| ratio(&pair[1], &pair[0])).collect();
    println!("  {what}: {:.0?}, then {}", median(&times[0]), steps.join(", then "));
}

pub async fn sizes(binary: &Path, runs: usize) -> Result<()> {
    let dir = Scratch::new()?;
    let hookherd = |arguments: &[&str], file: &Path| {
        let mut command = Command::new(binary);
        command.args(arguments).arg(file);
        command
    };
    println!("Each size is ten times the last");
    let files = [
        ("a bundle of 300 KiB", bundle as fn(usize) -> String),
        ("40 webhooks", webhooks),
        ("1,000 unknown keys", unknown_keys),
    ];
    for (what, text) in files {
        let mut times = Vec::new();
        for factor in FACTORS {
            let file = dir.write("input", text(factor))?;
            times.push(time(runs, || hookherd(&["lint"], &file)).await?);
        }
        report(&format!("lint of {what}"), &times);
    }

    let count = Arc::new(AtomicUsize::new(0));
    let listed = count.clone();
    let tenant = Impostor::start(move |call, _| {
        let items = || (0..listed.load(Ordering::Relaxed)).map(|name| configuration(name, 4)).collect::<Value>();
        let list = || Reply::json(&json!({"metadata": {}, "items": items()}));
        call.uri.path().ends_with("/validatingwebhookconfigurations").then(list)
    })
    .await?;
    let kubeconfig = dir.write("kubeconfig", tenant.kubeconfig.to_string())?;
    let mut times = Vec::new();
    for factor in FACTORS {
        count.store(5 * factor, Ordering::Relaxed);
        times.push(time(runs, || hookherd(&["audit", "--kubeconfig"], &kubeconfig)).await?);
    }
    report("audit of a tenant that lists 20 webhooks", &times);
    Ok(())
}
