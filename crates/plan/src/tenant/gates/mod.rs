//! The gates that a rendering must pass before it is enforced. A gate only answers, and `select` acts on the answer.
//!
//! A new gate is a file in this folder, and an entry in [`FOR_EACH_SET`].

mod ca;
mod conflict;
mod emptied;
mod endpoint;
mod hazard;
mod hub;
mod lock_out;
mod params;
mod paused;
mod payload;
mod refused;
mod stored;
mod swap;

use std::collections::BTreeMap;

use hookherd_api::Verdict;
use hookherd_manifest::ObjectKey;
use hookherd_manifest::render::Rendering;

pub(super) use self::ca::has_ca;
pub(super) use self::conflict::Conflict;
pub(super) use self::endpoint::Endpoint;
pub(super) use self::hazard::note as hazard_note;
pub(super) use self::refused::refusal;
use super::checks::Checks;
use super::inputs::Inputs;
use super::state::{ObjectCache, TenantState};
use super::target::Targets;
use crate::model::SetView;

/// The gates are asked in this order. [`Conflict`] and then [`Endpoint`] come after them, because those need the claims of
/// all sets.
pub(super) const FOR_EACH_SET: [&dyn Gate; 11] = [
    &emptied::Emptied,
    &ca::Ca,
    &lock_out::LockOut,
    &stored::Stored,
    &payload::Payload,
    &swap::Swap,
    &paused::Paused,
    &refused::Refused,
    &hazard::Hazard,
    &hub::Hub,
    &params::MissingParams,
];

pub(super) trait Gate {
    fn check(&self, rendering: &Rendering, context: &mut Context<'_>) -> Decision;

    /// Whether the set keeps other sets away from the objects of a rendering that this gate holds.
    fn claims_while_held(&self) -> bool {
        true
    }
}

pub(super) struct Context<'a> {
    pub(super) set: &'a SetView,
    pub(super) state: &'a TenantState,
    pub(super) inputs: &'a Inputs<'a>,
    /// The tenant's real objects, where those are not the ones that are planned on.
    pub(super) tenant_objects: Option<&'a ObjectCache>,
    /// What has been selected for the sets that come before this one by name.
    pub(super) earlier: &'a Targets,
    /// A gate may ask for a check, and waits until that has a result.
    pub(super) checks: &'a mut Checks,
}

pub(super) enum Decision {
    Pass,
    /// The gate has asked for a check, and has no result yet.
    AwaitCheck(Hold),
    /// The hold is expected to end by itself.
    Wait(Hold),
    /// The hold lasts until a person changes something.
    Block(Hold),
}

pub(super) type HeldObjects = BTreeMap<ObjectKey, Verdict>;

pub(super) struct Hold {
    pub(super) verdict: Verdict,
    pub(super) scope: Scope,
}

/// What may still be written of a held rendering if the set has nothing to fall back on.
pub(super) enum Scope {
    /// Nothing may be written.
    Revision,
    /// The same, and the tenant's present values are held along with the revision.
    InForce,
    /// The same, but once a check has failed, the new webhooks are created disarmed.
    Disarmed { has_failed: bool },
    /// The tenant decides about each write.
    Change,
    /// All but these objects may be written, unless it is a first delivery.
    Objects(HeldObjects),
}

impl Hold {
    fn revision(verdict: Verdict) -> Self {
        Self { verdict, scope: Scope::Revision }
    }

    /// This is None if no object is held.
    fn objects(held: HeldObjects) -> Option<Self> {
        Some(Self { verdict: Verdict::worst(held.values())?, scope: Scope::Objects(held) })
    }
}
