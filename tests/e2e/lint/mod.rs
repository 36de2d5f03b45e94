//! `hookherd lint`, and the objects that its tests are made of.

mod formats;
mod matcher;
mod public;
mod refusals;
mod rules;

use std::collections::BTreeMap;
use std::process::Command;

use hookherd_testbed::fixtures::{self, VALIDATING};
use hookherd_testbed::{Authority, Scratch};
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

fn merged(mut object: Value, changes: Value) -> Value {
    object.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    object
}

fn rules(operation: &str, group: &str, resource: &str) -> Value {
    json!([{"operations": [operation], "apiGroups": [group], "apiVersions": ["*"], "resources": [resource]}])
}

/// Fails closed, on its own custom resource, but for `changes`.
fn webhook(changes: Value) -> Value {
    let webhook = json!({
        "name": "check.example.com",
        "clientConfig": {"url": "https://127.0.0.1:1"},
        "rules": rules("CREATE", "example.com", "things"),
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    merged(webhook, changes)
}

fn configuration(webhooks: Vec<Value>) -> Value {
    json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": VALIDATING, "metadata": {"name": "checks"}, "webhooks": webhooks})
}

fn pick<T: Clone>(rng: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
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
