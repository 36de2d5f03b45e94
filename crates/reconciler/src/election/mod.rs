//! Which process leads, and which shards have none that does.

pub(crate) mod heartbeat;
pub mod lease;
pub(crate) mod shards;
