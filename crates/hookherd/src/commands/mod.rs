//! One module for each command.

pub mod approve;
pub mod crds;
pub mod import;
pub mod interpret;
pub mod lint;
pub mod onboard;
pub mod proxy;
pub mod rotate_ca;
pub mod run;
