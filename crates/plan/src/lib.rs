//! Everything that hookherd decides, with no I/O and no clock: state goes in, and writes come out as data.
//!
//! - [`model`] is the hub as the planners see it.
//! - [`set`] decides what to store for one set across the fleet, and what its status is.
//! - [`tenant`] decides what to write to one tenant, and what its status is.
//! - [`delivery`] has the ways in which objects reach a tenant, and makes the planner for each.
//! - [`ca`] decides what tenants trust, and rotates managed CAs.
//! - [`overrides`] makes an override's status.
//! - [`discovery`] decides which TenantClusters other tools' objects call for.
//! - [`purge`] decides how all that was delivered is taken back without a controller.

pub mod ca;
pub mod delivery;
pub mod discovery;
pub mod model;
pub mod overrides;
pub mod purge;
pub mod set;
pub mod tenant;
