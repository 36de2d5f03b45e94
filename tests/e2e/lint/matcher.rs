//! The lint's model of which requests reach a webhook, against a real API server, on seeded random input.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use axum::extract::Path;
use axum::{Json, Router};
use fastrand::Rng;
use hookherd_rules::matcher::{Labels, Request, matches};
use hookherd_testbed::fixtures::{self, MUTATING, VALIDATING};
use hookherd_testbed::{Api, Authority, path};
use hyper::Method;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};

use super::pick;
use crate::world::*;

const NAME: &str = "kubernetes.io/metadata.name";
const LABELS: [Labels; 3] = [&[], &[("a", "1")], &[("a", "2"), ("b", "")]];
const NAMESPACES: [Labels; 3] = [&[(NAME, "n0")], &[(NAME, "n1"), ("a", "1")], &[(NAME, "n2"), ("a", "2"), ("b", "")]];

/// apiVersion, kind, whether it is namespaced, and its subresources.
const KINDS: [(&str, &str, bool, &[&str]); 13] = [
    ("v1", "Namespace", false, &["status"]),
    ("v1", "Pod", true, &["status", "exec", "binding"]),
    ("v1", "ConfigMap", true, &[]),
    ("v1", "ServiceAccount", true, &["token"]),
    ("v1", "Node", false, &["status"]),
    ("v1", "Event", true, &[]),
    ("events.k8s.io/v1", "Event", true, &[]),
    ("apps/v1", "Deployment", true, &["status", "scale"]),
    ("autoscaling/v1", "HorizontalPodAutoscaler", true, &["status"]),
    ("autoscaling/v2", "HorizontalPodAutoscaler", true, &[]),
    ("coordination.k8s.io/v1", "Lease", true, &[]),
    ("rbac.authorization.k8s.io/v1", "ClusterRole", false, &[]),
    ("admissionregistration.k8s.io/v1", VALIDATING, false, &[]),
];

fn map(labels: Labels) -> Value {
    labels.iter().copied().collect()
}

fn object(version: &str, kind: &str, namespace: Option<&str>, name: &str, labels: Labels) -> Value {
    let pod = json!({"containers": [{"name": "a", "image": "a"}]});
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "a", "namespace": namespace});
    let mut object = match (version, kind) {
        (_, "Pod") => json!({"spec": pod}),
        (_, "Deployment") => json!({"spec": {
            "selector": {"matchLabels": {"a": "a"}}, "template": {"metadata": {"labels": {"a": "a"}}, "spec": pod},
        }}),
        (_, "HorizontalPodAutoscaler") => {
            json!({"spec": {"maxReplicas": 1, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}}})
        }
        ("v1", "Event") => json!({"involvedObject": target}),
        (_, "Event") => json!({
            "regarding": target, "eventTime": "2020-01-01T00:00:00.000000Z", "type": "Normal", "reason": "a",
            "action": "a", "reportingController": "a", "reportingInstance": "a",
        }),
        _ => json!({}),
    };
    (object["apiVersion"], object["kind"]) = (json!(version), json!(kind));
    object["metadata"] = json!({"name": name, "namespace": namespace, "labels": map(labels)});
    object
}

/// A request that changes nothing, and what the matcher is told of it.
struct Call {
    method: Method,
    path: String,
    body: Value,
    request: Request<'static>,
}

