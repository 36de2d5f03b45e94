//! Histories that once broke an invariant, each under several schedules.

use hookherd_api::{Location, OnFailure, OverrideAction, Reason};

use crate::fleet::Fleet;
use crate::history::Event::*;
use crate::history::{Delivery, Event, History, Manifest, Setup, Waves};

const FIX: Manifest = Manifest { backend: 1, has_second_object: false, is_invalid: false };

fn staged() -> Setup {
    Setup {
        tenants: vec![Delivery::Direct, Delivery::Direct, Delivery::ManagedResource],
        rollout: Some((Waves::CanaryThenHalf, OnFailure::Rollback)),
        has_probe: true,
        ca: None,
        schedule: 0,
    }
}

/// Checks the invariants throughout, and returns which backend each tenant calls after the events.
#[track_caller]
fn backends_after(setup: Setup, events: &[Event]) -> Vec<u8> {
    let outcomes: Vec<Vec<u8>> = (0..3)
        .map(|schedule| {
            let history = History { setup: Setup { schedule, ..setup.clone() }, events: events.to_vec() };
            Fleet::run(&history).unwrap_or_else(|violation| panic!("{violation}"));
            let mut fleet = Fleet::new(&history.setup);
            fleet.play(events).unwrap();
            let objects = fleet.world.clusters.iter().filter_map(|cluster| cluster.objects.values().next());
            objects.map(|object| Manifest::of(object).backend).collect()
        })
        .collect();
    assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "{outcomes:?}");
    outcomes[0].clone()
}

#[test]
fn a_stable_policy_outlives_its_record() {
    for loss in [LoseRecord, RestoreRecord, RebuildHub] {
        for trouble in [MoveCanary(None), BackendDown(0)] {
            let events = [Wait(5), BackUpRecord, Wait(90), loss.clone(), trouble, Wait(90)];
            assert_eq!(backends_after(staged(), &events), [0; 3]);
        }
    }
}

#[test]
fn a_failed_first_rollout_is_taken_away() {
    assert_eq!(backends_after(staged(), &[Wait(5), BackendDown(0), Wait(90)]), [0; 0]);
}

#[test]
fn a_managed_resource_that_is_taken_away_reports_no_override() {
    let setup = Setup { tenants: vec![Delivery::ManagedResourceWithoutConnection], ..staged() };
    assert_eq!(backends_after(setup, &[Override(OverrideAction::Exempt, None), Wait(90)]), [0; 0]);
}

#[test]
fn a_fix_reaches_every_overridden_tenant() {
    for action in [OverrideAction::FailOpen, OverrideAction::Disable, OverrideAction::Exempt] {
        for has_probe in [true, false] {
            let events = [Wait(90), BackendDown(0), Override(action, None), Wait(5), Apply(FIX), Wait(200)];
            assert_eq!(backends_after(Setup { has_probe, ..staged() }, &events), [1; 3], "{action}");
        }
    }
}

#[test]
fn an_override_lets_no_unproven_revision_past_the_canary() {
    let broken = |action| [Wait(90), Override(action, Some(0)), BackendDown(1), Apply(FIX), Wait(200)];
    assert_eq!(backends_after(staged(), &broken(OverrideAction::FailOpen)), [0; 3]);
    assert_eq!(backends_after(staged(), &broken(OverrideAction::Disable)), [1, 0, 0]);

    // An override that follows the edit suggests that the new revision is the trouble.
    for (action, has_probe) in [(OverrideAction::FailOpen, false), (OverrideAction::Disable, true)] {
        let events = [Wait(90), Apply(FIX), Wait(5), Override(action, None), Wait(200)];
        assert_eq!(backends_after(Setup { has_probe, ..staged() }, &events), [1, 0, 0]);
    }
}

#[test]
fn a_serving_secret_that_cannot_be_written_keeps_no_override_out() {
    let setup = Setup { ca: Some(Location::Tenant), ..staged() };
    let events = [Wait(90), BlockSecrets(0), RotateCa, Wait(5), Override(OverrideAction::FailOpen, None), Wait(5)];
    assert_eq!(backends_after(setup.clone(), &events), [0; 3]);

    let mut fleet = Fleet::new(&setup);
    fleet.play(&events).unwrap();
    let entry = &fleet.world.hub.clusters[0].status.as_ref().unwrap().sets[0];
    assert_eq!((entry.reason, entry.overrides.len()), (Reason::CAUnavailable, 1));
}
