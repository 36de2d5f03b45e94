//! The planners, driven over plain data.
#![allow(clippy::unwrap_used, clippy::panic)]

mod model;
mod properties;
mod rollout;
mod rotation;
mod set;
mod situations;