fn call(rng: &mut Rng) -> Call {
    let (api_version, kind, is_namespaced, subresources) = pick(rng, &KINDS);
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let subresource = if subresources.is_empty() || rng.bool() { "" } else { pick(rng, subresources) };
    let (home, stored, fresh) = (NAMESPACES[rng.usize(..3)], rng.usize(..3), rng.usize(..3));
    let operation = match subresource {
        "" => pick(rng, &["CREATE", "UPDATE", "DELETE"]),
        "exec" => "CONNECT",
        "binding" | "token" => "CREATE",
        _ => "UPDATE",
    };
    let is_new = operation == "CREATE" && subresource.is_empty();
    let name = if is_new { "new" } else { NAMESPACES[stored][0].1 };
    let labelled = |index: usize| -> Labels {
        [&[(NAME, name)][..usize::from(kind == "Namespace")], LABELS[index]].concat().leak()
    };
    let (old, new) = (labelled(stored), labelled(fresh));
    let whole = object(api_version, kind, is_namespaced.then_some(home[0].1), name, new);
    let (method, body, objects): (_, _, Vec<Labels>) = match (operation, subresource) {
        ("CREATE", "") => (Method::POST, whole.clone(), vec![new]),
        ("UPDATE", "") => {
            let labels = json!({"a": map(new)["a"], "b": map(new)["b"]});
            (Method::PATCH, json!({"metadata": {"labels": labels}}), vec![new, old])
        }
        ("DELETE", _) => (Method::DELETE, Value::Null, vec![old]),
        (_, "status") => (Method::PATCH, json!({}), vec![old, old]),
        (_, "scale") => (Method::PATCH, json!({}), vec![&[], &[]]),
        (_, "token") => (Method::POST, json!({"spec": {}}), vec![&[]]),
        (_, "binding") => (Method::POST, json!({"metadata": {"name": name}, "target": {"name": "a"}}), vec![&[]]),
        // The pod has no node, so this ends after admission.
        _ => (Method::POST, Value::Null, vec![]),
    };
    let (namespace, namespace_labels) = match kind {
        "Namespace" => (name, objects[0]),
        _ if is_namespaced => (home[0].1, home),
        _ => ("", &[][..]),
    };
    let path = format!("{}/{subresource}", path(&whole));
    let query = if operation == "CONNECT" { "" } else { "?dryRun=All" };
    let path = format!("{}{query}", path.trim_end_matches('/').trim_end_matches("/new"));
    let (resource, objects) = (&*format!("{}s", kind.to_lowercase()).leak(), &*objects.leak());
    let user_groups = Some(&["system:masters", "system:authenticated"][..]);
    let request =
        Request { operation, group, version, resource, subresource, namespace, namespace_labels, objects, user_groups };
    Call { method, path, body, request }
}

fn selector(rng: &mut Rng) -> Value {
    let term = |rng: &mut Rng| {
        let (key, values) = pick(rng, &[("a", ["1", "3"]), ("a", ["1", "2"]), ("b", ["", "1"]), (NAME, ["n0", "n1"])]);
        let operator = pick(rng, &["In", "NotIn", "NotIn", "Exists", "DoesNotExist"]);
        json!({"key": key, "operator": operator, "values": values[..if operator.ends_with("In") { 2 } else { 0 }]})
    };
    match rng.usize(..12) {
        0 => json!({"matchLabels": map(pick(rng, &LABELS)), "matchExpressions": [term(rng)]}),
        1 => json!({"matchLabels": map(pick(rng, &LABELS))}),
        2 | 3 => json!({"matchExpressions": [term(rng)]}),
        4 => json!({"matchExpressions": [term(rng), term(rng)]}),
        _ => pick(rng, &[json!({}), Value::Null]),
    }
}

/// One that is close to matching `near`, with now and then a part from another request.
fn random_webhook(rng: &mut Rng, near: &Request) -> Value {
    let rule = |rng: &mut Rng| {
        let other = call(rng).request;
        let mut part = |own: &str, foreign: &str| {
            let both = Vec::from_iter(BTreeSet::from([own, foreign]));
            json!(pick(rng, &[vec![own], vec![own], vec!["*"], vec!["*"], both.clone(), both, vec![foreign]]))
        };
        let mut rule = json!({
            "operations": part(near.operation, other.operation),
            "apiGroups": part(near.group, if near.resource == "events" && near.group.is_empty() { "events.k8s.io" } else { other.group }),
            "apiVersions": part(near.version, if near.version == "v1" { "v2" } else { "v1" }),
        });
        let resource = pick(rng, &[near.resource, near.resource, near.resource, "*", "*", other.resource]);
        let subresource = pick(rng, &[near.subresource, near.subresource, near.subresource, "*", "", "status"]);
        rule["resources"] = json!([format!("{resource}/{subresource}").trim_end_matches('/')]);
        rule["scope"] = json!(pick(rng, &[None, None, Some("*"), Some("*"), Some("Cluster"), Some("Namespaced")]));
        rule
    };
    // None of them can end in an error, and the request decides each.
    let expression = pick(
        rng,
        &[
            "request.operation != 'UPDATE'",
            "request.operation in ['CREATE', 'CONNECT'] || 'system:nodes' in request.userInfo.groups",
            "!(request.requestResource.group.endsWith('k8s.io') && request.requestResource.resource == 'leases')",
            "request.requestResource.resource.startsWith('pod') ? false : true",
        ],
    );
    json!({
        "rules": (0..rng.usize(1..4)).map(|_| rule(rng)).collect::<Value>(),
        "matchPolicy": pick(rng, &[None, Some("Exact"), Some("Equivalent")]),
        "namespaceSelector": selector(rng),
        "objectSelector": selector(rng),
        "matchConditions": (rng.usize(..8) == 0).then(|| json!([{"name": "a", "expression": expression}])),
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "timeoutSeconds": 30,
    })
}

