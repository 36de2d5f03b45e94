//! The planner of a set across the fleet.

use std::collections::BTreeSet;
use std::sync::Arc;

use hookherd_api::{Kind, Reason, WebhookSet, WebhookSetStatus};
use hookherd_manifest::Revision;
use hookherd_plan::model::{SetRecord, SetView, Sets, TenantSummary};
use hookherd_plan::set::{FleetView, SetAction, TenantIndex, ca, next_action, status};
use serde_json::{Value, json};

use crate::model::{at, cluster, configuration, set};

pub fn version(number: u32) -> WebhookSet {
    set(
        "s",
        json!({"configurations": [configuration(Kind::MutatingWebhookConfiguration, &format!("x{number}"), vec![])]}),
    )
}

pub fn id(number: u32) -> String {
    Revision::of(&version(number).spec).id
}

pub fn member(name: &str, mut entry: Value) -> TenantSummary {
    let mut cluster = cluster(name, json!({}));
    entry["name"] = json!("s");
    cluster.status = serde_json::from_value(json!({"observedGeneration": 1, "sets": [entry]})).unwrap();
    TenantSummary { cluster: Arc::new(cluster), namespace_labels: Some(Arc::default()) }
}

fn with_view<T>(
    set: &WebhookSet,
    record: &SetRecord,
    tenants: &[TenantSummary],
    then: impl Fn(&SetView, FleetView<'_>) -> T,
) -> T {
    let set = SetView::new(set).unwrap();
    then(
        &set,
        FleetView {
            name: "s",
            set: Some(&set),
            record: Some(record),
            cas: Default::default(),
            overrides: &Default::default(),
            tenants,
            omitted: 0,
            seen: &Default::default(),
            overdue: false,
            can_store: true,
            now: at(0).wall,
            running_for: Default::default(),
            is_quiet: true,
        },
    )
}

pub fn stored(set: &WebhookSet, mut record: SetRecord, tenants: &[TenantSummary]) -> SetRecord {
    while let Some(SetAction::Store(next)) = with_view(set, &record, tenants, |_, view| next_action(&view)) {
        record = *next;
    }
    record
}

#[test]
fn revisions_stay_while_they_are_recent_stable_or_held_by_a_tenant() {
    let at_revision = |number| json!({"reason": "Synced", "setGeneration": 1, "revision": id(number)});
    let mut record = stored(&version(1), SetRecord::default(), &[]);
    assert_eq!(record.stable, None, "nobody has accepted it");
    let away = member("away", json!({"reason": "Unreachable", "revision": id(1)}));
    record = stored(&version(2), record, &[away.clone(), member("a", at_revision(2))]);
    for number in 3..=15 {
        let refusing = member("b", json!({"reason": "Rejected", "setGeneration": 1}));
        record = stored(&version(number), record, &[away.clone(), member("a", at_revision(number)), refusing]);
    }
    assert_eq!(record.stable, Some(id(2)));
    assert_eq!(
        record.revisions.iter().map(|revision| revision.id.clone()).collect::<Vec<_>>(),
        [1, 2, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15].map(id)
    );
}

#[test]
fn status_stays_small_puts_failures_first_and_trusts_no_stale_answer() {
    let mut tenants: Vec<TenantSummary> =
        (0..50).map(|n| member(&format!("a{n}"), json!({"reason": "Unreachable"}))).collect();
    tenants.push(member("old-generation", json!({"reason": "Synced", "setGeneration": 0, "revision": id(1)})));
    tenants.push(member("old-revision", json!({"reason": "Synced", "setGeneration": 1, "revision": id(2)})));
    tenants.push(member("ready", json!({"reason": "Synced", "setGeneration": 1, "revision": id(1)})));
    tenants.push(member("z", json!({"reason": "Conflict", "setGeneration": 1})));
    let status = with_view(&version(1), &SetRecord::default(), &tenants, |set, view| {
        status(set, &view, &WebhookSetStatus::default(), None, at(0).wall)
    });
    assert_eq!(json!(status.tenants), json!({"matched": 54, "ready": 1, "failed": 1, "unknown": 52}));
    assert_eq!((status.problems.len(), status.problems[0].tenant.as_str()), (10, "n/z"));
    assert_eq!(status.conditions.ready().unwrap().reason, Reason::TenantsNotReady);
}

#[test]
fn a_deletion_waits_for_its_own_generation_and_leaves_a_tombstone_only_for_the_unconfirmed() {
    let mut set = version(1);
    set.metadata.generation = Some(2);
    set.metadata.deletion_timestamp = serde_json::from_value(json!("2020-01-01T00:00:00Z")).unwrap();
    let next = |record: &SetRecord, generation: i64, overdue: bool, can_store: bool| {
        let tenants = [member("a", json!({"reason": "Removed", "setGeneration": generation}))];
        with_view(&set, record, &tenants, |_, view| next_action(&FleetView { overdue, can_store, ..view }))
    };
    let (record, left) = (SetRecord::default(), vec!["n/a".to_owned()]);
    assert_eq!(next(&record, 1, false, true), None);
    assert_eq!(next(&record, 2, false, true), Some(SetAction::DeleteRecord));
    let Some(SetAction::Store(tombstone)) = next(&record, 1, true, true) else { panic!("no tombstone") };
    assert_eq!(tombstone.tombstone.as_ref().unwrap().left, left);
    assert_eq!(next(&tombstone, 1, true, true), Some(SetAction::Release { left: left.clone() }));
    assert_eq!(
        next(&record, 1, true, false),
        Some(SetAction::Release { left }),
        "an unwritable record must not hold it"
    );
    assert_eq!(stored(&version(1), *tombstone, &[]).tombstone, None, "a set made anew ends its tombstone");
}

#[test]
fn a_tombstone_stays_until_each_of_its_tenants_has_connected_or_was_seen_to_go() {
    let record: SetRecord =
        serde_json::from_value(json!({"tombstone": {"policy": "Delete", "left": ["n/a"]}})).unwrap();
    let goes = |status: Option<Value>, seen: &[&str]| {
        let tenants = Vec::from_iter(status.map(|status| {
            let mut cluster = cluster("a", json!({}));
            cluster.status = serde_json::from_value(status).unwrap();
            TenantSummary { cluster: Arc::new(cluster), namespace_labels: Some(Arc::default()) }
        }));
        let seen = &seen.iter().map(ToString::to_string).collect();
        let view = FleetView {
            name: "s",
            set: None,
            record: Some(&record),
            cas: Default::default(),
            overrides: &Default::default(),
            tenants: &tenants,
            omitted: 0,
            seen,
            overdue: false,
            can_store: true,
            now: at(0).wall,
            running_for: Default::default(),
            is_quiet: true,
        };
        next_action(&view) == Some(SetAction::DeleteRecord)
    };
    assert!(!goes(None, &[]), "restored before its tenant");
    assert!(!goes(Some(Value::Null), &["n/a"]), "restored without its status");
    assert!(!goes(
        Some(json!({"kubernetesVersion": "v1", "sets": [{"name": "s", "reason": "Unreachable"}]})),
        &["n/a"]
    ));
    assert!(goes(Some(json!({"kubernetesVersion": "v1"})), &["n/a"]));
    assert!(goes(None, &["n/a"]));
}

#[test]
fn a_ca_is_followed_until_every_tenant_has_said_that_it_is_past_it() {
    let with_ca = |name: &str| {
        let mut set = version(1);
        set.spec.ca = serde_json::from_value(json!({"secretRef": {"namespace": "n", "name": name}})).unwrap();
        set
    };
    let [dropped, old, mut new] = ["dropped", "old", "new"].map(with_ca);
    new.metadata.generation = Some(4);
    let [old_id, new_id] = [&old, &new].map(|set| Revision::of(&set.spec).spec.ca.unwrap().id());
    let record = SetRecord {
        revisions: [&version(1), &dropped, &old, &new].map(|set| Arc::new(Revision::of(&set.spec))).into(),
        cas: [(old_id.clone(), Default::default())].into(),
        ..SetRecord::default()
    };
    let followed = |generation: i64, set: &WebhookSet| {
        let entry = json!({"reason": "Synced", "setGeneration": generation, "revision": Revision::of(&set.spec).id});
        with_view(&new, &record, &[member("a", entry)], |set, view| {
            ca::wanted(set, &view).into_keys().collect::<BTreeSet<_>>()
        })
    };
    let both: BTreeSet<String> = [old_id, new_id.clone()].into();
    assert_eq!(followed(1, &version(1)), both, "it may have the old one, and not have said so yet");
    assert_eq!(followed(4, &old), both);
    assert_eq!(followed(4, &new), [new_id].into());
}

#[test]
fn a_host_that_has_left_the_certificate_does_not_come_back_for_a_tenant_that_lags() {
    let at = |host: &str| {
        let mut set = version(1);
        set.spec.ca =
            serde_json::from_value(json!({"managed": {"servingSecret": {"namespace": "n", "name": "tls"}}})).unwrap();
        set.spec.configurations[0]["webhooks"] =
            json!([{"name": "a.example.com", "clientConfig": {"url": format!("https://{host}/")}}]);
        set
    };
    let [retired, last, mut new] = ["retired.example", "last.example", "new.example"].map(at);
    new.metadata.generation = Some(4);
    let id = Revision::of(&new.spec).spec.ca.unwrap().id();
    let record = SetRecord {
        revisions: [&retired, &last, &new].map(|set| Arc::new(Revision::of(&set.spec))).into(),
        cas: [(id.clone(), serde_json::from_value(json!({"names": ["last.example"]})).unwrap())].into(),
        ..SetRecord::default()
    };
    let lagging = member("a", json!({"reason": "Synced", "setGeneration": 1}));
    let names = with_view(&new, &record, &[lagging], |set, view| ca::wanted(set, &view)[&id].names.clone());
    assert_eq!(Vec::from_iter(names), ["last.example", "new.example"]);
}

#[test]
fn a_deleted_sets_ca_stays_for_webhooks_that_do() {
    let goes = |tenant: Value, create_if_not_exists: bool| {
        let mut set = version(1);
        set.spec.ca =
            serde_json::from_value(json!({"managed": {"servingSecret": {"namespace": "n", "name": "tls"}}})).unwrap();
        set.spec.gardener = serde_json::from_value(json!({"createIfNotExists": create_if_not_exists})).unwrap();
        set.metadata.deletion_timestamp = serde_json::from_value(json!("2020-01-01T00:00:00Z")).unwrap();
        let record = SetRecord { revisions: vec![Arc::new(Revision::of(&set.spec))], ..SetRecord::default() };
        let tenants =
            [TenantSummary { cluster: Arc::new(cluster("a", tenant)), namespace_labels: Some(Arc::default()) }];
        with_view(&set, &record, &tenants, |set, view| ca::obsolete(set, &view).len() == 1)
    };
    let indirect = json!({"delivery": "ManagedResource"});
    assert!(goes(json!({}), false) && goes(indirect.clone(), true));
    assert!(!goes(json!({"deletionPolicy": "Orphan"}), true));
    assert!(!goes(indirect, false), "somebody else's ManagedResource keeps its payload");
}

#[test]
fn a_tenants_report_concerns_only_the_set_that_it_is_about() {
    let mut elsewhere = set("elsewhere", json!({"configurations": []}));
    elsewhere.spec.tenants.cluster_selector = serde_json::from_value(json!({"matchLabels": {"no": "no"}})).unwrap();
    let views =
        [version(1), set("quiet", json!({"configurations": []})), elsewhere].map(|set| SetView::new(&set).unwrap());
    let mut sets = Sets { views: views.map(|view| (view.name.clone(), Arc::new(view))).into(), ..Sets::default() };
    let mut index = TenantIndex::default();
    let mut report = |reason: &str| {
        Vec::from_iter(index.update_tenant(&"a".to_owned(), Some(member("a", json!({"reason": reason}))), &sets))
    };
    assert_eq!(report("Progressing"), ["quiet", "s"]);
    assert_eq!(report("Synced"), ["s"]);
    assert_eq!(report("Synced"), [""; 0]);
    assert_eq!(["s", "quiet", "elsewhere"].map(|set| index.of_set(set).len()), [1, 1, 0]);

    sets.views.clear();
    for set in ["s", "quiet"] {
        index.update_set(set, &sets);
    }
    assert_eq!(["s", "quiet"].map(|set| index.of_set(set).len()), [1, 0], "the tenant still reports on one of them");
    assert_eq!(Vec::from_iter(index.update_tenant(&"a".to_owned(), None, &sets)), ["s"]);
    assert!(index.of_set("s").is_empty());
}

#[test]
fn one_tenant_stands_for_those_like_it_while_the_set_is_at_rest() {
    let synced = |name: &str, revision| {
        let objects = json!([{"kind": "ValidatingWebhookConfiguration", "name": name, "hashes": {"desired": name}}]);
        member(name, json!({"reason": "Synced", "setGeneration": 1, "revision": id(revision), "objects": objects}))
    };
    let mut object = version(1);
    object.metadata.generation = Some(1);
    let record = stored(&object, SetRecord::default(), &[synced("t0", 1)]);
    let mut sets = Sets {
        views: [("s".to_owned(), Arc::new(SetView::new(&object).unwrap()))].into(),
        records: [("s".to_owned(), Arc::new(record))].into(),
        ..Sets::default()
    };
    let mut index = TenantIndex::default();
    let mut report = |tenant: TenantSummary, sets: &Sets| {
        index.update_tenant(&tenant.cluster.qualified_name(), Some(tenant), sets);
        let (tenants, omitted) = index.of_set_in_brief("s", sets);
        (tenants.len(), omitted)
    };
    for number in 0..100 {
        assert_eq!(report(synced(&format!("t{number}"), 1), &sets), (1, number));
    }
    assert_eq!(report(member("t7", json!({"reason": "Unreachable"})), &sets), (2, 98));
    assert_eq!(report(synced("t7", 2), &sets), (100, 0), "it is ready at another revision");
    assert_eq!(report(synced("t7", 1), &sets), (1, 99));

    let record = Arc::make_mut(sets.records.get_mut("s").unwrap());
    record.removals.released.insert(synced("t9", 1).cluster.qualified_name(), None);
    assert_eq!(report(synced("t7", 1), &sets), (100, 0), "a tenant that was released is back");
}
