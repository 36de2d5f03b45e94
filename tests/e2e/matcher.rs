//! The lint's model of an API server, against a real one, on seeded random input.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use axum::extract::Path;
use axum::{Json, Router};
use fastrand::Rng;
use hookherd_rules::matcher::{Labels, Request, matches};
use hookherd_testbed::fixtures::{self, MUTATING, VALIDATING};
use hookherd_testbed::{Api, ApiError, Authority, path};
use hyper::Method;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};

use crate::lint::{findings, merged, webhook};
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

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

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

/// Places in a configuration, and values of which some are valid there.
fn edits() -> Value {
    let condition = |expression: &str| json!([{"name": "a", "expression": expression}]);
    let many =
        |count: usize| (0..count).map(|n| json!({"name": format!("c{n}"), "expression": "true"})).collect::<Value>();
    let term = |operator: &str, values: Value| json!({"matchExpressions": [{"key": "a", "operator": operator, "values": values}]});
    let service =
        |path: &str, port: i64| json!({"service": {"namespace": "a", "name": "b", "path": path, "port": port}});
    let labels = json!([
        {"a.io/B_c": "d.E"}, {"a": ""}, {"a": null}, {}, {"a b": "c"}, {"a": "-b"}, {"A.io/b": "c"}, {"a/b/c": "d"}, {"": "a"},
        {"a": 1}, {"a": "b".repeat(63)}, {"a": "b".repeat(64)}, {"a": "b,c=d"}, {"a": " b"}, {"a!": "b"}, {"a": "=b"}, ["a"],
    ]);
    let selectors = json!([
        term("In", json!(["b"])), term("NotIn", json!([""])), term("Exists", json!([])), term("In", json!([])), {}, null,
        term("Exists", json!(["b"])), term("in", json!(["b"])), term("In", json!(["b c"])), {"matchExpressions": [{"key": "a"}]},
        {"matchExpressions": [{"operator": "Exists"}]}, {"matchLabel": {}}, {"a": "b"}, {"matchExpressions": [null]},
    ]);
    let urls = [
        "https://localhost",
        "HTTPS://localhost/",
        "https://[::1]:1/a%20b",
        "https://localhost:/a b",
        "https://localhost?",
        "https://localhost:99999",
        "https://localhost#",
        "http://localhost",
        "localhost",
        "",
        "https://",
        "https:///a",
        "https://a@localhost",
        "https://localhost?a",
        "https://localhost#a",
        "https://localhost:x",
        "https://local host",
        "https://localhost/%zz",
        "https://{localhost}",
        " https://localhost",
        "https://localhost\n",
        "https://[::1",
    ];
    let expressions = [
        "true",
        "object.metadata.?labels.?a.orValue('') == ''",
        "[1].all(x, x > 0) // note",
        "{'a': 1}.all(k, v, v > 0)",
        "r'\\' != \"\"\"a\"\"\"",
        "has(object.a) ? 1u > 0u : 1.5e3 > 0.0",
        "authorizer.path('/a').check('get').allowed()",
        "",
        " ",
        "1 +",
        "(true",
        "a = b",
        "true and true",
        "'a",
        "has(1)",
        "[1].all(1, true)",
        "'\\q' == ''",
        "object..a",
        "true;",
    ];
    let outer = json!({
        "/metadata/name": ["a.b-c", "1", "A", "a_b", "a:b", "", null, "a".repeat(253), "a".repeat(254), 1],
        "/metadata/labels": labels,
        "/metadata/annotations": [{"A.io/b": "c d"}, {"a b": "c"}, {"a": true}, {"a": "b".repeat(256 << 10)}],
        "/metadata/namespace": ["a"],
        "/metadata/lables": [{}],
        "/spec": [{}, null],
        "/webhooks": [[], null, {}, [null], ["a"], [webhook(json!({})), webhook(json!({}))]],
        "/webhooks/0/name": ["a.b.c", "a.b.c.d-e", "a.b", "A.b.c", "a..c", "a.b.c.", "", null],
        "/webhooks/0/failurePolicy": ["Fail", "Ignore", null, "fail", "", true],
        "/webhooks/0/failurPolicy": ["Fail", null],
        "/webhooks/0/matchPolicy": ["Exact", "Equivalent", null, "Any"],
        "/webhooks/0/reinvocationPolicy": ["Never", "IfNeeded", "Always"],
        "/webhooks/0/sideEffects": ["None", "NoneOnDryRun", "Some", "Unknown", null],
        "/webhooks/0/timeoutSeconds": [1, 30, null, 0, 31, -1, "10", 1.5, 1_i64 << 40],
        "/webhooks/0/admissionReviewVersions":
            [["v1beta1"], ["v2", "v1"], ["v2"], ["v1", "v1"], ["v1", "2"], ["v1", "a.b"], ["v1", null], [], "v1"],
    });
    let inner = json!({
        "/webhooks/0/namespaceSelector": selectors,
        "/webhooks/0/objectSelector": selectors,
        "/webhooks/0/objectSelector/matchLabels": labels,
        "/webhooks/0/clientConfig": [
            null, {}, service("/", 1), service("", 65535), service("/a.b/c-d/", 443), service("a", 1), service("/A", 1),
            service("/a//b", 1), service("//", 1), service("/a", 0), service("/a", 65536), {"service": {"name": "a"}},
            {"service": {"name": "A_", "namespace": "B_"}}, {"service": {"name": "a", "namespace": "b"}, "url": ""},
        ],
        "/webhooks/0/clientConfig/url": urls,
        "/webhooks/0/clientConfig/caBundle": ["", null, "Cg==", "Ch==", "YW\nJj\r\n", "Cg", "YW Jj", "KUBE_CA", "-_-_", 1],
        "/webhooks/0/matchConditions": [
            many(64), many(65), [], [{"name": "a"}], [{"expression": "true"}], [{"name": "a b", "expression": "true"}],
            [{"name": "a.io/B", "expression": "true"}], [condition("true")[0], condition("false")[0]],
        ],
        "/webhooks/0/matchConditions/": expressions.map(condition),
        "/webhooks/0/rules": [[], null, [{}], [null], {}],
        "/webhooks/0/rules/0/operations": [["*"], ["CONNECT", "DELETE", "DELETE"], ["*", "CREATE"], ["create"], ["PATCH"], [""], []],
        "/webhooks/0/rules/0/apiGroups": [["*"], ["", "A b"], [null], ["*", ""], ["*", "*"], [], ""],
        "/webhooks/0/rules/0/apiVersions": [["*"], ["v1", "x"], ["v1", "*"], [""], null],
        "/webhooks/0/rules/0/scope": ["Cluster", "Namespaced", "*", "cluster", ""],
        "/webhooks/0/rules/0/resources": [
            ["*/*"], ["*", "a/b"], ["a/*", "a"], ["a/b", "a/*"], ["a/*", "a/b"], ["*/b", "a/b"], ["a/b", "*/b"], ["*", "a"],
            ["a", "*"], ["*", "a", "a/b"], ["*/*", "a"], ["a", "*/*"], ["a/*", "a/*"], ["*", "*"], ["a/b/c"], ["/"], [""], [],
        ],
    });
    merged(outer, inner)
}

