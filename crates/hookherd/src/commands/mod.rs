//! One module for each command.

pub mod approve;
pub mod audit;
pub mod crds;
pub mod diff;
pub mod import;
pub mod interpret;
pub mod lint;
pub mod onboard;
pub mod proxy;
pub mod purge;
pub mod rotate_ca;
pub mod run;
