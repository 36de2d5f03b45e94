//! What the tenant planner does in single situations, most of them over time.

use std::time::Duration;

use hookherd_api::{Kind, Reason, Verdict};
use hookherd_manifest::{LiveObject, ObjectKey};
use hookherd_plan::model::WatchEvent;
use hookherd_plan::tenant::{Event, Outcome, Step};
use serde_json::json;

use crate::model::{Model, at, cluster, configuration, set};

fn key() -> ObjectKey {
    ObjectKey { kind: Kind::MutatingWebhookConfiguration, name: "x".into() }
}

fn with_set() -> Model {
    let mut model = Model::new(cluster("t", json!({"values": {"v": "1"}})));
    let webhook = json!({"name": "a", "clientConfig": {"url": "https://localhost/${values.v}"}});
    let configurations = [configuration(key().kind, "x", vec![webhook])];
    // The endpoint check would add timers of its own.
    model.put_set(&set("s", json!({"configurations": configurations, "waitForBackend": false, "checkInterval": "0s"})));
    model
}

fn tamper(model: &mut Model) {
    let mut object = model.objects[&key()].clone();
    object["webhooks"][0]["failurePolicy"] = json!("Ignore");
    model.store(&key(), Some(object));
}

fn reason(model: &Model) -> Reason {
    model.planner.status().sets[0].reason
}

#[test]
fn a_fight_slows_to_one_repair_a_minute_and_ends_a_minute_after_the_other_writer_stops() {
    let mut model = with_set();
    model.settle(at(0));
    let mut repaired_at = Vec::new();
    for second in 1..=200 {
        tamper(&mut model);
        repaired_at.extend(model.settle(at(second)).iter().map(|_| second));
        assert_eq!(reason(&model), if second < 10 { Reason::Synced } else { Reason::Contested });
    }
    assert_eq!(repaired_at, [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 70, 130, 190]);
    assert_eq!(model.wake_at, Some(Duration::from_secs(250)));
    assert_eq!((model.settle(at(250)).len(), reason(&model)), (1, Reason::Contested));
    assert_eq!((model.settle(at(310)).len(), reason(&model), model.wake_at), (0, Reason::Synced, None));
}

#[test]
fn slower_drift_is_always_repaired() {
    let mut model = with_set();
    model.settle(at(0));
    for second in (7..700).step_by(7) {
        tamper(&mut model);
        assert_eq!((model.settle(at(second)).len(), reason(&model)), (1, Reason::Synced));
    }
}

#[test]
fn a_conflict_is_read_again_every_30_seconds() {
    let mut model = with_set();
    model.store(&key(), Some(configuration(key().kind, "x", vec![])));
    assert_eq!((model.settle(at(0)).len(), model.wake_at), (0, Some(Duration::from_secs(30))));
    model.store(&key(), None);
    assert_eq!((model.settle(at(29)).len(), reason(&model)), (0, Reason::Conflict));
    assert_eq!((model.settle(at(30)).len(), reason(&model)), (1, Reason::Synced));
}

#[test]
fn a_watch_event_older_than_our_own_write_is_not_drift() {
    let mut model = with_set();
    model.settle(at(0));
    tamper(&mut model);
    let late = LiveObject::new(key().kind, serde_json::from_value(model.objects[&key()].clone()).unwrap());
    model.settle(at(1));
    model.show(key().kind, WatchEvent::Changed(late));
    let view = model.view();
    assert!(matches!(model.planner.plan(&view, at(2)), Step::Settled { .. }));
}

#[test]
fn drift_is_still_repaired_after_a_value_is_taken_away() {
    let mut model = with_set();
    model.settle(at(0));
    let good = model.objects[&key()]["webhooks"].clone();
    model.cluster.spec.values.clear();
    tamper(&mut model);
    assert_eq!((model.settle(at(1)).len(), reason(&model)), (1, Reason::RenderFailed));
    assert_eq!(model.objects[&key()]["webhooks"], good);
}

#[test]
fn while_one_part_of_a_change_has_to_wait_so_does_the_rest() {
    let mut model = with_set();
    model.settle(at(0));
    let webhook = json!({"name": "a", "clientConfig": {"url": "https://localhost/2"}});
    let objects = ["x", "y"].map(|name| configuration(key().kind, name, vec![webhook.clone()]));
    model.put_set(&set("s", json!({"configurations": objects, "waitForBackend": false, "checkInterval": "0s"})));
    model.planner.observe(Event::Read(ObjectKey { name: "y".into(), ..key() }, None), at(1));
    let view = model.view();
    let Step::Write(batches) = model.planner.plan(&view, at(1)) else { panic!("no writes") };
    assert!(batches[0].dry_run_first && batches[0].writes.len() == 2);
    model.record(&batches[0].writes[1], Outcome::Failed(Verdict::new(Reason::Unreachable, "429")), at(1));
    assert_eq!((model.settle(at(1)).len(), reason(&model)), (0, Reason::Unreachable));
    assert_eq!((model.settle(at(2)).len(), reason(&model)), (2, Reason::Synced));
}

#[test]
fn a_misspelt_metadata_field_and_a_value_that_is_no_ca_fail_the_rendering() {
    let webhook = json!({"name": "a", "clientConfig": {"url": "https://localhost", "caBundle": "${values.v}"}});
    let mut misspelt = configuration(key().kind, "x", vec![]);
    misspelt["metadata"]["lables"] = json!({});
    for (object, words) in [(configuration(key().kind, "x", vec![webhook]), "is no certificate"), (misspelt, "lables")]
    {
        let mut model = with_set();
        model.put_set(&set("s", json!({"configurations": [object]})));
        assert_eq!((model.settle(at(0)).len(), reason(&model)), (0, Reason::RenderFailed));
        assert!(model.planner.status().sets[0].message.contains(words));
    }
}

#[test]
fn a_conflict_holds_a_change_back_even_if_what_is_in_force_can_no_longer_be_rendered() {
    let mut model = with_set();
    model.settle(at(0));
    let webhook = json!({"name": "a", "clientConfig": {"url": "https://localhost/2"}});
    let objects = ["x", "y"].map(|name| configuration(key().kind, name, vec![webhook.clone()]));
    model.store(&ObjectKey { name: "y".into(), ..key() }, Some(objects[1].clone()));
    model.put_set(&set("s", json!({"configurations": objects, "waitForBackend": false, "checkInterval": "0s"})));
    model.cluster.spec.values.clear();
    model.restart();
    assert_eq!((model.settle(at(1)).len(), reason(&model)), (0, Reason::Conflict));
}
