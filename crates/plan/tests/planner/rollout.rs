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

/// The record after two tenants of the first wave have reported on the copy of a new policy.
fn after_warnings(reports: [Value; 2]) -> Value {
    let mut set = version(1);
    let rules =
        json!([{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["deployments"]}]);
    set.spec.configurations.push(json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingAdmissionPolicy",
        "metadata": {"name": "p"},
        "spec": {"matchConstraints": {"resourceRules": rules}, "validations": [{"expression": "true"}]},
    }));
    let rollout = json!({"waves": [{"percent": 100}], "warnFor": "1m", "maxWarnings": 3});
    set.spec.rollout = serde_json::from_value(rollout).unwrap();
    let opened = stored(&set, stable(), &fleet(2, "Synced", 1));
    let mut members = Vec::new();
    for (index, mut report) in reports.into_iter().enumerate() {
        report["message"] = json!("words");
        if report["rollout"].is_null() {
            report["rollout"] = json!(opened)["rollout"]["id"].take();
        }
        let entry = json!({"reason": "Synced", "setGeneration": 1, "revision": id(1), "warnings": report});
        members.push(member(&format!("synced{index}"), entry));
    }
    let record = stored(&set, opened, &members);
    assert!(record.failed.is_empty(), "warnings halt a rollout, and never roll it back");
    json!(record)["rollout"].take()
}

#[test]
fn a_wave_enforces_once_all_of_its_tenants_have_counted_few_enough_warnings() {
    let done = |violations: u64| json!({"state": "Done", "violations": violations});
    let outcome = |reports| {
        let rollout = after_warnings(reports);
        (rollout["hasWarned"] == true, rollout["stage"].get("HaltedByWarnings").is_some())
    };
    let (enforces, waits, halts) = ((true, false), (false, false), (false, true));
    assert_eq!(outcome([done(1), done(2)]), enforces);
    assert_eq!(outcome([done(0), json!({"state": "Unchanged"})]), enforces);
    assert_eq!(outcome([done(2), done(2)]), halts);
    assert_eq!(outcome([done(0), json!({"state": "Warning", "evaluationErrors": 1})]), halts);
    assert_eq!(outcome([done(0), json!({"state": "Rejected"})]), halts);
    assert_eq!(outcome([done(0), json!({"state": "Warning"})]), waits);
    assert_eq!(outcome([done(0), json!({"state": "Done", "rollout": "earlier"})]), waits);
    assert_eq!(outcome([json!({"state": "NotRead"}), json!({"state": "Unchanged"})]), waits);
}
