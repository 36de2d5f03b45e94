//! No input makes reading, linting or importing panic. The seed is fixed; `PROPTEST_CASES` runs more.

use hookherd_lint::check::Files;
use hookherd_lint::import::import;
use hookherd_lint::read::Contents;
use jiff::Timestamp;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn list() -> Value {
    json!({"kind": "MutatingWebhookConfigurationList", "apiVersion": "admissionregistration.k8s.io/v1beta1", "items": [{
        "metadata": {"name": "a", "uid": "1", "labels": {"a": "b"}, "annotations": {"c": "${d}"}},
        "webhooks": [{
            "name": "a.b.c",
            "clientConfig": {"service": {"name": "a", "namespace": "b"}, "caBundle": "Cg=="},
            "rules": [{"operations": ["*"]}],
            "matchConditions": [{"name": "a", "expression": "'${values.v}'"}],
        }],
    }]})
}

fn set() -> Value {
    let mut configuration = list()["items"][0].take();
    configuration["apiVersion"] = json!("admissionregistration.k8s.io/v1");
    configuration["kind"] = json!("MutatingWebhookConfiguration");
    configuration["metadata"]["annotations"].take();
    configuration["webhooks"][0]["rules"][0] =
        json!({"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"]});
    configuration["webhooks"][0]["objectSelector"] =
        json!({"matchExpressions": [{"key": "a", "operator": "NotIn", "values": ["b"]}]});
    json!({"apiVersion": "hookherd.dev/v1alpha1", "kind": "WebhookSet", "metadata": {"name": "a"}, "spec": {
        "tenants": {"namespaceSelector": {}},
        "configurations": [configuration],
        "endpoint": {"mode": "Service"},
        "tenantOwned": [{"webhook": "a.b.c", "fields": ["rules"]}],
        "acknowledge": [{"webhook": "a.b.c", "rule": "intercepts-leases", "reason": "a"}],
    }})
}

fn pointers(value: &Value, at: String) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(map) => map.iter().map(|(key, child)| (key.clone(), child)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect(),
        _ => Vec::new(),
    };
    children.into_iter().flat_map(|(step, child)| pointers(child, format!("{at}/{step}"))).chain([at.clone()]).collect()
}

/// Whatever is accepted can be rendered, and whatever is refused names the file.
fn check(input: &[u8]) -> Result<(), TestCaseError> {
    let mut files = Files::default();
    if files.read("file", input).is_ok() {
        prop_assert!(files.check(Timestamp::UNIX_EPOCH).iter().all(|it| it.line > 0 && !it.message.is_empty()));
    }
    let mut contents = Contents::default();
    match contents.read("file", input).and_then(|()| import(&contents, false, Timestamp::UNIX_EPOCH)) {
        Ok(imported) => prop_assert_eq!(hookherd_manifest::render::check(&imported.spec), Ok(())),
        Err(error) => prop_assert!(error.at.file == "file" && error.at.line != Some(0) && !error.cause.is_empty()),
    }
    Ok(())
}

#[test]
fn any_value_may_have_any_type() {
    for whole in [list(), set()] {
        for pointer in pointers(&whole, String::new()) {
            for value in
                [json!(null), json!(1), json!(true), json!(""), json!([]), json!([[]]), json!([null]), json!({})]
            {
                let mut input = whole.clone();
                *input.pointer_mut(&pointer).unwrap() = value;
                check(input.to_string().as_bytes()).unwrap();
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_bytes_may_be_anywhere(
        as_json: bool,
        edits in prop::collection::vec((any::<Index>(), 0..6_usize, prop_oneof![
            prop::collection::vec(any::<u8>(), 0..3),
            select(vec!["\n", "- ", ": ", "{", "]", "&a ", "*a", "!!binary ", "<<: ", "? ", "|", "\"", "\n---\n", "${", "}{"])
                .prop_map(Vec::from),
        ]), 1..4),
    ) {
        let mut input = if as_json { format!("{:#}", list()) } else { serde_saphyr::to_string(&list()).unwrap() }.into_bytes();
        for (at, length, bytes) in edits {
            let start = at.index(input.len());
            input.splice(start..input.len().min(start + length), bytes);
        }
        check(&input)?;
    }
}
