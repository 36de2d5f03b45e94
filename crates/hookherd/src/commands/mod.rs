//! One module for each command.

pub mod approve;
pub mod audit;
pub mod completions;
pub mod crds;
pub mod debug;
pub mod diff;
pub mod import;
pub mod interpret;
pub mod lint;
pub mod onboard;
pub mod overrides;
pub mod proxy;
pub mod purge;
pub mod rotate_ca;
pub mod run;
pub mod status;
