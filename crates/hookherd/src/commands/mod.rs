//! One module for each command.

pub mod approve;
pub mod completions;
pub mod crds;
pub mod debug;
pub mod import;
pub mod interpret;
pub mod lint;
pub mod onboard;
pub mod overrides;
pub mod proxy;
pub mod rotate_ca;
pub mod run;
pub mod status;
