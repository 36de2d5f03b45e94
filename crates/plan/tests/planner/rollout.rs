//! Rollouts and the removal guard, across the fleet.

use std::sync::Arc;

use hookherd_api::WebhookSet;
use hookherd_plan::model::{SetRecord, TenantSummary};
use serde_json::{Value, json};

use crate::set::{id, member, stored, version};

fn staged(number: u32) -> WebhookSet {
    let mut set = version(number);
    set.spec.rollout = serde_json::from_value(json!({"waves": [{"percent": 25}]})).unwrap();
    set
}

fn fleet(count: usize, reason: &str, revision: u32) -> Vec<TenantSummary> {
    let entry = json!({"reason": reason, "setGeneration": 1, "revision": id(revision), "objects": [{"kind": "ValidatingWebhookConfiguration", "name": "x"}]});
    (0..count).map(|index| member(&format!("{reason}{index}").to_lowercase(), entry.clone())).collect()
}

fn stable() -> SetRecord {
    stored(&version(1), SetRecord::default(), &fleet(1, "Synced", 1))
}

fn wave(record: &SetRecord) -> Value {
    json!(record)["rollout"]["current"].take()
}

#[test]
fn a_percentage_wave_passes_over_tenants_that_cannot_answer() {
    let members = [fleet(6, "SecretMissing", 1), fleet(2, "Synced", 1)].concat();
    assert_eq!(wave(&stored(&staged(2), stable(), &members)), json!(["n/synced0", "n/synced1"]));
}

#[test]
fn a_sleeping_wave_gives_no_success_and_nor_does_one_under_an_unknown_override() {
    let overridden = json!({"reason": "Synced", "setGeneration": 1, "revision": id(2), "overrides": ["o"]});
    for members in [vec![member("a", overridden)], fleet(1, "Hibernated", 2)] {
        assert_eq!(json!(stored(&staged(2), stable(), &members))["rollout"]["stage"], "Delivering");
    }
    assert_eq!(json!(stored(&staged(2), stable(), &fleet(1, "Synced", 2)))["rollout"]["stage"], "Soaking");
}

#[test]
fn failures_up_to_the_limit_are_borne() {
    let mut set = staged(2);
    set.spec.rollout = serde_json::from_value(json!({"waves": [{"percent": 100}], "maxFailures": 1})).unwrap();
    let failed =
        |count| stored(&set, stable(), &[fleet(count, "ProbeFailed", 2), fleet(1, "Synced", 2)].concat()).failed.len();
    assert_eq!([failed(1), failed(2)], [0, 1]);
}

#[test]
fn a_rollback_returns_from_every_revision_that_was_never_proven() {
    let soaking = stored(&staged(2), stable(), &fleet(1, "Synced", 2));
    let record = stored(&staged(3), soaking.clone(), &fleet(1, "ProbeFailed", 3));
    assert_eq!((record.failed, record.stable), ([id(2), id(3)].into(), Some(id(1))));

    let mut unusable = staged(3);
    unusable.spec.configurations[0]["metadata"]["name"] = json!("${nonsense}");
    let record = stored(&unusable, soaking, &fleet(1, "Synced", 2));
    assert_eq!(record.failed, [id(2)].into());
    assert!(stored(&staged(2), record, &fleet(1, "Synced", 1)).failed.is_empty(), "undoing that edit tries again");
}

#[test]
fn removals_are_held_above_three_and_a_tenth_of_the_tenants_that_had_the_set() {
    let mut set = version(1);
    set.spec.tenants.namespace_selector = serde_json::from_value(json!({"matchLabels": {"in": "yes"}})).unwrap();
    let known = stored(&set, stable(), &[]);
    assert!(stored(&set, stable(), &fleet(3, "Synced", 1)).removals.released.is_empty(), "an edit has left no tenant");
    let released = |leaving: usize, staying: usize, newcomers: usize| {
        let mut members = fleet(leaving + staying, "Synced", 1);
        members.extend((0..newcomers).map(|index| member(&format!("new{index}"), json!({"reason": "Progressing"}))));
        for member in &mut members[leaving..] {
            member.namespace_labels = Some(Arc::new([("in".into(), "yes".into())].into()));
        }
        stored(&set, known.clone(), &members).removals.released.len()
    };
    assert_eq!([released(3, 0, 0), released(4, 36, 0), released(4, 35, 0), released(5, 0, 46)], [3, 4, 0, 0]);
}
