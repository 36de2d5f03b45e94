//! What can happen to a fleet. Every strategy shrinks towards its plainest value.

use std::fmt;

use hookherd_api::{Location, OnFailure, OverrideAction};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

/// The backend with this number is behind a Service, and the others have a URL.
pub const SERVICE_BACKEND: u8 = 2;

/// One version of the set's configurations.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Manifest {
    pub backend: u8,
    pub has_second_object: bool,
    /// Every tenant's API server refuses it.
    pub is_invalid: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    Direct,
    ManagedResource,
    ManagedResourceWithoutConnection,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Waves {
    Canary,
    CanaryThenHalf,
    Half,
}

/// The fleet and the set's settings. The first tenant starts as the canary.
#[derive(Clone, Debug)]
pub struct Setup {
    pub tenants: Vec<Delivery>,
    pub rollout: Option<(Waves, OnFailure)>,
    pub has_probe: bool,
    pub ca: Option<Location>,
    pub waits_for_backend: bool,
    /// The last tenant's credentials lack the right that the endpoint check needs.
    pub has_unchecked_tenant: bool,
    /// Decides the order in which the loops take their turns.
    pub schedule: u64,
}

impl Setup {
    pub fn lacks_check_right(&self, tenant: usize) -> bool {
        self.has_unchecked_tenant && tenant + 1 == self.tenants.len()
    }

    pub fn is_checked(&self, tenant: usize) -> bool {
        !self.lacks_check_right(tenant) && self.tenants[tenant] != Delivery::ManagedResourceWithoutConnection
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Verb {
    Pause,
    Resume,
    Promote,
    Retry,
}

/// A tenant is given by its index, modulo the size of the fleet.
#[derive(Clone, Debug)]
pub enum Event {
    /// Seconds pass, and the controller works meanwhile.
    Wait(u64),
    /// Each loop takes this many steps, so that the next event finds work half done.
    Steps(u8),
    Apply(Manifest),
    Suspend(bool),
    MoveCanary(Option<usize>),
    /// Without a tenant, it is for all of them.
    Override(OverrideAction, Option<usize>),
    EndOverride,
    RotateCa,
    BackendDown(u8),
    BackendUp(u8),
    /// The servers keep the certificate that they have, whatever is in its Secret.
    StopReloading,
    Reload,
    Disconnect(usize),
    Reconnect(usize),
    /// A dead webhook fails every write to a Secret in this tenant.
    BlockSecrets(usize),
    Tamper(usize),
    /// A person sets a webhook to `Ignore`.
    OpenByHand(usize),
    /// `hookherd rescue` in this tenant, for this many seconds.
    Rescue(usize, u8),
    Rollback,
    Rollout(Verb),
    DeleteObject(usize),
    StopResourceManager,
    StartResourceManager,
    Restart,
    LoseRecord,
    BackUpRecord,
    /// The record goes back to its backup while the controller is stopped.
    RestoreRecord,
    /// The same, and the set is applied anew, so it has no status.
    RestoreSet,
    /// The hub is rebuilt from Git, so it has neither the record nor any status.
    RebuildHub,
    BackUpHub,
    /// All of the hub goes back to its backup: the spec, the record, every status and the CA.
    RestoreHub,
    Lose(Stored),
    /// The set is deleted, and applied under a new name.
    RenameSet,
    /// The same for a TenantCluster.
    RenameTenant(usize),
}

/// What hookherd stores beside the record.
#[derive(Clone, Copy, Debug)]
pub enum Stored {
    SetStatus,
    TenantStatus(usize),
    Keyring,
    CheckObject(usize),
}

#[derive(Clone)]
pub struct History {
    pub setup: Setup,
    pub events: Vec<Event>,
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:?}", self.setup)?;
        for event in &self.events {
            writeln!(f, "  {event:?}")?;
        }
        Ok(())
    }
}

