//! What holds for any hub and any tenant. The seed is fixed; `PROPTEST_CASES` runs more.

use std::collections::BTreeSet;

use hookherd_api::{Kind, Reason};
use hookherd_manifest::ObjectKey;
use hookherd_plan::tenant::WriteAction;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::model::{Model, at, cluster, configuration, set};

const OTHER_OWNER: &str = "0123456789abcdef0123456789abcdef";

fn one_of(values: Value) -> impl Strategy<Value = Value> {
    select(values.as_array().unwrap().clone())
}

fn key() -> impl Strategy<Value = ObjectKey> {
    (select(Kind::all().filter(|kind| kind.is_built_in()).collect::<Vec<_>>()), select(vec!["x", "y"]))
        .prop_map(|(kind, name): (Kind, &str)| ObjectKey { kind, name: name.into() })
}

fn webhooks() -> impl Strategy<Value = Vec<Value>> {
    let term = |key: &str, operator: &str| json!({"key": key, "operator": operator, "values": []});
    let webhook = (
        one_of(json!([
            {"url": "https://localhost/${tenant.name}"},
            {"url": "https://localhost/${values.v}", "caBundle": "Cg=="},
            {"service": {"namespace": "n", "name": "s"}},
            {"service": {"namespace": "n", "name": "s", "path": "/p", "port": 8443}, "caBundle": "aW5qZWN0ZWQ="},
        ])),
        one_of(json!([null, "Fail", "Ignore"])),
        one_of(
            json!([null, [], [{"operations": ["CREATE"], "apiGroups": [""]}], [{"resources": ["*"], "scope": "Cluster"}]]),
        ),
        one_of(json!([
            null,
            {"matchLabels": {}},
            {"matchExpressions": [term("mine", "Exists")]},
            {"matchExpressions": [term("provider", "DoesNotExist"), term("mine", "Exists")]},
        ])),
        one_of(json!([null, [{"name": "off", "expression": "false"}]])),
    );
    (btree_map(select(vec!["a", "b", "c"]), webhook, 0..3).prop_map(|webhooks| {
        let webhook = |(name, (client, policy, rules, selector, conditions))| {
            json!({"name": name, "clientConfig": client, "failurePolicy": policy, "rules": rules,
                   "namespaceSelector": selector, "matchConditions": conditions})
        };
        webhooks.into_iter().map(webhook).collect::<Vec<Value>>()
    }))
    .prop_shuffle()
}

fn set_spec() -> impl Strategy<Value = Value> {
    let owned = vec!["rules", "namespaceSelector", "clientConfig.service.path", "clientConfig.url", "clientConfig"];
    let objects = btree_map(key(), (webhooks(), one_of(json!([{}, {"l": "1"}, {"l": "2", "m": "1"}]))), 1..3);
    let flags = (any::<bool>(), prop::bool::weighted(0.1), prop::bool::weighted(0.2), prop::bool::weighted(0.85));
    (objects, subsequence(owned, 0..3), flags).prop_map(|(objects, owned, (adopt, suspend, orphan, selects))| {
        let object = |(key, (webhooks, labels)): (ObjectKey, _)| {
            let mut object = configuration(key.kind, &key.name, webhooks);
            object["metadata"]["labels"] = labels;
            object
        };
        let configurations: Vec<Value> = objects.into_iter().map(object).collect();
        let first = configurations[0]["webhooks"][0]["name"].as_str().filter(|_| !owned.is_empty());
        json!({
            "tenants": {"namespaceSelector": if selects { json!({}) } else { json!({"matchLabels": {"no": "no"}}) }},
            "tenantOwned": first.map(|name| json!({"webhook": name, "fields": owned})).into_iter().collect::<Vec<_>>(),
            "configurations": configurations,
            "adopt": adopt, "suspend": suspend, "deletionPolicy": if orphan { "Orphan" } else { "Delete" },
        })
    })
}

