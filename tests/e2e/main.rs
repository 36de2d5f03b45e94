//! Black-box tests: the built binary, against real API servers on loopback. One file for each feature.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod ca_sources;
mod chart;
mod cleanup;
mod credentials;
mod delivery;
mod discovery;
mod docs;
mod drift;
mod endpoints;
mod fights;
mod gardener;
mod import;
mod interpret;
mod interpreters;
mod isolation;
mod karmada;
mod leadership;
mod lint;
mod managed_ca;
mod manifests;
mod matcher;
mod monitoring;
mod onboard;
mod operations;
mod ownership;
mod proxy;
mod revisions;
mod rotation;
mod schema;
mod shoots;
mod testbed;
mod world;