/// A backend that allows everything, and notes the path of each call that the administrator caused.
async fn witness(ca: &Authority) -> (u16, Arc<Mutex<BTreeSet<String>>>) {
    let called = Arc::new(Mutex::new(BTreeSet::new()));
    let notes = called.clone();
    let answer = async move |Path(name): Path<String>, Json(review): Json<Value>| {
        notes.lock().unwrap().extend((review["request"]["userInfo"]["username"] == "admin").then_some(name));
        let response = json!({"uid": review["request"]["uid"], "allowed": true});
        Json(json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}))
    };
    let routes = Router::new().route("/{name}", axum::routing::post(answer));
    let tls = tokio_rustls::TlsAcceptor::from(ca.issue("witness", &["127.0.0.1"]).unwrap().server_config().unwrap());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (tls, service) = (tls.clone(), TowerToHyperService::new(routes.clone()));
            stream.set_nodelay(true).unwrap();
            tokio::spawn(async move {
                let stream = TokioIo::new(tls.accept(stream).await?);
                anyhow::Ok(hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await?)
            });
        }
    });
    (port, called)
}

async fn send(api: &Api, call: &Call) -> anyhow::Result<Value> {
    let content_type = if call.method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    api.send(call.method.clone(), &call.path, content_type, &call.body).await
}

/// 600 webhooks and 600 requests, in batches in which every request meets every webhook.
#[tokio::test]
async fn the_matcher_agrees_with_whether_the_server_calls() {
    const BATCH: usize = 20;
    // A server of its own, since these webhooks match everybody's requests.
    let cluster = servers::start("matcher".to_owned(), &["--disable-admission-plugins=ServiceAccount"]).await;
    let (api, ca, rng) = (cluster.admin().unwrap(), Authority::new("witness").unwrap(), &mut Rng::with_seed(6));
    // The other two are the same objects under another version.
    for (version, kind, is_namespaced, _) in
        KINDS.iter().filter(|it| !["events.k8s.io/v1", "autoscaling/v2"].contains(&it.0))
    {
        for home in &NAMESPACES[..if *is_namespaced { 3 } else { 1 }] {
            for (name, labels) in ["n0", "n1", "n2"].into_iter().zip(LABELS) {
                api.create(&object(version, kind, is_namespaced.then_some(home[0].1), name, labels)).await.unwrap();
            }
        }
    }
    let (port, called) = witness(&ca).await;
    let everything = json!([{"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"]}]);
    let mut sides = [0, 0];
    for batch in 0..30 {
        let calls: Vec<Call> = (0..BATCH).map(|_| call(rng)).collect();
        let mut hooks: Vec<Value> = calls.iter().map(|call| random_webhook(rng, &call.request)).collect();
        // It shows when the batch is in force, and that each request got as far as admission.
        hooks.push(json!({"rules": everything, "sideEffects": "None", "admissionReviewVersions": ["v1"]}));
        let name = |index: usize| format!("h{index}.b{batch}.test");
        for (index, hook) in hooks.iter_mut().enumerate() {
            hook["name"] = json!(name(index));
            hook["clientConfig"] =
                json!({"url": format!("https://127.0.0.1:{port}/{}", name(index)), "caBundle": ca.base64()});
        }
        let mut configuration =
            object("admissionregistration.k8s.io/v1", [MUTATING, VALIDATING][batch % 2], None, "all", &[]);
        configuration["webhooks"] = json!(hooks);
        api.create(&configuration).await.unwrap();
        eventually("the batch to be in force", async || {
            api.try_create(&fixtures::subject("a", "a")).await?;
            let called = std::mem::take(&mut *called.lock().unwrap());
            anyhow::ensure!(
                called.contains(&name(BATCH)) && called.iter().all(|it| it.ends_with(&format!(".b{batch}.test")))
            );
            Ok(())
        })
        .await;
        for (own, call) in calls.iter().enumerate() {
            let answer = send(&api, call).await;
            let called = std::mem::take(&mut *called.lock().unwrap());
            for (index, hook) in hooks.iter().enumerate().rev() {
                let request = &call.request;
                assert_eq!(matches(hook, request), called.contains(&name(index)), "{hook}\n{request:?}\n{answer:?}");
            }
            sides[usize::from(called.contains(&name(own)))] += 1;
        }
        api.delete(&path(&configuration)).await.unwrap();
    }
    println!("of the requests, {} did not reach the webhook made for them, and {} did", sides[0], sides[1]);
    assert!(sides.iter().all(|count| *count >= 150), "{sides:?}");
}