#[derive(Clone, Debug)]
enum Event {
    PutSet(&'static str, Value),
    DeleteSet(&'static str, Value),
    LoseSet(&'static str),
    EditTenant(Value),
    /// New webhooks, and an owner label: left as it is, or this one.
    Tamper(ObjectKey, Vec<Value>, Option<Value>),
    Delete(ObjectKey),
    Restart,
}

fn event() -> impl Strategy<Value = Event> {
    let name = || select(vec!["one", "two"]);
    let tenant = one_of(json!([
        {}, {"values": {"v": "1"}}, {"values": {"v": "2"}, "toleratedSelectorKeys": ["provider"]},
        {"values": {"v": "1"}, "suspend": true}, {"values": {"v": "1"}, "deletionPolicy": "Orphan"},
    ]));
    let label = prop::option::weighted(0.4, one_of(json!([null, "mangled", OTHER_OWNER])));
    prop_oneof![
        5 => (name(), set_spec()).prop_map(|(name, spec)| Event::PutSet(name, spec)),
        1 => (name(), set_spec()).prop_map(|(name, spec)| Event::DeleteSet(name, spec)),
        1 => name().prop_map(Event::LoseSet),
        2 => tenant.prop_map(Event::EditTenant),
        5 => (key(), webhooks(), label).prop_map(|(key, webhooks, label)| Event::Tamper(key, webhooks, label)),
        1 => key().prop_map(Event::Delete),
        1 => Just(Event::Restart),
    ]
}

fn happen(model: &mut Model, specs: &mut serde_json::Map<String, Value>, event: Event) {
    match event {
        Event::PutSet(name, spec) => {
            model.put_set(&set(name, spec.clone()));
            specs.insert(name.into(), spec);
        }
        Event::DeleteSet(name, spec) => {
            let mut set = set(name, spec.clone());
            set.metadata.deletion_timestamp = serde_json::from_value(json!("2020-01-01T00:00:00Z")).unwrap();
            model.put_set(&set);
            specs.insert(name.into(), spec);
        }
        Event::LoseSet(name) => _ = (model.sets.views.remove(name), specs.remove(name)),
        Event::EditTenant(spec) => model.cluster.spec = serde_json::from_value(spec).unwrap(),
        Event::Tamper(key, webhooks, label) => {
            let mut object =
                model.objects.get(&key).cloned().unwrap_or_else(|| configuration(key.kind, &key.name, vec![]));
            object["webhooks"] = json!(webhooks);
            if let Some(label) = label {
                object["metadata"]["labels"] =
                    if label.is_null() { json!({}) } else { json!({"hookherd.dev/owner": label}) };
            }
            model.store(&key, Some(object));
        }
        Event::Delete(key) => model.store(&key, None),
        Event::Restart => model.restart(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn applying_a_plan_and_planning_again_yields_no_writes(events in vec(event(), 1..16)) {
        let (mut model, mut specs) = (Model::new(cluster("t", json!({"values": {"v": "1"}}))), Default::default());
        let mut clock = (0..).step_by(100).map(at);
        for event in events {
            happen(&mut model, &mut specs, event);
            model.settle(clock.next().unwrap());
            let status = model.planner.status().clone();
            prop_assert!(model.settle(clock.next().unwrap()).is_empty());
            prop_assert_eq!(model.planner.status(), &status);
        }
        let status = model.planner.status().clone();
        model.restart();
        prop_assert!(model.settle(clock.next().unwrap()).is_empty());
        prop_assert_eq!(model.planner.status(), &status);
    }

    #[test]
    fn only_what_is_ours_is_changed_and_synced_is_true(events in vec(event(), 1..16)) {
        let (mut model, mut specs) = (Model::new(cluster("t", json!({"values": {"v": "1"}}))), Default::default());
        for (event, now) in events.into_iter().zip((0..).step_by(100).map(at)) {
            happen(&mut model, &mut specs, event);
            let mut ours: BTreeSet<ObjectKey> = model.planner.inventory().cloned().collect();
            let writes = model.settle(now);
            for (write, before) in &writes {
                let spec = specs.get(&write.set);
                prop_assert!(spec.is_some(), "a missing set wrote");
                let spec = spec.unwrap();
                let label = before.as_ref().map(|object| &object["metadata"]["labels"]["hookherd.dev/owner"]);
                prop_assert!(label.is_none_or(|label| label != OTHER_OWNER));
                prop_assert!(before.is_none() || ours.contains(&write.key) || spec["adopt"] == true);
                ours.insert(write.key.clone());
                let terminating = model.sets.views[&write.set].terminating;
                let is_hand_over = write.changes.iter().all(|change| change.to_string().starts_with("annotations[hookherd.dev/set]"));
                prop_assert!(terminating || is_hand_over || !(model.cluster.spec.suspend || spec["suspend"] == true));
                if matches!(write.action, WriteAction::Delete(_)) {
                    prop_assert!(spec["deletionPolicy"] == "Delete" && json!(model.cluster.spec.deletion_policy) == "Delete");
                    let reason = model.planner.status().set(&write.set).map(|set| set.reason);
                    prop_assert!(reason != Some(Reason::RenderFailed), "an error deleted");
                }
            }
            for entry in model.planner.status().sets.iter().filter(|set| set.reason == Reason::Synced) {
                for wanted in specs[&entry.name]["configurations"].as_array().unwrap() {
                    let kind = serde_json::from_value(wanted["kind"].clone()).unwrap();
                    let live = &model.objects[&ObjectKey { kind, name: wanted["metadata"]["name"].as_str().unwrap().into() }];
                    let essence = |object: &Value| -> Vec<Value> {
                        let essence = |it: &Value| json!([it["name"], it["failurePolicy"] == "Ignore", it["matchConditions"]]);
                        object["webhooks"].as_array().into_iter().flatten().map(essence).collect()
                    };
                    prop_assert_eq!(essence(live), essence(wanted));
                    prop_assert_eq!(&live["metadata"]["annotations"]["hookherd.dev/set"], &entry.name);
                }
            }
        }
    }

    #[test]
    fn no_text_makes_rendering_panic(text in r#"(\$|\{|\}|values\.v|tenant\.name|https://|[/:'"\\ré]|\PC){0,12}"#, value in ".*") {
        let webhook = json!({
            "name": "a", "clientConfig": {"url": text, "caBundle": text}, "matchConditions": [{"expression": text}],
        });
        let mut model = Model::new(cluster("t", json!({"values": {"v": value}})));
        model.put_set(&set("s", json!({"configurations": [configuration(Kind::MutatingWebhookConfiguration, "x", vec![webhook])]})));
        let writes = model.settle(at(0)).len();
        let reason = model.planner.status().sets[0].reason;
        prop_assert!(matches!((reason, writes), (Reason::Synced, 1) | (Reason::RenderFailed, 0)));
    }
}
