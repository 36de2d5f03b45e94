//! Everything that hookherd decides, with no I/O and no clock: state goes in, and writes come out as data.
//!
//! - [`render`] turns a [`Revision`] into one tenant's objects.
//! - [`tenant`] decides what to write to one tenant, and what its status is.
//! - [`fleet`] decides what to store for one set, and what its status is.
//! - [`ca`] decides what tenants trust, and rotates managed CAs.
//! - [`overrides`] lays expiring changes over delivered objects.
//! - [`gardener`] reads and writes the objects through which Gardener delivers.
//! - [`purge`] decides how all that was delivered is taken back without a controller.
//! - [`discover`] decides which TenantClusters other tools' Secrets call for.

mod body;
pub mod bundle;
pub mod ca;
pub mod diff;
pub mod discover;
pub mod fleet;
pub mod gardener;
mod hash;
pub mod hub;
pub mod karmada;
pub mod kinds;
mod merge;
mod normalise;
mod object;
pub mod overrides;
mod problem;
pub mod purge;
mod record;
pub mod render;
pub mod tenant;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

pub use body::Body;
pub use hash::hash;
pub use object::{Content, LiveObject, ObjectKey, Owner};
pub use problem::{Problem, first_few};
pub use record::{Record, Revision, RevisionSpec, Tombstone};

pub type Labels = BTreeMap<String, String>;

/// The present, on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Only ever shown to people.
    pub wall: Timestamp,
    /// Monotonic, from any fixed origin. Every timer uses this.
    pub tick: Duration,
}
