//! Which process leads, and which shards have none that does.

pub mod lease;
pub(crate) mod shards;
