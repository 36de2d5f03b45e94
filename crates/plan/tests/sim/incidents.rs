//! Histories that once broke an invariant, each under several schedules.

use hookherd_api::{Location, OnFailure, OverrideAction, Reason};

use crate::backend::{backend_of, fails_requests};
use crate::fleet::Fleet;
use crate::history::Event::*;
use crate::history::{Delivery, Event, History, Manifest, Setup, Verb, Waves};

const FIX: Manifest = Manifest { backend: 1, has_second_object: false, is_invalid: false };

fn staged() -> Setup {
    Setup {
        tenants: vec![Delivery::Direct, Delivery::Direct, Delivery::ManagedResource],
        rollout: Some((Waves::CanaryThenHalf, OnFailure::Rollback)),
        has_probe: true,
        ca: None,
        waits_for_backend: true,
        has_unchecked_tenant: false,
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
            objects.map(|object| backend_of(&object["webhooks"][0])).collect()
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
    let unguarded = || Setup { waits_for_backend: false, ..staged() };
    assert_eq!(backends_after(unguarded(), &broken(OverrideAction::FailOpen)), [0; 3]);
    assert_eq!(backends_after(unguarded(), &broken(OverrideAction::Disable)), [1, 0, 0]);
    assert_eq!(backends_after(staged(), &broken(OverrideAction::Disable)), [0; 3]);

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

#[test]
fn a_fix_that_was_applied_before_the_override_reaches_the_tenants_whose_backend_is_down() {
    for (action, has_probe) in [(OverrideAction::FailOpen, false), (OverrideAction::Disable, true)] {
        let events = [Wait(90), BackendDown(0), Apply(FIX), Wait(5), Override(action, None), Wait(200)];
        assert_eq!(backends_after(Setup { has_probe, ..staged() }, &events), [1; 3], "{action}");
    }
}

#[test]
fn a_record_from_the_first_rollout_deletes_nothing_that_became_stable() {
    for waited in [5, 15] {
        let events = [Wait(waited), BackUpRecord, Wait(90), BackendDown(0), Wait(90), RestoreSet, Wait(200)];
        assert_eq!(backends_after(staged(), &events), [0; 3]);
    }
}

#[test]
fn a_server_that_never_reloads_keeps_its_ca_in_checked_and_unchecked_tenants() {
    let setup = Setup { ca: Some(Location::Hub), has_unchecked_tenant: true, ..staged() };
    let mut fleet = Fleet::new(&setup);
    let certificates = |fleet: &Fleet| {
        let entries = fleet.world.hub.clusters.iter().map(|it| it.status.as_ref().unwrap().sets[0].clone());
        entries.map(|entry| (entry.reason, entry.certificates.len())).collect::<Vec<_>>()
    };
    fleet.play(&[Wait(90), StopReloading, RotateCa, Wait(200), Restart, LoseRecord, Wait(90)]).unwrap();
    assert_eq!(certificates(&fleet), [(Reason::BackendNotReady, 2), (Reason::BackendNotReady, 2), (Reason::Synced, 2)]);
    fleet.play(&[Reload, Wait(10)]).unwrap();
    assert_eq!(certificates(&fleet), [(Reason::Synced, 1); 3]);
}

#[test]
fn a_suspended_set_gets_each_new_ca() {
    let mut fleet = Fleet::new(&Setup { ca: Some(Location::Hub), ..staged() });
    fleet.play(&[Wait(90), Suspend(true), RotateCa, Wait(90)]).unwrap();
    for (index, cluster) in fleet.world.clusters.iter().enumerate() {
        assert!(cluster.objects.values().all(|object| !fails_requests(&fleet.world, index, object)));
        assert_eq!(fleet.world.hub.clusters[index].status.as_ref().unwrap().sets[0].certificates.len(), 2);
    }
    assert!(!fleet.world.hub.record.as_ref().unwrap().cas.values().any(|trust| trust.awaits_switch()));
}

#[test]
fn an_outage_is_reported_within_80_s_and_its_end_within_10() {
    for schedule in 0..20 {
        let mut fleet = Fleet::new(&Setup { has_probe: false, rollout: None, ..staged() });
        let reasons = |fleet: &Fleet| {
            fleet.world.hub.clusters.iter().map(|it| it.status.as_ref().unwrap().sets[0].reason).collect::<Vec<_>>()
        };
        fleet.play(&[Wait(10 + 3 * schedule)]).unwrap();
        let to_tenants = |fleet: &Fleet| fleet.world.writes.iter().filter(|write| write.contains(": update ")).count();
        let writes = to_tenants(&fleet);
        fleet.play(&[BackendDown(0), Wait(1), BackendUp(0), Wait(5)]).unwrap();
        assert!(fleet.world.writes.iter().all(|write| !write.contains("BackendDown")), "one lost call is no outage");
        fleet.play(&[BackendDown(0), Wait(80)]).unwrap();
        assert_eq!(reasons(&fleet), [Reason::BackendDown; 3]);
        fleet.play(&[BackendUp(0), Wait(10)]).unwrap();
        assert_eq!((reasons(&fleet), to_tenants(&fleet)), (vec![Reason::Synced; 3], writes));
    }
}

#[test]
fn a_rollback_reaches_all_at_once_and_outlasts_the_record() {
    for setup in [staged(), Setup { rollout: None, ..staged() }] {
        for loss in [Restart, LoseRecord, RestoreRecord] {
            let events = [Wait(90), Apply(FIX), Wait(5), BackUpRecord, Wait(90), Rollback, Wait(2)];
            assert_eq!(backends_after(setup.clone(), &events), [0; 3]);
            let events = [&events[..], &[Wait(5), loss, Apply(FIX), Wait(90)]].concat();
            assert_eq!(backends_after(setup.clone(), &events), [0; 3]);
            let events = [&events[..], &[Rollout(Verb::Retry), Wait(90)]].concat();
            assert_eq!(backends_after(setup.clone(), &events), [1; 3]);
        }
    }
}

#[test]
fn a_revision_that_was_stable_skips_the_waves() {
    assert_eq!(
        backends_after(staged(), &[Wait(90), Apply(FIX), Wait(90), Apply(Manifest::default()), Wait(1)]),
        [0; 3]
    );
}

#[test]
fn a_rescue_outlasts_the_resource_managers_runs_and_ends_with_its_pause() {
    let mut fleet = Fleet::new(&Setup { ca: Some(Location::Hub), ..staged() });
    let rescued = |fleet: &Fleet| {
        let clusters = fleet.world.clusters.iter();
        clusters.map(|cluster| cluster.objects.values().all(crate::cluster::is_rescued)).collect::<Vec<_>>()
    };
    fleet.play(&[Wait(90), Rescue(0, 100), Rescue(2, 100), Wait(1), Override(OverrideAction::FailOpen, None)]).unwrap();
    fleet.play(&[Wait(5), RotateCa, Restart, Wait(5), EndOverride, BackendDown(0), Wait(200)]).unwrap();
    assert_eq!(rescued(&fleet), [true, false, true]);
    fleet.play(&[BackendUp(0), Wait(10)]).unwrap();
    assert_eq!(rescued(&fleet), [false; 3]);
}

#[test]
fn a_managed_resource_gets_the_ca_that_its_next_revision_waits_for() {
    let setup = Setup { ca: Some(Location::Tenant), ..staged() };
    assert_eq!(backends_after(setup, &[Wait(90), Apply(FIX), Wait(200)]), [1; 3]);
}

#[test]
fn a_ca_in_the_tenant_switches_only_once_webhooks_of_a_lost_revision_have_it() {
    let setup = Setup { tenants: vec![Delivery::Direct], ca: Some(Location::Tenant), has_probe: false, ..staged() };
    for loss in [LoseRecord, RenameSet] {
        let mut fleet = Fleet::new(&setup);
        fleet.play(&[Wait(90), BackendDown(1), Apply(FIX), loss]).unwrap();
        for _ in 0..90 {
            fleet.play(&[Wait(1)]).unwrap();
            assert!(!fails_requests(&fleet.world, 0, &fleet.world.clusters[0].objects["first"]));
        }
    }
}

#[test]
fn no_rename_or_restore_takes_a_policy_away() {
    for (ca, change) in
        [(Location::Hub, RestoreHub), (Location::Tenant, RenameSet), (Location::Tenant, RenameTenant(2))]
    {
        let events = [Wait(90), BackUpHub, RotateCa, Wait(90), change.clone(), MoveCanary(None), Wait(90)];
        assert_eq!(backends_after(Setup { ca: Some(ca), ..staged() }, &events), [0; 3], "{change:?}");
    }
    for change in [RenameSet, RenameTenant(1)] {
        assert_eq!(backends_after(staged(), &[Wait(90), Suspend(true), change, Wait(90)]), [0; 3]);
    }
}
