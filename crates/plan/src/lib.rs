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

pub mod ca;
pub mod discover;
pub mod fleet;
pub mod gardener;
pub mod hub;
pub mod overrides;
pub mod purge;
mod record;
pub mod tenant;

use std::time::Duration;

use jiff::Timestamp;

pub use record::{Record, Tombstone};

/// The present, on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Only ever shown to people.
    pub wall: Timestamp,
    /// Monotonic, from any fixed origin. Every timer uses this.
    pub tick: Duration,
}
