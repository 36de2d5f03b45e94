//! Reading the hub: records, the sources of CAs, and parts of it that a command looks at once.

pub mod ca_source;
pub mod interpreters;
pub mod named_watches;
pub mod records;
pub mod snapshot;
