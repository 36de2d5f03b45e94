//! The controller's own requests to the hub: the watches that feed the store, and the writes.

mod apply;
mod events;
mod feed;
mod writer;

pub(crate) use self::events::Transitions;
pub(crate) use self::feed::{feed, source_api};
pub(crate) use self::writer::{Own, Writer};
