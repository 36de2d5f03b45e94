//! How hookherd talks to clusters. The controller and the commands share all of it.
//!
//! - [`http`] is the HTTP stack under every connection, with the fence that stops a former leader's writes.
//! - [`config`] reads kubeconfigs as kubectl does, and [`credentials`] puts an allow-list on top for a tenant's Secret.
//! - [`watch`] lists and watches, and decodes one object at a time.
//! - [`tenant`] has the requests and watches of one tenant, and [`hub`] those of the hub.
//! - [`executor`] carries out the tenant planner's steps, for real or as a dry run.

pub mod backoff;
pub mod clock;
pub mod config;
pub mod credentials;
pub mod executor;
pub mod http;
pub mod hub;
pub mod secrets;
pub mod tenant;
pub mod watch;

/// Crates whose logs can quote a response or a header, and so a credential. No log filter may let them through.
pub const UNSAFE_LOG_TARGETS: [&str; 7] = ["kube", "hyper", "h2", "rustls", "tower", "serde_saphyr", "log"];
