//! The part of hookherd that talks to clusters. It watches, asks `hookherd-plan` what to do, and does that.
//!
//! [`Controller::run`] holds the Lease. For each term of leadership it lists the hub afresh, and the supervisor then
//! keeps one task per tenant and one per set.

mod backoff;
mod ca;
pub mod client;
mod clock;
mod context;
mod controller;
pub mod credentials;
mod discovery;
mod fleet;
mod gauges;
mod health;
mod hub;
pub mod lease;
pub mod oneshot;
mod overrides;
mod shard;
mod slots;
mod supervisor;
mod tenant;
mod watch;

pub use context::Settings;
pub use controller::Controller;
pub use shard::Shard;

/// Crates whose logs can quote a response or a header, and so a credential. No log filter may let them through.
pub const UNSAFE_LOG_TARGETS: [&str; 7] = ["kube", "hyper", "h2", "rustls", "tower", "serde_saphyr", "log"];
