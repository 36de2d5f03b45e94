//! The lint's model of what an API server refuses, against a real one, on seeded random input.

use fastrand::Rng;
use hookherd_testbed::fixtures::{MUTATING, VALIDATING};
use hookherd_testbed::{ApiError, path};
use serde_json::{Value, json};

use super::{findings, merged, pick, webhook};
use crate::world::*;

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
        // The lint accepts what the newest servers do.
        if servers::minor() >= 33 { "{'a': 1}.all(k, v, v > 0)" } else { "{'a': 1}.all(k, k != '')" },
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
        let mut configuration = super::configuration(vec![webhook(json!({}))]);
        configuration["kind"] = json!(pick(rng, &[MUTATING, VALIDATING]));
        let collection = path(&json!({"apiVersion": configuration["apiVersion"], "kind": configuration["kind"]}));
        let chosen = match edits.get(index) {
            Some(edit) => vec![*edit],
            None => {
                (0..4).map(|_| if rng.usize(..5) == 0 { pick(rng, &edits) } else { pick(rng, &harmless) }).collect()
            }
        };
        for (at, value) in &chosen {
            set(&mut configuration, at, value);
        }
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
