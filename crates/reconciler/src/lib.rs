//! The running controller. It watches the hub, asks `hookherd-plan` what to do, and has `hookherd-client` do that.
//!
//! [`Controller::run`] holds the Lease. For each term of leadership, `hub` lists the hub afresh into the `store`, which
//! wakes whatever a change concerns. The `supervisor` then runs the `controllers` of sets, overrides and discovery, and
//! one task for each `tenant`.

mod context;
mod controller;
mod controllers;
mod election;
mod gauges;
mod health;
mod hub;
mod key;
mod limits;
mod queue;
mod settings;
mod shard;
mod store;
mod supervisor;
mod tenant;

pub use controller::Controller;
pub use election::lease;
pub use settings::Settings;
pub use shard::Shard;
