//! Real servers on loopback, for the tests, the demo and the benchmark.
//!
//! Whatever is started here ends when its handle is dropped, and at the latest when this process does, however it does.

mod api;
mod audit;
mod backend;
mod cluster;
mod controller;
pub mod crds;
mod delay;
pub mod faults;
pub mod fixtures;
pub mod gardener;
mod gateway;
pub mod http;
pub mod karmada;
mod listen;
mod pki;
mod port;
mod process;
mod relay;
mod stand_in;
pub mod tools;
mod traffic;
pub mod wait;

pub use api::{Api, ApiError, path};
pub use audit::Request;
pub use backend::{Backend, routes as webhook_routes};
pub use cluster::{Cluster, Etcd};
pub use controller::{Controller, build_hookherd, install_crds};
pub use delay::DistantRelay;
pub use gateway::Gateway;
pub use pki::{Authority, Issued};
pub use port::free_port;
pub use process::{Process, Scratch};
pub use relay::{Mode, Relay};
pub use rustix::process::Signal;
pub use stand_in::StandIn;
pub use traffic::{Tally, Traffic};