/// Sets a place, if what leads to it is there or can be made.
fn set(value: &mut Value, pointer: &str, new: &Value) {
    let (parent, key) = pointer.trim_end_matches('/').rsplit_once('/').unwrap();
    if value.pointer(parent).is_none() && !parent.ends_with("/0") {
        set(value, parent, &json!({}));
    }
    if let Some(Value::Object(map)) = value.pointer_mut(parent) {
        map.insert(key.to_owned(), new.clone());
    }
}

/// Every edit by itself, and then seeded combinations of them.
#[tokio::test]
async fn the_verdict_agrees_with_the_servers_dry_run() {
    let (api, rng, edits) = (servers::tenant(0).await.admin().unwrap(), &mut Rng::with_seed(6), edits());
    let edits = edits.as_object().unwrap().iter();
    let edits: Vec<_> =
        edits.flat_map(|(at, values)| values.as_array().unwrap().iter().map(move |it| (at, it))).collect();
    let (mut input, mut answers, mut harmless) = (String::new(), Vec::new(), Vec::new());
    for index in 0..edits.len() + 500 {
        let mut configuration = crate::lint::configuration(vec![webhook(json!({}))]);
        configuration["kind"] = json!(pick(rng, &[MUTATING, VALIDATING]));
        let collection = path(&json!({"apiVersion": configuration["apiVersion"], "kind": configuration["kind"]}));
        let chosen = match edits.get(index) {
            Some(edit) => vec![*edit],
            None => {
                (0..4).map(|_| if rng.usize(..5) == 0 { pick(rng, &edits) } else { pick(rng, &harmless) }).collect()
            }
        };
        chosen.iter().for_each(|(at, value)| set(&mut configuration, at, value));
        let refusal = api.post(&format!("{collection}?dryRun=All"), &configuration).await.err();
        let refusal = refusal.map(|error| error.downcast::<ApiError>().unwrap());
        assert!(refusal.as_ref().is_none_or(|error| [400, 422].contains(&error.code)), "{refusal:?}");
        harmless.extend(edits.get(index).copied().filter(|_| refusal.is_none()));
        input += &format!("{configuration}\n");
        answers.push((chosen, refusal));
    }
    let found = findings(&input);
    let mut disagreements = Vec::new();
    for (line, (chosen, refusal)) in (1..).zip(&answers) {
        let verdict =
            found.iter().find(|it| it["line"] == line && (it["rule"] == "invalid" || it["rule"] == "unknown-field"));
        disagreements
            .extend((verdict.is_some() != refusal.is_some()).then(|| format!("{chosen:?}: {refusal:?}, {verdict:?}")));
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
    let refused = answers.iter().filter(|(_, refusal)| refusal.is_some()).count();
    println!("the server refused {refused} of {}", answers.len());
    assert!((answers.len() / 4..answers.len() * 3 / 4).contains(&refused), "{refused}");
}