fn setup() -> impl Strategy<Value = Setup> {
    let delivery = prop_oneof![
        6 => Just(Delivery::Direct),
        1 => Just(Delivery::ManagedResource),
        1 => Just(Delivery::ManagedResourceWithoutConnection),
    ];
    let waves = select(vec![Waves::Canary, Waves::CanaryThenHalf, Waves::Half]);
    let on_failure = prop_oneof![3 => Just(OnFailure::Rollback), 1 => Just(OnFailure::Halt)];
    let rollout = prop::option::weighted(0.8, (waves, on_failure));
    let ca = prop::option::weighted(0.3, select(vec![Location::Hub, Location::Tenant]));
    let schedule = any::<u8>().prop_map(u64::from);
    let checks = (prop::bool::weighted(0.2), prop::bool::weighted(0.2));
    (vec(delivery, 1..=4), rollout, any::<bool>(), ca, checks, schedule).prop_map(
        |(tenants, rollout, has_probe, ca, (writes_at_once, has_unchecked_tenant), schedule)| Setup {
            tenants,
            rollout,
            has_probe,
            ca,
            waits_for_backend: !writes_at_once,
            has_unchecked_tenant,
            schedule,
        },
    )
}

fn event() -> impl Strategy<Value = Event> {
    let tenant = || 0..4_usize;
    let backend = || 0..=SERVICE_BACKEND;
    let manifest = (backend(), prop::bool::weighted(0.3), prop::bool::weighted(0.15))
        .prop_map(|(backend, has_second_object, is_invalid)| Manifest { backend, has_second_object, is_invalid });
    let action = select(vec![OverrideAction::FailOpen, OverrideAction::Disable, OverrideAction::Exempt]);
    prop_oneof![
        12 => select(vec![1, 5, 20, 90]).prop_map(Event::Wait),
        3 => (1..6_u8).prop_map(Event::Steps),
        6 => manifest.prop_map(Event::Apply),
        1 => any::<bool>().prop_map(Event::Suspend),
        2 => prop::option::weighted(0.4, tenant()).prop_map(Event::MoveCanary),
        3 => (action, prop::option::weighted(0.3, tenant())).prop_map(|(action, only)| Event::Override(action, only)),
        1 => Just(Event::EndOverride),
        1 => Just(Event::RotateCa),
        3 => backend().prop_map(Event::BackendDown),
        1 => Just(Event::StopReloading),
        1 => Just(Event::Reload),
        1 => tenant().prop_map(Event::OpenByHand),
        2 => (tenant(), select(vec![10, 100])).prop_map(|(tenant, seconds)| Event::Rescue(tenant, seconds)),
        2 => Just(Event::Rollback),
        2 => select(vec![Verb::Pause, Verb::Resume, Verb::Promote, Verb::Retry]).prop_map(Event::Rollout),
        1 => backend().prop_map(Event::BackendUp),
        1 => tenant().prop_map(Event::Disconnect),
        1 => tenant().prop_map(Event::Reconnect),
        1 => tenant().prop_map(Event::BlockSecrets),
        1 => tenant().prop_map(Event::Tamper),
        1 => tenant().prop_map(Event::DeleteObject),
        1 => Just(Event::StopResourceManager),
        1 => Just(Event::StartResourceManager),
        2 => Just(Event::Restart),
        2 => Just(Event::LoseRecord),
        2 => Just(Event::BackUpRecord),
        2 => Just(Event::RestoreRecord),
        1 => Just(Event::RestoreSet),
        1 => Just(Event::RebuildHub),
        2 => Just(Event::BackUpHub),
        2 => Just(Event::RestoreHub),
        2 => prop_oneof![
            Just(Stored::SetStatus),
            tenant().prop_map(Stored::TenantStatus),
            Just(Stored::Keyring),
            tenant().prop_map(Stored::CheckObject),
        ].prop_map(Event::Lose),
        2 => Just(Event::RenameSet),
        2 => tenant().prop_map(Event::RenameTenant),
    ]
}

/// Most histories begin with a fleet at rest, and most end with time for their faults to do harm.
pub fn history() -> impl Strategy<Value = History> {
    let pause = || prop::option::weighted(0.7, Just(Event::Wait(90)));
    (pause(), vec(event(), 0..20), pause(), setup()).prop_map(|(first, events, last, setup)| History {
        setup,
        events: first.into_iter().chain(events).chain(last).collect(),
    })
}
